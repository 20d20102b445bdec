//! An index of Secrets, ConfigMaps and Certificates by their owner annotation, so that what an
//! object no longer asks for can be found.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use kube::api::PartialObjectMeta;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};
use operator::{Kind, Triggers, lock};
use shared_api::MetadataExt;
use shared_api::ingress::IngressTLS;
use shared_api::names::{self, annotation};
use shared_api::telemetry::{SharedIssuer, TelemetryTLS};
use tls_secrets::Owner;

use crate::children::{Child, ChildKind, is_marked_as_orphan};
use crate::queue::CleanupQueue;

/// Cheap to clone.
#[derive(Clone)]
pub struct OwnerIndex {
    state: Arc<Mutex<State>>,
    triggers: Triggers,
    cleanup: CleanupQueue,
}

#[derive(Default)]
struct State {
    entries: HashMap<Arc<Child>, Entry>,
    children: HashMap<Box<str>, Vec<Arc<Child>>>,
    /// During a list: what it hasn't shown yet.
    unlisted: HashSet<Arc<Child>>,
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
    shared_ca: Option<Box<SharedIssuer>>,
}

impl Entry {
    fn of(object: &impl Resource) -> Option<Self> {
        let mut references = object.owner_references().iter();
        let shared_ca = object.annotation(annotation::SHARED_CA);
        Some(Self {
            owner: object.annotation(annotation::OWNER)?.into(),
            has_owner_reference: references.any(|it| it.kind == TelemetryTLS::kind(&())),
            is_marked_as_orphan: is_marked_as_orphan(object),
            was_used: object.annotation(annotation::WAS_USED).is_some(),
            shared_ca: shared_ca.and_then(SharedIssuer::parse).map(Box::new),
        })
    }
}

impl OwnerIndex {
    pub fn new(triggers: Triggers, cleanup: CleanupQueue) -> Self {
        Self {
            state: Arc::default(),
            triggers,
            cleanup,
        }
    }

    /// What has the annotation of the owner with that ID.
    pub fn children(&self, owner: &str) -> BTreeSet<Child> {
        let state = lock(&self.state);
        let children = state.children.get(owner).into_iter().flatten();
        children.map(|child| Child::clone(child)).collect()
    }

    pub fn get(&self, child: &Child) -> Option<Entry> {
        lock(&self.state).entries.get(child).cloned()
    }

    /// The objects, deleted or not, that have a copy of that one's shared CA, each with the Secret that holds it.
    pub fn users_of_ca(
        &self,
        owner: &ObjectRef<TelemetryTLS>,
    ) -> Vec<(ObjectRef<TelemetryTLS>, Child)> {
        let is_owner = |it: &SharedIssuer| {
            it.name == owner.name && Some(&it.namespace) == owner.namespace.as_ref()
        };
        let mut users = Vec::new();
        for (child, entry) in &lock(&self.state).entries {
            if entry.shared_ca.as_deref().is_some_and(is_owner)
                && let Some(user) = reference(&entry.owner)
                && *child.as_ref() == Child::ca_of(&user)
            {
                users.push((user, Child::clone(child)));
            }
        }
        users
    }

    /// Adds what its owner is about to write, so that the watch event triggers no needless reconcile.
    pub fn expect(&self, child: &Child, owner: &Owner) {
        let mut state = lock(&self.state);
        let entry = Entry {
            owner: owner.id.as_str().into(),
            ..Entry::default()
        };
        if !state.entries.contains_key(child) {
            state.set(child, Some(entry));
        }
    }

    /// Keeps the index from a metadata watch. An owner is triggered when it gains a child.
    pub fn indexer<K: Kind>(
        &self,
        kind: ChildKind,
    ) -> impl Fn(Option<&str>, &Event<PartialObjectMeta<K>>) + Clone + use<K> {
        let index = self.clone();
        move |namespace, event| match event {
            Event::Init => index.start_list(kind, namespace),
            Event::InitDone => index.end_list(kind, namespace),
            Event::InitApply(object) | Event::Apply(object) => {
                index.set(&Child::of(kind, &object.metadata), Entry::of(object));
            }
            Event::Delete(object) => index.set(&Child::of(kind, &object.metadata), None),
        }
    }

    fn set(&self, child: &Child, new: Option<Entry>) {
        let old = lock(&self.state).set(child, new.clone());
        // Any edit of an orphan may change how long it is kept.
        if old != new || new.as_ref().is_some_and(|it| it.is_marked_as_orphan) {
            for entry in old.iter().chain(&new) {
                let shared = entry.shared_ca.as_ref().map(|it| it.object_ref());
                for owner in reference(&entry.owner).into_iter().chain(shared) {
                    self.cleanup.add(owner);
                }
            }
        }
        let Some(Entry { owner: id, .. }) =
            new.filter(|new| old.is_none_or(|old| old.owner != new.owner))
        else {
            return;
        };
        let telemetry = reference::<TelemetryTLS>(&id).map(ObjectRef::erase);
        if let Some(owner) =
            telemetry.or_else(|| reference::<IngressTLS>(&id).map(ObjectRef::erase))
        {
            self.triggers.send(&owner.into());
        }
    }

    fn start_list(&self, kind: ChildKind, namespace: Option<&str>) {
        let state = &mut *lock(&self.state);
        let listed = state
            .entries
            .keys()
            .filter(|child| is_in(child, kind, namespace));
        state.unlisted.extend(listed.cloned());
    }

    fn end_list(&self, kind: ChildKind, namespace: Option<&str>) {
        let gone: Vec<_> = lock(&self.state)
            .unlisted
            .extract_if(|child| is_in(child, kind, namespace))
            .collect();
        for child in gone {
            self.set(&child, None);
        }
    }
}

impl State {
    /// Returns the entry that the child had.
    fn set(&mut self, child: &Child, new: Option<Entry>) -> Option<Entry> {
        self.unlisted.remove(child);
        if let Some(new) = &new
            && let Some(entry) = self
                .entries
                .get_mut(child)
                .filter(|it| it.owner == new.owner)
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
            self.children
                .entry(new.owner.clone())
                .or_default()
                .push(child.clone());
            self.entries.insert(child, new);
        }
        old
    }
}

fn is_in(child: &Child, kind: ChildKind, namespace: Option<&str>) -> bool {
    child.kind == kind && namespace.is_none_or(|namespace| namespace == child.namespace)
}

/// The object with that owner ID, if it is of this kind. Anyone may have written the ID, and it goes into a URL.
pub fn reference<K: Kind>(id: &str) -> Option<ObjectRef<K>> {
    let (namespace, name) = Owner::parse::<K>(id)?;
    let is_valid = names::is_dns_label(namespace) && names::is_object_name(name);
    is_valid.then(|| ObjectRef::new(name).within(namespace))
}
