//! Which workloads roll now, and the status that says what they all run.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use shared_api::DesiredCondition;
use shared_api::workloads::{Policy, Refusal, RolloutRecord, WorkloadsStatus};

use crate::action::Action;
use crate::condition::{Findings, Progress};
use crate::model::Name;
use crate::part::PartKind;
use crate::revisions::next_second;
use crate::snapshot::Snapshot;
use crate::source::Source;
use crate::state::RolloutState;

/// Changes this close together are one restart.
const DEBOUNCE: SignedDuration = SignedDuration::from_secs(2);

/// What to do now, and what to write to `status.workloads`.
#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// As it will be once the actions are taken.
    pub status: WorkloadsStatus,
    /// The plan may differ at each of these times, even if nothing else changes. Some may be in the past.
    pub requeue_times: Vec<Timestamp>,
    findings: Findings,
}

impl Plan {
    /// `WorkloadsCurrent`, once the actions have been taken or undone.
    pub fn condition(&self) -> DesiredCondition {
        self.findings.condition(&self.status)
    }

    /// Takes back an action that was not carried out. `existing` is the status before this plan.
    pub fn undo(&mut self, action: &Action, existing: &WorkloadsStatus, refusal: Option<Refusal>) {
        let workload = action.workload.to_string();
        let before = existing
            .rollouts
            .iter()
            .find(|record| record.workload == workload);
        let rollouts = &mut self.status.rollouts;
        let planned = rollouts
            .iter()
            .position(|record| record.workload == workload);
        let record = RolloutRecord {
            urgent_at: planned.and_then(|index| rollouts.remove(index).urgent_at),
            started: before.and_then(|record| record.started.clone()),
            refusal: refusal.or_else(|| before?.refusal.clone()),
            workload,
        };
        rollouts.push(record);
        rollouts.sort_by(|a, b| a.workload.cmp(&b.workload));
    }
}

/// Decides the next action for each consumer.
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
    let status = &mut plan.status;
    status.material.clone_from(&snapshot.material);
    status.rollouts.sort_by(|a, b| a.workload.cmp(&b.workload));
    status.waiting_for.sort();
    status.stuck.sort();
    status.unavailable.sort();
    set_running_digests(snapshot, &states, status, now);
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
        let Some(start) = &record.started else {
            return;
        };
        if !state.holds_slot(start) {
            return;
        }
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
            Some(Progress::Progressing) if is_late => Some(Progress::Delayed(state.delay())),
            progress => progress,
        };
        let is_urgent = record.urgent_at.is_some_and(|time| self.now >= time);
        let is_held_up = !matches!(progress, None | Some(Progress::Progressing));
        let is_expiring = is_urgent && (was_refused || is_held_up);
        let is_stuck = matches!(progress, Some(Progress::Stuck(_)));
        let is_restarting = rolling.is_some_and(|start| start.was_ready) && holds_slot && !is_stuck;

        self.plan.requeue_times.extend(stuck_at);
        self.plan.requeue_times.extend(record.urgent_at);
        let status = &mut self.plan.status;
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
        self.plan.findings.add(workload, state, progress);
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
            return Some(Progress::Progressing);
        }
        if let Some(source) = invalid {
            return Some(Progress::Invalid(source));
        }
        if state.policy == Policy::Reload {
            self.plan.actions.extend(state.reload());
            return Some(Progress::Progressing);
        }

        let needs_slot =
            record.started.is_none() && record.urgent_at.is_none_or(|urgent| self.now < urgent);
        let is_retry = needs_slot && refusal.is_some();
        let free = self.slots(state);
        if needs_slot && *free <= 0 {
            record.refusal = refusal;
            return Some(Progress::Progressing);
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
        Some(Progress::Progressing)
    }

    /// A source that new pods would get, and that fails its checks or lacks a key that they can't start without.
    fn invalid_source(&self, state: &RolloutState<'_>) -> Option<Name> {
        let mut parts = state.stale.iter().flat_map(|stale| &stale.parts);
        if let Some(part) = parts.find(|part| part.version.displaced.is_some()) {
            return Some(part.used.source.clone());
        }
        for used in state.stale.iter().flat_map(|stale| &stale.pod.uses) {
            if !used.is_optional
                && let Some(key) = &used.key
                && let Some(source) = self.sources.get(&used.source)
                && !source.keys.contains(key)
            {
                return Some(used.source.clone());
            }
        }
        None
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

    let bundle_missed = states
        .iter()
        .flat_map(RolloutState::missed)
        .any(|part| part.kind == PartKind::Bundle);
    let bundle_displaced = snapshot
        .material
        .iter()
        .filter_map(|record| record.bundle.as_ref())
        .any(|bundle| bundle.displaced.is_some());
    status.bundle_sha256 = running_digest(
        &snapshot.bundle_sha256,
        &existing.bundle_sha256,
        bundle_missed,
        bundle_displaced,
    );

    let leaf_missed = states
        .iter()
        .flat_map(RolloutState::missed)
        .any(|part| part.kind != PartKind::Bundle);
    let leaf_displaced = snapshot
        .material
        .iter()
        .filter_map(|record| record.leaf.as_ref())
        .any(|leaf| leaf.displaced.is_some());
    status.leaf_sha256 = running_digest(
        &snapshot.leaf_sha256,
        &existing.leaf_sha256,
        leaf_missed,
        leaf_displaced,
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

/// `is_missed` if some pod lacks the desired material, and `is_displaced` if some source does.
fn running_digest(
    desired: &Option<String>,
    existing: &Option<String>,
    is_missed: bool,
    is_displaced: bool,
) -> Option<String> {
    if is_missed && existing == desired {
        None
    } else if is_missed || is_displaced || desired.is_none() {
        existing.clone()
    } else {
        desired.clone()
    }
}
