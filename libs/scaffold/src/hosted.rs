//! The HostedClusters that IngressTLS objects name.

use std::sync::{Arc, OnceLock};

use kube::api::DynamicObject;
use shared_api::ingress::{IngressTLS, hosted_cluster};

use crate::{Cache, Context, Key, Unread, Watch, Watched};

/// What is kept of each HostedCluster. Most clusters have no such kind, so it is watched only once an object names one.
pub struct HostedClusters<T> {
    ingress: Watched<IngressTLS>,
    keep: fn(DynamicObject) -> Option<T>,
    cache: OnceLock<Cache<T>>,
}

impl<T: Send + Sync + 'static> HostedClusters<T> {
    /// An object of `ingress` is woken when its HostedCluster changes.
    pub fn new(ingress: &Watched<IngressTLS>, keep: fn(DynamicObject) -> Option<T>) -> Self {
        Self {
            ingress: ingress.clone(),
            keep,
            cache: OnceLock::new(),
        }
    }

    /// The one that the object names, if it exists.
    pub async fn of(&self, ctx: &Context, object: &IngressTLS) -> Option<Arc<T>> {
        let key = Key::new(
            object.namespace_name(),
            &object.spec.hosted_cluster_ref.as_ref()?.name,
        );
        let cache = self.cache.get_or_init(|| {
            let ingress = self.ingress.clone();
            ctx.cache_with(
                Watch::dynamic(hosted_cluster()).optional(|_| {}),
                self.keep,
                move |key, _, _| {
                    ingress.wake_in(key.namespace(), |object| {
                        object.names_hosted_cluster(key.name())
                    });
                },
            )
        });
        cache.synced().await;
        cache.get(&key)
    }

    /// As [`Cache::absorb_kept`].
    pub fn absorb(&self, written: Unread) {
        if let Some(cache) = self.cache.get() {
            cache.absorb_kept(written);
        }
    }
}
