//! What a site and its signer say to each other. `docs/openapi.yaml` describes the same for other programs.

mod answer;
mod client;
mod error;
mod signer;
pub mod wire;

pub use answer::Granted;
pub use client::Connection;
pub use error::{CallError, ConnectError};
pub use signer::Signer;
