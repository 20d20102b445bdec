//! A CA with the certificates above it, and whether clients will accept what it issues.

use jiff::{SignedDuration, Timestamp};
use pki::{
    Bundle, Ca, Certificate, Chain, Expected, KeyAlgorithm, KeyPair, LeafSpec, PrivateKey,
    PublicKey, Site, Usages, ValidationError,
};

/// How the common name of each CA that the signer makes begins.
pub const OWN_NAME: &str = "gridtls grid CA";

const TRIAL_LIFE: SignedDuration = SignedDuration::from_hours(1);

/// Whether the signer made `ca`.
pub fn is_own(ca: &Certificate) -> bool {
    ca.is_root()
        && ca
            .common_name()
            .is_some_and(|name| name.starts_with(OWN_NAME))
}

/// `ca`, then each of its parents that is among `candidates`.
pub fn build(ca: &Certificate, candidates: &Bundle, now: Timestamp) -> Chain {
    let path = Chain::from(ca.clone()).path(candidates, now);
    Chain::new(ca.clone(), path.into_iter().skip(1).collect())
}

/// The root of a CA's chain, or its highest intermediate if the root is not known.
pub fn top(chain: &Chain) -> &Certificate {
    chain.intermediates().last().unwrap_or(chain.leaf())
}

/// The certificate of a CA's chain that ends first.
pub fn first_to_expire(chain: &Chain) -> &Certificate {
    chain
        .iter()
        .min_by_key(|certificate| certificate.not_after())
        .unwrap_or(chain.leaf())
}

/// A CA that can sign.
#[derive(Clone)]
pub struct SigningCa {
    pub ca: Ca,
    /// Its certificate, then its parents.
    pub chain: Chain,
}

impl SigningCa {
    /// When its chain expires.
    pub fn not_after(&self) -> Timestamp {
        first_to_expire(&self.chain).not_after()
    }

    /// What follows each leaf: the chain without its root.
    pub fn intermediates(&self) -> Vec<Certificate> {
        self.chain
            .iter()
            .filter(|certificate| !certificate.is_root())
            .cloned()
            .collect()
    }

    /// Issues a leaf that outlives no certificate of the chain.
    pub fn issue(
        &self,
        spec: &LeafSpec,
        key: &PublicKey,
        now: Timestamp,
    ) -> Result<Chain, pki::Error> {
        let validity = spec.validity.min(self.not_after().duration_since(now));
        let leaf = self.ca.issue(
            &LeafSpec {
                validity,
                ..spec.clone()
            },
            key,
            now,
        )?;
        Ok(Chain::new(leaf, self.intermediates()))
    }

    /// The same, for a new key.
    pub fn issue_pair(&self, spec: &LeafSpec, now: Timestamp) -> Result<KeyPair, pki::Error> {
        let key = PrivateKey::generate(KeyAlgorithm::P256)?;
        KeyPair::new(self.issue(spec, key.public_key(), now)?, key)
    }

    /// Whether the chain allows an identity for each of `sites`.
    pub fn check_identities(&self, sites: &[Site], now: Timestamp) -> Result<(), ValidationError> {
        let Some(first) = sites.first() else {
            return Ok(());
        };
        // One leaf has every site's DNS name, so that a large grid costs one signature.
        let dns_names = sites.iter().map(Site::dns_name).collect();
        self.try_issuing(
            &LeafSpec {
                dns_names,
                ..first.leaf_spec(TRIAL_LIFE)
            },
            now,
        )
    }

    /// Whether the chain allows `name` in the signer's serving certificate.
    pub fn check_server_name(&self, name: &str, now: Timestamp) -> Result<(), ValidationError> {
        self.try_issuing(&serving_spec([name], TRIAL_LIFE), now)
    }

    /// Issues a leaf that is never used, and validates it as a client would.
    fn try_issuing(&self, spec: &LeafSpec, now: Timestamp) -> Result<(), ValidationError> {
        // Not cut to the chain's end, so that an expired parent is named by the validation.
        let pair = self
            .ca
            .issue_pair(spec, KeyAlgorithm::P256, now)
            .map_err(|error| {
                let is_expired = matches!(error, pki::Error::CaExpired | pki::Error::BadLifetime);
                let kind = if is_expired {
                    pki::ValidationErrorKind::Expired
                } else {
                    pki::ValidationErrorKind::Unusable
                };
                ValidationError {
                    kind,
                    message: error.to_string(),
                }
            })?;
        let trust = self.chain.iter().cloned().collect();
        pki::check_leaf(
            pair.chain(),
            &Expected {
                trust: Some(&trust),
                usages: spec.usages,
                ..Expected::default()
            },
            now,
        )
    }
}

/// A serving certificate of the signer. Each name is a DNS name or an IP address.
pub fn serving_spec<'a>(
    names: impl IntoIterator<Item = &'a str>,
    validity: SignedDuration,
) -> LeafSpec {
    let mut spec = LeafSpec {
        common_name: Some("gridtls signer".into()),
        usages: Usages::SERVER,
        validity,
        ..LeafSpec::default()
    };
    for name in names {
        match name.parse() {
            Ok(address) => spec.ip_addresses.push(address),
            Err(_) if spec.dns_names.iter().any(|grid_cas| grid_cas == name) => {}
            Err(_) => spec.dns_names.push(name.into()),
        }
    }
    spec
}
