//! The record of a workload whose pods were seen to be stale, and its one restart.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use shared_api::verification::{StaleRecord, StaleRestart, Staleness};
use shared_api::workloads::{MaterialRecord, Policy};
use shared_api::{names, whole_second};

use crate::model::{Name, Pod};
use crate::snapshot::Snapshot;
use crate::state::{Missed, RolloutState, StalePod, parts_of};
use crate::window::Deadline;

/// A kubelet may give a new pod a cached Secret. It has caught up after this long.
const KUBELET_SYNC: SignedDuration = SignedDuration::from_mins(1);
/// A program that rereads its files at once is seen to within this time, however urgent its restart.
const SHORTEST_WAIT: SignedDuration = SignedDuration::from_secs(3);

/// A pod that is stale on one endpoint.
pub struct StaleEndpoint<'a> {
    pub pod: &'a Pod,
    pub key: String,
    pub staleness: Staleness,
}

/// The workload's record with the pods that are stale now, unless there is nothing left to keep.
pub fn record(
    snapshot: &Snapshot<'_>,
    workload: String,
    before: Option<&StaleRecord>,
    stale: &[StaleEndpoint<'_>],
    is_probing: bool,
    now: Timestamp,
) -> Option<StaleRecord> {
    // An old certificate comes before an old bundle, and the first to expire before the rest.
    let worst = stale
        .iter()
        .map(|it| &it.staleness)
        .min_by_key(|it| it.not_after.unwrap_or(Timestamp::MAX));
    let Some(worst) = worst else {
        let mut rollouts = snapshot.existing.rollouts.iter();
        let is_rolling = rollouts.any(|it| it.workload == workload && it.started.is_some());
        let restarted = before.filter(|it| it.restart.is_some() && (is_rolling || is_probing))?;
        return Some(StaleRecord {
            pods: Vec::new(),
            ..restarted.clone()
        });
    };
    let mut pods: Vec<_> = stale.iter().map(|it| it.key.clone()).collect();
    pods.sort();
    Some(StaleRecord {
        workload,
        since: before.map_or(whole_second(now), |before| before.since),
        pods,
        seen: Staleness {
            lacks_ca: stale.iter().any(|it| it.staleness.lacks_ca),
            ..worst.clone()
        },
        restart_at: None,
        restart: before.and_then(|before| before.restart.clone()),
    })
}

/// Once a restart is due, adds the stale pods to those that `state` is to replace.
pub fn plan<'a>(
    snapshot: &'a Snapshot<'a>,
    own: &BTreeMap<Name, &'a MaterialRecord>,
    state: &mut RolloutState<'a>,
    record: &mut StaleRecord,
    stale: &[StaleEndpoint<'a>],
    now: Timestamp,
) {
    if stale.is_empty() {
        return;
    }
    let material = names::digest(&format!(
        "{:?} {:?}",
        snapshot.bundle_sha256, snapshot.leaf_sha256
    ));
    record
        .restart
        .take_if(|restart| !restart.failed && restart.material != material);
    if record.restart.is_none() {
        record.restart_at = due(snapshot, state.policies.usual, record);
        if record.restart_at.take_if(|due| now >= *due).is_none() {
            return;
        }
    }
    let restart = record.restart.get_or_insert_with(|| {
        let pods = state.consumer.pods.iter();
        let mut pods: Vec<_> = pods.map(|pod| names::digest(&pod.uid)).collect();
        pods.sort();
        StaleRestart {
            material,
            pods,
            failed: false,
        }
    });
    let is_new = |it: &StaleEndpoint<'_>| {
        restart
            .pods
            .binary_search(&names::digest(&it.pod.uid))
            .is_err()
    };
    if restart.failed || stale.iter().any(is_new) {
        restart.failed = true;
        restart.pods.clear();
        return;
    }

    let policy = match state.policies.usual {
        Policy::Reload => state.policies.on_trust_change.max(Policy::Restart),
        usual => usual,
    };
    for StaleEndpoint { pod, staleness, .. } in stale {
        let parts = parts_of(snapshot, own, pod);
        let Some(part) = parts.iter().copied().find(|part| part.is_own) else {
            continue;
        };
        let missed = Missed {
            part,
            since: record.since,
            deadline: staleness.urgent_at.map(|urgent_at| Deadline {
                urgent_at,
                end: staleness.not_after,
            }),
            policy,
            is_node_cached: false,
            is_only_node_cached: false,
        };
        state.add_stale(StalePod {
            pod,
            parts,
            missed: vec![missed],
        });
    }
    state.policy = state.policy.max(policy);
    // Its template may have the hash of this material already.
    state.hash = pki::sha256_hex(format!("{} {}", state.hash, record.since));
    state.seen_stale = Some(record.seen.message.clone());
}

/// When the workload is to be restarted, if nothing changes.
fn due(snapshot: &Snapshot<'_>, policy: Policy, record: &StaleRecord) -> Option<Timestamp> {
    let timeout = snapshot.rollout.reload_timeout.get();
    let stage = snapshot.ca_stage;
    let timed_out = match policy {
        Policy::Reload => match stage {
            Some(stage) => stage.since.max(record.since).checked_add(timeout).ok(),
            // The last stage has ended, and the pod still trusts the CA that was dropped.
            None if record.seen.lacks_ca => record.since.checked_add(timeout).ok(),
            None => None,
        },
        _ => record.since.checked_add(timeout.min(KUBELET_SYNC)).ok(),
    };
    let forced = Deadline::of_stage(snapshot).map(|it| it.urgent_at);
    let due = [timed_out, forced, record.seen.urgent_at]
        .into_iter()
        .flatten()
        .min()?;
    Some(whole_second(due).max(record.since.checked_add(SHORTEST_WAIT).ok()?))
}
