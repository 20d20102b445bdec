//! `status.workloads.rollouts`: what is remembered of a workload from one plan to the next.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use shared_api::workloads::{MaterialRecord, Policy, RolloutRecord};

use crate::model::Name;
use crate::snapshot::Snapshot;
use crate::state::RolloutState;
use crate::window::Deadline;

/// What the existing status has.
pub struct Records<'a> {
    snapshot: &'a Snapshot<'a>,
    by_workload: HashMap<&'a str, &'a RolloutRecord>,
    /// Its material, if that has changed since.
    material: Option<BTreeMap<Name, &'a MaterialRecord>>,
}

impl<'a> Records<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let existing = snapshot.existing;
        let records = existing.rollouts.iter();
        Self {
            snapshot,
            by_workload: records.map(|it| (it.workload.as_str(), it)).collect(),
            material: (existing.material != snapshot.material).then(|| by_name(&existing.material)),
        }
    }

    /// A workload's record, without a rollout that has ended.
    pub fn carry_over(&self, state: &RolloutState<'a>, now: Timestamp) -> RolloutRecord {
        let workload = state.consumer.name.to_string();
        let before = self.by_workload.get(workload.as_str()).copied();
        let is_running = |start: &_| state.policy != Policy::None && !state.is_done(start);
        let started = before.and_then(|record| record.started.clone());
        let mut deadlines = Vec::from_iter(state.deadline());
        if !state.stale.is_empty() {
            deadlines.extend(before.and_then(deadline));
            // It may have missed the last leaf too, and so run one that the new material no longer tells of.
            let last = self.material.as_ref();
            deadlines.extend(last.and_then(|it| {
                RolloutState::of(self.snapshot, it, state.consumer, now).deadline()
            }));
        }
        let earliest = deadlines.into_iter().min();
        RolloutRecord {
            urgent_at: earliest.map(|it| it.urgent_at),
            not_after: earliest.and_then(|it| it.end),
            started: started
                .map(|start| state.resized(start, now))
                .filter(is_running),
            refusal: before.and_then(|record| record.refusal.clone()),
            workload,
        }
    }
}

/// Whether the record says more than the next plan could work out. Most workloads that wait for their turn need none.
pub fn is_worth_keeping(record: &RolloutRecord, state: &RolloutState<'_>) -> bool {
    let is_derived = deadline(record) == state.deadline() && state.seen_stale.is_none();
    record.started.is_some()
        || record.refusal.is_some()
        || (record.urgent_at.is_some() && !is_derived)
}

pub fn deadline(record: &RolloutRecord) -> Option<Deadline> {
    Some(Deadline {
        urgent_at: record.urgent_at?,
        end: record.not_after,
    })
}

pub fn by_name(material: &[MaterialRecord]) -> BTreeMap<Name, &MaterialRecord> {
    let records = material.iter();
    records
        .filter_map(|record| Some((Name::parse(&record.source)?, record)))
        .collect()
}
