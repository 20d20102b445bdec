//! The objects of a watch, kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use serde::de::DeserializeOwned;
use shared_api::EnabledControllers;
use tokio::sync::watch;

use crate::unread::slim;
use crate::{Change, Context, Key, Objects, StoreError, Unread, Watch, lock};

/// What a watch has seen, as `T`. Cheap to clone.
pub struct Cache<T>(Arc<Shared<T>>);

type Keep<T> = dyn Fn(Unread) -> Option<T> + Send + Sync;
pub(crate) type OnChange<T> = dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync;

struct Shared<T> {
    state: Mutex<State<T>>,
    /// The namespaces whose first list is not complete.
    unsynced: watch::Sender<BTreeSet<Option<String>>>,
    keep: Box<Keep<T>>,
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
    /// Keeps the watched objects, as [`Unread`] leaves them. `on_change` gets the key, the old object and the new.
    pub fn cache<K: Resource + DeserializeOwned + Send + Sync + 'static>(
        &self,
        watch: Watch,
        on_change: impl Fn(&Key, Option<&K>, Option<&K>) + Send + Sync + 'static,
    ) -> Cache<K> {
        self.cache_with(watch, Some, on_change)
    }

    /// Keeps what `keep` makes of each watched object, and nothing of one for which it returns `None`. An object that
    /// can't be read as `K` is logged and left out.
    pub fn cache_with<K: Resource + DeserializeOwned, T: Send + Sync + 'static>(
        &self,
        watch: Watch,
        keep: impl Fn(K) -> Option<T> + Send + Sync + 'static,
        on_change: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Cache<T> {
        let kind = watch.kind().to_owned();
        let keep = move |object: Unread| {
            let key = Key::of(object.meta());
            let unfit =
                |error: &_| tracing::warn!("skipping {kind} {key}, which can't be read: {error}");
            keep(object.read().inspect_err(unfit).ok()?)
        };
        Cache::start(
            self,
            watch,
            Arc::new(|_| {}),
            Box::new(keep),
            Box::new(on_change),
        )
    }

    /// Keeps one object of this install's namespace, also while it is missing.
    pub fn named<K>(&self, name: &str, on_change: impl Fn() + Send + Sync + 'static) -> Named<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let watch = Watch::of::<K>().in_namespace(self.namespace()).named(name);
        Named {
            cache: self.cache(watch, move |_, _, _| on_change()),
            key: Key::new(self.namespace(), name),
        }
    }

    /// Watches the list of enabled controllers, and returns once it has it. Call it once in a term.
    pub async fn watch_roster(&self, on_change: impl Fn() + Send + Sync + 'static) {
        let roster = self.named(EnabledControllers::CONFIG_MAP, on_change);
        roster.synced().await;
        *lock(&self.process.roster) = Some(roster);
    }

    /// The enabled controllers, as [`Self::watch_roster`] last saw them.
    pub fn roster(&self) -> EnabledControllers {
        EnabledControllers::read(
            lock(&self.process.roster)
                .as_ref()
                .and_then(Named::get)
                .as_deref(),
        )
    }
}

impl<T> Cache<T> {
    /// `listener` hears all that the watch says, before the cache does.
    pub(crate) fn start(
        ctx: &Context,
        watch: Watch,
        listener: Arc<dyn Fn(Change<'_>) + Send + Sync>,
        keep: Box<Keep<T>>,
        on_change: Box<OnChange<T>>,
    ) -> Self
    where
        T: Send + Sync + 'static,
    {
        let watches = watch.confined(ctx);
        let state = State {
            objects: BTreeMap::new(),
            unlisted: BTreeSet::new(),
            removed_at: 0,
            overtaken: None,
        };
        let unsynced = watch::Sender::new(
            watches
                .iter()
                .map(|watch| watch.namespace.clone())
                .collect(),
        );
        let cache = Self(Arc::new(Shared {
            state: Mutex::new(state),
            unsynced,
            keep,
            on_change,
        }));
        for watch in watches {
            let (writer, listener, namespace) =
                (cache.clone(), listener.clone(), watch.namespace.clone());
            let sink = move |event| {
                Change::of(&event).map(&*listener);
                writer.handle(event, &namespace);
            };
            ctx.spawn(watch.run(ctx.store().client().clone(), Box::new(sink)));
        }
        cache
    }

    /// Resolves once the first list is complete. Before that, a missing object may only be late.
    pub async fn synced(&self) {
        // The sender lives as long as `self`, so this can't fail.
        let _ = self
            .0
            .unsynced
            .subscribe()
            .wait_for(BTreeSet::is_empty)
            .await;
    }

    /// One object.
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.0.state)
            .objects
            .get(key)
            .map(|(_, object)| object.clone())
    }

    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0.state)
            .objects
            .values()
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// Every object's key.
    pub fn keys(&self) -> Vec<Key> {
        lock(&self.0.state).objects.keys().cloned().collect()
    }

    /// The objects of one namespace, by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let state = lock(&self.0.state);
        let objects = state
            .objects
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| key.namespace() == namespace);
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

    /// [`Self::absorb`], for a cache that keeps less than the object.
    pub fn absorb_kept(&self, written: Unread) {
        let (key, version) = (Key::of(written.meta()), version(written.meta()));
        if let Some(kept) = (self.0.keep)(written) {
            self.absorb_at(key, version, kept);
        }
    }

    fn absorb_at(&self, key: Key, version: u64, object: T) {
        let state = lock(&self.0.state);
        let newest = state
            .objects
            .get(&key)
            .map_or(state.removed_at, |(held, _)| *held);
        drop(state);
        if version > newest {
            self.set(key, version, Some(object), Source::Write);
        }
    }

    /// Lists one namespace for objects that `keep` passed over before and wants now. One call at a time.
    pub async fn sift_again(&self, objects: &Objects<Unread>) -> Result<(), StoreError> {
        lock(&self.0.state).overtaken = Some(BTreeSet::new());
        let listed = objects.list(|object| {
            let key = Key::of(object.meta());
            let state = lock(&self.0.state);
            let is_known = state.objects.contains_key(&key)
                || state.overtaken.iter().any(|keys| keys.contains(&key));
            drop(state);
            if !is_known {
                self.set(
                    key,
                    version(object.meta()),
                    (self.0.keep)(object),
                    Source::Write,
                );
            }
        });
        let outcome = listed.await;
        lock(&self.0.state).overtaken = None;
        outcome
    }

    fn handle(&self, event: Event<Unread>, namespace: &Option<String>) {
        let put = |object: Unread, source| {
            self.set(
                Key::of(object.meta()),
                version(object.meta()),
                (self.0.keep)(object),
                source,
            );
        };
        let is_listed = |key: &Key| {
            namespace
                .as_ref()
                .is_none_or(|namespace| namespace == key.namespace())
        };
        match event {
            Event::Init => {
                let mut state = lock(&self.0.state);
                let held: Vec<_> = state
                    .objects
                    .keys()
                    .filter(|key| is_listed(key))
                    .cloned()
                    .collect();
                state.unlisted.extend(held);
            }
            Event::InitApply(object) => put(object, Source::List),
            Event::Apply(object) if self.holds(object.meta()) => {}
            Event::Apply(object) => put(object, Source::Watch),
            Event::Delete(object) => self.set(
                Key::of(object.meta()),
                version(object.meta()),
                None,
                Source::Watch,
            ),
            Event::InitDone => {
                let gone: Vec<_> = lock(&self.0.state)
                    .unlisted
                    .iter()
                    .filter(|key| is_listed(key))
                    .cloned()
                    .collect();
                gone.into_iter()
                    .for_each(|key| self.set(key, 0, None, Source::List));
                self.0
                    .unsynced
                    .send_if_modified(|unsynced| unsynced.remove(namespace));
            }
        }
    }

    /// Whether a write of ours has brought this very version already.
    fn holds(&self, meta: &ObjectMeta) -> bool {
        lock(&self.0.state)
            .objects
            .get(&Key::of(meta))
            .is_some_and(|(held, _)| *held != 0 && *held == version(meta))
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
            Source::Watch | Source::Write => {
                held > Some(version) || (held == Some(version) && new.is_some())
            }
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

/// Versions are numbers on any API server backed by etcd. Elsewhere this is 0, and the watch alone fills the cache.
pub(crate) fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version
        .as_deref()
        .and_then(|version| version.parse().ok())
        .unwrap_or(0)
}
