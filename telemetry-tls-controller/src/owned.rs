//! An index of Secrets, ConfigMaps and Certificates by their owner annotation, so that what an
//! object no longer asks for can be found. Owner references can't do that across namespaces.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Event;
use operator::{Kind, Triggers, lock};
use shared_api::MetadataExt;
use shared_api::ingress::IngressTLS;
use shared_api::names::annotation;
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::Owner;

/// Certificates sort first, so that no Secret is deleted and then issued again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChildKind {
    Certificate,
    ConfigMap,
    Secret,
}

/// Something that is made for one of our objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Child {
    pub kind: ChildKind,
    pub namespace: String,
    pub name: String,
}

impl Child {
    pub fn new(kind: ChildKind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(kind: ChildKind, meta: &ObjectMeta) -> Self {
        Self::new(
            kind,
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }
}

impl fmt::Display for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct OwnerIndex {
    state: Arc<Mutex<State>>,
    triggers: Triggers,
}

#[derive(Default)]
struct State {
    owners: HashMap<Arc<Child>, Box<str>>,
    children: HashMap<Box<str>, Vec<Arc<Child>>>,
    /// During a list: what it hasn't shown yet.
    unlisted: HashSet<Arc<Child>>,
}

impl OwnerIndex {
    pub fn new(triggers: Triggers) -> Self {
        Self {
            state: Arc::default(),
            triggers,
        }
    }

    /// What has that owner's annotation.
    pub fn children(&self, owner: &Owner) -> BTreeSet<Child> {
        let state = lock(&self.state);
        let children = state.children.get(owner.id.as_str()).into_iter().flatten();
        children.map(|child| Child::clone(child)).collect()
    }

    /// Every owner of that kind that has children, whether it exists or not.
    pub fn owners<K: Kind>(&self) -> Vec<ObjectRef<K>> {
        lock(&self.state)
            .children
            .keys()
            .filter_map(|id| reference(id))
            .collect()
    }

    /// Adds what its owner is about to write, so that the watch event triggers no needless reconcile.
    pub fn expect(&self, child: &Child, owner: &Owner) {
        lock(&self.state).set(child, Some(&owner.id));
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
                index.set(
                    &Child::of(kind, &object.metadata),
                    object.annotation(annotation::OWNER),
                );
            }
            Event::Delete(object) => index.set(&Child::of(kind, &object.metadata), None),
        }
    }

    fn set(&self, child: &Child, owner: Option<&str>) {
        let has_changed = lock(&self.state).set(child, owner);
        let Some(id) = owner.filter(|_| has_changed) else {
            return;
        };
        let telemetry = reference::<TelemetryTLS>(id).map(ObjectRef::erase);
        if let Some(owner) = telemetry.or_else(|| reference::<IngressTLS>(id).map(ObjectRef::erase))
        {
            self.triggers.send(&owner.into());
        }
    }

    fn start_list(&self, kind: ChildKind, namespace: Option<&str>) {
        let state = &mut *lock(&self.state);
        let listed = state
            .owners
            .keys()
            .filter(|child| is_in(child, kind, namespace));
        state.unlisted.extend(listed.cloned());
    }

    fn end_list(&self, kind: ChildKind, namespace: Option<&str>) {
        let mut state = lock(&self.state);
        let gone: Vec<_> = state
            .unlisted
            .extract_if(|child| is_in(child, kind, namespace))
            .collect();
        for child in gone {
            state.set(&child, None);
        }
    }
}

impl State {
    /// Returns whether the child's owner has changed.
    fn set(&mut self, child: &Child, owner: Option<&str>) -> bool {
        self.unlisted.remove(child);
        if self.owners.get(child).map(|id| &**id) == owner {
            return false;
        }
        if let Some(old) = self.owners.remove(child)
            && let Some(children) = self.children.get_mut(&old)
        {
            children.retain(|other| **other != *child);
            if children.is_empty() {
                self.children.remove(&old);
            }
        }
        if let Some(id) = owner {
            let child = Arc::new(child.clone());
            self.owners.insert(child.clone(), id.into());
            self.children.entry(id.into()).or_default().push(child);
        }
        true
    }
}

fn is_in(child: &Child, kind: ChildKind, namespace: Option<&str>) -> bool {
    child.kind == kind && namespace.is_none_or(|namespace| namespace == child.namespace)
}

fn reference<K: Kind>(id: &str) -> Option<ObjectRef<K>> {
    let (namespace, name) = Owner::parse::<K>(id)?;
    Some(ObjectRef::new(name).within(namespace))
}
