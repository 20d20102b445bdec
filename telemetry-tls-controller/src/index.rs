//! An index of Secrets, ConfigMaps and Certificates by their owner annotation, so that what an object no longer asks
//! for can be found.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::telemetry::{CaOwner, SharedIssuer, TelemetryTLS};

use crate::children::{Child, is_marked_as_orphan, reference};

#[derive(Clone, Default)]
pub struct Index {
    entries: HashMap<Arc<Child>, Entry>,
    children: HashMap<Box<str>, Vec<Arc<Child>>>,
}

/// What is kept of a child's metadata.
#[derive(Clone, Default, PartialEq)]
pub struct Entry {
    pub owner: Box<str>,
    /// It has an owner reference to a TelemetryTLS, so the garbage collector would delete it with that object.
    pub has_owner_reference: bool,
    /// It has `gridtls.dev/usedBy` or `gridtls.dev/unusedSince`.
    pub is_marked_as_orphan: bool,
    /// It has `gridtls.dev/wasUsed`.
    pub was_used: bool,
    /// The object whose shared CA it has a copy of.
    pub shared_ca: Option<Box<SharedIssuer>>,
}

impl Entry {
    /// `None` for an object that doesn't concern us.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let mut references = object.owner_references().iter();
        let shared_ca = object
            .annotation(annotation::SHARED_CA)
            .and_then(CaOwner::parse);
        Some(Self {
            owner: object.annotation(annotation::OWNER)?.into(),
            has_owner_reference: references.any(|it| it.kind == TelemetryTLS::kind(&())),
            is_marked_as_orphan: is_marked_as_orphan(object),
            was_used: object.annotation(annotation::WAS_USED).is_some(),
            shared_ca: shared_ca.and_then(|it| it.object().cloned()).map(Box::new),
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
    pub fn users_of_ca(&self, owner: &ObjectRef<TelemetryTLS>) -> Vec<ObjectRef<TelemetryTLS>> {
        let is_owner = |it: &SharedIssuer| {
            it.name == owner.name && Some(&it.namespace) == owner.namespace.as_ref()
        };
        let mut users = Vec::new();
        for (child, entry) in &self.entries {
            if entry.shared_ca.as_deref().is_some_and(is_owner)
                && let Some(user) = reference(&entry.owner)
                && *child.as_ref() == Child::ca_of(&user)
            {
                users.push(user);
            }
        }
        users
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
            let children = self.children.entry(new.owner.clone()).or_default();
            children.push(child.clone());
            self.entries.insert(child, new);
        }
        old
    }
}
