//! An object's part in the group of a shared CA or of the hub's: it follows the owner's CAs, and reports on its pods.
//! `trust::group` describes the group.

use jiff::Timestamp;
use pki::rotation::Stage;
use pki::{Authorities, Chain};
use shared_api::names::annotation::SHARED_CA;
use shared_api::telemetry::{CaOwner, OfferStatus, StageReport};
use shared_api::{MetadataExt, whole_second};
use tls_secrets::TlsSecret;
use trust::{Gate, group};

use super::gate::{self, Goal};
use crate::telemetry::snapshot::Snapshot;

/// Brings the object's copy of the owner's bundle up to date, if it has such a copy.
pub fn follow(snapshot: &Snapshot, ca_set: &mut Authorities, now: Timestamp) {
    if let Some(owner_cas) = snapshot
        .offer
        .ca_set
        .as_ref()
        .filter(|_| has_copy(snapshot))
    {
        let pairs = snapshot.secrets().filter_map(|it| it.pair().ok());
        let leaves = pairs.map(|it| it.chain().clone());
        // A member of the hub's group takes new CAs at once: if the hub has moved on, so has every other site.
        group::follow(ca_set, owner_cas, leaves, snapshot.offer.hub.is_some(), now);
    }
}

/// Whether the newest of the stored CAs was copied from the owner that the spec names now.
fn has_copy(snapshot: &Snapshot) -> bool {
    let copied_from = snapshot.ca.as_ref().and_then(|it| it.annotation(SHARED_CA));
    let copied_from = copied_from.and_then(CaOwner::parse);
    snapshot.stored.is_some()
        && copied_from.is_some()
        && copied_from == snapshot.issuer().ca_owner()
}

/// The value of `gridtls.dev/sharedCa`, for Secret `<object>-ca` with these CAs.
pub fn copied_from(snapshot: &Snapshot, ca_set: &Authorities) -> Option<CaOwner> {
    let owner = snapshot.issuer().ca_owner();
    // An abort of the move to the owner's CA drops the copy.
    let is_aborted = snapshot
        .stored
        .as_ref()
        .is_some_and(|stored| stored.next.is_some() && ca_set.state.stage == Stage::Stable);
    owner.filter(|_| (has_copy(snapshot) && !is_aborted) || owners_cas(snapshot, ca_set).is_some())
}

/// The owner's CAs, if the object has an up-to-date copy of them.
pub fn owners_cas<'a>(snapshot: &'a Snapshot, ca_set: &Authorities) -> Option<&'a Authorities> {
    let owner_cas = snapshot.offer.ca_set.as_ref();
    owner_cas.filter(|owner_cas| group::is_following(ca_set, owner_cas))
}

/// `status.offer`. It stays when the offer ends, since an owner that loses its CAs recovers them from it.
pub fn offer_status(snapshot: &Snapshot) -> Option<OfferStatus> {
    let from = snapshot.issuer().ca_owner()?;
    let Some(owner_cas) = &snapshot.offer.ca_set else {
        let last = snapshot.object.status.as_ref()?.offer.as_deref()?;
        return (CaOwner::parse(&last.from) == Some(from)).then(|| last.clone());
    };
    Some(OfferStatus {
        from: from.to_string(),
        since: whole_second(owner_cas.state.since),
        sha256: owner_cas
            .bundle()
            .iter()
            .map(|ca| ca.fingerprint().into())
            .collect(),
    })
}

/// `status.sharedCa`, and the gate that it reports. `None` once the CAs of both the owner and the object are settled,
/// unless the hub still waits for it.
pub fn report(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    now: Timestamp,
) -> Option<(StageReport, Gate)> {
    let owner_cas = owners_cas(snapshot, ca_set)?;
    let is_awaited = snapshot.offer.hub.iter().any(|it| it.offer.awaits_report);
    if owner_cas.state.is_settled() && ca_set.state.is_settled() && !is_awaited {
        return None;
    }
    let gate_of = |goal| gate::of_consumers(snapshot, ca_set, goal, now);
    let is_from_outside = |chain: &Chain| owner_cas.bundle().anchor_of(chain, now).is_none();
    // A leaf from the CA that the object is still leaving is no concern of the owner's.
    let is_retiring = |chain: &Chain| {
        let is_own = is_from_outside(chain) && ca_set.bundle().anchor_of(chain, now).is_some();
        !is_own && !owner_cas.signing.has_issued(chain, now)
    };
    let gate = match (
        owner_cas.state.is_settled(),
        owner_cas.state.stage,
        ca_set.state.stage,
    ) {
        (false, Stage::Trusting, _) | (true, _, Stage::Trusting) => gate_of(Goal::Trust),
        (false, _, _) => gate_of(Goal::NoLeaf(&is_retiring)),
        (true, _, _) => gate_of(Goal::NoLeaf(&is_from_outside)),
    };

    let digest = group::digest(owner_cas);
    let status = snapshot.object.status.as_ref();
    let existing = status
        .and_then(|it| it.shared_ca.as_deref())
        .filter(|it| it.digest == digest);
    // Where nobody watches the pods, a gate has been open since it was first reported so.
    let reported =
        |since: fn(&StageReport) -> Option<Timestamp>| existing.and_then(since).unwrap_or(now);
    let mut report = gate.report(digest, reported(|it| it.since));
    if !ca_set.state.is_settled() {
        report.trusted_since = gate_of(Goal::Trust).since(reported(|it| it.trusted_since));
        report.reissued_since =
            gate_of(Goal::NoLeaf(&is_from_outside)).since(reported(|it| it.reissued_since));
        report.forced = ca_set.state.left_behind.then_some(true);
    }
    Some((report, gate))
}
