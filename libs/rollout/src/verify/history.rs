//! Which leaves a Secret has held, and which of them its pods were last seen to serve. Status keeps both.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use shared_api::names;
use shared_api::verification::ServedRecord;
use shared_api::workloads::MaterialRecord;

use super::{Endpoint, Served};
use crate::model::{Name, Pod};
use crate::snapshot::Snapshot;

/// How many leaves are kept on record for pods that don't answer.
const MAX_UNCONFIRMED: usize = 8;

pub struct History<'a> {
    snapshot: &'a Snapshot<'a>,
    before: BTreeMap<&'a str, &'a ServedRecord>,
    /// By [`ServedRecord::id`].
    next: BTreeMap<String, Next>,
}

#[derive(Default)]
struct Next {
    leaves: BTreeSet<String>,
    newest_pod: Timestamp,
    /// Some pod that the last record covers has not answered yet, so it may serve any leaf of that record.
    is_unconfirmed: bool,
}

/// The [`ServedRecord::id`] of a workload on an endpoint.
pub fn id(workload: &Name, endpoint: &Endpoint) -> String {
    names::digest(&format!("{workload} {}", endpoint.source))
}

impl<'a> History<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let before = snapshot.existing.served.iter();
        Self {
            snapshot,
            before: before.map(|it| (it.id.as_str(), it)).collect(),
            next: BTreeMap::new(),
        }
    }

    /// Whether the pod, or a newer one of its workload, has been seen to serve a leaf of the Secret.
    pub fn has_served(&self, id: &str, pod: &Pod) -> bool {
        let record = self.before.get(id);
        record.is_some_and(|it| pod.created <= it.newest_pod)
    }

    /// Whether the endpoint's Secret holds that leaf, or once did. `material` is that Secret's record.
    pub fn has_held(
        &self,
        id: &str,
        endpoint: &Endpoint,
        material: Option<&MaterialRecord>,
        served: &Served,
    ) -> bool {
        let digest = names::digest(&served.sha256);
        let lists = |record: &MaterialRecord| {
            let mut leaf = record.leaf.iter();
            leaf.any(|it| it.sha256 == served.sha256 || it.earlier.contains(&digest))
        };
        if material.is_some_and(lists) {
            return true;
        }
        // A server may have the leaf of another entry on the same port.
        let foreign = self.snapshot.foreign_sources.values().map(|it| &it.record);
        if self.snapshot.material.iter().chain(foreign).any(lists) {
            return false;
        }
        // A Secret's record has only its last few leaves, and a rename of the object loses every record.
        let seen = self.before.get(id);
        seen.is_some_and(|it| it.leaves.contains(&digest)) || endpoint.could_have_held(served)
    }

    /// The pod serves that leaf of the Secret.
    pub fn add_served(&mut self, id: &str, pod: &Pod, served: &Served) {
        let next = self.next.entry(id.into()).or_default();
        next.leaves.insert(names::digest(&served.sha256));
        next.newest_pod = next.newest_pod.max(pod.created);
    }

    /// The pod gives no answer, so what is on record of it stays.
    pub fn add_unseen(&mut self, id: &str, pod: &Pod) {
        if self.has_served(id, pod) {
            let next = self.next.entry(id.into()).or_default();
            next.is_unconfirmed = true;
            next.newest_pod = next.newest_pod.max(pod.created);
        }
    }

    /// `status.workloads.served`.
    pub fn records(&self) -> Vec<ServedRecord> {
        let mut records = Vec::new();
        for (id, next) in &self.next {
            let before = self.before.get(id.as_str());
            let before = before.map_or(&[][..], |it| &it.leaves);
            // The oldest come first, and so are never pushed out by renewals.
            let mut leaves = Vec::new();
            for (place, leaf) in before.iter().enumerate() {
                if next.leaves.contains(leaf) || (next.is_unconfirmed && place < MAX_UNCONFIRMED) {
                    leaves.push(leaf.clone());
                }
            }
            let new = next.leaves.iter().filter(|it| !before.contains(it));
            leaves.extend(new.cloned());
            records.push(ServedRecord {
                id: id.clone(),
                leaves,
                newest_pod: next.newest_pod,
            });
        }
        records
    }
}
