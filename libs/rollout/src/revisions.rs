//! What each Secret and bundle last held, and when that changed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use shared_api::workloads::{MaterialRecord, Outage, Version};
use shared_api::{names, whole_second};

use crate::model::{Consumer, Name};
use crate::node_cache::{self, User};
use crate::source::{Content, ContentState, OtherKey, Source};
use crate::{migrations, revocation};

/// In a record's `keys`: all of the other keys, as one.
pub const ALL_KEYS: &str = "*";
/// A source with more other keys than this gets [`ALL_KEYS`], so that status stays small.
const MAX_KEYS: usize = 16;
/// With more sources than this that are ConfigMaps, those that nothing uses get no record.
const MAX_BUNDLES: usize = 8;
const MAX_OUTAGES: usize = 4;
const MAX_EARLIER_LEAVES: usize = 8;

/// The records, brought up to date.
pub fn record(
    existing: &[MaterialRecord],
    sources: &[Source],
    consumers: &[Consumer],
    now: Timestamp,
) -> Vec<MaterialRecord> {
    let existing: BTreeMap<_, _> = existing
        .iter()
        .map(|record| (record.source.as_str(), record))
        .collect();
    let mut users: BTreeMap<&Name, Vec<User<'_>>> = BTreeMap::new();
    for consumer in consumers {
        let surges = consumer
            .workload
            .as_ref()
            .is_none_or(|workload| workload.surges);
        for pod in &consumer.pods {
            let used: BTreeSet<_> = pod.uses.iter().map(|used| &used.source).collect();
            for source in used {
                users.entry(source).or_default().push(User { pod, surges });
            }
        }
    }

    let has_many_bundles = sources.iter().filter(|it| it.is_bundle()).count() > MAX_BUNDLES;
    let workloads = consumers.iter().filter_map(|it| it.workload.as_deref());
    let in_templates: BTreeSet<_> = workloads
        .flat_map(|it| &it.uses)
        .map(|it| &it.source)
        .collect();

    let mut records = Vec::new();
    for source in sources {
        // A pod that turns up later is compared with the time of the last change, which is on the ConfigMap.
        let is_unused = !users.contains_key(&source.name) && !in_templates.contains(&source.name);
        let is_valid = matches!(source.bundle, ContentState::Valid(_)) && !source.is_immutable;
        if has_many_bundles && source.is_bundle() && is_unused && is_valid {
            continue;
        }
        let users = users.get(&source.name).map_or(&[][..], Vec::as_slice);
        let keys = followed_keys(source, users);
        let written_at = next_second(source.written_at.unwrap_or(now));
        let stored = existing.get(source.name.to_string().as_str());
        let before = stored.map(|it| migrations::migrate(it, source, &keys, written_at));
        let update = Update {
            source,
            before: before.as_deref(),
            users,
            keys,
            written_at,
            now,
        };
        records.extend(update.record());
    }
    records
}

/// Pods are dated to the second, so one from the second of a change may have started before it.
pub(crate) fn next_second(time: Timestamp) -> Timestamp {
    whole_second(time)
        .checked_add(SignedDuration::from_secs(1))
        .unwrap_or(time)
}

/// The update of one source's record.
struct Update<'a> {
    source: &'a Source,
    before: Option<&'a MaterialRecord>,
    users: &'a [User<'a>],
    /// The other keys to keep on record.
    keys: BTreeMap<String, OtherKey>,
    /// Pods from this time on have what it holds now.
    written_at: Timestamp,
    now: Timestamp,
}

impl Update<'_> {
    fn record(&self) -> Option<MaterialRecord> {
        let source = self.source;
        if self.before.is_none() && source.uid.is_none() {
            return None;
        }
        let leaf_before = self.before.and_then(|record| record.leaf.as_deref());
        let mut leaf = self.part(leaf_before, &source.leaf, source.material_changed_at);
        if let Some(leaf) = &mut leaf {
            revocation::update_leaf(leaf, leaf_before, source);
        }
        let bundle = self.part(
            self.before.and_then(|record| record.bundle.as_ref()),
            &source.bundle,
            source.bundle_changed_at.or(source.material_changed_at),
        );
        let mut record = MaterialRecord {
            source: source.name.to_string(),
            keys: self.other_keys(leaf.as_ref()),
            leaf: leaf.map(Box::new),
            bundle,
            bundle_keys: source.bundle_keys.clone(),
            instance: source.uid.as_deref().map(names::digest),
            immutable: source.is_immutable.then_some(true),
            node_cache: self.before.and_then(|before| {
                node_cache::update(
                    before,
                    self.users,
                    self.is_recreated().then_some(self.written_at),
                )
            }),
        };
        if let (None, Some(before)) = (&source.uid, self.before) {
            record.instance.clone_from(&before.instance);
            record.immutable = before.immutable;
        }
        Some(record)
    }

    fn is_recreated(&self) -> bool {
        let before = self.before.and_then(|record| record.instance.as_ref());
        before
            .zip(self.source.uid.as_deref())
            .is_some_and(|(before, uid)| *before != names::digest(uid))
    }

    /// `changed_at` is when the part last changed, by its issuer's annotation.
    fn part(
        &self,
        before: Option<&Version>,
        state: &ContentState,
        changed_at: Option<Timestamp>,
    ) -> Option<Version> {
        let Some(before) = before else {
            return match state {
                ContentState::Unused | ContentState::Missing => None,
                ContentState::Invalid(content) => Some(Version {
                    displaced: Some(true),
                    ..self.first(content, changed_at)
                }),
                // Pods could start while the object lacked it.
                ContentState::Valid(content) if self.before.is_some() => {
                    Some(self.changed(&Version::default(), content))
                }
                ContentState::Valid(content) => Some(self.first(content, changed_at)),
            };
        };
        Some(match state {
            ContentState::Unused => return None,
            ContentState::Missing => self.interrupted(before, true),
            ContentState::Invalid(content) if is_same(before, content) => Version {
                displaced: Some(true),
                ..self.resumed(before, content)
            },
            ContentState::Invalid(_) => self.interrupted(before, false),
            ContentState::Valid(content) if is_same(before, content) => {
                self.resumed(before, content)
            }
            ContentState::Valid(content) => self.changed(before, content),
        })
    }

    /// Material that is not on record. Only its issuer can say whether it replaced other material.
    fn first(&self, content: &Content, changed_at: Option<Timestamp>) -> Version {
        let source = self.source;
        let changed_at = changed_at.map(next_second);
        let reissued_at = changed_at.filter(|_| source.is_reissuing);
        let issued_at = content
            .issued_at
            .zip(source.written_at)
            .map(|(issued, written)| whole_second(issued).min(written));
        let has_older_pod = |time: &Timestamp| {
            self.users.iter().any(|User { pod, .. }| {
                pod.is_unreadable || pod.started.is_some_and(|start| start < *time)
            })
        };
        Version {
            changed_at,
            ca_changed_at: reissued_at
                .or(source.ca_changed_at.map(next_second))
                .filter(|_| content.ca.is_some()),
            added_at: source.created_at.map(next_second),
            issued_at: issued_at.filter(|time| changed_at.is_none() && has_older_pod(time)),
            ..version(content)
        }
    }

    fn changed(&self, before: &Version, content: &Content) -> Version {
        let is_from_other_ca = before.ca != content.ca;
        let is_leaf = content.urgent_at.is_some() && !before.sha256.is_empty();
        let replaced = is_leaf.then(|| names::digest(&before.sha256));
        let earlier = replaced.into_iter().chain(before.earlier.iter().cloned());
        Version {
            changed_at: Some(self.written_at),
            replaced_urgent_at: before.urgent_at,
            replaced_not_after: before.not_after,
            earlier: earlier.take(MAX_EARLIER_LEAVES).collect(),
            revision: Some(self.revision(content)),
            ca_changed_at: if is_from_other_ca {
                Some(self.written_at)
            } else {
                before.ca_changed_at
            },
            ..version(content)
        }
    }

    /// The material on record is not there now.
    fn interrupted(&self, before: &Version, missing: bool) -> Version {
        let mut version = Version {
            displaced: Some(true),
            ..before.clone()
        };
        if let Some(outage) = version
            .outages
            .last_mut()
            .filter(|outage| outage.until.is_none())
        {
            outage.missing &= missing;
            return version;
        }
        // A deletion has no date, and is noticed a moment late.
        let noticed = whole_second(self.now)
            .checked_sub(SignedDuration::from_secs(1))
            .unwrap_or(self.now);
        if version.outages.len() >= MAX_OUTAGES {
            version.outages.remove(0);
        }
        version.outages.push(Outage {
            from: self.source.written_at.unwrap_or(noticed),
            until: None,
            missing,
        });
        version
    }

    /// The material on record is there still, or again.
    fn resumed(&self, before: &Version, content: &Content) -> Version {
        let mut version = Version {
            urgent_at: content.urgent_at,
            not_after: content.not_after,
            chain: content.chain.clone(),
            ca: content.ca.clone().or_else(|| before.ca.clone()),
            displaced: None,
            ..before.clone()
        };
        if let Some(outage) = version
            .outages
            .last_mut()
            .filter(|outage| outage.until.is_none())
        {
            outage.until = Some(self.written_at);
            version.revision = Some(self.revision(content));
        }
        version
    }

    fn revision(&self, content: &Content) -> String {
        names::digest(&format!(
            "{} {:?} {}",
            content.sha256, content.chain, self.written_at
        ))
    }

    fn other_keys(&self, leaf: Option<&Version>) -> BTreeMap<String, Version> {
        let none = BTreeMap::new();
        let before = self.before.map_or(&none, |record| &record.keys);
        // They are rolled out with the leaf that they stand beside, and never ahead of it.
        if self.source.uid.is_none() || leaf.is_some_and(|leaf| leaf.displaced.is_some()) {
            let displaced = |version: &Version| Version {
                displaced: Some(true),
                ..version.clone()
            };
            return before
                .iter()
                .map(|(key, version)| (key.clone(), displaced(version)))
                .collect();
        }
        let leaf_before = self.before.and_then(|record| record.leaf.as_deref());
        let has_new_leaf = leaf.map(|leaf| &leaf.sha256) != leaf_before.map(|leaf| &leaf.sha256);
        // A Secret's digests are salted with its UID, so those of two Secrets can't be compared.
        let is_restored = self.source.name.kind == "Secret" && self.is_recreated() && !has_new_leaf;

        let mut keys = BTreeMap::new();
        for (name, key) in &self.keys {
            let has_crls = name == names::key::CA_CRL || name == ALL_KEYS;
            let urgent_at = leaf.and_then(|leaf| leaf.urgent_at);
            let content = Content {
                sha256: key.digest.clone(),
                urgent_at,
                ..Content::default()
            };
            let mut version = match before.get(name) {
                Some(before) if before.sha256 == content.sha256 || is_restored => Version {
                    sha256: content.sha256,
                    urgent_at,
                    displaced: None,
                    ..before.clone()
                },
                Some(before) => Version {
                    earlier: Vec::new(),
                    ..self.changed(before, &content)
                },
                None => self.first_key(&content),
            };
            if has_crls {
                revocation::update_crls(&mut version, before.get(name), &self.source.crls);
            }
            keys.insert(name.clone(), version);
        }
        // A key that a pod names may come back with another value.
        for name in named_keys(self.source, self.users) {
            if let Some(version) = before.get(name)
                && !keys.contains_key(name)
            {
                keys.insert(name.into(), version.clone());
            }
        }
        keys
    }

    fn first_key(&self, content: &Content) -> Version {
        let added_at = match self.before {
            None => self.source.created_at.map(next_second),
            Some(_) => Some(self.written_at),
        };
        Version {
            added_at,
            ..version(content)
        }
    }
}

/// The other keys to keep on record. A bundle has a copy in each namespace, so only those in use count.
fn followed_keys(source: &Source, users: &[User<'_>]) -> BTreeMap<String, OtherKey> {
    let all = &source.other_keys;
    if source.is_bundle() && users.is_empty() {
        return BTreeMap::new();
    }
    if all.len() <= MAX_KEYS {
        return all.clone();
    }
    let lines: String = all
        .iter()
        .map(|(name, key)| format!("{name} {}\n", key.digest))
        .collect();
    let mut keys = BTreeMap::new();
    for name in named_keys(source, users) {
        if let Some(key) = all.get(name) {
            keys.insert(name.to_owned(), key.clone());
        }
    }
    let combined = OtherKey {
        digest: names::digest(&lines),
        holds_leaf: false,
    };
    keys.insert(ALL_KEYS.into(), combined);
    keys
}

fn named_keys<'a>(source: &Source, users: &[User<'a>]) -> impl Iterator<Item = &'a str> {
    let uses = users.iter().flat_map(|user| &user.pod.uses);
    uses.filter(|it| it.source == source.name)
        .filter_map(|it| it.key.as_deref())
}

fn is_same(before: &Version, content: &Content) -> bool {
    before.sha256 == content.sha256 && before.chain == content.chain
}

fn version(content: &Content) -> Version {
    Version {
        sha256: content.sha256.clone(),
        urgent_at: content.urgent_at,
        not_after: content.not_after,
        chain: content.chain.clone(),
        ca: content.ca.clone(),
        ..Version::default()
    }
}
