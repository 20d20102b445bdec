//! Which workloads roll now.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use shared_api::names::key;
use shared_api::reasons::validation::RotationEvent;
use shared_api::verification::{ConsumerState, ConsumerStatus};
use shared_api::workloads::{Policy, RolloutRecord, WorkloadsStatus};
use shared_api::{Event, Reason};

use crate::action::{Action, Blocker};
use crate::checker::{Checked, Checker};
use crate::condition::Progress;
use crate::model::{Name, Use};
use crate::plan::Plan;
use crate::records::{self, Records};
use crate::snapshot::Snapshot;
use crate::source::Source;
use crate::state::RolloutState;
use crate::unmounted::Unmounted;
use crate::verify::{Seen, Verifier};
use crate::window::{Closed, Deadline};
use crate::{digests, members};

/// Changes this close together are one restart.
const DEBOUNCE: SignedDuration = SignedDuration::from_secs(2);

/// Decides the next action for each consumer.
pub fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> Plan {
    let own = records::by_name(&snapshot.material);
    let records = Records::new(snapshot);
    let mut verifier = Verifier::new(snapshot, &own, now);
    let mut states = Vec::new();
    for consumer in snapshot.consumers {
        let mut state = RolloutState::of(snapshot, &own, consumer, now);
        let seen = verifier.verify(&mut state);
        states.push((state, seen));
    }
    let check = |consumer| {
        Checker {
            snapshot,
            verifier: &mut verifier,
            consumer,
            now,
        }
        .check()
    };
    let checked: Vec<_> = snapshot.unmounted.iter().map(check).collect();
    let mut rollouts: Vec<_> = states
        .iter()
        .map(|(state, seen)| (state, seen, records.carry_over(state, now)))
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
        closed: OnceCell::new(),
        plan: Plan {
            verification: verifier.status(),
            is_probing: states.iter().any(|(_, seen)| seen.is_probing)
                || checked.iter().any(|it| it.is_probing),
            has_lost_pod: verifier.has_lost_pod,
            status: WorkloadsStatus {
                served: verifier.history.records(),
                ..WorkloadsStatus::default()
            },
            probes: verifier.probes,
            served_expiry: verifier.served_expiry,
            requeue_times: verifier.requeue_times,
            ..Plan::default()
        },
    };

    for (state, _, record) in &rollouts {
        planner.count_slot(state, record);
    }
    // A workload that the API server refuses to move goes last, so that it holds up no other.
    rollouts.sort_by_key(|(_, _, record)| record.refusal.is_some());
    for (state, seen, record) in rollouts {
        planner.add(state, seen, record);
    }

    for (consumer, checked) in snapshot.unmounted.iter().zip(&checked) {
        planner.add_unmounted(consumer, checked);
    }
    let mut plan = planner.plan;
    let status = &mut plan.status;
    status.material.clone_from(&snapshot.material);
    status.rollouts.sort_by(|a, b| a.workload.cmp(&b.workload));
    status.stale.sort_by(|a, b| a.workload.cmp(&b.workload));
    status.waiting_for.sort();
    status.stuck.sort();
    status.unavailable.sort();
    status.missing_cas.sort();
    status.missing_cas.dedup();
    plan.findings.note_planned_wait(status);
    digests::set_running(snapshot, &states, &checked, status, now);
    plan
}

struct Planner<'a> {
    snapshot: &'a Snapshot<'a>,
    sources: BTreeMap<&'a Name, &'a Source>,
    now: Timestamp,
    /// How many more workloads may roll in each namespace.
    free_slots: HashMap<String, i32>,
    /// Why no window is open, worked out when a restart first needs one.
    closed: OnceCell<Option<Closed>>,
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

    fn add(&mut self, state: &RolloutState<'_>, seen: &Seen, mut record: RolloutRecord) {
        let workload = record.workload.clone();
        let was_refused = record.refusal.is_some();
        let rolling = record.started.clone();
        let stuck_at = rolling.as_ref().map(|start| state.stuck_at(start));
        let is_late = stuck_at.is_some_and(|time| self.now >= time);
        let holds_slot = rolling
            .as_ref()
            .is_some_and(|start| state.holds_slot(start));

        let progress = match self.advance(state, &mut record) {
            Some(Progress::Blocked(Blocker::MemberDown(Some(pod)))) if is_late && holds_slot => {
                Some(Progress::Stuck(format!("its pod {pod} is not ready")))
            }
            _ if is_late && holds_slot => Some(Progress::Stuck(state.delay())),
            Some(Progress::Progressing) if is_late => Some(Progress::Delayed(state.delay())),
            // A probe of material that all are on record as running, as after a restart of ours, is no rollout.
            None if seen.is_probing && digests::is_new(self.snapshot) => {
                Some(Progress::Progressing)
            }
            None if !state.awaiting_renewal.is_empty() && seen.staleness().is_none() => {
                self.plan
                    .requeue_times
                    .extend(self.snapshot.unhurried_until);
                self.snapshot.unhurried_until.map(Progress::AwaitingRenewal)
            }
            progress => progress,
        };
        let is_urgent = record.urgent_at.is_some_and(|time| self.now >= time);
        let is_held_up = !matches!(
            progress,
            None | Some(
                Progress::Progressing | Progress::AwaitingWindow(_) | Progress::AwaitingRenewal(_)
            )
        );
        let is_expiring = is_urgent && (was_refused || is_held_up);
        let is_stuck = matches!(progress, Some(Progress::Stuck(_)));
        let is_restarting = rolling.is_some_and(|start| start.was_ready) && holds_slot && !is_stuck;

        self.plan.requeue_times.extend(stuck_at);
        self.plan.requeue_times.extend(record.urgent_at);
        let status = &mut self.plan.status;
        let restart = seen.record.as_ref().and_then(|it| it.restart.as_ref());
        let is_beyond_help = seen.staleness().is_some() && restart.is_some_and(|it| it.failed);
        status.stale.extend(seen.record.clone());
        if is_stuck || is_expiring || is_beyond_help {
            status.stuck.push(workload.clone());
        }
        if state.wants_pods() && !state.is_available() && !is_restarting {
            status.unavailable.push(workload.clone());
        }
        let is_probed = seen.is_probing && progress.is_some();
        let is_stale = state.has_old_pods() || seen.staleness().is_some();
        if is_stale || is_probed || state.unreadable.is_some() {
            status.waiting_for.push(workload.clone());
        }
        if records::is_worth_keeping(&record, state) {
            status.rollouts.push(record);
        }
        self.plan
            .verification
            .consumers
            .extend(consumer_status(state, seen, &self.sources));
        self.plan.findings.add(workload, state, progress);
    }

    fn add_unmounted(&mut self, consumer: &Unmounted, checked: &Checked) {
        let name = consumer.name.to_string();
        self.plan
            .verification
            .consumers
            .push(checked.status(consumer));
        if !checked.is_left_alone {
            self.plan
                .status
                .missing_cas
                .extend_from_slice(&consumer.missing_cas);
        }
        let is_probed = checked.is_probing && digests::is_new(self.snapshot);
        if checked.late.is_none() && !is_probed {
            return;
        }
        self.plan.findings.add_unmounted(name.clone(), checked);
        if checked.is_left_alone {
            return;
        }
        let status = &mut self.plan.status;
        let urgent_at = checked.record.as_ref().and_then(|it| it.seen.urgent_at);
        if urgent_at.is_some_and(|time| self.now >= time) {
            status.stuck.push(name.clone());
        }
        self.plan.requeue_times.extend(urgent_at);
        status.stale.extend(checked.record.clone());
        status.waiting_for.push(name);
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

        let (start, mut action) = state.replace(record.started.as_ref(), self.now);
        if record.started.is_none() || action.is_some() {
            match self.check_window(state, record) {
                Ok(warning) => {
                    if let Some(action) = &mut action {
                        action.warnings.extend(warning);
                    }
                }
                Err(closed) => {
                    record.started = None;
                    return Some(Progress::AwaitingWindow(closed));
                }
            }
        }

        let is_urgent = record.urgent_at.is_some_and(|time| self.now >= time);
        if let Some(action) = &action
            && let Some(blocker) = members::blocker(state.consumer, &action.operation)
        {
            // An expiry would take every member down.
            let stage = Deadline::of_stage(self.snapshot);
            let stage_urgent_at = stage.map(|it| it.urgent_at);
            let is_out_of_time = is_urgent || stage_urgent_at.is_some_and(|time| self.now >= time);
            if !is_out_of_time {
                self.plan.requeue_times.extend(stage_urgent_at);
                return Some(Progress::Blocked(blocker));
            }
        }

        let needs_slot = record.started.is_none() && !is_urgent;
        let is_retry = needs_slot && refusal.is_some();
        let free = self.slots(state);
        if needs_slot && *free <= 0 {
            record.refusal = refusal;
            return Some(Progress::Progressing);
        }
        if record.started.is_none() && !is_retry {
            *free -= 1;
        }
        self.plan.requeue_times.push(state.stuck_at(&start));
        self.plan
            .actions
            .extend(action.map(|action| Action { is_retry, ..action }));
        record.started = Some(start);
        Some(Progress::Progressing)
    }

    /// Fails if the workload must wait for a window. Returns a warning if it can't.
    fn check_window(
        &mut self,
        state: &RolloutState<'_>,
        record: &RolloutRecord,
    ) -> Result<Option<Event>, Closed> {
        let now = self.now;
        let Some(closed) = self
            .closed
            .get_or_init(|| Closed::at(self.snapshot.windows, now))
        else {
            return Ok(None);
        };
        let stage = Deadline::of_stage(self.snapshot);
        let mut deadlines = records::deadline(record).into_iter().chain(stage);
        let cause = if state.lacks_revocation() {
            "it has yet to load a revocation"
        } else if deadlines.any(|deadline| closed.is_overridden_by(deadline, now)) {
            "its certificate is revoked, or that or its CA would expire first"
        } else {
            self.plan.requeue_times.extend(closed.opening());
            self.plan.requeue_times.extend(stage.map(|it| it.urgent_at));
            return Err(closed.clone());
        };
        let message = format!(
            "{} is restarted outside its windows, because {cause}.",
            record.workload
        );
        Ok(Some(Event::warning(
            RotationEvent::WindowOverridden,
            message,
        )))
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

/// `None` for a workload with no pod.
fn consumer_status(
    state: &RolloutState<'_>,
    seen: &Seen,
    sources: &BTreeMap<&Name, &Source>,
) -> Option<ConsumerStatus> {
    let pod = state.consumer.pods.first()?;
    let is_own_secret =
        |used: &&Use| used.source.kind == "Secret" && sources.contains_key(&used.source);
    let mut keys = pod
        .uses
        .iter()
        .filter(is_own_secret)
        .map(|used| used.key.as_deref());
    let has_certificate =
        keys.any(|name| !matches!(name, Some(key::CA_CRT | key::CA_CRL | key::TRUSTSTORE)));
    let is_stale = state.has_old_pods() || state.is_left_alone || seen.staleness().is_some();
    let policy = state.policies.usual;
    Some(ConsumerStatus {
        workload: state.consumer.name.to_string(),
        state: match seen.inferred {
            _ if is_stale => ConsumerState::Stale,
            Some(_) => ConsumerState::Inferred,
            None => ConsumerState::Verified,
        },
        reason: seen
            .inferred
            .filter(|_| !is_stale)
            .map(|reason| reason.as_str().into()),
        evidence: None,
        has_certificate,
        policy,
        on_trust_change: match policy {
            Policy::Reload => state.policies.on_trust_change,
            _ => policy,
        },
    })
}
