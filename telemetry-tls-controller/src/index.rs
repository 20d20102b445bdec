//! An index of Secrets, ConfigMaps and Certificates by their owner annotation, so that what an object no longer asks
//! for can be found.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::telemetry::{CaOwner, CertManagerIssuers, TelemetryTLS};

use crate::children::{Child, ChildKind, is_marked_as_orphan, reference};
use crate::telemetry::predecessors::Predecessors;

#[derive(Clone, Default)]
pub struct Index {
    entries: HashMap<Arc<Child>, Entry>,
    children: HashMap<Box<str>, Vec<Arc<Child>>>,
}

/// What is kept of a child's metadata.
#[derive(Clone, Default, PartialEq)]
pub struct Entry {
    /// Its owner annotation. It is empty on a Secret that cert-manager writes for someone else.
    pub owner: Box<str>,
    /// It has an owner reference to a TelemetryTLS, so the garbage collector would delete it with that object.
    pub has_owner_reference: bool,
    /// It has `gridtls.dev/usedBy` or `gridtls.dev/unusedSince`.
    pub is_marked_as_orphan: bool,
    /// It has the second of those.
    pub is_unused: bool,
    /// It has `gridtls.dev/wasUsed`.
    pub was_used: bool,
    /// Whose CA it has a copy of.
    pub shared_ca: Option<Box<CaOwner>>,
    /// The IDs of the deleted objects whose CAs its owner has taken over.
    pub ca_from: Box<[String]>,
    /// The cert-manager issuer that it comes from.
    pub issuer: Option<Box<str>>,
}

impl Entry {
    /// `None` for an object that doesn't concern us.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let mut references = object.owner_references().iter();
        let shared_ca = object
            .annotation(annotation::SHARED_CA)
            .and_then(CaOwner::parse);
        let owner = object.annotation(annotation::OWNER);
        let issuer = CertManagerIssuers::issuer_of(object);
        (owner.is_some() || issuer.is_some()).then(|| Self {
            owner: owner.unwrap_or_default().into(),
            issuer: issuer.map(Into::into),
            has_owner_reference: references.any(|it| it.kind == TelemetryTLS::kind(&())),
            is_marked_as_orphan: is_marked_as_orphan(object),
            is_unused: object.annotation(annotation::UNUSED_SINCE).is_some(),
            was_used: object.annotation(annotation::WAS_USED).is_some(),
            shared_ca: shared_ca.map(Box::new),
            ca_from: Predecessors::of(Some(object)).with_ca().cloned().collect(),
        })
    }
}

impl Index {
    /// What has the annotation of the owner with that ID.
    pub fn children(&self, owner: &str) -> BTreeSet<Child> {
        let children = self.children.get(owner).into_iter().flatten();
        children.map(|child| Child::clone(child)).collect()
    }

    pub fn get(&self, child: &Child) -> Option<Entry> {
        self.entries.get(child).cloned()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Child>> {
        self.entries.keys()
    }

    /// The objects, deleted or not, that have a copy of that one's shared CA. It is in their Secret `<object>-ca`.
    pub fn users_of_ca(&self, owner: &CaOwner) -> HashSet<ObjectRef<TelemetryTLS>> {
        let mut users = HashSet::new();
        for (child, entry) in &self.entries {
            if entry.shared_ca.as_deref() == Some(owner)
                && let Some(user) = reference(&entry.owner)
                && *child.as_ref() == Child::ca_of(&user)
            {
                users.insert(user);
            }
        }
        users
    }

    /// Whether another object of that namespace has taken over the CAs of the owner with that ID.
    pub fn has_successor(&self, namespace: &str, owner: &String) -> bool {
        let mut entries = self.entries.iter();
        entries.any(|(child, entry)| entry.ca_from.contains(owner) && child.namespace == namespace)
    }

    /// The Secrets that come from one of these issuers, and pass the test.
    pub fn issued_by(
        &self,
        issuers: &CertManagerIssuers,
        test: impl Fn(&Entry) -> bool,
    ) -> Vec<Child> {
        let is_theirs = |entry: &Entry| {
            entry
                .issuer
                .as_deref()
                .is_some_and(|it| issuers.0.contains(it))
        };
        let found = self.entries.iter().filter(|(child, entry)| {
            child.kind == ChildKind::Secret && is_theirs(entry) && test(entry)
        });
        let mut found: Vec<_> = found.map(|(child, _)| Child::clone(child)).collect();
        found.sort();
        found
    }

    /// Returns the entry that the child had.
    pub fn set(&mut self, child: &Child, new: Option<Entry>) -> Option<Entry> {
        if let Some(new) = &new
            && let Some(entry) = self.entries.get_mut(child)
            && entry.owner == new.owner
        {
            return Some(std::mem::replace(entry, new.clone()));
        }
        let old = self.entries.remove(child);
        if let Some(old) = &old
            && let Some(children) = self.children.get_mut(&old.owner)
        {
            children.retain(|other| **other != *child);
            if children.is_empty() {
                self.children.remove(&old.owner);
            }
        }
        if let Some(new) = new {
            let child = Arc::new(child.clone());
            if !new.owner.is_empty() {
                let children = self.children.entry(new.owner.clone()).or_default();
                children.push(child.clone());
            }
            self.entries.insert(child, new);
        }
        old
    }
}
