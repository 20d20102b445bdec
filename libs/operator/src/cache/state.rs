//! The bookkeeping of the cache, with no I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Event;
use lru::LruCache;

use crate::kind::version;
use crate::watch::Update;
use crate::{AnyRef, Kind, Triggers};

/// How many objects stay in memory, beside those of large owners.
pub const CAPACITY: usize = 256;
/// An owner that reads more than this keeps all of them in memory. Otherwise a change to one would
/// cost a request for each.
pub const LARGE: usize = 64;
/// How many bytes stay in memory, as JSON, beside a large owner's objects in other namespaces.
pub const CAPACITY_BYTES: usize = 32 * 1024 * 1024;

type Key<K> = Arc<ObjectRef<K>>;

/// An object without its `managedFields`.
#[derive(Clone, Debug)]
pub struct Cached<K> {
    pub object: Arc<K>,
    /// The latest time in them: whole seconds, by the API server's clock.
    pub written_at: Option<Timestamp>,
    /// Its length as JSON.
    pub size: usize,
}

pub struct State<K: Kind> {
    pub is_installed: bool,
    entries: HashMap<Key<K>, Entry<K>>,
    /// What each owner follows.
    owners: HashMap<AnyRef, Vec<Key<K>>>,
    recent: LruCache<Key<K>, ()>,
    /// The bytes that were kept at the last count, and all that have been added since.
    bytes: usize,
    /// The namespaces whose watch is forbidden. `None` is all of them.
    forbidden: HashSet<Option<String>>,
    /// Set from a report that the CRD is missing until the empty list that follows it.
    is_missing: bool,
    triggers: Triggers,
}

struct Entry<K> {
    /// Mostly one, but every user of a shared CA follows its Secret.
    owners: Vec<AnyRef>,
    value: Value<K>,
    /// The resourceVersion that its owners know of. It outlasts an eviction.
    version: u64,
    /// The last resourceVersion that the watch has shown.
    watched: u64,
    /// Counts invalidations, so that a read can tell whether one overtook it.
    events: u64,
    /// Who has a write in flight. A list clears it, since that may have missed a deletion after it.
    writer: Option<AnyRef>,
    /// The list that is under way has not shown it yet.
    is_unlisted: bool,
}

enum Value<K> {
    Unknown,
    Missing,
    Present(Cached<K>),
}

impl<K> Entry<K> {
    fn invalidate(&mut self) {
        self.value = Value::Unknown;
        self.events += 1;
    }

    fn trigger(&self, triggers: &Triggers, except: Option<&AnyRef>) {
        for owner in self.owners.iter().filter(|owner| Some(*owner) != except) {
            triggers.send(owner);
        }
    }
}

impl<K: Kind> State<K> {
    pub fn new(triggers: Triggers) -> Self {
        Self {
            is_installed: true,
            entries: HashMap::new(),
            owners: HashMap::new(),
            recent: LruCache::unbounded(),
            bytes: 0,
            forbidden: HashSet::new(),
            is_missing: false,
            triggers,
        }
    }

    pub fn is_forbidden(&self, namespace: &str) -> bool {
        self.forbidden
            .iter()
            .any(|it| it.as_ref().is_none_or(|it| it == namespace))
    }

    pub fn follow(&mut self, owner: &AnyRef, key: &ObjectRef<K>, assume_missing: bool) {
        let known = self.entries.get_key_value(key).map(|(key, _)| key.clone());
        let key = known.unwrap_or_else(|| Arc::new(key.clone()));
        let entry = self.entries.entry(key.clone()).or_insert_with(|| Entry {
            owners: Vec::with_capacity(1),
            value: if assume_missing {
                Value::Missing
            } else {
                Value::Unknown
            },
            version: 0,
            watched: 0,
            events: 0,
            writer: None,
            is_unlisted: false,
        });
        let followed = self.owners.entry(owner.clone());
        let owner = followed.key();
        if !entry.owners.contains(owner) {
            entry.owners.push(owner.clone());
            followed.or_default().push(key);
        }
    }

    /// Stops following those of an owner's objects that `keep` refuses.
    pub fn retain(&mut self, owner: &AnyRef, keep: impl Fn(&ObjectRef<K>) -> bool) {
        let Some(keys) = self.owners.get_mut(owner) else {
            return;
        };
        for key in keys.extract_if(.., |key| !keep(key)) {
            let Some(entry) = self.entries.get_mut(&key) else {
                continue;
            };
            entry.owners.retain(|other| other != owner);
            if entry.owners.is_empty() {
                self.entries.remove(&key);
                self.recent.pop(&key);
            }
        }
        if keys.is_empty() {
            self.owners.remove(owner);
        }
    }

    /// The object or its absence, if that is known.
    pub fn get(&mut self, key: &ObjectRef<K>) -> Option<Option<Cached<K>>> {
        let (key, entry) = self.entries.get_key_value(key)?;
        self.recent.promote(key);
        match &entry.value {
            Value::Present(cached) => Some(Some(cached.clone())),
            Value::Missing => Some(None),
            Value::Unknown if !self.is_installed => Some(None),
            Value::Unknown => None,
        }
    }

    /// Note this before a read, for [`Self::finish_read`].
    pub fn events(&self, key: &ObjectRef<K>) -> u64 {
        self.entries.get(key).map_or(0, |entry| entry.events)
    }

    pub fn finish_read(
        &mut self,
        owner: &AnyRef,
        key: &ObjectRef<K>,
        events: u64,
        read: Option<Cached<K>>,
    ) {
        // Otherwise the owner has been triggered, and reads again.
        if self.events(key) == events {
            self.insert(owner, key, read);
        }
    }

    pub fn start_write(&mut self, owner: &AnyRef, key: &ObjectRef<K>) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.writer = Some(owner.clone());
        }
    }

    /// `written` is `None` if the write failed. The caller then retries.
    pub fn finish_write(&mut self, owner: &AnyRef, key: &ObjectRef<K>, written: Option<Cached<K>>) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let is_undisturbed = entry.writer.take_if(|writer| writer == owner).is_some();
        entry.invalidate();
        let Some(written) = written else { return };
        let is_newest = version(written.object.meta()) >= entry.watched.max(entry.version).max(1);
        if is_undisturbed && is_newest {
            self.insert(owner, key, Some(written));
        } else {
            entry.trigger(&self.triggers, None);
        }
    }

    pub fn invalidate(&mut self, key: &ObjectRef<K>) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.invalidate();
        }
    }

    /// Takes an update from the watcher of that namespace.
    pub fn apply(&mut self, namespace: Option<&str>, update: Update<PartialObjectMeta<K>>) {
        let (object, is_list) = match update {
            Update::KindMissing => return self.is_missing = true,
            Update::Forbidden => {
                let is_new = self.forbidden.insert(namespace.map(Into::into));
                return self.invalidate_in(namespace, |_| is_new);
            }
            Update::Event(Event::Init) => {
                let entries = self
                    .entries
                    .iter_mut()
                    .filter(|(key, _)| is_in(key, namespace));
                return entries.for_each(|(_, entry)| entry.is_unlisted = true);
            }
            Update::Event(Event::InitDone) => {
                let was_installed = self.is_installed;
                self.is_installed = !std::mem::take(&mut self.is_missing);
                let is_all_new = self.forbidden.remove(&namespace.map(Into::into))
                    || was_installed != self.is_installed;
                let is_installed = self.is_installed;
                return self.invalidate_in(namespace, |entry| {
                    let is_missing = matches!(entry.value, Value::Missing) || !is_installed;
                    let was_shown = entry.watched > 0 || entry.writer.is_some();
                    is_all_new || (entry.is_unlisted && (was_shown || !is_missing))
                });
            }
            Update::Event(Event::InitApply(object)) => (object, true),
            Update::Event(Event::Apply(object) | Event::Delete(object)) => (object, false),
        };
        let key: ObjectRef<K> = ObjectRef::from_obj(&object).into_kind_unchecked(());
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.is_unlisted = false;
        entry.watched = version(&object.metadata);
        // A list always wins, since resourceVersions go back when etcd is restored.
        let is_known =
            entry.watched == entry.version || (entry.watched < entry.version && !is_list);
        if !is_known || entry.watched == 0 {
            entry.version = 0;
            entry.invalidate();
            entry.trigger(&self.triggers, entry.writer.as_ref());
        }
    }

    fn invalidate_in(&mut self, namespace: Option<&str>, is_stale: impl Fn(&Entry<K>) -> bool) {
        for (key, entry) in &mut self.entries {
            if is_in(key, namespace) && is_stale(entry) {
                entry.version = 0;
                entry.watched = 0;
                entry.writer = None;
                entry.invalidate();
                entry.trigger(&self.triggers, None);
            }
        }
    }

    fn insert(&mut self, owner: &AnyRef, key: &ObjectRef<K>, object: Option<Cached<K>>) {
        let Some(key) = self.entries.get_key_value(key).map(|(key, _)| key.clone()) else {
            return;
        };
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        // A slower read that began before this one must not replace it.
        entry.events += 1;
        let Some(cached) = object else {
            entry.value = Value::Missing;
            entry.version = 0;
            return entry.trigger(&self.triggers, Some(owner));
        };
        let new = version(cached.object.meta());
        self.bytes += cached.size;
        entry.value = Value::Present(cached);
        if std::mem::replace(&mut entry.version, new) != new {
            // The watch event for this version will trigger nobody.
            entry.trigger(&self.triggers, Some(owner));
        }
        self.recent.put(key, ());
        self.evict();
        if self.bytes > CAPACITY_BYTES {
            self.evict_largest();
        }
    }

    /// Frees a quarter of the bytes. Large objects go first, so that one tenant's don't push out everyone else's.
    fn evict_largest(&mut self) {
        let mut present = Vec::new();
        for (key, entry) in &mut self.entries {
            let is_copy_of =
                |owner: &AnyRef| owner.namespace != key.namespace && is_large(&self.owners, owner);
            if let Value::Present(cached) = &entry.value
                && !entry.owners.iter().any(is_copy_of)
            {
                present.push((cached.size, entry));
            }
        }
        present.sort_unstable_by_key(|(size, _)| *size);
        self.bytes = 0;
        for (size, entry) in present {
            match self.bytes + size <= CAPACITY_BYTES / 4 * 3 {
                true => self.bytes += size,
                false => entry.value = Value::Unknown,
            }
        }
    }

    fn evict(&mut self) {
        if self.recent.len() > CAPACITY
            && let Some((key, ())) = self.recent.pop_lru()
            && let Some(entry) = self.entries.get_mut(&key)
            && matches!(entry.value, Value::Present(_))
            && !entry.owners.iter().any(|it| is_large(&self.owners, it))
        {
            entry.value = Value::Unknown;
        }
    }
}

fn is_large<K: Kind>(owners: &HashMap<AnyRef, Vec<Key<K>>>, owner: &AnyRef) -> bool {
    owners.get(owner).is_some_and(|it| it.len() > LARGE)
}

fn is_in<K: Kind>(key: &ObjectRef<K>, namespace: Option<&str>) -> bool {
    namespace.is_none() || key.namespace.as_deref() == namespace
}
