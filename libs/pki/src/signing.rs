//! Signs what `x509-cert`'s builders hold. The `p256` and `p384` crates sign for their curves. A CA that a user brings
//! may also be P-521, RSA or Ed25519, and aws-lc-rs signs for those.

use rustls::SignatureScheme;
use x509_cert::{
    builder::Builder,
    der::{
        Any, AnyRef, Decode, Document, Encode, Reader, SliceReader,
        asn1::BitString,
        oid::db::{rfc5912, rfc8410},
    },
    spki::{self, AlgorithmIdentifierOwned, DynSignatureAlgorithmIdentifier, EncodePublicKey},
};

use crate::algorithm::KeyKind;
use crate::{Error, PrivateKey, PublicKey};

/// Signs what `builder` holds, and returns it as DER.
pub(crate) fn sign<B: Builder<Output: Encode>>(
    mut builder: B,
    key: &PrivateKey,
) -> Result<Vec<u8>, Error> {
    let (scheme, oid) = match key.public_key().kind() {
        KeyKind::P256 | KeyKind::P384 => return Ok(key.ecdsa()?.sign(builder)?.to_der()?),
        KeyKind::P521 => (
            SignatureScheme::ECDSA_NISTP521_SHA512,
            rfc5912::ECDSA_WITH_SHA_512,
        ),
        KeyKind::Rsa => (
            SignatureScheme::RSA_PKCS1_SHA256,
            rfc5912::SHA_256_WITH_RSA_ENCRYPTION,
        ),
        KeyKind::Ed25519 => (SignatureScheme::ED25519, rfc8410::ID_ED_25519),
        KeyKind::Unknown => return Err(Error::BadKey),
    };
    let parameters = (scheme == SignatureScheme::RSA_PKCS1_SHA256).then(Any::null);
    let signer = Described {
        key: key.public_key(),
        algorithm: AlgorithmIdentifierOwned { oid, parameters },
    };
    let message = builder.finalize(&signer)?;
    let signature = key
        .signer()
        .choose_scheme(&[scheme])
        .ok_or(Error::BadKey)?
        .sign(&message)
        .map_err(|_| Error::Crypto)?;
    Ok(builder
        .assemble(BitString::from_bytes(&signature)?, &signer)?
        .to_der()?)
}

/// The bytes that the signature of a certificate or request covers, exactly as they arrived.
pub(crate) fn signed_part(der: &[u8]) -> Result<&[u8], Error> {
    Ok(SliceReader::new(AnyRef::from_der(der)?.value())?.tlv_bytes()?)
}

/// What a builder asks about the signer.
#[derive(Clone)]
struct Described<'a> {
    key: &'a PublicKey,
    algorithm: AlgorithmIdentifierOwned,
}

impl signature::Keypair for Described<'_> {
    type VerifyingKey = Self;

    fn verifying_key(&self) -> Self {
        self.clone()
    }
}

impl EncodePublicKey for Described<'_> {
    fn to_public_key_der(&self) -> spki::Result<Document> {
        Ok(Document::from_der(self.key.der())?)
    }
}

impl DynSignatureAlgorithmIdentifier for Described<'_> {
    fn signature_algorithm_identifier(&self) -> spki::Result<AlgorithmIdentifierOwned> {
        Ok(self.algorithm.clone())
    }
}
