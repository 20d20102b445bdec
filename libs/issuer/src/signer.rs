//! Finds out whether a CA can issue a leaf now, and has it issue one.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pki::{Authority, Bundle, KeyPair, PrivateKey, SigningCa, ValidationError};

use crate::offer::Offer;
use crate::request::{HubError, HubSigner, Request};

/// How to get a leaf from one CA. gridtls need not hold the CA's key, and the spec may name another issuer by now.
pub enum Signer {
    /// gridtls holds the key.
    Local(SigningCa),
    Hub {
        signer: Arc<dyn HubSigner>,
        /// The CA that signs, and any that is about to: the hub may be a stage ahead of this site.
        accepted: Bundle,
    },
    /// cert-manager was asked ahead of time, and has written this pair.
    CertManager(KeyPair),
}

/// Why there is no leaf.
#[derive(Debug, thiserror::Error)]
pub enum SignError {
    #[error(transparent)]
    Hub(#[from] HubError),
    /// The CA has constraints that the leaf would break.
    #[error(transparent)]
    Refused(#[from] ValidationError),
    #[error(transparent)]
    Failed(#[from] pki::Error),
}

impl Signer {
    /// `None` if that CA can't issue now. `issued` is the valid pair that cert-manager has written for the entry.
    pub fn of(
        ca: &Authority,
        offer: &Offer,
        issued: Option<&KeyPair>,
        now: Timestamp,
    ) -> Option<Self> {
        let has_time_left =
            |ca: &SigningCa| ca.not_after().duration_since(now) > SignedDuration::from_secs(1);
        if let Some(ca) = ca.signing_ca().filter(has_time_left) {
            return Some(Self::Local(ca));
        }
        if let Some(hub) = offer.hub.as_ref().filter(|_| offer.ca_set.is_some())
            && hub.ca_set.signing == *ca
        {
            let next = hub.ca_set.next.clone().unwrap_or_default();
            return Some(Self::Hub {
                signer: hub.signer.clone()?,
                accepted: ca.certificates.union(&next.certificates),
            });
        }
        // A public issuer names no CA, and then any chain will do.
        let pair = issued.filter(|it| ca.certificates.is_empty() || ca.has_issued(it.chain(), now));
        pair.cloned().map(Self::CertManager)
    }

    /// The leaf and key that [`Self::issue`] will return, if they exist already.
    pub fn pair(&self) -> Option<&KeyPair> {
        match self {
            Self::Local(_) | Self::Hub { .. } => None,
            Self::CertManager(pair) => Some(pair),
        }
    }

    /// A leaf for the request, with its key.
    pub async fn issue(&self, request: &Request) -> Result<KeyPair, SignError> {
        let new_key = || match &request.key {
            Some(key) => Ok(key.clone()),
            None => PrivateKey::generate(request.key_algorithm),
        };
        match self {
            Self::Local(ca) => {
                let key = new_key()?;
                let chain = ca.issue(&request.spec, key.public_key(), request.now)?;
                // A user's CA may have constraints. A leaf that breaks them must not replace one that works.
                ca.check(chain.leaf(), request.now)?;
                Ok(KeyPair::new(chain, key)?)
            }
            Self::Hub { signer, accepted } => {
                let key = new_key()?;
                let chain = signer.sign(request, &key, accepted).await?;
                Ok(KeyPair::new(chain, key)?)
            }
            Self::CertManager(pair) => Ok(pair.clone()),
        }
    }
}
