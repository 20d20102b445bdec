//! Checks an answer before anything of it is stored.

use jiff::Timestamp;
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, Certificate, Chain, KeyPair, PrivateKey, Site};

use crate::error::CallError;
use crate::wire::{Issued, Trust, WorkloadTrust};

/// An identity that has passed its checks.
#[derive(Clone, Debug)]
pub struct Granted {
    pub pair: KeyPair,
    /// The CA that issued it.
    pub issuer: Certificate,
    /// Every CA to trust, if the signer said. The issuer is among them.
    pub bundle: Option<Bundle>,
    pub trust_check_seconds: Option<u32>,
}

impl Issued {
    /// Accepts a current identity for `key` and `site`, issued by the returned CA, which must be one of `pinned`.
    pub fn check(
        &self,
        key: &PrivateKey,
        site: &Site,
        pinned: &Bundle,
        now: Timestamp,
    ) -> Result<Granted, CallError> {
        let chain = Chain::from_pem(&self.certificate)
            .or_else(|_| invalid("its certificate can't be read"))?;
        let pair = KeyPair::new(chain, key.clone())
            .or_else(|_| invalid("its certificate is for another key"))?;
        let returned = Bundle::from_pem(&self.ca_certificate).unwrap_or_default();
        let [issuer] = returned.iter().as_slice() else {
            return invalid("its caCertificate is not exactly one CA");
        };
        if !pinned.contains(issuer) {
            return invalid("its CA is not one that this site trusts");
        }
        if !pair.leaf().issued_by(issuer) {
            return invalid("the certificate is not issued directly by a trusted CA");
        }
        // A clock that is behind the signer's is no cause to throw away what an invite paid for.
        let at = now.max(pair.leaf().not_before());
        if let Err(error) = pki::check_identity(pair.chain(), &returned, site, at) {
            let is_expired = error.kind == pki::ValidationErrorKind::Expired;
            return invalid(if is_expired {
                "its certificate or CA has expired"
            } else {
                &error.message
            });
        }
        let bundle = self.ca_bundle.as_deref().filter(|pem| !pem.is_empty());
        let bundle = bundle.map(|pem| covering(pem, pair.leaf())).transpose()?;
        let trust_check_seconds = self.trust_check_seconds.filter(|seconds| *seconds > 0);
        Ok(Granted {
            pair,
            issuer: issuer.clone(),
            bundle,
            trust_check_seconds,
        })
    }
}

impl Trust {
    /// The CA of `bundle` that signs.
    pub fn issuer<'a>(&self, bundle: &'a Bundle) -> Option<&'a Certificate> {
        bundle
            .iter()
            .find(|ca| ca.fingerprint() == self.issuer_sha256)
    }

    /// The bundle, unless storing it would leave the site's own `leaf` untrusted.
    pub fn check(&self, leaf: &Certificate) -> Result<Bundle, CallError> {
        covering(&self.ca_bundle, leaf)
    }
}

impl WorkloadTrust {
    /// The CAs in their roles. None may be one of the grid's own, or a workload could pass for a site.
    pub fn check(&self, grid_cas: &Bundle) -> Result<Authorities, CallError> {
        let bundle = Bundle::from_pem(&self.ca_bundle).unwrap_or_default();
        let with = |sha256: &String| bundle.iter().find(|ca| ca.fingerprint() == sha256);
        let is_fit = |ca: &Certificate| ca.is_ca() && ca.is_root() && !grid_cas.contains(ca);
        let next = self.next_sha256.as_ref().and_then(with);
        let Some(signing) = with(&self.issuer_sha256).filter(|_| bundle.iter().all(is_fit)) else {
            return invalid(
                "its workload CAs are not roots of their own, with the issuer among them",
            );
        };
        let alone = |ca: &Certificate| Authority::from(Bundle::from(ca.clone()));
        let previous = bundle
            .iter()
            .filter(|ca| *ca != signing && Some(*ca) != next);
        let mut ca_set = Authorities::first(alone(signing), self.stage_since, None, None);
        ca_set.state.left_behind = self.left_behind;
        ca_set.state.unhurried_until = self.rotation.unhurried_until;
        ca_set
            .state
            .aborted_ca
            .clone_from(&self.rotation.aborted_sha256);
        ca_set.next = next.map(alone);
        ca_set.previous = previous.map(alone).collect();
        if ca_set.next.is_some() {
            ca_set.state.stage = Stage::Trusting;
        } else if !ca_set.previous.is_empty() {
            ca_set.state.stage = Stage::Reissuing;
        }
        Ok(ca_set)
    }
}

fn covering(pem: &str, leaf: &Certificate) -> Result<Bundle, CallError> {
    match Bundle::from_pem(pem) {
        Ok(bundle) if bundle.issuer_of(leaf).is_some() && bundle.iter().all(Certificate::is_ca) => {
            Ok(bundle)
        }
        _ => invalid("its caBundle is not a list of CAs with the identity's issuer among them"),
    }
}

fn invalid<T>(why: &str) -> Result<T, CallError> {
    Err(CallError::Invalid(why.into()))
}
