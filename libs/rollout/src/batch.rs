//! Keeps the cost of a restart the same however many workloads wait.
//!
//! A plan takes time in proportion to its consumers, and each restart causes about ten. So while many wait, a plan of
//! them all picks a batch: those that are rolling, and the next in line. For a few seconds only the batch is planned, and
//! only `status.workloads.rollouts` changes. The rest of the status goes on saying that workloads are waited for.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use shared_api::workloads::{Rollout, WorkloadsStatus};
use shared_api::{DesiredCondition, earliest_after};

use crate::model::Name;
use crate::plan::Plan;
use crate::snapshot::{CaStage, Snapshot};
use crate::source::Source;

/// With no more waiting than this, every plan is of all the consumers.
const MANY: usize = 50;
/// How many actions one batch takes.
const ACTIONS: usize = 20;
/// How long a change outside the batch may go unnoticed.
const LIFETIME: SignedDuration = SignedDuration::from_secs(5);

pub struct Batch {
    /// The Deployments, StatefulSets and DaemonSets that are not in it.
    pub left_out: HashSet<Name>,
    /// When all the consumers are to be planned again.
    pub until: Timestamp,
    actions_left: usize,
    /// What it was picked from. It ends when any of these changes.
    rollout: Rollout,
    sources: Vec<Source>,
    ca_stage: Option<CaStage>,
    status: WorkloadsStatus,
    /// `WorkloadsCurrent`, which stands meanwhile.
    pub condition: DesiredCondition,
}

impl Batch {
    /// The batch to go on with after a plan of all the consumers. `None` if few wait, or if a pod was seen to be stale,
    /// since its record must follow each probe.
    pub fn after(plan: &Plan, snapshot: &Snapshot<'_>, now: Timestamp) -> Option<Self> {
        let status = &plan.status;
        if status.waiting_for.len() + status.unlisted() <= MANY || !status.stale.is_empty() {
            return None;
        }
        let on_record: HashSet<_> = status
            .rollouts
            .iter()
            .filter(|it| it.started.is_some() || it.refusal.is_some())
            .map(|it| &it.workload)
            .collect();
        let mut next_in_line: HashMap<&str, usize> = HashMap::new();
        let mut left_out = HashSet::new();
        for consumer in snapshot.consumers.iter().filter(|it| it.workload.is_some()) {
            let workload = consumer.name.to_string();
            if on_record.contains(&workload) {
                continue;
            }
            let count = next_in_line.entry(&consumer.name.namespace).or_default();
            if *count < ACTIONS && plan.is_progressing(&workload) {
                *count += 1;
            } else {
                left_out.insert(consumer.name.clone());
            }
        }
        let times = plan.requeue_times.iter().copied();
        Some(Self {
            until: earliest_after(now, times.chain(now.checked_add(LIFETIME).ok()))?,
            left_out,
            actions_left: ACTIONS,
            rollout: snapshot.rollout.clone(),
            sources: snapshot.sources.to_vec(),
            ca_stage: snapshot.ca_stage,
            status: status.clone(),
            condition: plan.condition(),
        })
    }

    /// Whether the next plan may be of this batch alone. `existing` is the status that is stored.
    pub fn goes_on(
        &self,
        rollout: &Rollout,
        sources: &[Source],
        ca_stage: Option<CaStage>,
        existing: &WorkloadsStatus,
        now: Timestamp,
    ) -> bool {
        now < self.until
            && self.actions_left > 0
            && self.rollout == *rollout
            && self.sources == sources
            && self.ca_stage == ca_stage
            && self.status == *existing
    }

    /// Takes in a plan of the batch, whose `actions` have been taken or undone. Returns the status of all the consumers.
    pub fn add(&mut self, plan: Plan, actions: usize) -> WorkloadsStatus {
        self.actions_left = self.actions_left.saturating_sub(actions);
        let is_left_out = |name: Name| self.left_out.contains(&name);
        let records = &mut self.status.rollouts;
        records.retain(|it| Name::parse(&it.workload).is_some_and(is_left_out));
        records.extend(plan.status.rollouts);
        records.sort_by(|a, b| a.workload.cmp(&b.workload));
        self.status.clone()
    }
}
