use rustls_pki_types::CertificateSigningRequestDer;
use x509_cert::{
    der::{Decode, Encode},
    request::{CertReq, RequestBuilder},
};

use crate::{Error, KeyAlgorithm, PrivateKey, PublicKey, ca, pem, signing};

/// A certificate request for a kind of key that we make, whose signature is right. Only its key can be read, so whatever
/// else it asks for can't reach a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Csr {
    pem: String,
    key: PublicKey,
}

impl Csr {
    /// Makes a request for `key`.
    pub fn new(key: &PrivateKey, common_name: &str) -> Result<Self, Error> {
        Self::from_der(&signing::sign(
            RequestBuilder::new(ca::subject(Some(common_name), &[])?)?,
            key,
        )?)
    }

    /// Reads exactly one request for a P-256 or P-384 key, and checks its signature.
    pub fn from_pem(input: impl AsRef<[u8]>) -> Result<Self, Error> {
        let csr = Self::from_pem_allowing_rsa(input)?;
        if csr.key.key_algorithm().is_some_and(KeyAlgorithm::is_rsa) {
            return Err(Error::CsrKeyUnsupported);
        }
        Ok(csr)
    }

    /// The same, but the key may be RSA too.
    pub fn from_pem_allowing_rsa(input: impl AsRef<[u8]>) -> Result<Self, Error> {
        match pem::read::<CertificateSigningRequestDer>(input.as_ref())?.as_slice() {
            [der] => Self::from_der(der),
            _ => Err(Error::BadCsr),
        }
    }

    /// The request as PEM.
    pub fn to_pem(&self) -> String {
        self.pem.clone()
    }

    /// The key that it asks a certificate for.
    pub fn public_key(&self) -> &PublicKey {
        &self.key
    }

    fn from_der(der: &[u8]) -> Result<Self, Error> {
        let request = CertReq::from_der(der).map_err(|_| Error::BadCsr)?;
        let key = PublicKey::from_der(&request.info.public_key.to_der()?)?;
        if key.key_algorithm().is_none() {
            return Err(Error::CsrKeyUnsupported);
        }
        if !key.verifies(
            &request.algorithm,
            signing::signed_part(der)?,
            request.signature.raw_bytes(),
        ) {
            return Err(Error::CsrSignature);
        }
        Ok(Self {
            pem: pem::write("CERTIFICATE REQUEST", der),
            key,
        })
    }
}
