//! Finds the parents of each CA, and what keeps clients from accepting its leaves.

use jiff::Timestamp;
use pki::{
    Authorities, Bundle, Ca, Certificate, Chain, SigningCa, Site, ValidationError,
    ValidationErrorKind,
};
use shared_api::reasons::hub::Authority as Reason;

use super::chain;
use super::error::CaError;

/// What a CA is reviewed with.
pub struct Reviewer<'a> {
    /// The certificates that the CA's owner has given with it.
    pub given: Bundle,
    /// The parents that the grid already trusts. They outlast a change of the owner's Secret.
    pub stored: Bundle,
    /// Not empty.
    pub sites: Vec<Site>,
    /// The host of the signer's URL.
    pub host: &'a str,
    pub now: Timestamp,
}

/// The outcome for one CA.
struct Review {
    /// The CA, and the parents to publish with it.
    chain: Chain,
    /// Its message is a clause.
    error: Option<CaError>,
}

/// The outcomes for the CAs of a grid.
pub struct Reviews(Vec<Review>);

impl Reviewer<'_> {
    /// Reviews every CA of `ca_set`, and `existing`.
    pub fn review_all(&self, ca_set: Option<&Authorities>, existing: Option<&Ca>) -> Reviews {
        let authorities = || ca_set.into_iter().flat_map(Authorities::trusted);
        let signers = authorities()
            .filter_map(|authority| authority.signer.as_ref())
            .chain(existing);
        let retired = authorities().flat_map(|authority| authority.certificates.iter());
        let all = signers
            .map(|ca| (ca.certificate(), Some(ca)))
            .chain(retired.map(|ca| (ca, None)));
        let mut reviews = Reviews(Vec::new());
        for (certificate, signer) in all {
            if reviews.of(certificate).is_none() && !chain::is_own(certificate) {
                reviews.0.push(self.review(certificate, signer));
            }
        }
        reviews
    }

    fn review(&self, certificate: &Certificate, signer: Option<&Ca>) -> Review {
        let mut offered = Chain::of_ca(certificate, &self.given, self.now);
        if !offered.top().is_root() {
            offered = Chain::of_ca(certificate, &self.given.union(&self.stored), self.now);
        }
        let error = signer.and_then(|ca| {
            self.check(&SigningCa {
                ca: ca.clone(),
                chain: offered.clone(),
            })
            .err()
        });
        let is_whole = offered.top().is_root() && offered.iter().all(|ca| ca.is_current(self.now));
        // Parents that rule out the identities are not published, since they would break peers that work without them.
        let chain = match error.is_none() && is_whole {
            true => offered,
            false => Chain::of_ca(certificate, &self.stored, self.now),
        };
        Review { chain, error }
    }

    fn check(&self, ca: &SigningCa) -> Result<(), CaError> {
        let refused = |what: &str, fault: ValidationError| {
            let reason = if fault.kind == ValidationErrorKind::Expired {
                Reason::CaExpired
            } else {
                Reason::CaUnusable
            };
            CaError(
                reason,
                format!("clients would refuse {what}, because {fault}"),
            )
        };
        chain::check_identities(ca, &self.sites, self.now)
            .map_err(|fault| refused("a site's identity", fault))?;
        chain::check_server_name(ca, self.host, self.now)
            .map_err(|fault| refused("the signer's certificate", fault))?;
        let top = ca.chain.top();
        if top.is_root() {
            return Ok(());
        }
        let (name, issuer) = (top.subject(), top.issuer());
        let cause = format!(
            "OpenSSL would refuse a site's identity, because CA {name} is an intermediate, and no certificate \
             of its issuer {issuer} that fits it is in tls.crt or ca.crt"
        );
        Err(CaError(Reason::CaRootMissing, cause))
    }
}

impl Reviews {
    /// What keeps clients from accepting the leaves of `ca`. The message is a clause.
    pub fn error(&self, ca: &Ca) -> Option<&CaError> {
        self.of(ca.certificate())?.error.as_ref()
    }

    /// Whether no client accepts the leaves of `ca`. One that only lacks its root still works for some.
    pub fn is_unusable(&self, ca: &Ca) -> bool {
        self.error(ca)
            .is_some_and(|error| error.0 != Reason::CaRootMissing)
    }

    /// `ca` with its parents.
    pub fn signing(&self, ca: &Ca) -> SigningCa {
        let chain = self.of(ca.certificate()).map(|review| review.chain.clone());
        SigningCa {
            ca: ca.clone(),
            chain: chain.unwrap_or_else(|| ca.certificate().clone().into()),
        }
    }

    /// The parents of every CA of `ca_set`.
    pub fn parents(&self, ca_set: &Authorities) -> Bundle {
        let issuers = ca_set.bundle();
        issuers
            .iter()
            .filter_map(|ca| self.of(ca))
            .flat_map(|review| review.chain.intermediates())
            .cloned()
            .collect()
    }

    /// What sites are to trust: the CAs and their parents.
    pub fn bundle(&self, ca_set: &Authorities) -> Bundle {
        ca_set.bundle().union(&self.parents(ca_set))
    }

    fn of(&self, ca: &Certificate) -> Option<&Review> {
        self.0.iter().find(|review| review.chain.leaf() == ca)
    }
}
