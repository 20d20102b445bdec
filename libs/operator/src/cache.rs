//! Objects that are read by name, and kept until a metadata watch says that they changed. Memory
//! use depends on what our specs name, and not on how many Secrets the cluster has.
//!
//! The invariant, which `cache/tests.rs` checks against random schedules:
//!
//! 1. A cached object, or a cached absence, is never older than anything the watch has shown.
//! 2. Once the watch has caught up, whoever read an older version has been triggered. The only
//!    exception is the reconcile that wrote the newer one.

mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use k8s_openapi::NamespaceResourceScope;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::core::Status;
use kube::runtime::watcher::Event;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;

pub use self::state::Cached;
use self::state::{Name, State};
use crate::large_reads::{self, LIMIT_MIB, Sizes};
use crate::watch::Update;
use crate::{AnyRef, ApiError, ApiExt, Kind, Manager, Watch, lock};

/// The objects of one kind that reconciles have read.
pub struct ObjectCache<K: Kind> {
    manager: Manager,
    state: Arc<Mutex<State<K>>>,
}

impl<K: Kind + Resource<Scope = NamespaceResourceScope>> ObjectCache<K> {
    /// Starts the watch, and returns once no change can be missed.
    pub async fn start(watch: Watch<K>) -> Self {
        Self::start_with(watch, |_, _| {}).await
    }

    /// The same, and `inspect` gets each event first, with the namespace of its watcher.
    pub async fn start_with(
        watch: Watch<K>,
        inspect: impl Fn(Option<&str>, &Event<PartialObjectMeta<K>>) + Clone + Send + Sync + 'static,
    ) -> Self {
        let state = Arc::new(Mutex::new(State::new(watch.manager.triggers().clone())));
        let cache = Self {
            manager: watch.manager.clone(),
            state: state.clone(),
        };
        let handle = move |namespace: Option<&str>, update| {
            if let Update::Event(event) = &update {
                inspect(namespace, event);
            }
            lock(&state).apply(namespace, update);
        };
        watch.start::<PartialObjectMeta<K>>(handle).await;
        cache
    }

    /// Begins a reconcile of `owner`, which is triggered when anything that it reads through this
    /// changes or appears.
    pub fn reader(&self, owner: &AnyRef) -> Reader<'_, K> {
        Reader {
            cache: self,
            owner: owner.clone(),
            read: Mutex::default(),
            sizes: Mutex::default(),
        }
    }

    /// Stops following what a deleted object read.
    pub fn forget(&self, owner: &AnyRef) {
        lock(&self.state).retain(owner, |_| false);
    }

    /// False while the CRD of an optional kind is missing.
    pub fn is_installed(&self) -> bool {
        lock(&self.state).is_installed
    }
}

/// The reads and writes of one reconcile. When it is dropped, its owner stops following what it no
/// longer read.
pub struct Reader<'a, K: Kind> {
    cache: &'a ObjectCache<K>,
    owner: AnyRef,
    /// With the size of each.
    read: Mutex<HashMap<Name, usize>>,
    sizes: Mutex<Sizes>,
}

impl<K: Kind + Resource<Scope = NamespaceResourceScope> + Serialize> Reader<'_, K> {
    /// The object. In a namespace that can't be watched it is an error, and never `None`.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>, ApiError> {
        Ok(self
            .get_cached(namespace, name)
            .await?
            .map(|cached| cached.object))
    }

    /// The same, with the time of its last write.
    pub async fn get_cached(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Cached<K>>, ApiError> {
        self.make_room(namespace, name).await?;
        let key = self.follow(namespace, name, false);
        let known = {
            let mut state = lock(&self.cache.state);
            if state.is_forbidden(namespace) {
                let status = Status::failure("the watch is forbidden", "Forbidden").with_code(403);
                let error = kube::Error::Api(status.boxed());
                return Err(ApiError::new::<K>("read", Some(namespace), name, error));
            }
            state.get(&key).ok_or(state.events(&key))
        };
        let object = match known {
            Ok(known) => known,
            Err(events) => {
                let object = self.api(namespace).read(name).await?.map(cached);
                lock(&self.cache.state).finish_read(&self.owner, &key, events, object.clone());
                object
            }
        };
        let size = object.as_ref().map_or(0, |it| it.size);
        let before = lock(&self.read).insert(key, size).unwrap_or_default();
        lock(&self.sizes).replace(namespace, before, size);
        Ok(object)
    }

    /// Fails if this reconcile has read too much in the namespace. If it has read much, it waits for others that have.
    async fn make_room(&self, namespace: &str, name: &str) -> Result<(), ApiError> {
        if lock(&self.sizes).is_over_limit(namespace) {
            let kind = K::kind(&());
            let detail = format!(
                "the object's {kind}s in that namespace are over the limit of {LIMIT_MIB} MiB, as JSON. Make them smaller, or split the object"
            );
            return Err(ApiError::over_limit(
                format!("read {kind} {namespace}/{name}"),
                detail,
            ));
        }
        if lock(&self.sizes).is_large() {
            let own = self.owner.namespace.as_deref().unwrap_or(namespace);
            large_reads::take_slot(&self.cache.manager.process.large_reads, own).await;
        }
        Ok(())
    }

    /// Saves the request for an object that is about to be created, unless it has been read before.
    /// If it does exist, the create is a conflict, and the next read is a real one.
    pub fn assume_missing(&self, namespace: &str, name: &str) {
        self.follow(namespace, name, true);
    }

    /// As [`ApiExt::save`]. It triggers the object's other readers, but not this one.
    pub async fn save(&self, object: &K) -> Result<Arc<K>, ApiError> {
        let namespace = object.namespace().unwrap_or_default();
        let key = self.follow(&namespace, &object.name_any(), false);
        lock(&self.cache.state).start_write(&self.owner, &key);
        let params = self.cache.manager.post_params();
        let result = self.api(&namespace).save(&params, object).await.map(cached);
        lock(&self.cache.state).finish_write(&self.owner, &key, result.as_ref().ok().cloned());
        result.map(|cached| cached.object)
    }

    /// As [`ApiExt::delete_unchanged`].
    pub async fn delete(&self, meta: &ObjectMeta) -> Result<(), ApiError> {
        let api = self.api(meta.namespace.as_deref().unwrap_or_default());
        let result = api.delete_unchanged(meta).await;
        self.invalidate(meta);
        result
    }

    /// Makes the next read a real one, after a write that didn't go through this reader.
    pub fn invalidate(&self, meta: &ObjectMeta) {
        lock(&self.cache.state).invalidate(&Name::of(meta));
    }

    /// For any other request.
    pub fn api(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.cache.manager.client(), namespace)
    }

    fn follow(&self, namespace: &str, name: &str, assume_missing: bool) -> Name {
        let key = Name::new(namespace, name);
        let mut read = lock(&self.read);
        let mut state = lock(&self.cache.state);
        read.entry(key.clone()).or_insert_with(|| {
            state.in_use += 1;
            0
        });
        state.follow(&self.owner, &key, assume_missing);
        key
    }
}

impl<K: Kind> Drop for Reader<'_, K> {
    fn drop(&mut self) {
        let read = lock(&self.read);
        let mut state = lock(&self.cache.state);
        state.in_use = state.in_use.saturating_sub(read.len());
        state.retain(&self.owner, |key| read.contains_key(key));
    }
}

fn cached<K: Kind + Serialize>(mut object: K) -> Cached<K> {
    let entries = object.meta_mut().managed_fields.take().unwrap_or_default();
    let written_at = entries
        .into_iter()
        .filter_map(|entry| Some(entry.time?.0))
        .max();
    Cached {
        size: serde_json::to_vec(&object).map_or(0, |json| json.len()),
        object: Arc::new(object),
        written_at,
    }
}
