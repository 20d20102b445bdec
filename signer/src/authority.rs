//! Whether the signer has the grid's CA. It never starts a new grid over an old one.

pub mod chain;
mod error;
mod review;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Authority, Bundle, Ca, SigningCa, Site};
use shared_api::SecretData;
use shared_api::hub::{PARENTS_KEY, SiteEnrollment, SiteState};
use shared_api::names::key;
use shared_api::reasons::hub::Authority as Reason;
use tls_secrets::TlsSecret;

pub use self::error::CaError;
use self::review::{Reviewer, Reviews};
use crate::flags::Flags;

pub struct Snapshot {
    /// The Secret with the CAs and the stage of their rotation.
    pub ca_secret: Option<Arc<Secret>>,
    pub existing: Option<Arc<Secret>>,
    /// The signer's own CA, from before `--existing-ca-secret` was set.
    pub previous_own_ca: Option<Arc<Secret>>,
    /// The Secret of GridCA `workloads`.
    pub workloads_secret: Option<Arc<Secret>>,
    pub records: Vec<Arc<SiteEnrollment>>,
}

/// The CAs that the grid has.
pub struct GridCas {
    /// Absent for a new grid, whose CA is yet to be made.
    pub ca_set: Option<Authorities>,
    /// The CA in `--existing-ca-secret`, unless it is refused.
    pub existing: Option<Ca>,
    /// Why it is refused.
    pub refusal: Option<CaError>,
    pub reviews: Reviews,
}

impl Snapshot {
    pub fn validate(&self, flags: &Flags, now: Timestamp) -> Result<GridCas, CaError> {
        let name = flags
            .existing_ca_secret
            .as_deref()
            .unwrap_or(flags.ca_secret());
        if flags.existing_ca_secret.is_some() && self.existing.is_none() {
            let message = format!("Secret {name}, the existingCaSecret, is missing. Create it.");
            return Err(CaError(Reason::CaMissing, message));
        }
        let (existing, refusal) = match self.existing.as_deref().map(plain).transpose() {
            Ok(existing) => (existing, None),
            Err(error) => (None, Some(error)),
        };
        let ca_set = self.stored_cas(now)?;
        let reviews = self
            .reviewer(flags, now)
            .review_all(ca_set.as_ref(), existing.as_ref());
        let mut grid_cas = GridCas {
            ca_set,
            existing,
            refusal,
            reviews,
        };

        // A CA that the grid already depends on is reported, and not refused.
        let new = grid_cas
            .existing
            .as_ref()
            .filter(|ca| !self.is_in_use(ca, &grid_cas));
        if let Some(CaError(reason, cause)) = new.and_then(|ca| grid_cas.reviews.error(ca)) {
            let message = format!(
                "The CA in Secret {name} is not used: {cause}.{} Correct that Secret.",
                self.damage()
            );
            grid_cas.refusal = Some(CaError(*reason, message));
            grid_cas.existing = None;
        }
        if grid_cas.ca_set.is_none() {
            if let Some(refusal) = grid_cas.refusal {
                return Err(refusal);
            }
            grid_cas.ca_set = grid_cas
                .existing
                .clone()
                .map(|ca| Authorities::first(ca.into(), now, None, None));
        }
        self.check_records(name, grid_cas.ca_set.as_ref())
            .map(|()| grid_cas)
    }

    /// The times at which a certificate that was given with a CA turns valid, or expires.
    pub fn dates(&self) -> Vec<Timestamp> {
        self.given()
            .iter()
            .flat_map(|ca| [ca.not_before(), ca.not_after()])
            .collect()
    }

    /// A sentence on a `ca.crt` in the existingCaSecret that can't be read, or nothing.
    pub fn damage(&self) -> String {
        let pem = self
            .existing
            .as_ref()
            .map(|secret| secret.bytes(key::CA_CRT))
            .filter(|pem| !pem.is_empty());
        let error = pem.and_then(|pem| Bundle::from_pem(pem).err());
        error
            .map(|error| format!(" Its ca.crt can't be read: {error}."))
            .unwrap_or_default()
    }

    /// The Secret that the CAs are read from.
    pub fn secret(&self) -> Option<&Secret> {
        self.ca_secret
            .as_deref()
            .or(self.previous_own_ca.as_deref())
    }

    fn stored_cas(&self, now: Timestamp) -> Result<Option<Authorities>, CaError> {
        let Some(secret) = self.secret() else {
            return Ok(None);
        };
        match secret.authorities() {
            Ok(ca_set) if ca_set.signing.signer.is_some() => Ok(Some(ca_set)),
            Err(error)
                if ["next.crt", "previous.crt"]
                    .iter()
                    .any(|key| !secret.bytes(key).is_empty()) =>
            {
                Err(unreadable(secret, &error))
            }
            // A CA that was restored by hand has no record of a rotation.
            _ => Ok(Some(Authorities::first(
                plain(secret)?.into(),
                now,
                None,
                None,
            ))),
        }
    }

    fn given(&self) -> Bundle {
        let Some(secret) = self.existing.as_deref().or(self.secret()) else {
            return Bundle::default();
        };
        Bundle::from_pem(secret.bytes(key::TLS_CRT))
            .unwrap_or_default()
            .union(&secret.bundle())
    }

    fn reviewer<'a>(&self, flags: &'a Flags, now: Timestamp) -> Reviewer<'a> {
        let active = self
            .records
            .iter()
            .filter(|site| site.spec.state != SiteState::Revoked);
        let mut names: Vec<_> = active
            .filter_map(|site| site.metadata.name.as_deref())
            .collect();
        names.sort_unstable();
        if names.is_empty() {
            names.push("any-site");
        }
        let stored = self
            .secret()
            .and_then(|secret| Bundle::from_pem(secret.bytes(PARENTS_KEY)).ok());
        Reviewer {
            given: self.given(),
            stored: stored.unwrap_or_default(),
            sites: names
                .into_iter()
                .map(|name| Site::new(name, &flags.trust_domain))
                .collect(),
            host: flags.url.host(),
            now,
        }
    }

    fn is_in_use(&self, ca: &Ca, grid_cas: &GridCas) -> bool {
        let is_ca = |authority: &Authority| authority.signer.as_ref() == Some(ca);
        match &grid_cas.ca_set {
            Some(ca_set) => {
                is_ca(&ca_set.signing)
                    || (ca_set.next.iter().any(is_ca) && !grid_cas.reviews.is_unusable(ca))
            }
            None => self
                .records
                .iter()
                .any(|site| site.spec.issuer_sha256 == ca.certificate().fingerprint()),
        }
    }

    /// Fails if sites are on record, and none has a CA of this grid.
    fn check_records(&self, name: &str, ca_set: Option<&Authorities>) -> Result<(), CaError> {
        let bundle = ca_set.map(Authorities::bundle).unwrap_or_default();
        let known: Vec<_> = bundle
            .iter()
            .map(|ca| ca.fingerprint())
            .chain(self.secret().into_iter().flat_map(trust::retired::noted))
            .collect();
        if self.records.is_empty()
            || self
                .records
                .iter()
                .any(|site| known.contains(&&*site.spec.issuer_sha256))
        {
            return Ok(());
        }
        let fix = "Restore it from a backup, or delete every SiteEnrollment to start a new grid.";
        Err(match ca_set {
            Some(_) => CaError(
                Reason::CaMismatch,
                format!("Secret {name} holds another CA than the enrolled sites have. {fix}"),
            ),
            None => CaError(
                Reason::CaMissing,
                format!("Secret {name} is gone, and sites are enrolled with its CA. {fix}"),
            ),
        })
    }
}

impl GridCas {
    /// The CA of `ca_set` that signs, unless its chain has expired.
    pub fn signer(&self, ca_set: &Authorities, now: Timestamp) -> Result<SigningCa, CaError> {
        let signing = ca_set
            .signing
            .signer
            .as_ref()
            .map(|ca| self.reviews.signing(ca));
        signing.filter(|ca| now < ca.not_after()).ok_or_else(|| {
            CaError(
                Reason::CaExpired,
                "The grid's CA, or one above it, has expired. Replace existingCaSecret.".into(),
            )
        })
    }
}

fn plain(secret: &Secret) -> Result<Ca, CaError> {
    Ca::from_pem(secret.bytes("tls.crt"), secret.bytes("tls.key"))
        .map_err(|error| unreadable(secret, &error))
}

fn unreadable(secret: &Secret, error: &pki::Error) -> CaError {
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    CaError(
        Reason::CaUnreadable,
        format!("Secret {name} holds no CA to sign with: {error}. Restore it."),
    )
}
