//! Whether a consumer's pods are up to date, and which policy it is under.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use shared_api::names::key;
use shared_api::workloads::{MaterialRecord, Outage, Policy, Rollout, Version};

use crate::plan::Snapshot;
use crate::revisions::ALL_KEYS;
use crate::{Consumer, Name, Pod, Use};

#[derive(Clone, Copy, PartialEq)]
pub enum PartKind {
    Leaf,
    Bundle,
    OtherKey,
}

/// The leaf, the bundle or another key of one source, as one pod uses it.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub used: &'a Use,
    pub record: &'a MaterialRecord,
    pub version: &'a Version,
    pub kind: PartKind,
    /// Whether it belongs to the object that is being reconciled.
    pub is_own: bool,
}

impl Part<'_> {
    /// Stands for it in a hash. Another key has none until it changes.
    fn revision(&self) -> Option<&str> {
        let first = (self.kind != PartKind::OtherKey).then_some(self.version.sha256.as_str());
        self.version.revision.as_deref().or(first)
    }

    fn short_revision(&self) -> &str {
        let revision = self.revision().unwrap_or(&self.version.sha256);
        revision.get(..16).unwrap_or(revision)
    }

    /// When it changed, if the pod is from before that.
    fn changed_after(&self, pod: &Pod) -> Option<Timestamp> {
        self.version
            .changed_at
            .filter(|changed| pod.created < *changed)
    }

    /// When it arrived, if the pod may have started without it.
    fn arrived_after(&self, pod: &Pod) -> Option<Timestamp> {
        // A key that is added beside those that a pod reads is nothing to it.
        let is_awaited =
            self.used.is_optional && (self.kind != PartKind::OtherKey || self.used.key.is_some());
        let added = self
            .version
            .added_at
            .filter(|added| is_awaited && pod.created < *added);
        let end_of = |outage: &Outage| {
            let during = outage.from..outage.until?;
            let started_then = during.contains(&pod.created)
                || pod.started.is_some_and(|time| during.contains(&time));
            (started_then && (self.used.is_optional || !outage.missing)).then_some(during.end)
        };
        let ran_before = |issued: &Timestamp| {
            pod.parts.is_empty() && pod.started.is_some_and(|start| start < *issued)
        };
        self.version
            .outages
            .iter()
            .filter_map(end_of)
            .chain(added)
            .chain(self.version.issued_at.filter(ran_before))
            .max()
    }

    /// When it changed, if the pod's node still serves the immutable object that it replaced.
    fn node_cached_since(&self, pod: &Pod) -> Option<Timestamp> {
        let cache = self
            .record
            .node_cache
            .as_ref()
            .filter(|cache| cache.pods.contains_key(&pod.uid))?;
        self.version
            .changed_at
            .filter(|changed| *changed >= cache.since)
    }

    /// Whether the pod is from before its source's leaf came from the present CA.
    pub fn has_other_ca(&self, pod: &Pod) -> bool {
        self.record
            .leaf
            .as_ref()
            .and_then(|leaf| leaf.ca_changed_at)
            .is_some_and(|changed| pod.created < changed)
    }

    fn is_trust_change(&self, pod: &Pod) -> bool {
        let bundle_changed = self
            .record
            .bundle
            .as_ref()
            .and_then(|bundle| bundle.changed_at);
        let has_old_bundle = bundle_changed.is_some_and(|changed| pod.created < changed);
        self.has_other_ca(pod)
            || self.arrived_after(pod).is_some()
            || (self.kind == PartKind::OtherKey && has_old_bundle)
    }
}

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
        // A pod that is deleted before it ever ran holds nothing, however long its node takes to remove it.
        for pod in consumer
            .pods
            .iter()
            .filter(|pod| !(pod.is_pending && pod.is_terminating))
        {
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
            let lacks = |kind| {
                stale
                    .missed
                    .iter()
                    .map(|missed| missed.part)
                    .filter(move |part| part.kind == kind)
            };
            lacks(PartKind::Leaf).any(|leaf| leaf.has_other_ca(stale.pod))
                && lacks(PartKind::Bundle).next().is_some()
        })
    }
}

fn parts<'a>(used: &'a Use, record: &'a MaterialRecord, is_own: bool) -> Vec<Part<'a>> {
    let leaf = record.leaf.iter().map(|version| (PartKind::Leaf, version));
    let bundle = record
        .bundle
        .iter()
        .map(|version| (PartKind::Bundle, version));
    let other = |version| (PartKind::OtherKey, version);
    let versions: Vec<_> = match (
        used.key.as_deref(),
        record.keys.get(used.key.as_deref().unwrap_or(ALL_KEYS)),
    ) {
        (None, Some(all)) => leaf.chain(bundle).chain([other(all)]).collect(),
        (None, None) => leaf
            .chain(bundle)
            .chain(record.keys.values().map(other))
            .collect(),
        (Some(_), Some(version)) => vec![other(version)],
        (Some(key::TLS_CRT | key::TLS_KEY | key::PRIVATE_KEY | key::PUBLIC_KEY), None) => {
            leaf.collect()
        }
        (Some(key::CA_CRT), None) => bundle.collect(),
        (Some(_), None) => Vec::new(),
    };
    versions
        .into_iter()
        .map(|(kind, version)| Part {
            used,
            record,
            version,
            kind,
            is_own,
        })
        .collect()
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

/// The strongest policies of all the objects that a consumer is under.
struct Policies {
    usual: Policy,
    on_trust_change: Policy,
}

impl Policies {
    fn of(snapshot: &Snapshot<'_>, consumer: &Consumer, parts: &[Part<'_>]) -> Self {
        let mut policies = Self {
            usual: configured_policy(snapshot.rollout, snapshot.default_namespace, consumer),
            on_trust_change: snapshot.rollout.on_trust_change,
        };
        let sources: BTreeSet<_> = parts
            .iter()
            .filter(|part| !part.is_own)
            .map(|part| &part.used.source)
            .collect();
        for foreign_source in sources
            .into_iter()
            .filter_map(|source| snapshot.foreign_sources.get(source))
        {
            policies.usual = policies.usual.max(configured_policy(
                &foreign_source.rollout,
                &foreign_source.default_namespace,
                consumer,
            ));
            policies.on_trust_change = policies
                .on_trust_change
                .max(foreign_source.rollout.on_trust_change);
        }
        policies
    }

    fn for_part(&self, pod: &Pod, part: &Part<'_>) -> Policy {
        if self.usual != Policy::Reload {
            return self.usual;
        }
        if part.kind == PartKind::Bundle && self.on_trust_change != Policy::Reload {
            return self.on_trust_change;
        }
        // Nothing shows that a program has reread its leaf, and the old CA is dropped on the strength of this.
        if part.is_trust_change(pod) && self.on_trust_change > Policy::Reload {
            return self.on_trust_change;
        }
        if part.used.is_refreshed && part.node_cached_since(pod).is_none() {
            Policy::Reload
        } else {
            Policy::Restart
        }
    }
}

/// The value of `gridtls.dev/tls-hash`.
pub fn hash(parts: &[Part<'_>]) -> String {
    let line = |part: &Part<'_>| {
        let Name { kind, name, .. } = &part.used.source;
        Some(format!("{kind} {name} {}\n", part.revision()?))
    };
    pki::sha256_hex(String::from_iter(
        parts.iter().filter_map(line).collect::<BTreeSet<_>>(),
    ))
}

/// The value of [`crate::TLS_PARTS`].
pub fn short_revisions(parts: &[Part<'_>]) -> String {
    Vec::from_iter(
        parts
            .iter()
            .map(Part::short_revision)
            .collect::<BTreeSet<_>>(),
    )
    .join(",")
}

fn configured_policy(rollout: &Rollout, default_namespace: &str, consumer: &Consumer) -> Policy {
    let Name {
        namespace,
        kind,
        name,
    } = &consumer.name;
    let listed = rollout.overrides.iter().find(|it| {
        (
            &it.kind,
            &it.name,
            it.namespace.as_deref().unwrap_or(default_namespace),
        ) == (kind, name, namespace)
    });
    let annotated = consumer
        .workload
        .as_ref()
        .and_then(|workload| workload.policy)
        .or_else(|| consumer.pods.iter().filter_map(|pod| pod.policy).max());
    listed
        .map(|it| it.policy)
        .or(annotated)
        .unwrap_or(rollout.policy)
}
