//! What wakes the roll-up.

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use scaffold::{Cache, Context, Key, Named, Queue, Subject, Watch};
use serde::de::DeserializeOwned;
use shared_api::grid::{GridNetwork, GridSite};
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::TelemetryTLS;

use crate::hosted::HostedCluster;
use crate::leases::Leases;
use crate::observe::is_lost;

/// The objects of one kind, and those of them that need a pass.
pub struct Kind<K> {
    pub cache: Cache<K>,
    pub queue: Queue,
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static> Kind<K> {
    fn watch(ctx: &Context, watch: Watch) -> Self {
        let queue = Queue::default();
        Self { cache: ctx.cache(watch, queue.waker()), queue }
    }
}

impl<K> Kind<K> {
    pub fn wake_all(&self) {
        self.cache.keys().into_iter().for_each(|key| self.queue.wake(key));
    }
}

pub struct Watches {
    pub networks: Arc<Kind<GridNetwork>>,
    pub sites: Kind<GridSite>,
    pub telemetry: Kind<TelemetryTLS>,
    pub ingress: Arc<Kind<IngressTLS>>,
    pub hosted: OnceLock<Cache<HostedCluster>>,
    pub roster: Named<ConfigMap>,
    pub leases: Leases,
    /// Woken when the roster or a Lease changes, which may bear on every object.
    pub controllers: Queue,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context) -> Self {
        let controllers = Queue::default();
        let everyone: Subject = controllers.subject(&Key::cluster("controllers"));
        everyone.wake();
        let networks = Arc::new(Kind::watch(ctx, Watch::cluster::<GridNetwork>()));
        let (queue, counting) = (Queue::default(), networks.clone());
        let wake = queue.clone();
        let cache = ctx.cache(Watch::cluster::<GridSite>(), move |key, old, new| {
            wake.wake(key.clone());
            if old.is_some_and(is_lost) != new.is_some_and(is_lost) {
                counting.wake_all();
            }
        });
        let watches = Self {
            networks,
            sites: Kind { cache, queue },
            telemetry: Kind::watch(ctx, Watch::of::<TelemetryTLS>()),
            ingress: Kind::watch(ctx, Watch::of::<IngressTLS>()).into(),
            hosted: OnceLock::new(),
            leases: Leases::watch(ctx, everyone.clone()),
            roster: ctx.roster(move || everyone.wake()),
            controllers,
        };
        let Self { networks, sites, telemetry, ingress, roster, leases, .. } = &watches;
        tokio::join!(networks.cache.synced(), sites.cache.synced(), telemetry.cache.synced(), ingress.cache.synced());
        tokio::join!(roster.synced(), leases.synced());
        watches
    }

    /// The HostedClusters. Most clusters have no such kind, so they are watched only once an object names one.
    pub async fn hosted(&self, ctx: &Context) -> &Cache<HostedCluster> {
        let cache = self.hosted.get_or_init(|| {
            let ingress = self.ingress.clone();
            let watch = Watch::dynamic(shared_api::ingress::hosted_cluster()).optional(|_| {});
            ctx.cache_with(watch, HostedCluster::read, move |key, _, _| {
                for object in ingress.cache.in_namespace(&key.namespace) {
                    if object.names_hosted_cluster(&key.name) {
                        ingress.queue.wake(Key::of(&object.metadata));
                    }
                }
            })
        });
        cache.synced().await;
        cache
    }
}
