//! Puts watch events and our own writes into one `Store`, the newest version winning.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;

use crate::kind::version;
use crate::{Guard, Kind};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// One object before and after. `None` is an object that doesn't exist.
#[derive(Clone, Debug)]
pub struct Change<K> {
    pub old: Option<Arc<K>>,
    pub new: Option<Arc<K>>,
    /// It came with a patch of ours, though it may hold what others changed just before.
    pub is_own_write: bool,
}

type Listener<K> = Box<dyn FnMut(&Change<K>) -> bool + Send>;

pub struct State<K: Kind> {
    pub store: Store<K>,
    /// The objects with a patch of ours in flight.
    pub patching: HashSet<ObjectRef<K>>,
    /// For each namespace that is being listed again.
    pub changed_during_relist: HashMap<String, HashSet<ObjectRef<K>>>,
    pub last_change: Timestamp,
    /// The namespaces whose watchers have listed, and are not forbidden. `None` is all of them.
    pub listed: HashSet<Option<String>>,
    writer: Writer<K>,
    transform: Box<dyn Fn(K) -> Option<K> + Send>,
    listeners: Vec<Listener<K>>,
    /// While a watcher lists: the objects of its namespace that it hasn't shown yet. The writer's
    /// own `Init` would drop those of every other namespace too.
    unlisted: HashSet<ObjectRef<K>>,
    /// The resourceVersion of the last deletion. An older write may be of an object that is gone.
    deleted_at: u64,
}

impl<K: Kind> State<K> {
    pub fn new(transform: Box<dyn Fn(K) -> Option<K> + Send>) -> Self {
        let mut writer = Writer::default();
        writer.apply_watcher_event(&Event::InitDone);
        Self {
            store: writer.as_reader(),
            patching: HashSet::new(),
            changed_during_relist: HashMap::new(),
            last_change: Timestamp::now(),
            listed: HashSet::new(),
            writer,
            transform,
            listeners: Vec::new(),
            unlisted: HashSet::new(),
            deleted_at: 0,
        }
    }

    pub fn subscribe(&mut self, mut listener: Listener<K>) {
        for object in self.store.state() {
            listener(&Change {
                old: None,
                new: Some(object),
                is_own_write: false,
            });
        }
        self.listeners.push(listener);
    }

    /// Takes an event from the watcher of that namespace.
    pub fn apply(&mut self, namespace: Option<&str>, event: Event<Guard<K>>) {
        let is_listed =
            |it: &ObjectRef<K>| namespace.is_none() || it.namespace.as_deref() == namespace;
        let (object, is_list, is_deleted) = match event {
            Event::Init => {
                let objects = self.store.state();
                let objects = objects.iter().map(|object| ObjectRef::from_obj(&**object));
                return self.unlisted.extend(objects.filter(is_listed));
            }
            Event::InitDone => {
                for gone in self.unlisted.extract_if(is_listed).collect::<Vec<_>>() {
                    self.set(&gone, None);
                }
                self.listed.insert(namespace.map(Into::into));
                return self.unlisted.shrink_to_fit();
            }
            Event::InitApply(object) => (object, true, false),
            Event::Apply(object) => (object, false, false),
            Event::Delete(object) => (object, false, true),
        };
        let reference = ObjectRef::from_obj(&object).into_kind_unchecked(());
        let new = version(kube::Resource::meta(&object));
        if let Some(namespace) = &reference.namespace
            && let Some(changed) = self.changed_during_relist.get_mut(namespace)
        {
            changed.insert(reference.clone());
        }
        self.unlisted.remove(&reference);
        if is_deleted {
            self.deleted_at = new;
        }
        let is_known = match self.stored_version(&reference) {
            None | Some(0) => false,
            // A list always wins, since resourceVersions go back when etcd is restored.
            Some(stored) if is_list => stored == new,
            Some(stored) if is_deleted => stored > new,
            Some(stored) => stored >= new,
        };
        if !is_known {
            self.set(&reference, object.0.ok().filter(|_| !is_deleted));
        }
    }

    pub fn record_write(&mut self, written: K) {
        let reference = ObjectRef::from_obj(&written);
        if version(written.meta()) > self.stored_version(&reference).unwrap_or(self.deleted_at) {
            self.set(&reference, Some(written));
        }
    }

    /// Adds an object from a list that is not the watcher's, unless the watcher knows better.
    pub fn add_relisted(&mut self, object: K) {
        let reference = ObjectRef::from_obj(&object);
        let has_changed = self
            .changed_during_relist
            .values()
            .any(|it| it.contains(&reference));
        if !has_changed && self.stored_version(&reference).is_none() {
            self.set(&reference, Some(object));
        }
    }

    fn stored_version(&self, reference: &ObjectRef<K>) -> Option<u64> {
        self.store
            .get(reference)
            .map(|object| version(object.meta()))
    }

    fn set(&mut self, reference: &ObjectRef<K>, object: Option<K>) {
        let old = self.store.get(reference);
        let event = match (object.map(slim).and_then(&self.transform), &old) {
            (Some(object), _) => Event::Apply(object),
            (None, Some(old)) => Event::Delete(K::clone(old)),
            (None, None) => return,
        };
        self.writer.apply_watcher_event(&event);
        self.last_change = Timestamp::now();
        let change = Change {
            old,
            new: self.store.get(reference),
            is_own_write: self.patching.contains(reference),
        };
        self.listeners.retain_mut(|listener| listener(&change));
    }
}

fn slim<K: Kind>(mut object: K) -> K {
    let meta = object.meta_mut();
    meta.managed_fields = None;
    if let Some(annotations) = &mut meta.annotations {
        annotations.remove(LAST_APPLIED);
    }
    meta.annotations
        .take_if(|annotations| annotations.is_empty());
    object
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
