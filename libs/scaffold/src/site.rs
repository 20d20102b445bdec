//! What every controller of the site identity watches.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use shared_api::grid::{DEFAULT_NETWORK, GridNetwork};

use crate::{Cache, Context, Key, Named, Queue, Subject, Watch};

/// The GridNetworks, the operator config and the roster. A cluster has one identity, so the queue has one subject.
pub struct SiteWatch {
    pub queue: Queue,
    pub subject: Subject,
    pub networks: Cache<GridNetwork>,
    pub config: Named<ConfigMap>,
    pub roster: Named<ConfigMap>,
}

impl SiteWatch {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, operator_config: &str) -> Self {
        let queue = Queue::default();
        let subject = queue.subject(&Key::cluster(DEFAULT_NETWORK));
        let waker = || {
            let subject = subject.clone();
            move || subject.wake()
        };
        let wake = waker();
        let networks = ctx.cache(Watch::cluster::<GridNetwork>(), move |_, _, _| wake());
        let (config, roster) = (ctx.named(operator_config, waker()), ctx.roster(waker()));
        tokio::join!(networks.synced(), config.synced(), roster.synced());
        subject.wake();
        Self { queue, subject, networks, config, roster }
    }

    /// The oldest GridNetwork, so that one made by mistake doesn't stop the identity from being renewed.
    pub fn network(&self) -> Option<Arc<GridNetwork>> {
        self.networks.all().into_iter().min_by_key(|network| network.metadata.creation_timestamp.clone())
    }
}
