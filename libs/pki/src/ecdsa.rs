//! Makes P-256 and P-384 keys, and signs with them, through the `p256` and `p384` crates.

use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair,
};
use p256::elliptic_curve::Generate;
use p256::pkcs8::{EncodePrivateKey, SecretDocument};
use x509_cert::builder::Builder;

use crate::{Error, KeyAlgorithm};

/// A new key, as PKCS#8 version 1 with its public half, which is what OpenSSL writes.
pub(crate) fn generate(algorithm: KeyAlgorithm) -> Result<SecretDocument, Error> {
    let document = match algorithm {
        KeyAlgorithm::P256 => p256::SecretKey::try_generate().map(|key| key.to_pkcs8_der()),
        KeyAlgorithm::P384 => p384::SecretKey::try_generate().map(|key| key.to_pkcs8_der()),
    };
    match document {
        Ok(Ok(document)) => Ok(document),
        _ => Err(Error::Crypto),
    }
}

/// A key that signs certificates and requests.
pub(crate) enum EcdsaKey {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
}

impl EcdsaKey {
    /// Reads PKCS#8 or SEC1. aws-lc-rs parses it, as it did when the key was validated, so every key that loads can
    /// also sign. The curve crates' own parser would refuse some, such as one with explicit curve parameters.
    pub(crate) fn from_der(algorithm: KeyAlgorithm, der: &[u8]) -> Result<Self, Error> {
        let scheme = match algorithm {
            KeyAlgorithm::P256 => &ECDSA_P256_SHA256_ASN1_SIGNING,
            KeyAlgorithm::P384 => &ECDSA_P384_SHA384_ASN1_SIGNING,
        };
        let pair = EcdsaKeyPair::from_private_key_der(scheme, der).map_err(|_| Error::BadKey)?;
        let scalar = pair.private_key().as_be_bytes()?;
        let key = match algorithm {
            KeyAlgorithm::P256 => {
                p256::ecdsa::SigningKey::from_slice(scalar.as_ref()).map(Self::P256)
            }
            KeyAlgorithm::P384 => {
                p384::ecdsa::SigningKey::from_slice(scalar.as_ref()).map(Self::P384)
            }
        };
        key.map_err(|_| Error::BadKey)
    }

    pub(crate) fn sign<B: Builder>(&self, builder: B) -> Result<B::Output, Error> {
        Ok(match self {
            Self::P256(key) => builder.build::<_, p256::ecdsa::DerSignature>(key)?,
            Self::P384(key) => builder.build::<_, p384::ecdsa::DerSignature>(key)?,
        })
    }
}
