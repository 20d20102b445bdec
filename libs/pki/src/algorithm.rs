//! The kinds of key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::spki::AlgorithmIdentifierRef;

// The kinds of key that we make. The doc comment is the description in the CRD. The variants have none, which would
// turn the schema's enum into a oneOf.
/// An elliptic curve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KeyAlgorithm {
    #[default]
    P256,
    P384,
}

/// What the OIDs of a public key say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    Ours(KeyAlgorithm),
    P521,
    Rsa,
    Ed25519,
    Unknown,
}

impl KeyKind {
    pub(crate) fn of(id: &AlgorithmIdentifierRef<'_>) -> Self {
        match id.oid {
            rfc5912::RSA_ENCRYPTION => Self::Rsa,
            rfc8410::ID_ED_25519 => Self::Ed25519,
            rfc5912::ID_EC_PUBLIC_KEY => match id.parameters_oid() {
                Ok(rfc5912::SECP_256_R_1) => Self::Ours(KeyAlgorithm::P256),
                Ok(rfc5912::SECP_384_R_1) => Self::Ours(KeyAlgorithm::P384),
                Ok(rfc5912::SECP_521_R_1) => Self::P521,
                _ => Self::Unknown,
            },
            _ => Self::Unknown,
        }
    }
}
