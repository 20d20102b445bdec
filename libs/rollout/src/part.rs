//! The parts of a source that a pod reads, and whether they have changed since it started.

use std::collections::BTreeSet;

use jiff::Timestamp;
use shared_api::names::key;
use shared_api::workloads::{MaterialRecord, Outage, Version};

use crate::model::{Name, Pod, Use};
use crate::revisions::ALL_KEYS;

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
    /// The name of a [`PartKind::OtherKey`].
    key: Option<&'a str>,
    /// Whether it belongs to the object that is being reconciled.
    pub is_own: bool,
}

impl Part<'_> {
    /// Whether a pod takes the CAs that it trusts from it.
    pub fn holds_cas(&self) -> bool {
        self.kind == PartKind::Bundle || self.key == Some(key::TRUSTSTORE)
    }

    /// Whether it has a certificate, and so changes with each renewal.
    pub fn is_renewed(&self) -> bool {
        let has_leaf = self.kind == PartKind::Leaf
            || matches!(self.key, Some(key::KEYSTORE | key::COMBINED_PEM));
        has_leaf && self.version.urgent_at.is_some()
    }

    /// Whether all that the pod lacks of it came with a change of the object's own CAs.
    pub fn has_only_other_cas(&self, pod: &Pod) -> bool {
        let Some(bundle) = &self.record.bundle else {
            return false;
        };
        let is_after_start = |time: Option<Timestamp>| Some(pod.created) < time;
        (self.holds_cas() || self.key == Some(key::CA_CRL))
            && self.version.changed_at == bundle.changed_at
            && !is_after_start(bundle.ca_changed_at)
            && !is_after_start(self.version.extended_at)
            && self.arrived_after(pod).is_none()
    }

    /// Stands for it in a hash. Another key has none until it changes.
    fn revision(&self) -> Option<&str> {
        let first = (self.kind != PartKind::OtherKey).then_some(self.version.sha256.as_str());
        self.version.revision.as_deref().or(first)
    }

    pub fn short_revision(&self) -> &str {
        let revision = self.revision().unwrap_or(&self.version.sha256);
        revision.get(..16).unwrap_or(revision)
    }

    /// When it changed, if the pod is from before that.
    pub fn changed_after(&self, pod: &Pod) -> Option<Timestamp> {
        self.version
            .changed_at
            .filter(|changed| pod.created < *changed)
    }

    /// When it arrived, if the pod may have started without it.
    pub fn arrived_after(&self, pod: &Pod) -> Option<Timestamp> {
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
    pub fn node_cached_since(&self, pod: &Pod) -> Option<Timestamp> {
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

    pub fn is_trust_change(&self, pod: &Pod) -> bool {
        let bundle_changed = self
            .record
            .bundle
            .as_ref()
            .and_then(|bundle| bundle.changed_at);
        let has_old_bundle = bundle_changed.is_some_and(|changed| pod.created < changed);
        self.has_other_ca(pod)
            || self.arrived_after(pod).is_some()
            || (self.kind == PartKind::OtherKey && has_old_bundle)
            || self.key == Some(key::TRUSTSTORE)
            || self.key == Some(key::CA_CRL)
    }
}

/// The parts of `record` that a pod reads through `used`.
pub fn parts<'a>(used: &'a Use, record: &'a MaterialRecord, is_own: bool) -> Vec<Part<'a>> {
    let part = |kind, version| Part {
        used,
        record,
        version,
        kind,
        key: None,
        is_own,
    };
    let leaf = record
        .leaf
        .as_ref()
        .map(|version| part(PartKind::Leaf, version));
    let bundle = record
        .bundle
        .as_ref()
        .map(|version| part(PartKind::Bundle, version));
    let other_key = |(name, version): (&'a String, &'a Version)| Part {
        key: Some(name),
        ..part(PartKind::OtherKey, version)
    };

    let Some(name) = used.key.as_deref() else {
        let mut all: Vec<_> = leaf.into_iter().chain(bundle).collect();
        match record.keys.get_key_value(ALL_KEYS) {
            Some(entry) => all.push(other_key(entry)),
            None => all.extend(record.keys.iter().map(other_key)),
        }
        return all;
    };
    if let Some(entry) = record.keys.get_key_value(name) {
        return vec![other_key(entry)];
    }
    match name {
        _ if record.bundle_keys.iter().any(|it| it == name) => Vec::from_iter(bundle),
        key::TLS_CRT | key::TLS_KEY | key::PRIVATE_KEY | key::PUBLIC_KEY => Vec::from_iter(leaf),
        key::CA_CRT => Vec::from_iter(bundle),
        _ => Vec::new(),
    }
}

/// The value of `gridtls.dev/tls-hash`.
pub fn hash(parts: &[Part<'_>]) -> String {
    let mut lines = BTreeSet::new();
    for part in parts {
        let Name { kind, name, .. } = &part.used.source;
        if let Some(revision) = part.revision() {
            lines.insert(format!("{kind} {name} {revision}\n"));
        }
    }
    pki::sha256_hex(String::from_iter(lines))
}

/// The value of `gridtls.dev/tls-parts`.
pub fn short_revisions(parts: &[Part<'_>]) -> String {
    let revisions: BTreeSet<_> = parts.iter().map(Part::short_revision).collect();
    Vec::from_iter(revisions).join(",")
}
