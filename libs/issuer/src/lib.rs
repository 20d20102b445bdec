//! Where leaves come from, and when one is reissued.
//!
//! A `decide` function picks an [`Issuer`] and writes a [`Request`]. The controller then awaits
//! [`Issuer::issue`], so nothing is signed for a write that isn't made, and an issuer may be remote.

mod built_in;
pub mod cert_manager;
pub mod policy;

use futures::future::BoxFuture;
use jiff::Timestamp;
use pki::{KeyAlgorithm, KeyPair, LeafSpec};

pub use built_in::{BuiltIn, generate_ca};

/// The leaf that is wanted.
#[derive(Clone, Debug)]
pub struct Request {
    pub spec: LeafSpec,
    pub key_algorithm: KeyAlgorithm,
    pub now: Timestamp,
}

/// A source of leaves. Under `provided` there is none: the user writes each Secret.
pub trait Issuer: Send + Sync {
    /// A leaf for the request, with its key.
    fn issue<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, anyhow::Result<KeyPair>>;
}
