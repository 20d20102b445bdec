//! Whether the signer has the grid's CA. It never starts a new grid over an old one.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Ca};
use scaffold::material::Material;
use shared_api::hub::SiteEnrollment;
use shared_api::reasons::hub::Authority as Reason;
use shared_api::{Marks, SecretData};

use crate::Flags;

/// On the CA's Secret: the fingerprints of the CAs that it has retired, since a site may still be on record with one.
pub const RETIRED: &str = "gridtls.dev/retiredCas";

pub struct Snapshot {
    /// The Secret with the CAs and the stage of their rotation.
    pub kept: Option<Arc<Secret>>,
    pub existing: Option<Arc<Secret>>,
    /// The signer's own CA, from before `--existing-ca-secret` was set.
    pub earlier: Option<Arc<Secret>>,
    pub records: Vec<Arc<SiteEnrollment>>,
}

/// Why the signer can't sign.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble(pub Reason, pub String);

/// The CAs that the grid has.
pub struct Held {
    /// Absent for a new grid, whose CA is yet to be made.
    pub cas: Option<Authorities>,
    /// The CA in `--existing-ca-secret`.
    pub existing: Option<Ca>,
}

impl Snapshot {
    pub fn judge(&self, flags: &Flags, now: Timestamp) -> Result<Held, Trouble> {
        let existing = flags.existing_ca_secret.as_deref().map(|name| match &self.existing {
            Some(secret) => plain(secret),
            None => {
                Err(Trouble(Reason::CaMissing, format!("Secret {name}, the existingCaSecret, is missing. Create it.")))
            }
        });
        let existing = existing.transpose()?;
        let first = |ca: Ca| Authorities::first(ca.into(), now, None, None);
        let secret = self.kept.as_ref().or(self.earlier.as_ref());
        let cas = match secret {
            // A CA that was restored by hand has no record of a rotation.
            Some(secret) => match secret.authorities() {
                Ok(cas) if cas.signing.signer.is_some() => Some(cas),
                Err(error) if ["next.crt", "previous.crt"].iter().any(|key| !secret.bytes(key).is_empty()) => {
                    return Err(unreadable(secret, &error));
                }
                _ => Some(first(plain(secret)?)),
            },
            None => existing.clone().map(first),
        };

        let name = flags.existing_ca_secret.as_deref().unwrap_or(flags.ca_secret());
        let retired = secret.and_then(|secret| secret.annotation(RETIRED)).unwrap_or_default();
        let bundle = cas.as_ref().map(Authorities::bundle).unwrap_or_default();
        let known: Vec<_> = bundle.iter().map(|ca| ca.fingerprint()).chain(retired.split_whitespace()).collect();
        if self.records.is_empty() || self.records.iter().any(|site| known.contains(&&*site.spec.issuer_sha256)) {
            return Ok(Held { cas, existing });
        }
        let fix = "Restore it from a backup, or delete every SiteEnrollment to start a new grid.";
        Err(match cas {
            Some(_) => Trouble(
                Reason::CaMismatch,
                format!("Secret {name} holds another CA than the enrolled sites have. {fix}"),
            ),
            None => {
                Trouble(Reason::CaMissing, format!("Secret {name} is gone, and sites are enrolled with its CA. {fix}"))
            }
        })
    }
}

/// The CA that signs, unless it has expired.
pub fn signer(cas: &Authorities, now: Timestamp) -> Result<&Ca, Trouble> {
    let current = cas.signing.signer.as_ref().filter(|ca| now < ca.certificate().not_after());
    current.ok_or_else(|| Trouble(Reason::CaExpired, "The grid's CA has expired. Replace existingCaSecret.".into()))
}

fn plain(secret: &Secret) -> Result<Ca, Trouble> {
    Ca::from_pem(secret.bytes("tls.crt"), secret.bytes("tls.key")).map_err(|error| unreadable(secret, &error))
}

fn unreadable(secret: &Secret, error: &pki::Error) -> Trouble {
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    Trouble(Reason::CaUnreadable, format!("Secret {name} holds no CA to sign with: {error}. Restore it."))
}
