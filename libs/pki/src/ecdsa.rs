//! Makes P-256 and P-384 keys, and signs with them, through the `p256` and `p384` crates.

use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, ECDSA_P521_SHA512_ASN1_SIGNING,
    EcdsaKeyPair,
};
use p256::elliptic_curve::Generate;
use p256::pkcs8::{EncodePrivateKey, SecretDocument};
use x509_cert::builder::Builder;

use crate::Error;
use crate::algorithm::KeyKind;

/// A new key, as PKCS#8 version 1 with its public half, which is what OpenSSL writes.
pub(crate) fn generate<K: Generate + EncodePrivateKey>() -> Result<SecretDocument, Error> {
    let key = K::try_generate().map_err(|_| Error::Crypto)?;
    key.to_pkcs8_der().map_err(|_| Error::Crypto)
}

/// Reads PKCS#8 or SEC1. aws-lc-rs parses it, as it did when the key was validated, so every key that loads can also
/// sign. The curve crates' own parser would refuse some, such as one with explicit curve parameters.
pub(crate) fn parse(kind: KeyKind, der: &[u8]) -> Result<EcdsaKeyPair, Error> {
    let scheme = match kind {
        KeyKind::P256 => &ECDSA_P256_SHA256_ASN1_SIGNING,
        KeyKind::P384 => &ECDSA_P384_SHA384_ASN1_SIGNING,
        KeyKind::P521 => &ECDSA_P521_SHA512_ASN1_SIGNING,
        _ => return Err(Error::BadKey),
    };
    EcdsaKeyPair::from_private_key_der(scheme, der).map_err(|_| Error::BadKey)
}

/// A key that signs certificates and requests.
pub(crate) enum EcdsaKey {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
}

impl EcdsaKey {
    pub(crate) fn from_der(kind: KeyKind, der: &[u8]) -> Result<Self, Error> {
        let scalar = parse(kind, der)?.private_key().as_be_bytes()?;
        let key = match kind {
            KeyKind::P256 => p256::ecdsa::SigningKey::from_slice(scalar.as_ref()).map(Self::P256),
            KeyKind::P384 => p384::ecdsa::SigningKey::from_slice(scalar.as_ref()).map(Self::P384),
            _ => return Err(Error::BadKey),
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
