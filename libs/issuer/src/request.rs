//! A request for a leaf, and how it is put to the hub.

use futures::future::BoxFuture;
use jiff::Timestamp;
use pki::{Bundle, Chain, KeyAlgorithm, LeafSpec, PrivateKey};
use shared_api::reasons::issuing::Issuing;

/// The leaf that is wanted.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub spec: LeafSpec,
    pub key_algorithm: KeyAlgorithm,
    /// A key of that algorithm that was made ahead of time, since RSA takes too long for a reconcile.
    pub key: Option<PrivateKey>,
    /// The hub names a leaf after the object's namespace, the entry and its Service.
    pub namespace: String,
    pub entry: String,
    pub service: Option<String>,
    pub now: Timestamp,
}

/// Has the hub sign a leaf.
pub trait HubSigner: Send + Sync {
    /// A chain for `key`, from one of the CAs in `accepted`. The key only signs the request, and is not sent.
    fn sign<'a>(
        &'a self,
        request: &'a Request,
        key: &'a PrivateKey,
        accepted: &'a Bundle,
    ) -> BoxFuture<'a, Result<Chain, HubError>>;
}

/// Why the hub gave no certificate.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct HubError {
    pub reason: Issuing,
    /// It stays the same from try to try.
    pub message: String,
    pub retry_at: Timestamp,
}
