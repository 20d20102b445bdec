//! Where leaves come from, and when one is reissued.
//!
//! A `decide` function picks an [`Issuer`] and writes a [`Request`]. The controller then awaits
//! [`Issuer::issue`], so nothing is signed for a write that isn't made, and an issuer may be remote.

mod built_in;
pub mod cert_manager;
pub mod grid;
pub mod policy;

use futures::future::BoxFuture;
use jiff::Timestamp;
use pki::{KeyAlgorithm, KeyPair, LeafSpec, PrivateKey};

pub use built_in::{BuiltIn, generate_ca};

/// The leaf that is wanted.
#[derive(Clone, Debug)]
pub struct Request {
    pub spec: LeafSpec,
    pub key_algorithm: KeyAlgorithm,
    /// A key of that algorithm that was made ahead of time, since RSA takes too long for a reconcile.
    pub key: Option<PrivateKey>,
    pub now: Timestamp,
}

impl Request {
    /// The key that it has, or else a new one.
    fn key(&self) -> Result<PrivateKey, pki::Error> {
        self.key
            .clone()
            .map_or_else(|| PrivateKey::generate(self.key_algorithm), Ok)
    }
}

/// A source of leaves. Under `provided` there is none: the user writes each Secret.
pub trait Issuer: Send + Sync {
    /// A leaf for the request, with its key.
    fn issue<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, anyhow::Result<KeyPair>>;

    /// Whether it makes a key, unless the request has one.
    fn makes_key(&self) -> bool {
        true
    }

    /// Whether someone else decides which of the CAs signs.
    fn is_remote(&self) -> bool {
        false
    }
}
