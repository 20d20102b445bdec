//! Which CAs are retired to lock a revoked site out. They are noted in their Secret, so that the rotation goes on when
//! the site's record is deleted or the site enrolls again.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::{Authorities, Certificate};
use shared_api::names::{self, annotation::LOCK_OUT};
use shared_api::reasons::hub::HubEvent;
use shared_api::{Event, MetadataExt};

use super::published::{Listing, Published};
use super::revoked::Revoked;

/// How far a lock-out has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockOut {
    None,
    /// The CA that signs must go, so a rotation is due.
    Due,
    /// A CA that no longer signs must go.
    Rotating,
    /// Those CAs have left the bundle, and sites may still trust them.
    AwaitingSites,
}

impl LockOut {
    pub fn of(secret: Option<&Secret>, ca_set: &Authorities) -> Self {
        let noted = secret
            .and_then(|it| it.annotation(LOCK_OUT))
            .unwrap_or_default();
        let is_noted = |ca: &Certificate| noted.contains(ca.fingerprint());
        if noted.is_empty() {
            Self::None
        } else if ca_set.signing.certificates.iter().any(is_noted) {
            Self::Due
        } else if ca_set.bundle().iter().any(is_noted) {
            Self::Rotating
        } else {
            Self::AwaitingSites
        }
    }
}

/// What [`note`] needs to know of the rotation.
pub struct Progress<'a> {
    pub ca_set: &'a Authorities,
    /// Whether the signer can replace the CA.
    pub can_rotate: bool,
    /// Whether every site has dropped the CAs that are noted.
    pub is_done: bool,
}

/// Notes the CAs that must go. Returns the Event to publish if one is new.
pub fn note(
    secret: &mut Secret,
    published: &Published,
    revoked: &[Revoked],
    progress: &Progress<'_>,
    now: Timestamp,
) -> Option<Event> {
    let state = &progress.ca_set.state;
    // While no rotation can start, as after an abort, a CA stays noted only for as long as there is a cause.
    let is_held = state.stage == Stage::Stable
        && LockOut::of(Some(secret), progress.ca_set) == LockOut::Due
        && (!progress.can_rotate || state.paused_until.is_some());
    let noted = published.retiring.iter().map(String::as_str);
    let mut all = BTreeSet::from_iter(noted.clone().filter(|_| !is_held && !progress.is_done));
    let mut sites = Vec::new();
    for site in revoked {
        let must_go = |ca: &&Certificate| {
            site.lock_out.iter().any(|it| it == ca.fingerprint())
                || matches!(published.listing(site, ca, now), Listing::Impossible(_))
        };
        let cas = published.cas.iter().filter(must_go);
        let cas = Vec::from_iter(cas.map(Certificate::fingerprint));
        if cas.iter().any(|ca| noted.clone().all(|it| it != *ca)) {
            sites.push(site.site.clone());
        }
        all.extend(cas);
    }
    let all = Vec::from_iter(all).join(" ");
    secret.set_annotation(LOCK_OUT, Some(all.as_str()).filter(|it| !it.is_empty()));

    let action = match progress.can_rotate {
        true => "It is rotated with no minOverlap.",
        false => "Put a new CA in existingCaSecret, which is then brought in with no minOverlap.",
    };
    let names = names::listed(&sites);
    let message = format!("The CA must be replaced to lock out site {names}. {action}");
    (!sites.is_empty()).then(|| Event::warning(HubEvent::LockingOut, message))
}
