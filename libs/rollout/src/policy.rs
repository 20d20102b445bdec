//! Which rollout policy applies to a consumer.

use std::collections::BTreeSet;

use shared_api::workloads::{Policy, Rollout};

use crate::model::{Consumer, Pod};
use crate::part::{Part, PartKind};
use crate::snapshot::Snapshot;

/// The strongest policies of all the objects whose sources a consumer uses.
pub struct Policies {
    pub usual: Policy,
    pub on_trust_change: Policy,
}

impl Policies {
    pub fn of(snapshot: &Snapshot<'_>, consumer: &Consumer, parts: &[Part<'_>]) -> Self {
        let mut usual = configured_policy(snapshot.rollout, snapshot.default_namespace, consumer);
        let mut on_trust_change = snapshot.rollout.on_trust_change;
        let names: BTreeSet<_> = parts
            .iter()
            .filter(|part| !part.is_own)
            .map(|part| &part.used.source)
            .collect();
        for name in names {
            if let Some(other) = snapshot.foreign_sources.get(name) {
                let policy = configured_policy(&other.rollout, &other.default_namespace, consumer);
                usual = usual.max(policy);
                on_trust_change = on_trust_change.max(other.rollout.on_trust_change);
            }
        }
        Self {
            usual,
            on_trust_change,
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

/// An override in the spec comes first, then the workload's annotation, then its pods', then the spec's policy.
fn configured_policy(rollout: &Rollout, default_namespace: &str, consumer: &Consumer) -> Policy {
    let name = &consumer.name;
    for entry in &rollout.overrides {
        let namespace = entry.namespace.as_deref().unwrap_or(default_namespace);
        if entry.kind == name.kind && entry.name == name.name && namespace == name.namespace {
            return entry.policy;
        }
    }
    consumer
        .workload
        .as_ref()
        .and_then(|workload| workload.policy)
        .or_else(|| consumer.pods.iter().filter_map(|pod| pod.policy).max())
        .unwrap_or(rollout.policy)
}
