//! Whether a consumer's pods are up to date.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use shared_api::workloads::{MaterialRecord, Policy};

use crate::model::{Consumer, Name, Pod};
use crate::part::{Part, PartKind, hash, parts};
use crate::policy::Policies;
use crate::snapshot::Snapshot;
use crate::window::Deadline;

/// A part that a pod lacks.
pub struct Missed<'a> {
    pub part: Part<'a>,
    pub since: Timestamp,
    /// That of the leaf which the pod has in its place.
    pub deadline: Option<Deadline>,
    /// The way to bring it to the pod.
    pub policy: Policy,
    /// The pod's node still serves the immutable object that it replaced.
    pub is_node_cached: bool,
    /// The pod is new, and lacks it only for that reason.
    pub is_only_node_cached: bool,
}

impl Missed<'_> {
    /// Whether the pod can go on without it until its next leaf.
    fn can_wait(&self, pod: &Pod, now: Timestamp) -> bool {
        let is_urgent = self.deadline.is_some_and(|it| it.urgent_at <= now);
        self.part.has_only_other_cas(pod) && !self.is_node_cached && !is_urgent
    }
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
    /// In the order of their UIDs.
    pub stale: Vec<StalePod<'a>>,
    /// The UIDs of the pods that lack only a scheduled change of the CAs, and get that with their next leaf. They are
    /// not among the stale ones.
    pub awaiting_renewal: BTreeSet<&'a str>,
    /// A pod of which it is not known what it runs, and that is waited for.
    pub unreadable: Option<&'a Pod>,
    /// Some pod runs older material, and is left alone under the policy `None`.
    pub is_left_alone: bool,
    /// The way to move it, given what has changed.
    pub policy: Policy,
    /// The hash for its template.
    pub hash: String,
    pub policies: Policies,
    /// What a pod was seen to serve, if that is a cause of its rollout.
    pub seen_stale: Option<String>,
}

impl<'a> RolloutState<'a> {
    pub fn of(
        snapshot: &'a Snapshot<'a>,
        own: &BTreeMap<Name, &'a MaterialRecord>,
        consumer: &'a Consumer,
        now: Timestamp,
    ) -> Self {
        let pods = consumer.pods.iter();
        let all: Vec<_> = pods.flat_map(|pod| parts_of(snapshot, own, pod)).collect();
        let policies = Policies::of(snapshot, consumer, &all);

        let mut stale = Vec::new();
        let mut awaiting_renewal = BTreeSet::new();
        // Under `Reload` a renewal restarts nothing, so there is nothing to wait for.
        let may_wait = Some(now) < snapshot.unhurried_until && policies.usual > Policy::Reload;
        let mut is_left_alone = false;
        for pod in &consumer.pods {
            // A pod that is deleted before it ever ran holds nothing, however long its node takes to remove it.
            if pod.is_unreadable || (pod.is_pending && pod.is_terminating) {
                continue;
            }
            let parts = parts_of(snapshot, own, pod);
            let has_hash = pod.hash == Some(hash(&parts));
            let missed = parts
                .iter()
                .filter_map(|part| missed(pod, *part, has_hash, &policies));
            let (ignored, missed): (Vec<_>, Vec<_>) =
                missed.partition(|missed| missed.policy == Policy::None);
            is_left_alone |= ignored.iter().any(|missed| missed.part.is_own);
            let mut own = missed.iter().filter(|missed| missed.part.is_own).peekable();
            if own.peek().is_none() {
                continue;
            }
            if may_wait && parts.iter().any(Part::is_renewed) && own.all(|it| it.can_wait(pod, now))
            {
                awaiting_renewal.insert(pod.uid.as_str());
            } else {
                stale.push(StalePod { pod, parts, missed });
            }
        }
        stale.sort_by_key(|stale| &stale.pod.uid);
        let needed = stale
            .iter()
            .flat_map(|stale| &stale.missed)
            .map(|missed| missed.policy)
            .max();
        let unreadable = consumer.pods.iter().find(|pod| pod.is_unreadable);
        Self {
            consumer,
            unreadable: unreadable
                .filter(|_| policies.usual != Policy::None)
                .map(|pod| &**pod),
            policy: needed.unwrap_or(policies.usual),
            hash: hash(&all),
            stale,
            awaiting_renewal,
            is_left_alone,
            policies,
            seen_stale: None,
        }
    }

    /// Whether any pod is stale, or waits for its next leaf.
    pub fn has_old_pods(&self) -> bool {
        !self.stale.is_empty() || !self.awaiting_renewal.is_empty()
    }

    fn position(&self, pod: &Pod) -> Result<usize, usize> {
        self.stale
            .binary_search_by_key(&&pod.uid, |stale| &stale.pod.uid)
    }

    pub fn stale_pod(&self, pod: &Pod) -> Option<&StalePod<'a>> {
        self.stale.get(self.position(pod).ok()?)
    }

    /// Whether the pod is known to have older material, by more than a guess at what its node holds.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        self.stale_pod(pod)
            .is_some_and(|stale| stale.missed.iter().any(|it| !it.is_only_node_cached))
    }

    pub fn add_stale(&mut self, stale: StalePod<'a>) {
        match self.position(stale.pod) {
            Ok(index) => {
                if let Some(known) = self.stale.get_mut(index) {
                    known.missed.extend(stale.missed);
                }
            }
            Err(index) => self.stale.insert(index, stale),
        }
    }

    /// The earliest deadline of the leaves of this object that its stale pods have.
    pub fn deadline(&self) -> Option<Deadline> {
        self.stale
            .iter()
            .flat_map(|stale| &stale.missed)
            .filter(|missed| missed.part.is_own)
            .filter_map(|missed| missed.deadline)
            .min()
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

    /// Whether a pod has a CRL from before a revocation, and so accepts what it should refuse.
    pub fn lacks_revocation(&self) -> bool {
        self.stale.iter().any(|stale| {
            let mut parts = stale.missed.iter().map(|missed| missed.part);
            parts.any(|part| Some(stale.pod.created) < part.version.extended_at)
        })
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

/// All that a pod uses, of this object and of others.
pub fn parts_of<'a>(
    snapshot: &'a Snapshot<'a>,
    own: &BTreeMap<Name, &'a MaterialRecord>,
    pod: &'a Pod,
) -> Vec<Part<'a>> {
    let mut all = Vec::new();
    for used in &pod.uses {
        if let Some(record) = own.get(&used.source) {
            all.extend(parts(used, record, true));
        } else if let Some(foreign_source) = snapshot.foreign_sources.get(&used.source) {
            all.extend(parts(used, &foreign_source.record, false));
        }
    }
    all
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
    // A reload sets the hash too, but brings only the parts that are refreshed.
    let hash_counts = part.used.is_refreshed || pod.parts.is_empty();
    let is_marked = (!part.version.sha256.is_empty() && is_reloaded) || (has_hash && hash_counts);
    let by_age = part
        .changed_after(pod)
        .max(part.arrived_after(pod))
        .filter(|_| !is_marked);
    let node_cached = part.node_cached_since(pod);
    Some(Missed {
        since: by_age.or(node_cached)?,
        deadline: part.version.replaced_urgent_at.map(|urgent_at| Deadline {
            urgent_at,
            end: part.version.replaced_not_after,
        }),
        policy: policies.for_part(pod, &part),
        is_node_cached: node_cached.is_some(),
        is_only_node_cached: by_age.is_none(),
        part,
    })
}
