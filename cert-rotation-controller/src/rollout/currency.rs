//! Whether a consumer's pods run the present material, and which policy it is under.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use shared_api::workloads::{MaterialRecord, Policy, Rollout, Version};

use super::plan::Snapshot;
use super::{Consumer, Name, Pod, Use};

/// The leaf or the bundle of one source, as one pod uses it.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub source: &'a Name,
    pub version: &'a Version,
    pub is_bundle: bool,
    pub is_refreshed: bool,
    /// Whether it belongs to the object of this pass.
    pub is_own: bool,
}

impl Part<'_> {
    fn short(&self) -> &str {
        self.version.sha256.get(..16).unwrap_or("none")
    }
}

/// A pod that runs older material of this object.
pub struct Stale<'a> {
    pub pod: &'a Pod,
    /// All that it uses, of any object.
    pub parts: Vec<Part<'a>>,
    /// Those of them that have changed under it.
    pub changed: Vec<Part<'a>>,
}

/// One consumer, as this object sees it.
pub struct Standing<'a> {
    pub consumer: &'a Consumer,
    pub stale: Vec<Stale<'a>>,
    /// The way to move it, given what has changed.
    pub policy: Policy,
    /// The hash for its template.
    pub hash: String,
}

impl<'a> Standing<'a> {
    pub fn of(snapshot: &'a Snapshot<'a>, own: &BTreeMap<Name, &'a MaterialRecord>, consumer: &'a Consumer) -> Self {
        let parts = |uses: &'a [Use]| -> Vec<Part<'a>> {
            let of_use = |it: &'a Use| {
                let record =
                    own.get(&it.source).copied().or_else(|| Some(&snapshot.neighbours.get(&it.source)?.record));
                let versions = [
                    (it.leaf, record.and_then(|r| r.leaf.as_ref()), false),
                    (it.bundle, record.and_then(|r| r.bundle.as_ref()), true),
                ];
                let is_own = own.contains_key(&it.source);
                versions.into_iter().filter_map(move |(is_used, version, is_bundle)| {
                    Some(Part {
                        source: &it.source,
                        version: version.filter(|_| is_used)?,
                        is_bundle,
                        is_refreshed: it.is_refreshed,
                        is_own,
                    })
                })
            };
            uses.iter().flat_map(of_use).collect()
        };
        let all: Vec<_> = consumer.pods.iter().flat_map(|pod| parts(&pod.uses)).collect();
        let neighbours = all.iter().filter(|part| !part.is_own).filter_map(|part| snapshot.neighbours.get(part.source));
        let objects = neighbours.map(|it| (&it.rollout, it.home.as_str())).chain([(snapshot.rollout, snapshot.home)]);
        let (policy, on_trust_change) = objects
            .map(|(rollout, home)| (chosen(rollout, home, consumer), rollout.on_trust_change))
            .fold((Policy::None, Policy::None), |strongest, it| (strongest.0.max(it.0), strongest.1.max(it.1)));
        let policy_for = |part: &Part<'_>| match policy {
            Policy::Reload if part.is_bundle && on_trust_change != Policy::Reload => on_trust_change,
            Policy::Reload if !part.is_refreshed => Policy::Restart,
            policy => policy,
        };

        let mut stale = Vec::new();
        for pod in &consumer.pods {
            let parts = parts(&pod.uses);
            let has_changed = |part: &&Part<'_>| {
                let is_reloaded = part.is_refreshed && pod.parts.split(',').any(|short| short == part.short());
                part.version.changed_at.is_some_and(|changed| pod.created < changed)
                    && !is_reloaded
                    && policy_for(part) != Policy::None
            };
            let changed: Vec<_> = parts.iter().filter(has_changed).copied().collect();
            if changed.iter().any(|part| part.is_own) && pod.hash != Some(hash(&parts)) {
                stale.push(Stale { pod, parts, changed });
            }
        }
        let needed = stale.iter().flat_map(|stale| &stale.changed).map(policy_for).max();
        Self { consumer, policy: needed.unwrap_or(policy), hash: hash(&all), stale }
    }

    /// Each of this object's parts that some pod lacks.
    pub fn missed(&self) -> impl Iterator<Item = &Part<'a>> {
        self.stale.iter().flat_map(|stale| &stale.changed).filter(|part| part.is_own)
    }

    /// When anything that its stale pods use last changed.
    pub fn last_change(&self) -> Option<Timestamp> {
        self.stale.iter().flat_map(|stale| &stale.changed).filter_map(|part| part.version.changed_at).max()
    }

    /// A source that new pods would get, and that is not fit for them.
    pub fn unfit(&self) -> Option<&Name> {
        self.stale
            .iter()
            .flat_map(|stale| &stale.parts)
            .find(|part| part.version.displaced.is_some())
            .map(|part| part.source)
    }
}

/// The value of `gridtls.dev/tls-hash`.
pub fn hash(parts: &[Part<'_>]) -> String {
    let lines: BTreeSet<_> = parts
        .iter()
        .map(|part| format!("{} {} {}\n", part.source.kind, part.source.name, part.version.sha256))
        .collect();
    pki::sha256_hex(String::from_iter(lines))
}

/// The value of [`super::TLS_PARTS`].
pub fn shorts(parts: &[Part<'_>]) -> String {
    Vec::from_iter(parts.iter().map(Part::short).collect::<BTreeSet<_>>()).join(",")
}

fn chosen(rollout: &Rollout, home: &str, consumer: &Consumer) -> Policy {
    let Name { namespace, kind, name } = &consumer.name;
    let listed = rollout
        .overrides
        .iter()
        .find(|it| (&it.kind, &it.name, it.namespace.as_deref().unwrap_or(home)) == (kind, name, namespace));
    let annotated = consumer
        .workload
        .as_ref()
        .and_then(|workload| workload.policy)
        .or_else(|| consumer.pods.iter().filter_map(|pod| pod.policy).max());
    listed.map(|it| it.policy).or(annotated).unwrap_or(rollout.policy)
}
