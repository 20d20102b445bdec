//! A CA with the certificates above it, and whether clients will accept what it issues.

use jiff::Timestamp;

use crate::{
    Bundle, Ca, Certificate, Chain, Error, Expected, KeyAlgorithm, KeyPair, LeafSpec, PrivateKey,
    PublicKey, ValidationError, ValidationErrorKind, check_leaf,
};

impl Chain {
    /// `ca`, then each of its parents that is among `candidates`.
    pub fn of_ca(ca: &Certificate, candidates: &Bundle, now: Timestamp) -> Self {
        let path = Self::from(ca.clone()).path(candidates, now);
        Self::new(ca.clone(), path.into_iter().skip(1).collect())
    }

    /// The last certificate. In a CA's chain that is the root, if the root is known.
    pub fn top(&self) -> &Certificate {
        self.intermediates().last().unwrap_or(self.leaf())
    }
}

/// A CA that can sign.
#[derive(Clone, Debug)]
pub struct SigningCa {
    pub ca: Ca,
    /// Its certificate, then its parents.
    pub chain: Chain,
}

impl SigningCa {
    /// The certificate of its chain that ends first.
    pub fn first_to_expire(&self) -> &Certificate {
        let first = self.chain.iter().min_by_key(|ca| ca.not_after());
        first.unwrap_or(self.chain.leaf())
    }

    /// When its chain expires.
    pub fn not_after(&self) -> Timestamp {
        self.first_to_expire().not_after()
    }

    /// What follows each leaf: the chain without its root.
    pub fn intermediates(&self) -> Vec<Certificate> {
        self.chain
            .iter()
            .filter(|ca| !ca.is_root())
            .cloned()
            .collect()
    }

    /// Issues a leaf that outlives no certificate of the chain.
    pub fn issue(&self, spec: &LeafSpec, key: &PublicKey, now: Timestamp) -> Result<Chain, Error> {
        let spec = LeafSpec {
            validity: spec.validity.min(self.not_after().duration_since(now)),
            ..spec.clone()
        };
        Ok(Chain::new(
            self.ca.issue(&spec, key, now)?,
            self.intermediates(),
        ))
    }

    /// The same, for a new P-256 key.
    pub fn issue_pair(&self, spec: &LeafSpec, now: Timestamp) -> Result<KeyPair, Error> {
        let key = PrivateKey::generate(KeyAlgorithm::P256)?;
        KeyPair::new(self.issue(spec, key.public_key(), now)?, key)
    }

    /// Validates a leaf of this CA as a client would. The chain may rule out a name or a usage.
    pub fn check(&self, leaf: &Certificate, now: Timestamp) -> Result<(), ValidationError> {
        let trust = self.chain.iter().cloned().collect();
        let expected = Expected {
            trust: Some(&trust),
            usages: leaf.usages(),
            ..Expected::default()
        };
        check_leaf(&leaf.clone().into(), &expected, now)
    }

    /// Issues a leaf that is never used, and checks it.
    pub fn try_issuing(&self, spec: &LeafSpec, now: Timestamp) -> Result<(), ValidationError> {
        // Not cut to the chain's end, so that an expired parent is named by the validation.
        let pair = self
            .ca
            .issue_pair(spec, KeyAlgorithm::P256, now)
            .map_err(|error| {
                let kind = match error {
                    Error::CaExpired | Error::BadLifetime => ValidationErrorKind::Expired,
                    _ => ValidationErrorKind::Unusable,
                };
                ValidationError::new(kind, error.to_string())
            })?;
        self.check(pair.leaf(), now)
    }
}
