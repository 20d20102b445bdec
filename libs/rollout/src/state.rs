//! Whether a consumer's pods are up to date.

use std::collections::BTreeMap;

use jiff::Timestamp;
use shared_api::workloads::{MaterialRecord, Policy};

use crate::model::{Consumer, Name, Pod};
use crate::part::{Part, PartKind, hash, parts};
use crate::policy::Policies;
use crate::snapshot::Snapshot;

/// A part that a pod lacks.
pub struct Missed<'a> {
    pub part: Part<'a>,
    pub since: Timestamp,
    /// The way to bring it to the pod.
    pub policy: Policy,
    /// The pod's node still serves the immutable object that it replaced.
    pub is_node_cached: bool,
    /// The pod is new, and lacks it only for that reason.
    pub is_only_node_cached: bool,
}

/// A pod that runs older material of this object.
pub struct StalePod<'a> {
    pub pod: &'a Pod,
    /// All that it uses, of any object.
    pub parts: Vec<Part<'a>>,
    pub missed: Vec<Missed<'a>>,
}

/// One consumer, as this object sees it.
pub struct RolloutState<'a> {
    pub consumer: &'a Consumer,
    pub stale: Vec<StalePod<'a>>,
    /// Some pod runs older material, and is left alone under the policy `None`.
    pub is_left_alone: bool,
    /// The way to move it, given what has changed.
    pub policy: Policy,
    /// The hash for its template.
    pub hash: String,
}

impl<'a> RolloutState<'a> {
    pub fn of(
        snapshot: &'a Snapshot<'a>,
        own: &BTreeMap<Name, &'a MaterialRecord>,
        consumer: &'a Consumer,
    ) -> Self {
        let parts_of = |pod: &'a Pod| {
            let mut all = Vec::new();
            for used in &pod.uses {
                if let Some(record) = own.get(&used.source) {
                    all.extend(parts(used, record, true));
                } else if let Some(foreign_source) = snapshot.foreign_sources.get(&used.source) {
                    all.extend(parts(used, &foreign_source.record, false));
                }
            }
            all
        };
        let all: Vec<_> = consumer.pods.iter().flat_map(|pod| parts_of(pod)).collect();
        let policies = Policies::of(snapshot, consumer, &all);

        let mut stale = Vec::new();
        let mut is_left_alone = false;
        for pod in &consumer.pods {
            // A pod that is deleted before it ever ran holds nothing, however long its node takes to remove it.
            if pod.is_pending && pod.is_terminating {
                continue;
            }
            let parts = parts_of(pod);
            let has_hash = pod.hash == Some(hash(&parts));
            let missed = parts
                .iter()
                .filter_map(|part| missed(pod, *part, has_hash, &policies));
            let (ignored, missed): (Vec<_>, Vec<_>) =
                missed.partition(|missed| missed.policy == Policy::None);
            is_left_alone |= ignored.iter().any(|missed| missed.part.is_own);
            if missed.iter().any(|missed| missed.part.is_own) {
                stale.push(StalePod { pod, parts, missed });
            }
        }
        let needed = stale
            .iter()
            .flat_map(|stale| &stale.missed)
            .map(|missed| missed.policy)
            .max();
        Self {
            consumer,
            policy: needed.unwrap_or(policies.usual),
            hash: hash(&all),
            stale,
            is_left_alone,
        }
    }

    /// Each of this object's parts that some pod lacks.
    pub fn missed(&self) -> impl Iterator<Item = &Part<'a>> {
        self.stale
            .iter()
            .flat_map(|stale| &stale.missed)
            .map(|missed| &missed.part)
            .filter(|part| part.is_own)
    }

    /// When anything that its stale pods use last changed.
    pub fn last_change(&self) -> Option<Timestamp> {
        self.stale
            .iter()
            .flat_map(|stale| &stale.missed)
            .map(|missed| missed.since)
            .max()
    }

    /// Whether a pod has neither the new CA nor a leaf of it. Only a change that had no stages leaves one so.
    pub fn lacks_new_ca(&self) -> bool {
        self.stale.iter().any(|stale| {
            let mut parts = stale.missed.iter().map(|missed| missed.part);
            let lacks_bundle = parts.clone().any(|part| part.kind == PartKind::Bundle);
            lacks_bundle
                && parts.any(|part| part.kind == PartKind::Leaf && part.has_other_ca(stale.pod))
        })
    }
}

fn missed<'a>(
    pod: &Pod,
    part: Part<'a>,
    has_hash: bool,
    policies: &Policies,
) -> Option<Missed<'a>> {
    let is_reloaded = part.used.is_refreshed
        && pod
            .parts
            .split(',')
            .any(|short| short == part.short_revision());
    let is_marked = !part.version.sha256.is_empty() && is_reloaded || has_hash;
    let by_age = part
        .changed_after(pod)
        .max(part.arrived_after(pod))
        .filter(|_| !is_marked);
    let node_cached = part.node_cached_since(pod);
    Some(Missed {
        since: by_age.or(node_cached)?,
        policy: policies.for_part(pod, &part),
        is_node_cached: node_cached.is_some(),
        is_only_node_cached: by_age.is_none(),
        part,
    })
}
