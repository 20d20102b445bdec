//! How the users of a shared CA, or of the hub's, follow its rotation, and how its owner waits for them.
//!
//! A user's Secret `<object>-ca` holds no key. Its newest CA stands for the owner's whole bundle and changes with it, so
//! the user's own stages are only for moving to that owner or away.

use jiff::Timestamp;
use pki::rotation::Stage;
use pki::{Authorities, Authority};
use shared_api::MetadataExt;
use shared_api::names::annotation::SHARED_CA;
use shared_api::telemetry::StageReport;
use trust::group;

use super::gate;
use crate::telemetry::snapshot::Snapshot;

/// Brings the user's copy of the owner's bundle up to date. One that has no CA in common with it is a new issuer's,
/// and is left to the stages. But if the hub has moved on without this site, so have all of its peers.
pub fn follow(snapshot: &Snapshot, ca_set: &mut Authorities) {
    let Some(owners) = &snapshot.offer.ca_set else {
        return;
    };
    let offered = owners.bundle();
    let newest = ca_set.next.as_mut().unwrap_or(&mut ca_set.signing);
    let overlaps = offered.iter().any(|ca| newest.certificates.contains(ca));
    if is_marked(snapshot) && newest.signer.is_none() && (overlaps || snapshot.offer.hub.is_some())
    {
        *newest = offered.into();
    }
}

/// The value of [`SHARED_CA`].
pub fn mark(snapshot: &Snapshot, ca_set: &Authorities) -> Option<String> {
    let owner = snapshot.issuer().ca_owner().map(|it| it.to_string());
    owner.filter(|_| is_marked(snapshot) || followed(snapshot, ca_set).is_some())
}

fn is_marked(snapshot: &Snapshot) -> bool {
    let mark = snapshot
        .ca
        .as_ref()
        .and_then(|secret| secret.annotation(SHARED_CA));
    mark.is_some()
        && mark
            == snapshot
                .issuer()
                .ca_owner()
                .map(|it| it.to_string())
                .as_deref()
}

/// The owner's CAs, if the newest of `ca_set` stands for them.
fn followed<'a>(snapshot: &'a Snapshot, ca_set: &Authorities) -> Option<&'a Authorities> {
    let owners = snapshot.offer.ca_set.as_ref()?;
    let newest = ca_set.next.as_ref().unwrap_or(&ca_set.signing);
    (*newest == Authority::from(owners.bundle())).then_some(owners)
}

/// The same CAs, with the owner's in their own roles and able to sign. This is never stored.
pub fn with_signers(snapshot: &Snapshot, ca_set: &Authorities) -> Authorities {
    let mut usable = ca_set.clone();
    let Some(owners) = followed(snapshot, ca_set).cloned() else {
        return usable;
    };
    if usable.next.is_some() {
        usable.next = Some(owners.signing);
        usable.previous.extend(owners.next);
    } else {
        usable.signing = owners.signing;
        usable.next = owners.next;
    }
    usable.previous.extend(owners.previous);
    usable
}

/// A user's `status.sharedCa`.
pub fn report(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Option<StageReport> {
    let owners = followed(snapshot, ca_set).filter(|it| it.state.stage != Stage::Stable)?;
    // A user that is still moving in has no leaf of the owner's to replace.
    let stage = match ca_set.state.stage {
        Stage::Trusting => Stage::Trusting,
        _ => owners.state.stage,
    };
    let digest = group::digest(owners);
    let gate = gate::wait(snapshot, &with_signers(snapshot, ca_set), stage, now);
    let existing = snapshot
        .object
        .status
        .as_ref()
        .and_then(|status| status.shared_ca.as_ref());
    let reported = existing
        .filter(|it| it.digest == digest)
        .and_then(|it| it.since);
    Some(gate.report(digest, reported.unwrap_or(now)))
}
