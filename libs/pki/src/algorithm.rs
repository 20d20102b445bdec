//! The kinds of key.

use serde::{Deserialize, Serialize};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::spki::AlgorithmIdentifierRef;

/// The kinds of key that we make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KeyAlgorithm {
    #[default]
    P256,
    P384,
    RSA2048,
    RSA3072,
    RSA4096,
}

impl KeyAlgorithm {
    /// Whether it is RSA. Such a key can take seconds to make.
    pub fn is_rsa(self) -> bool {
        !matches!(self, Self::P256 | Self::P384)
    }

    /// The size of a key.
    pub fn bits(self) -> usize {
        match self {
            Self::P256 => 256,
            Self::P384 => 384,
            Self::RSA2048 => 2048,
            Self::RSA3072 => 3072,
            Self::RSA4096 => 4096,
        }
    }
}

/// What the OIDs of a public key say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    P256,
    P384,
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
                Ok(rfc5912::SECP_256_R_1) => Self::P256,
                Ok(rfc5912::SECP_384_R_1) => Self::P384,
                Ok(rfc5912::SECP_521_R_1) => Self::P521,
                _ => Self::Unknown,
            },
            _ => Self::Unknown,
        }
    }
}
