//! Which rollout policy applies to a consumer.

use std::collections::BTreeSet;

use shared_api::workloads::{Override, Policy, Rollout};

use crate::model::{Annotated, Consumer, Name, Pod};
use crate::part::{Part, PartKind};
use crate::snapshot::Snapshot;

/// How a consumer gets a new leaf, and under `Reload` a new CA.
pub struct Policies {
    pub usual: Policy,
    pub on_trust_change: Policy,
}

impl Policies {
    /// The strongest policies of all the objects whose sources a consumer uses.
    pub fn of(snapshot: &Snapshot<'_>, consumer: &Consumer, parts: &[Part<'_>]) -> Self {
        let mut strongest = Self::under(snapshot.rollout, snapshot.default_namespace, consumer);
        let names: BTreeSet<_> = parts
            .iter()
            .filter(|part| !part.is_own)
            .map(|part| &part.used.source)
            .collect();
        for name in names {
            if let Some(other) = snapshot.foreign_sources.get(name) {
                let theirs = Self::under(&other.rollout, &other.default_namespace, consumer);
                strongest.usual = strongest.usual.max(theirs.usual);
                strongest.on_trust_change = strongest.on_trust_change.max(theirs.on_trust_change);
            }
        }
        strongest
    }

    /// For each of the two, an override in the spec comes first, then the workload's annotation, then its pods', then
    /// the spec's own value.
    fn under(rollout: &Rollout, default_namespace: &str, consumer: &Consumer) -> Self {
        let mut asked = Vec::new();
        for name in names_of(consumer) {
            asked.extend(
                overrides(rollout, default_namespace, name).map(|entry| Annotated {
                    policy: entry.policy,
                    on_trust_change: entry.on_trust_change,
                    ..Annotated::default()
                }),
            );
        }
        asked.extend(consumer.workload.iter().map(|it| it.annotated));
        let choose = |field: fn(&Annotated) -> Option<Policy>| {
            let of_pods = consumer.pods.iter().filter_map(|pod| field(&pod.annotated));
            asked.iter().find_map(field).or_else(|| of_pods.max())
        };
        Self {
            usual: choose(|it| it.policy).unwrap_or(rollout.policy),
            on_trust_change: choose(|it| it.on_trust_change).unwrap_or(rollout.on_trust_change),
        }
    }

    /// How a change of `part` is brought to `pod`.
    pub fn for_part(&self, pod: &Pod, part: &Part<'_>) -> Policy {
        if self.usual != Policy::Reload {
            return self.usual;
        }
        if part.kind == PartKind::Bundle && self.on_trust_change != Policy::Reload {
            return self.on_trust_change;
        }
        // Nothing may show that a program has reread its leaf, and the old CA is dropped on the strength of this.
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

/// Whether an override gives the policy `None` to a consumer that mounts nothing. The spec's own policy is about restarts,
/// and doesn't count.
pub fn is_left_alone(snapshot: &Snapshot<'_>, name: &Name) -> bool {
    overrides(snapshot.rollout, snapshot.default_namespace, name)
        .any(|it| it.policy == Some(Policy::None))
}

fn overrides<'a>(
    rollout: &'a Rollout,
    default_namespace: &'a str,
    name: &'a Name,
) -> impl Iterator<Item = &'a Override> {
    rollout.overrides.iter().filter(move |entry| {
        let namespace = entry.namespace.as_deref().unwrap_or(default_namespace);
        entry.kind == name.kind
            && entry.name == name.name
            && (namespace == name.namespace || name.namespace.is_empty())
    })
}

/// What an override may call the consumer, the nearest to its pods first: the ReplicaSet or Job that has them all, its
/// own name, and the operator's object that controls it.
fn names_of(consumer: &Consumer) -> impl Iterator<Item = &Name> {
    let mut owners = consumer.pods.iter().map(|pod| &pod.owner.name);
    let of_all = owners.next().filter(|first| owners.all(|it| it == *first));
    let above = consumer.workload.iter().flat_map(|it| &it.controller);
    of_all.into_iter().chain([&consumer.name]).chain(above)
}
