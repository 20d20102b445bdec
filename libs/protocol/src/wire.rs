//! Routes, bodies and limits. Unknown fields are ignored, so the protocol can grow.

use serde::{Deserialize, Serialize};

pub const ENROLLMENTS: &str = "/v1alpha1/enrollments";
pub const ROTATIONS: &str = "/v1alpha1/rotations";
pub const TRUST: &str = "/v1alpha1/trust";

pub const MAX_REQUEST: usize = 32 * 1024;
pub const MAX_CSR: usize = 16 * 1024;
pub const MAX_ANSWER: usize = 64 * 1024;

/// The values of [`Problem::error`].
pub mod code {
    pub const INVALID_CSR: &str = "invalid_csr";
    pub const INVALID_TOKEN: &str = "invalid_token";
    pub const IDENTITY_REQUIRED: &str = "identity_required";
    pub const IDENTITY_REFUSED: &str = "identity_refused";
    pub const TIMEOUT: &str = "timeout";
    pub const NAME_TAKEN: &str = "name_taken";
    pub const NAME_DELETED: &str = "name_deleted";
    pub const KEY_REUSED: &str = "key_reused";
    pub const INTERNAL: &str = "internal";
    pub const ROTATION_DISABLED: &str = "rotation_disabled";
    pub const INVALID_REQUEST: &str = "invalid_request";
}

/// Asks for an identity.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub csr: String,
}

/// An identity, as the signer sends it. [`Issued::check`] makes it fit for use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    #[serde(default)]
    pub id: String,
    /// The leaf, then any intermediate CAs.
    pub certificate: String,
    /// Exactly one CA: the issuer.
    pub ca_certificate: String,
    #[serde(default)]
    pub spiffe_id: String,
    #[serde(default)]
    pub public_key_sha256: String,
    /// Every CA to trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<String>,
    /// Present if the signer has [`TRUST`], which it wants called this often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust_check_seconds: Option<u32>,
}

/// What a site's workloads run. A digest that is not known yet is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrustReport {
    /// The SHA-256 of the bundle's PEM, as the signer sent it.
    pub held_sha256: String,
    /// The leaf's fingerprint.
    pub leaf_sha256: String,
}

/// The CAs to trust, and the one that signs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trust {
    pub ca_bundle: String,
    pub issuer_sha256: String,
    pub trust_check_seconds: u32,
}

/// The body of every error.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub error: String,
    pub message: String,
}
