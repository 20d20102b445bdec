//! Keeps a CA in the bundle while pods have its leaves, even if no rotation of gridtls brought that CA in.

use jiff::Timestamp;
use pki::rotation::{Cause, Stage};
use pki::{Authorities, Bundle};
use shared_api::Event;
use shared_api::telemetry::CaRotationStatus;

use crate::rotation::events;

/// Whether the set trusts these CAs, and issues no leaf that pods which trust only them would refuse.
pub fn is_added(ca_set: &Authorities, cas: &Bundle) -> bool {
    let is_safe =
        ca_set.state.stage == Stage::Trusting || cas.includes(&ca_set.signing.certificates);
    cas.is_empty() || (ca_set.bundle().includes(cas) && is_safe)
}

/// Adds CAs that some pods trust, perhaps as their only ones. It starts `Trusting`, so that those pods get the rest of
/// the bundle. `has_signed` is whether any leaf may have come from the set's own CA. Returns the Events.
pub fn add(ca_set: &mut Authorities, cas: Bundle, has_signed: bool, now: Timestamp) -> Vec<Event> {
    if is_added(ca_set, &cas) {
        return Vec::new();
    }
    if ca_set.bundle().is_empty() {
        ca_set.signing = cas.into();
        return Vec::new();
    }
    let stage = ca_set.state.stage;
    ca_set.next.get_or_insert_with(|| ca_set.signing.clone());
    if stage == Stage::Stable && !has_signed {
        ca_set.signing = cas.into();
    } else {
        ca_set.previous.push(cas.into());
    }
    ca_set.state.begin(Stage::Trusting, now);
    match stage {
        Stage::Trusting => Vec::new(),
        Stage::Stable | Stage::Reissuing => events(ca_set, Cause::Due, None),
    }
}

/// Makes these the CAs that sign, with no `Trusting`, because a person has put their leaves in the Secrets already.
/// The others stay until no pod runs a leaf of them. Returns the Events.
pub fn replace(ca_set: &mut Authorities, cas: &Bundle, now: Timestamp) -> Vec<Event> {
    if ca_set.signing == cas.clone().into() && ca_set.next.is_none() {
        return Vec::new();
    }
    let trusted = ca_set.bundle();
    let old: Bundle = trusted
        .iter()
        .filter(|ca| !cas.contains(ca))
        .cloned()
        .collect();
    ca_set.signing = cas.clone().into();
    ca_set.next = None;
    if old.is_empty() {
        ca_set.previous.clear();
        ca_set.state.begin(Stage::Stable, now);
        return Vec::new();
    }
    ca_set.previous = vec![old.into()];
    ca_set.state.begin(Stage::Reissuing, now);
    ca_set.state.left_behind = true;
    events(ca_set, Cause::Due, None)
}

/// Whether the stored CAs are older than the stage in status, and lack a CA that status lists.
///
/// That happens when an old backup is restored. Using those CAs would drop one that is in use, and bring back one that
/// was retired.
pub fn is_outdated_copy(stored: &Authorities, status: &CaRotationStatus) -> bool {
    // A member's status may show when its owner's stage began, which says nothing about the member's own Secret.
    if status.owner.is_some() || status.since <= Some(stored.state.since) {
        return false;
    }
    let cas = stored.bundle();
    let is_missing = |listed: &String| cas.iter().all(|ca| ca.fingerprint() != listed);
    status.trusted_sha256.iter().any(is_missing)
}
