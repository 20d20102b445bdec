//! A kind that a controller works on.

use std::sync::Arc;

use kube::Resource;
use serde::de::DeserializeOwned;

use crate::{Cache, Context, Key, Queue, Watch};

/// The objects of one kind, and those of them that need a pass. Cheap to clone.
pub struct Watched<K> {
    pub cache: Cache<K>,
    pub queue: Queue,
}

impl<K: Resource + Clone + DeserializeOwned + Send + Sync + 'static> Watched<K> {
    /// Keeps each object whole, and wakes it at every change.
    pub fn whole(ctx: &Context, watch: Watch) -> Self {
        Self::new(ctx, watch, |_| {}, |_, _| true)
    }

    /// Keeps what `trim` leaves of each object, and wakes it when the change from the old one to the new `matters`.
    pub fn new(
        ctx: &Context,
        watch: Watch,
        trim: fn(&mut K),
        matters: impl Fn(Option<&K>, Option<&K>) -> bool + Send + Sync + 'static,
    ) -> Self {
        let keep = move |mut object: K| {
            trim(&mut object);
            // A copy has no spare capacity.
            Some(object.clone())
        };
        let queue = Queue::default();
        let waker = queue.clone();
        let cache = ctx.cache_with(watch, keep, move |key, old, new| {
            if matters(old, new) {
                waker.wake(key.clone());
            }
        });
        Self { cache, queue }
    }
}

impl<K: Resource> Watched<K> {
    /// One object.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.cache.get(key)
    }

    /// Asks for a pass over every object.
    pub fn wake_all(&self) {
        self.cache
            .keys()
            .into_iter()
            .for_each(|key| self.queue.wake(key));
    }

    /// Asks for a pass over those objects of one namespace that are `chosen`.
    pub fn wake_in(&self, namespace: &str, chosen: impl Fn(&K) -> bool) {
        let objects = self.cache.in_namespace(namespace);
        objects
            .iter()
            .filter(|object| chosen(object))
            .for_each(|object| self.queue.wake(Key::of(object.meta())));
    }
}

impl<K> Clone for Watched<K> {
    fn clone(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            queue: self.queue.clone(),
        }
    }
}
