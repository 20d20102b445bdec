//! Certificates in company: a chain, a chain with its key, and a set of CAs.

use rustls_pki_types::CertificateDer;

use crate::cache::Cache;
use crate::{Certificate, Error, PrivateKey, pem, sha256_hex};

/// The most signatures that one search for an issuer checks, as in Go. It bounds the work that crafted input can cause.
pub(crate) const MAX_SIGNATURES: usize = 100;

/// A leaf and the certificates that came after it, as in `tls.crt`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    leaf: Certificate,
    rest: Vec<Certificate>,
}

impl Chain {
    /// A chain of `leaf`, then `rest`.
    pub fn new(leaf: Certificate, rest: Vec<Certificate>) -> Self {
        Self { leaf, rest }
    }

    /// Reads every certificate in `input`. The first is the leaf.
    pub fn from_pem(input: impl AsRef<[u8]>) -> Result<Self, Error> {
        static CACHE: Cache<Chain> = Cache::new();
        let input = input.as_ref();
        CACHE.get(input, || Self::from_der(&pem::certificates(input)?))
    }

    /// Reads what a TLS peer presented.
    pub fn from_der<'a>(
        ders: impl IntoIterator<Item = &'a CertificateDer<'a>>,
    ) -> Result<Self, Error> {
        let mut certificates = ders.into_iter().map(Certificate::from_der);
        let leaf = certificates.next().ok_or(Error::NoCertificate)??;
        Ok(Self {
            leaf,
            rest: certificates.collect::<Result<_, _>>()?,
        })
    }

    /// The first certificate.
    pub fn leaf(&self) -> &Certificate {
        &self.leaf
    }

    /// The certificates after the leaf.
    pub fn intermediates(&self) -> &[Certificate] {
        &self.rest
    }

    /// The leaf, then the rest.
    pub fn iter(&self) -> impl Iterator<Item = &Certificate> {
        std::iter::once(&self.leaf).chain(&self.rest)
    }

    /// The chain as PEM, with nothing between the blocks.
    pub fn to_pem(&self) -> String {
        self.iter().map(Certificate::to_pem).collect()
    }
}

impl From<Certificate> for Chain {
    fn from(leaf: Certificate) -> Self {
        Self::new(leaf, Vec::new())
    }
}

/// A chain and the private key of its leaf, as in `tls.crt` and `tls.key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPair {
    chain: Chain,
    key: PrivateKey,
}

impl KeyPair {
    /// Fails unless `key` belongs to the leaf.
    pub fn new(chain: impl Into<Chain>, key: PrivateKey) -> Result<Self, Error> {
        let chain = chain.into();
        if !chain.leaf().matches_key(&key) {
            return Err(Error::KeyMismatch);
        }
        Ok(Self { chain, key })
    }

    /// Reads both, and fails unless the key belongs to the leaf.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::new(Chain::from_pem(chain)?, PrivateKey::from_pem(key)?)
    }

    /// The leaf and what follows it.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The leaf.
    pub fn leaf(&self) -> &Certificate {
        self.chain.leaf()
    }

    /// The leaf's private key.
    pub fn key(&self) -> &PrivateKey {
        &self.key
    }
}

/// A set of CAs to trust, as in `ca.crt`. The same CAs always give the same bytes, whatever order and form they came
/// in, and nothing but certificates is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(Vec<Certificate>);

impl Bundle {
    /// Reads every certificate in `input`, and fails if there is none.
    pub fn from_pem(input: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Chain::from_pem(input)?.iter().cloned().collect())
    }

    /// The CAs as PEM, ordered by fingerprint.
    pub fn to_pem(&self) -> String {
        self.iter().map(Certificate::to_pem).collect()
    }

    /// The CAs as PEM, with those that are also in `first` before the rest. Some tools, such as Java's `keytool`, read
    /// only the first certificate of a file.
    pub fn to_pem_with_first(&self, first: &Bundle) -> String {
        let (front, back): (Vec<_>, Vec<_>) = self.iter().partition(|ca| first.contains(ca));
        front
            .into_iter()
            .chain(back)
            .map(Certificate::to_pem)
            .collect()
    }

    /// The SHA-256 of [`Self::to_pem`], as lower-case hex.
    pub fn sha256(&self) -> String {
        sha256_hex(self.to_pem())
    }

    /// The CAs, ordered by fingerprint.
    pub fn iter(&self) -> std::slice::Iter<'_, Certificate> {
        self.0.iter()
    }

    /// How many CAs there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no CA.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `ca` is one of them.
    pub fn contains(&self, ca: &Certificate) -> bool {
        self.0
            .binary_search_by_key(&ca.fingerprint(), Certificate::fingerprint)
            .is_ok()
    }

    /// Whether every CA of `other` is one of them.
    pub fn includes(&self, other: &Self) -> bool {
        other.iter().all(|ca| self.contains(ca))
    }

    /// The CAs of both bundles.
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    /// The CA that signed `leaf` directly. Of several certificates for that CA's key, the one that lasts longest.
    pub fn issuer_of(&self, leaf: &Certificate) -> Option<&Certificate> {
        self.iter()
            .filter(|ca| leaf.names_as_issuer(ca))
            .take(MAX_SIGNATURES)
            .filter(|ca| leaf.issued_by(ca))
            .max_by_key(|ca| ca.not_after())
    }
}

impl FromIterator<Certificate> for Bundle {
    fn from_iter<I: IntoIterator<Item = Certificate>>(ca_set: I) -> Self {
        let mut ca_set: Vec<_> = ca_set.into_iter().collect();
        ca_set.sort_by(|a, b| a.fingerprint().cmp(b.fingerprint()));
        ca_set.dedup();
        Self(ca_set)
    }
}

impl From<Certificate> for Bundle {
    fn from(ca: Certificate) -> Self {
        Self(vec![ca])
    }
}
