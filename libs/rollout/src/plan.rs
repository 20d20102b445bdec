//! Which workloads roll now, and the status that says what they all run.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use shared_api::workloads::{
    MaterialRecord, Policy, Refusal, Rollout, RolloutRecord, Version, WorkloadsStatus,
};

use crate::condition::{Findings, Progress};
use crate::revisions::next_second;
use crate::state::{PartKind, RolloutState};
use crate::{Action, Consumer, ForeignSource, Name, Source};

/// Changes this close together are one restart.
const DEBOUNCE: SignedDuration = SignedDuration::from_secs(2);

pub struct Snapshot<'a> {
    pub rollout: &'a Rollout,
    /// The namespace that an override means if it names none.
    pub default_namespace: &'a str,
    pub sources: &'a [Source],
    /// Their records, as [`crate::record`] has just brought them up to date.
    pub material: Vec<MaterialRecord>,
    pub foreign_sources: BTreeMap<Name, ForeignSource>,
    pub consumers: &'a [Consumer],
    /// The existing status.
    pub existing: &'a WorkloadsStatus,
    /// The digests of what the consumers are to run, as far as they are known.
    pub bundle_sha256: Option<String>,
    pub leaf_sha256: Option<String>,
    /// When this controller began. It gives every object a moment to record what changed while it was away.
    pub started: Timestamp,
}

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// As it will be once the actions are taken.
    pub status: WorkloadsStatus,
    pub requeue_times: Vec<Timestamp>,
    pub(crate) findings: Findings,
}

impl Plan {
    /// Takes back an action that was not carried out. `existing` is the status before this plan.
    pub fn undo(&mut self, action: &Action, existing: &WorkloadsStatus, refusal: Option<Refusal>) {
        let workload = action.workload.to_string();
        let before = existing
            .rollouts
            .iter()
            .find(|record| record.workload == workload);
        let planned = self
            .status
            .rollouts
            .iter()
            .position(|record| record.workload == workload);
        let record = RolloutRecord {
            urgent_at: planned.and_then(|index| self.status.rollouts.remove(index).urgent_at),
            started: before.and_then(|record| record.started.clone()),
            refusal: refusal.or_else(|| before?.refusal.clone()),
            workload,
        };
        self.status.rollouts.push(record);
        self.status
            .rollouts
            .sort_by(|a, b| a.workload.cmp(&b.workload));
    }
}

pub fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> Plan {
    let own: BTreeMap<_, _> = snapshot
        .material
        .iter()
        .filter_map(|record| Some((Name::parse(&record.source)?, record)))
        .collect();
    let states: Vec<_> = snapshot
        .consumers
        .iter()
        .map(|consumer| RolloutState::of(snapshot, &own, consumer))
        .collect();
    let mut rollouts: Vec<_> = states
        .iter()
        .map(|state| (state, carry_over_record(snapshot.existing, state, now)))
        .collect();
    let sources = snapshot
        .sources
        .iter()
        .map(|source| (&source.name, source))
        .collect();
    let mut planner = Planner {
        snapshot,
        sources,
        now,
        free_slots: HashMap::new(),
        plan: Plan::default(),
    };

    for (state, record) in &rollouts {
        planner.count_slot(state, record);
    }
    // A workload that the API server refuses to move goes last, so that it holds up no other.
    rollouts.sort_by_key(|(_, record)| record.refusal.is_some());
    for (state, record) in rollouts {
        planner.add(state, record);
    }

    let mut plan = planner.plan;
    plan.status.material.clone_from(&snapshot.material);
    plan.status
        .rollouts
        .sort_by(|a, b| a.workload.cmp(&b.workload));
    for list in [
        &mut plan.status.waiting_for,
        &mut plan.status.stuck,
        &mut plan.status.unavailable,
    ] {
        list.sort();
    }
    set_running_digests(snapshot, &states, &mut plan.status, now);
    plan
}

struct Planner<'a> {
    snapshot: &'a Snapshot<'a>,
    sources: BTreeMap<&'a Name, &'a Source>,
    now: Timestamp,
    /// How many more workloads may roll in each namespace.
    free_slots: HashMap<String, i32>,
    plan: Plan,
}

impl Planner<'_> {
    fn slots(&mut self, state: &RolloutState<'_>) -> &mut i32 {
        self.free_slots
            .entry(state.consumer.name.namespace.clone())
            .or_insert(self.snapshot.rollout.max_concurrent)
    }

    /// A workload that is rolling takes a slot of its namespace, and one that is stuck takes them all.
    fn count_slot(&mut self, state: &RolloutState<'_>, record: &RolloutRecord) {
        let Some(start) = record
            .started
            .as_ref()
            .filter(|start| state.holds_slot(start))
        else {
            return;
        };
        let is_stuck = self.now >= state.stuck_at(start);
        let free = self.slots(state);
        *free = if is_stuck { 0 } else { *free - 1 };
    }

    fn add(&mut self, state: &RolloutState<'_>, mut record: RolloutRecord) {
        let workload = record.workload.clone();
        let was_refused = record.refusal.is_some();
        let rolling = record.started.clone();
        let stuck_at = rolling.as_ref().map(|start| state.stuck_at(start));
        let is_late = stuck_at.is_some_and(|time| self.now >= time);
        let holds_slot = rolling
            .as_ref()
            .is_some_and(|start| state.holds_slot(start));

        let progress = match self.advance(state, &mut record) {
            _ if is_late && holds_slot => Some(Progress::Stuck(state.delay())),
            Some(Progress::Moving) if is_late => Some(Progress::Delayed(state.delay())),
            progress => progress,
        };
        let is_expiring = record.urgent_at.is_some_and(|time| self.now >= time)
            && (was_refused
                || progress
                    .as_ref()
                    .is_some_and(|progress| *progress != Progress::Moving));
        let is_stuck = matches!(progress, Some(Progress::Stuck(_)));
        let is_restarting = rolling.is_some_and(|start| start.was_ready) && holds_slot && !is_stuck;

        let Plan {
            status,
            findings,
            requeue_times,
            ..
        } = &mut self.plan;
        requeue_times.extend(stuck_at.into_iter().chain(record.urgent_at));
        if is_stuck || is_expiring {
            status.stuck.push(workload.clone());
        }
        if state.wants_pods() && !state.is_available() && !is_restarting {
            status.unavailable.push(workload.clone());
        }
        if !state.stale.is_empty() {
            status.waiting_for.push(workload.clone());
        }
        if record.started.is_some() || record.urgent_at.is_some() || record.refusal.is_some() {
            status.rollouts.push(record);
        }
        findings.add(workload, state, progress);
    }

    /// Plans the workload's next action. `None` if it has no stale pod.
    fn advance(
        &mut self,
        state: &RolloutState<'_>,
        record: &mut RolloutRecord,
    ) -> Option<Progress> {
        let refusal = record.refusal.take();
        let changed = state.last_change()?;
        let settled = changed
            .max(self.snapshot.started)
            .checked_add(DEBOUNCE)
            .unwrap_or(changed);
        self.plan.requeue_times.push(settled);
        if let Some(blocker) = state.blocker() {
            return Some(Progress::Blocked(blocker));
        }
        let invalid = self.invalid_source(state);
        if invalid
            .as_ref()
            .is_some_and(|source| !self.sources.contains_key(source))
        {
            // No watch of this object tells when another's source is repaired.
            self.plan
                .requeue_times
                .extend(self.now.checked_add(DEBOUNCE));
        }
        // While an issuer writes one Secret after another, the rest look invalid for a moment.
        if self.now < settled {
            record.refusal = refusal;
            return Some(Progress::Moving);
        }
        if let Some(source) = invalid {
            return Some(Progress::Invalid(source));
        }
        if state.policy == Policy::Reload {
            self.plan.actions.extend(state.reload());
            return Some(Progress::Moving);
        }

        let needs_slot =
            record.started.is_none() && !record.urgent_at.is_some_and(|urgent| self.now >= urgent);
        let is_retry = needs_slot && refusal.is_some();
        let free = self.slots(state);
        if needs_slot && *free <= 0 {
            record.refusal = refusal;
            return Some(Progress::Moving);
        }
        if record.started.is_none() && !is_retry {
            *free -= 1;
        }
        let (start, action) = state.replace(record.started.as_ref(), self.now);
        self.plan.requeue_times.push(state.stuck_at(&start));
        self.plan
            .actions
            .extend(action.map(|action| Action { is_retry, ..action }));
        record.started = Some(start);
        Some(Progress::Moving)
    }

    /// A source that new pods would get, and that fails its checks or lacks a key that they can't start without.
    fn invalid_source(&self, state: &RolloutState<'_>) -> Option<Name> {
        let mut parts = state.stale.iter().flat_map(|stale| &stale.parts);
        if let Some(part) = parts.find(|part| part.version.displaced.is_some()) {
            return Some(part.used.source.clone());
        }
        let mut required = state
            .stale
            .iter()
            .flat_map(|stale| &stale.pod.uses)
            .filter(|used| !used.is_optional);
        let lacking = required.find(|used| {
            let source = self.sources.get(&used.source);
            source
                .zip(used.key.as_ref())
                .is_some_and(|(source, key)| !source.keys.contains(key))
        });
        lacking.map(|used| used.source.clone())
    }
}

/// A workload's record, without a rollout that has ended.
fn carry_over_record(
    existing: &WorkloadsStatus,
    state: &RolloutState<'_>,
    now: Timestamp,
) -> RolloutRecord {
    let workload = state.consumer.name.to_string();
    let before = existing
        .rollouts
        .iter()
        .find(|record| record.workload == workload);
    let is_running = |start: &_| state.policy != Policy::None && !state.is_done(start);
    let started = before.and_then(|record| record.started.clone());
    let urgent = state
        .missed()
        .filter_map(|part| part.version.replaced_urgent_at);
    let urgent_before = before
        .and_then(|record| record.urgent_at)
        .filter(|_| !state.stale.is_empty());
    RolloutRecord {
        urgent_at: urgent.chain(urgent_before).min(),
        started: started
            .map(|start| state.resized(start, now))
            .filter(is_running),
        refusal: before.and_then(|record| record.refusal.clone()),
        workload,
    }
}

/// Fills in the digests that every consumer runs. One that turns out not to be run after all is taken back.
fn set_running_digests(
    snapshot: &Snapshot<'_>,
    states: &[RolloutState<'_>],
    status: &mut WorkloadsStatus,
    now: Timestamp,
) {
    let existing = snapshot.existing;
    let now = next_second(now);
    let digest = |is_bundle: bool, wanted: &Option<String>, existing: &Option<String>| {
        let is_displaced = |version: &Option<Version>| {
            version
                .as_ref()
                .is_some_and(|version| version.displaced.is_some())
        };
        let is_missed = states
            .iter()
            .flat_map(RolloutState::missed)
            .any(|part| (part.kind == PartKind::Bundle) == is_bundle);
        let is_settled = !snapshot.material.iter().any(|record| {
            is_displaced(if is_bundle {
                &record.bundle
            } else {
                &record.leaf
            })
        });
        match wanted {
            _ if is_missed => existing.clone().filter(|_| existing != wanted),
            Some(_) if is_settled => wanted.clone(),
            _ => existing.clone(),
        }
    };
    status.bundle_sha256 = digest(true, &snapshot.bundle_sha256, &existing.bundle_sha256);
    status.leaf_sha256 = digest(false, &snapshot.leaf_sha256, &existing.leaf_sha256);
    let same_bundle = status.bundle_sha256 == existing.bundle_sha256;
    let same_both = same_bundle && status.leaf_sha256 == existing.leaf_sha256;
    status.bundle_since = status
        .bundle_sha256
        .as_ref()
        .map(|_| existing.bundle_since.filter(|_| same_bundle).unwrap_or(now));
    status.current_since = status
        .leaf_sha256
        .as_ref()
        .map(|_| existing.current_since.filter(|_| same_both).unwrap_or(now));
}
