use aws_lc_rs::signature::Ed25519KeyPair;
use rustls_pki_types::SubjectPublicKeyInfoDer;

use crate::algorithm::KeyKind;
use crate::{Error, PrivateKey, pem};

/// An Ed25519 pair for signing tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuthKey(PrivateKey);

impl AuthKey {
    /// Makes a new pair.
    pub fn generate() -> Result<Self, Error> {
        // Version 1 of PKCS#8, because OpenSSL before 3.5 can't read version 2.
        PrivateKey::from_pkcs8(Ed25519KeyPair::generate()?.to_pkcs8v1()?.as_ref()).map(Self)
    }

    /// Reads the private half, from which a lost public half can be written again.
    pub fn from_pem(private: impl AsRef<[u8]>) -> Result<Self, Error> {
        let key = PrivateKey::from_pem(private)?;
        match key.public_key().kind() {
            KeyKind::Ed25519 => Ok(Self(key)),
            _ => Err(Error::NotEd25519),
        }
    }

    /// Whether `public` is this pair's public half, as PEM.
    pub fn matches_public_pem(&self, public: impl AsRef<[u8]>) -> bool {
        let keys = pem::read::<SubjectPublicKeyInfoDer>(public.as_ref()).unwrap_or_default();
        matches!(keys.as_slice(), [key] if key.as_ref() == self.0.public_key().der())
    }

    /// The private half, as PKCS#8.
    pub fn private_pem(&self) -> String {
        self.0.to_pem()
    }

    /// The public half, as a `PUBLIC KEY` block.
    pub fn public_pem(&self) -> String {
        self.0.public_key().to_pem()
    }
}
