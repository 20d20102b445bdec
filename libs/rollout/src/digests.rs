//! The digests of what every consumer runs, which open the gates of a CA rotation.

use jiff::Timestamp;
use shared_api::workloads::WorkloadsStatus;

use crate::checker::Checked;
use crate::part::PartKind;
use crate::revisions::next_second;
use crate::snapshot::Snapshot;
use crate::state::RolloutState;
use crate::verify::Seen;

/// Whether there is material that the consumers are not yet on record as running.
pub fn is_new(snapshot: &Snapshot<'_>) -> bool {
    let existing = snapshot.existing;
    let differs = |desired: &Option<String>, running| desired.is_some() && desired != running;
    differs(&snapshot.bundle_sha256, &existing.bundle_sha256)
        || differs(&snapshot.leaf_sha256, &existing.leaf_sha256)
}

/// Fills in the digests that every consumer runs. One that turns out not to be run after all is taken back.
pub fn set_running(
    snapshot: &Snapshot<'_>,
    states: &[(RolloutState<'_>, Seen)],
    unmounted: &[Checked],
    status: &mut WorkloadsStatus,
    now: Timestamp,
) {
    let existing = snapshot.existing;
    let now = next_second(now);

    let missed = || states.iter().flat_map(|(state, _)| state.missed());
    let seen_stale = || states.iter().filter_map(|(_, seen)| seen.staleness());
    let awaited = || unmounted.iter().filter(|it| !it.is_left_alone);
    let late = || awaited().filter_map(|it| it.late.as_ref());
    let is_unconfirmed = states
        .iter()
        .any(|(_, seen)| seen.is_probing || seen.is_unconfirmed)
        || awaited().any(|it| it.is_probing);
    let records = || snapshot.material.iter();

    let is_unknown = states.iter().any(|(state, _)| state.unreadable.is_some());

    let awaits_renewal = states
        .iter()
        .any(|(state, _)| !state.awaiting_renewal.is_empty());
    let bundle_missed = is_unknown
        || missed().any(|part| part.holds_cas())
        || seen_stale().any(|it| it.lacks_ca)
        || late().any(|it| it.lacks_ca);
    // A copy of the bundle that is missing, and that no pod uses, holds nothing up.
    let missing = snapshot
        .sources
        .iter()
        .filter(|it| it.uid.is_none() && it.is_bundle());
    let uses = || {
        snapshot
            .consumers
            .iter()
            .flat_map(|it| &it.pods)
            .flat_map(|pod| &pod.uses)
    };
    let idle = missing.filter(|source| uses().all(|it| it.source != source.name));
    let idle: Vec<_> = idle.map(|source| source.name.to_string()).collect();
    let bundle_displaced = records()
        .filter(|record| !idle.contains(&record.source))
        .filter_map(|record| record.bundle.as_ref())
        .any(|bundle| bundle.displaced.is_some());
    status.bundle_sha256 = running_digest(
        &snapshot.bundle_sha256,
        &existing.bundle_sha256,
        bundle_missed || awaits_renewal,
        bundle_displaced || is_unconfirmed,
    );
    if awaits_renewal && !(bundle_missed || bundle_displaced || is_unconfirmed) {
        status
            .awaited_bundle_sha256
            .clone_from(&snapshot.bundle_sha256);
    }

    let leaf_missed = is_unknown
        || missed().any(|part| part.kind != PartKind::Bundle)
        || seen_stale().any(|it| it.not_after.is_some())
        || late().any(|it| it.lacks_leaf);
    let leaf_displaced = records()
        .filter_map(|record| record.leaf.as_deref())
        .any(|leaf| leaf.displaced.is_some());
    status.leaf_sha256 = running_digest(
        &snapshot.leaf_sha256,
        &existing.leaf_sha256,
        leaf_missed,
        leaf_displaced || is_unconfirmed,
    );

    let same_bundle = status.bundle_sha256 == existing.bundle_sha256;
    let same_both = same_bundle && status.leaf_sha256 == existing.leaf_sha256;
    if status.bundle_sha256.is_some() {
        status.bundle_since = existing.bundle_since.filter(|_| same_bundle).or(Some(now));
    }
    if status.leaf_sha256.is_some() {
        status.current_since = existing.current_since.filter(|_| same_both).or(Some(now));
    }
}

/// `is_missed` if some pod lacks the desired material, and `is_in_doubt` if some source does or a pod is yet to be verified.
fn running_digest(
    desired: &Option<String>,
    existing: &Option<String>,
    is_missed: bool,
    is_in_doubt: bool,
) -> Option<String> {
    if is_missed && existing == desired {
        None
    } else if is_missed || is_in_doubt || desired.is_none() {
        existing.clone()
    } else {
        desired.clone()
    }
}
