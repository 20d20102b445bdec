//! The actions of one reconcile, and the status that says what the consumers run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use shared_api::DesiredCondition;
use shared_api::verification::{ConsumerState, VerificationStatus};
use shared_api::workloads::{Refusal, RolloutRecord, WorkloadsStatus};

use crate::action::Action;
use crate::condition::Findings;
use crate::model::Name;
use crate::verify::ProbeRequest;

/// How many workloads `status.verification` lists.
const MAX_CONSUMERS: usize = 20;
/// How many `status.workloads.waitingFor` lists.
const MAX_WAITING: usize = 100;

/// What to do now, and what to write to `status.workloads`.
#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// As it will be once the actions are taken.
    pub status: WorkloadsStatus,
    /// The plan may differ at each of these times, even if nothing else changes. Some may be in the past.
    pub requeue_times: Vec<Timestamp>,
    /// The next probe of each pod that can be probed. Any other that was asked for before is no longer wanted.
    pub probes: Vec<ProbeRequest>,
    pub verification: VerificationStatus,
    /// Some pod has yet to answer its first probe, so those counts will change.
    pub is_probing: bool,
    /// Some pod that has served a leaf of ours doesn't answer now.
    pub has_lost_pod: bool,
    /// For each Secret, when the oldest of its certificates that is really served expires.
    pub served_expiry: BTreeMap<Name, Timestamp>,
    pub(crate) findings: Findings,
}

impl Plan {
    /// `WorkloadsCurrent`, once the actions have been taken or undone.
    pub fn condition(&self) -> DesiredCondition {
        self.findings.condition(&self.status)
    }

    /// Fills in what holds up each workload, and cuts the long lists short, once the actions have been taken or undone.
    pub fn add_causes(&mut self) {
        let status = &self.status;
        let hold_up = |workload: &str| self.findings.hold_up(workload, status);
        let mut waiting = status.waiting_for.iter();
        let name = |workload: &String| Some(format!("{workload} ({})", hold_up(workload)?));
        let mut pressing = waiting
            .clone()
            .filter(|it| !self.findings.is_awaiting_renewal(it));
        let held_up = pressing.find_map(name).or_else(|| waiting.find_map(name));

        let consumers = &mut self.verification.consumers;
        for consumer in consumers.iter_mut() {
            if consumer.state == ConsumerState::Stale && consumer.reason.is_none() {
                let otherwise = match status.waiting_for.binary_search(&consumer.workload) {
                    Ok(_) => "rolling out",
                    Err(_) => "left alone",
                };
                consumer.reason = Some(hold_up(&consumer.workload).unwrap_or(otherwise).into());
            }
        }
        consumers.sort_by(|a, b| (a.state, &a.workload).cmp(&(b.state, &b.workload)));
        let more = consumers.len().saturating_sub(MAX_CONSUMERS);
        consumers.truncate(MAX_CONSUMERS);
        self.verification.more_consumers = i32::try_from(more).ok().filter(|more| *more > 0);
        self.status.held_up = held_up;
        let more = self.status.waiting_for.len().saturating_sub(MAX_WAITING);
        self.status.waiting_for.truncate(MAX_WAITING);
        self.status.more_waiting = i32::try_from(more).ok().filter(|more| *more > 0);
    }

    /// Whether the workload is rolling, or waits for nothing but its turn.
    pub(crate) fn is_progressing(&self, workload: &str) -> bool {
        self.findings.is_progressing(workload)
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
            started: before.and_then(|record| record.started.clone()),
            refusal: refusal.or_else(|| before?.refusal.clone()),
            workload,
            ..planned
                .map(|index| rollouts.remove(index))
                .unwrap_or_default()
        };
        rollouts.push(record);
        rollouts.sort_by(|a, b| a.workload.cmp(&b.workload));
    }
}
