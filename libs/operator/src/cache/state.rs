//! The bookkeeping of the cache, with no I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Event;
use lru::LruCache;

use crate::kind::version;
use crate::watch::Update;
use crate::{AnyRef, Kind, Triggers};

/// How many objects stay in memory, beside those of large owners and of the reconciles that run.
pub const CAPACITY: usize = 64;
/// An owner that reads more than this keeps all of them in memory. Otherwise a change to one would
/// cost a request for each.
pub const LARGE: usize = 64;
/// How many bytes stay in memory, as JSON, beside those of an owner that reads in more than [`LARGE`] other
/// namespaces. Only an administrator can bring that about.
pub const CAPACITY_BYTES: usize = 32 * 1024 * 1024;

/// A namespace and a name. There is one for each Secret, and an `ObjectRef` takes three times the memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    namespace: CompactString,
    name: CompactString,
}

type Key = Arc<Name>;

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        Self::new(namespace, meta.name.as_deref().unwrap_or_default())
    }
}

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
    /// How many objects the reconciles that run have asked for.
    pub in_use: usize,
    entries: HashMap<Key, Entry<K>>,
    /// What each owner follows.
    owners: HashMap<AnyRef, Vec<Key>>,
    recent: LruCache<Key, ()>,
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
            in_use: 0,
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

    pub fn follow(&mut self, owner: &AnyRef, key: &Name, assume_missing: bool) {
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
        let owner = followed.key().clone();
        let keys = followed.or_default();
        // Either list may have a thousand items, and seldom both.
        let is_followed = match keys.len() < entry.owners.len() {
            true => keys.contains(&key),
            false => entry.owners.contains(&owner),
        };
        if !is_followed {
            entry.owners.push(owner);
            keys.push(key);
        }
    }

    /// Stops following those of an owner's objects that `keep` refuses.
    pub fn retain(&mut self, owner: &AnyRef, keep: impl Fn(&Name) -> bool) {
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
    pub fn get(&mut self, key: &Name) -> Option<Option<Cached<K>>> {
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
    pub fn events(&self, key: &Name) -> u64 {
        self.entries.get(key).map_or(0, |entry| entry.events)
    }

    pub fn finish_read(
        &mut self,
        owner: &AnyRef,
        key: &Name,
        events: u64,
        read: Option<Cached<K>>,
    ) {
        // Otherwise the owner has been triggered, and reads again.
        if self.events(key) == events {
            self.insert(owner, key, read);
        }
    }

    pub fn start_write(&mut self, owner: &AnyRef, key: &Name) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.writer = Some(owner.clone());
        }
    }

    /// `written` is `None` if the write failed. The caller then retries.
    pub fn finish_write(&mut self, owner: &AnyRef, key: &Name, written: Option<Cached<K>>) {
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

    pub fn invalidate(&mut self, key: &Name) {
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
        let key = Name::of(&object.metadata);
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

    fn insert(&mut self, owner: &AnyRef, key: &Name, object: Option<Cached<K>>) {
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
        let is_spread = |keys: &Vec<Key>| {
            let namespaces = keys.iter().map(|key| &key.namespace);
            keys.len() > LARGE && HashSet::<_>::from_iter(namespaces).len() > LARGE
        };
        let spread = self.owners.iter().filter(|(_, keys)| is_spread(keys));
        let spread: HashSet<_> = spread.map(|(owner, _)| owner).collect();
        let mut present = Vec::new();
        for (key, entry) in &mut self.entries {
            let is_copy_of =
                |it: &AnyRef| !is_in(key, it.namespace.as_deref()) && spread.contains(it);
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
        let is_large = |owner: &AnyRef| self.owners.get(owner).is_some_and(|it| it.len() > LARGE);
        while self.recent.len() > CAPACITY + self.in_use
            && let Some((key, ())) = self.recent.pop_lru()
        {
            if let Some(entry) = self.entries.get_mut(&key)
                && matches!(entry.value, Value::Present(_))
                && !entry.owners.iter().any(is_large)
            {
                entry.value = Value::Unknown;
            }
        }
    }
}

fn is_in(key: &Name, namespace: Option<&str>) -> bool {
    namespace.is_none_or(|it| it == key.namespace)
}
