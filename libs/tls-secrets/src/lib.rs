//! What our Secrets hold, whose they are, and where they may go. It does no I/O.
//!
//! - [`TlsSecret`] reads and writes the certificates and keys of a Secret.
//! - [`Owner`] says whether an object is ours, and marks it so.
//! - [`namespaces`] says which namespaces have opted in to what another publishes.
//! - [`rotation`] drives the stages of a CA rotation, and [`schedule`] says when a spec's
//!   certificates are due.

mod layout;
pub mod namespaces;
mod owner;
pub mod rotation;
pub mod schedule;

pub use layout::{TlsSecret, expected, expected_of_ingress, identity_kind, usages};
pub use owner::{Owner, Ownership, has_same_metadata, is_stub};
