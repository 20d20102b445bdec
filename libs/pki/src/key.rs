use std::fmt;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{self, KeySize};
use rustls::sign::SigningKey;
use rustls_pki_types::{
    PrivateKeyDer, PrivatePkcs8KeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
};
use x509_cert::{
    der::{Any, Decode},
    spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoRef},
};
use zeroize::Zeroizing;

use crate::algorithm::KeyKind;
use crate::cache::Cache;
use crate::ecdsa::{self, EcdsaKey};
use crate::{Error, KeyAlgorithm, pem, sha256_hex};

/// A private key that can sign. `Debug` shows only the digest of its public half.
#[derive(Clone)]
pub struct PrivateKey(Arc<Loaded>);

struct Loaded {
    der: Zeroizing<PrivateKeyDer<'static>>,
    public: PublicKey,
    /// Signs TLS handshakes, and also certificates unless the key is P-256 or P-384.
    signer: Arc<dyn SigningKey>,
    /// Made on first use, because most keys are read only to be validated.
    ecdsa: OnceLock<Result<EcdsaKey, Error>>,
}

impl PrivateKey {
    /// Makes a new key.
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self, Error> {
        let rsa = |size| Self::from_pkcs8(rsa::KeyPair::generate(size)?.as_der()?.as_ref());
        match algorithm {
            KeyAlgorithm::P256 => {
                Self::from_pkcs8(ecdsa::generate::<p256::SecretKey>()?.as_bytes())
            }
            KeyAlgorithm::P384 => {
                Self::from_pkcs8(ecdsa::generate::<p384::SecretKey>()?.as_bytes())
            }
            KeyAlgorithm::RSA2048 => rsa(KeySize::Rsa2048),
            KeyAlgorithm::RSA3072 => rsa(KeySize::Rsa3072),
            KeyAlgorithm::RSA4096 => rsa(KeySize::Rsa4096),
        }
    }

    /// Reads the first key in `input`: EC, RSA or Ed25519, as PKCS#8, SEC1 or PKCS#1.
    pub fn from_pem(input: impl AsRef<[u8]>) -> Result<Self, Error> {
        static CACHE: Cache<PrivateKey> = Cache::new();
        let input = input.as_ref();
        CACHE.get(input, || Self::parse(input))
    }

    fn parse(input: &[u8]) -> Result<Self, Error> {
        match pem::read::<PrivateKeyDer>(input)
            .and_then(|keys| keys.into_iter().next().ok_or(Error::NoKey))
        {
            Ok(der) => Self::from_der(der),
            Err(_) if pem::is_encrypted(input) => Err(Error::EncryptedKey),
            Err(error) => Err(error),
        }
    }

    /// The key as PEM, in the format that it was read in. Keys that we make are PKCS#8.
    pub fn to_pem(&self) -> String {
        let label = match *self.0.der {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        pem::write(label, self.0.der.secret_der())
    }

    /// The name of the format that it was read in, unless that is the one of the keys that we make.
    pub fn encoding_unless_pkcs8(&self) -> Option<&'static str> {
        match *self.0.der {
            PrivateKeyDer::Pkcs1(_) => Some("PKCS#1"),
            PrivateKeyDer::Sec1(_) => Some("SEC1"),
            _ => None,
        }
    }

    /// The public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.0.public
    }

    /// Its algorithm, if it is a kind of key that we make.
    pub fn key_algorithm(&self) -> Option<KeyAlgorithm> {
        self.0.public.key_algorithm()
    }

    pub(crate) fn from_pkcs8(der: &[u8]) -> Result<Self, Error> {
        Self::from_der(PrivatePkcs8KeyDer::from(der.to_vec()).into())
    }

    pub(crate) fn to_pkcs8(&self) -> Result<Zeroizing<Vec<u8>>, Error> {
        let der = self.0.der.secret_der();
        let pkcs8 = match *self.0.der {
            PrivateKeyDer::Pkcs1(_) => {
                let pair = rsa::KeyPair::from_der(der).map_err(|_| Error::BadKey)?;
                pair.as_der()?.as_ref().to_vec()
            }
            PrivateKeyDer::Sec1(_) => {
                let pair = ecdsa::parse(self.0.public.kind, der)?;
                pair.to_pkcs8v1()?.as_ref().to_vec()
            }
            _ => der.to_vec(),
        };
        Ok(Zeroizing::new(pkcs8))
    }

    pub(crate) fn signer(&self) -> &Arc<dyn SigningKey> {
        &self.0.signer
    }

    pub(crate) fn ecdsa(&self) -> Result<&EcdsaKey, Error> {
        let load = || EcdsaKey::from_der(self.0.public.kind, self.0.der.secret_der());
        self.0
            .ecdsa
            .get_or_init(load)
            .as_ref()
            .map_err(Error::clone)
    }

    fn from_der(der: PrivateKeyDer<'static>) -> Result<Self, Error> {
        let der = Zeroizing::new(der);
        let signer =
            rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).map_err(|_| Error::BadKey)?;
        let public = PublicKey::from_der(&signer.public_key().ok_or(Error::BadKey)?)?;
        Ok(Self(Arc::new(Loaded {
            der,
            public,
            signer,
            ecdsa: OnceLock::new(),
        })))
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.public == other.0.public
    }
}

impl Eq for PrivateKey {}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey(for {:?})", self.0.public)
    }
}

/// A public key, as a DER SubjectPublicKeyInfo.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey {
    der: Vec<u8>,
    kind: KeyKind,
}

impl PublicKey {
    /// The SHA-256 of the DER SubjectPublicKeyInfo, as lower-case hex.
    pub fn sha256(&self) -> String {
        sha256_hex(&self.der)
    }

    /// Its algorithm, if it is a kind of key that we make.
    pub fn key_algorithm(&self) -> Option<KeyAlgorithm> {
        match self.kind {
            KeyKind::P256 => Some(KeyAlgorithm::P256),
            KeyKind::P384 => Some(KeyAlgorithm::P384),
            KeyKind::Rsa => {
                let bits = rsa::PublicEncryptingKey::from_der(&self.der)
                    .ok()?
                    .key_size_bits();
                [
                    KeyAlgorithm::RSA2048,
                    KeyAlgorithm::RSA3072,
                    KeyAlgorithm::RSA4096,
                ]
                .into_iter()
                .find(|algorithm| algorithm.bits() == bits)
            }
            _ => None,
        }
    }

    /// The key as a `PUBLIC KEY` block.
    pub fn to_pem(&self) -> String {
        pem::write("PUBLIC KEY", &self.der)
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, Error> {
        let info = SubjectPublicKeyInfoRef::from_der(der)?;
        Ok(Self {
            der: der.to_vec(),
            kind: KeyKind::of(&info.algorithm),
        })
    }

    pub(crate) fn kind(&self) -> KeyKind {
        self.kind
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    /// Whether `signature` over `message` was made by this key's private half.
    pub(crate) fn verifies(
        &self,
        algorithm: &AlgorithmIdentifierOwned,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let der = SubjectPublicKeyInfoDer::from(self.der.as_slice());
        let Ok(key) = webpki::RawPublicKeyEntity::try_from(&der) else {
            return false;
        };
        verifiers(algorithm)
            .any(|verifier| key.verify_signature(verifier, message, signature).is_ok())
    }

    /// Whether a signature of this key with `algorithm` can be checked at all.
    pub(crate) fn supports(&self, algorithm: &AlgorithmIdentifierOwned) -> bool {
        // The SubjectPublicKeyInfo of a 2048-bit RSA key has 292 bytes or more.
        let is_short = self.kind == KeyKind::Rsa && self.der.len() < 292;
        self.kind != KeyKind::Unknown && !is_short && verifiers(algorithm).next().is_some()
    }
}

fn verifiers(
    algorithm: &AlgorithmIdentifierOwned,
) -> impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm> {
    let id = Any::encode_from(algorithm).ok();
    let all = webpki::ALL_VERIFICATION_ALGS.iter().copied();
    all.filter(move |verifier| {
        id.as_ref()
            .is_some_and(|id| verifier.signature_alg_id().as_ref() == id.value())
    })
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.sha256())
    }
}
