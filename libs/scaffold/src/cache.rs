//! The objects of a watch, kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::{DynamicObject, ObjectMeta};
use kube::runtime::watcher::Event;
use serde::de::DeserializeOwned;
use shared_api::Roster;
use tokio::sync::watch;

use crate::{Context, Key, Objects, StoreError, Watch, lock};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What a watch has seen, as `T`. Cheap to clone.
pub struct Cache<T>(Arc<Shared<T>>);

type OnChange<T> = dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync;

struct Shared<T> {
    state: Mutex<State<T>>,
    /// The namespaces whose first list is not complete.
    unsynced: watch::Sender<BTreeSet<Option<String>>>,
    keep: Box<dyn Fn(DynamicObject) -> Option<T> + Send + Sync>,
    on_change: Box<OnChange<T>>,
}

struct State<T> {
    /// Each with its resourceVersion.
    objects: BTreeMap<Key, (u64, Arc<T>)>,
    /// During a list: the objects that it hasn't shown yet.
    unlisted: BTreeSet<Key>,
    /// The resourceVersion of the last removal. A write of ours from before it may be of an object that is gone.
    removed_at: u64,
    /// During [`Cache::sift_again`]: the objects that the watch has spoken of since it began.
    overtaken: Option<BTreeSet<Key>>,
}

impl Context {
    /// Keeps the watched objects, without `managedFields` and kubectl's last-applied annotation. `on_change` gets the
    /// key, the old object and the new. An object that can't be read as `T` is logged and left out.
    pub fn cache<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        watch: Watch,
        on_change: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Cache<T> {
        let kind = watch.kind().to_owned();
        let keep = move |mut object: DynamicObject| {
            slim(&mut object.metadata);
            let key = Key::of(&object.metadata);
            let read = serde_json::to_value(object).and_then(serde_json::from_value);
            read.inspect_err(|error| tracing::warn!("skipping {kind} {key}, which can't be read: {error}")).ok()
        };
        self.cache_with(watch, keep, on_change)
    }

    /// Keeps what `keep` makes of each watched object, and nothing of one for which it returns `None`.
    pub fn cache_with<T: Send + Sync + 'static>(
        &self,
        watch: Watch,
        keep: impl Fn(DynamicObject) -> Option<T> + Send + Sync + 'static,
        on_change: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Cache<T> {
        let watches = watch.confined(self);
        let state = State { objects: BTreeMap::new(), unlisted: BTreeSet::new(), removed_at: 0, overtaken: None };
        let cache = Cache(Arc::new(Shared {
            state: Mutex::new(state),
            unsynced: watch::Sender::new(watches.iter().map(|watch| watch.namespace.clone()).collect()),
            keep: Box::new(keep),
            on_change: Box::new(on_change),
        }));
        for watch in watches {
            let (writer, namespace) = (cache.clone(), watch.namespace.clone());
            self.spawn(
                watch.run(self.store().client().clone(), Box::new(move |event| writer.handle(event, &namespace))),
            );
        }
        cache
    }

    /// Keeps one object of this install's namespace, also while it is missing.
    pub fn named<K>(&self, name: &str, on_change: impl Fn() + Send + Sync + 'static) -> Named<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let watch = Watch::of::<K>().in_namespace(self.namespace()).named(name);
        Named { cache: self.cache(watch, move |_, _, _| on_change()), key: Key::new(self.namespace(), name) }
    }

    /// Keeps the list of enabled controllers. Read it with [`Named::roster`].
    pub fn roster(&self, on_change: impl Fn() + Send + Sync + 'static) -> Named<ConfigMap> {
        let roster = self.named(Roster::CONFIG_MAP, on_change);
        *lock(&self.process.roster) = Some(roster.clone());
        roster
    }
}

impl<T> Cache<T> {
    /// Resolves once the first list is complete. Before that, a missing object may only be late.
    pub async fn synced(&self) {
        // The sender lives as long as `self`, so this can't fail.
        let _ = self.0.unsynced.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// One object.
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.0.state).objects.get(key).map(|(_, object)| object.clone())
    }

    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0.state).objects.values().map(|(_, object)| object.clone()).collect()
    }

    /// Every object's key.
    pub fn keys(&self) -> Vec<Key> {
        lock(&self.0.state).objects.keys().cloned().collect()
    }

    /// The objects of one namespace, by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let state = lock(&self.0.state);
        let objects = state.objects.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        objects.map(|(_, (_, object))| object.clone()).collect()
    }

    /// Takes in what a write returned, so that the next pass doesn't repeat the write while the watch catches up.
    /// The object must be one that the watch selects.
    pub fn absorb(&self, mut object: T)
    where
        T: Resource,
    {
        slim(object.meta_mut());
        let (key, version) = (Key::of(object.meta()), version(object.meta()));
        self.absorb_at(key, version, object);
    }

    /// [`Self::absorb`], for a cache that keeps something else than the object.
    pub fn absorb_kept(&self, written: DynamicObject) {
        let (key, version) = (Key::of(&written.metadata), version(&written.metadata));
        if let Some(kept) = (self.0.keep)(written) {
            self.absorb_at(key, version, kept);
        }
    }

    fn absorb_at(&self, key: Key, version: u64, object: T) {
        let state = lock(&self.0.state);
        let newest = state.objects.get(&key).map_or(state.removed_at, |(held, _)| *held);
        drop(state);
        if version > newest {
            self.set(key, version, Some(object), Source::Write);
        }
    }

    /// Lists one namespace for objects that `keep` passed over before and wants now. One call at a time.
    pub async fn sift_again(&self, objects: &Objects<DynamicObject>) -> Result<(), StoreError> {
        lock(&self.0.state).overtaken = Some(BTreeSet::new());
        let listed = objects.list(|object| {
            let key = Key::of(&object.metadata);
            let state = lock(&self.0.state);
            let is_known = state.objects.contains_key(&key) || state.overtaken.iter().any(|keys| keys.contains(&key));
            drop(state);
            if !is_known {
                self.set(key, version(&object.metadata), (self.0.keep)(object), Source::Write);
            }
        });
        let outcome = listed.await;
        lock(&self.0.state).overtaken = None;
        outcome
    }

    fn handle(&self, event: Event<DynamicObject>, namespace: &Option<String>) {
        let put = |object: DynamicObject, source| {
            self.set(Key::of(&object.metadata), version(&object.metadata), (self.0.keep)(object), source);
        };
        let is_listed = |key: &Key| namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace);
        match event {
            Event::Init => {
                let mut state = lock(&self.0.state);
                let held: Vec<_> = state.objects.keys().filter(|key| is_listed(key)).cloned().collect();
                state.unlisted.extend(held);
            }
            Event::InitApply(object) => put(object, Source::List),
            Event::Apply(object) => put(object, Source::Watch),
            Event::Delete(object) => {
                self.set(Key::of(&object.metadata), version(&object.metadata), None, Source::Watch)
            }
            Event::InitDone => {
                let gone: Vec<_> = lock(&self.0.state).unlisted.iter().filter(|key| is_listed(key)).cloned().collect();
                gone.into_iter().for_each(|key| self.set(key, 0, None, Source::List));
                self.0.unsynced.send_if_modified(|unsynced| unsynced.remove(namespace));
            }
        }
    }

    fn set(&self, key: Key, version: u64, new: Option<T>, source: Source) {
        let new = new.map(Arc::new);
        let mut state = lock(&self.0.state);
        if let (Some(overtaken), Source::List | Source::Watch) = (&mut state.overtaken, source) {
            overtaken.insert(key.clone());
        }
        let held = state.objects.get(&key).map(|(held, _)| *held);
        // A list always wins, since resourceVersions go back when etcd is restored.
        let is_old = match source {
            Source::List => {
                state.unlisted.remove(&key);
                held == Some(version) && new.is_some()
            }
            Source::Watch | Source::Write => held > Some(version) || (held == Some(version) && new.is_some()),
        };
        if is_old && version != 0 {
            return;
        }
        let old = match &new {
            Some(new) => state.objects.insert(key.clone(), (version, new.clone())),
            None => {
                state.removed_at = state.removed_at.max(version);
                state.objects.remove(&key)
            }
        };
        drop(state);
        if old.is_some() || new.is_some() {
            (self.0.on_change)(&key, old.as_ref().map(|(_, old)| &**old), new.as_deref());
        }
    }
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[derive(Clone, Copy)]
enum Source {
    List,
    Watch,
    Write,
}

/// One watched object.
#[derive(Clone)]
pub struct Named<K> {
    cache: Cache<K>,
    key: Key,
}

impl<K> Named<K> {
    /// Resolves once it is known whether the object exists.
    pub async fn synced(&self) {
        self.cache.synced().await;
    }

    /// The object, if it exists.
    pub fn get(&self) -> Option<Arc<K>> {
        self.cache.get(&self.key)
    }

    /// As [`Cache::absorb`].
    pub fn absorb(&self, written: K)
    where
        K: Resource,
    {
        self.cache.absorb(written);
    }
}

impl Named<ConfigMap> {
    /// The enabled controllers, for the ConfigMap that [`Context::roster`] keeps.
    pub fn roster(&self) -> Roster {
        Roster::read(self.get().as_deref())
    }
}

fn slim(meta: &mut ObjectMeta) {
    meta.managed_fields = None;
    if let Some(annotations) = &mut meta.annotations {
        annotations.remove(LAST_APPLIED);
    }
}

/// Versions are numbers on any API server backed by etcd. Elsewhere this is 0, and the watch alone fills the cache.
pub(crate) fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}
