//! What every controller of the site identity watches.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use shared_api::grid::{DEFAULT_NETWORK, GridNetwork};

use crate::{Cache, ConfigName, Context, Key, Named, Queue, Subject, Watch};

/// The GridNetworks, the operator config and the roster. A cluster has one identity, so the queue has one subject.
pub struct SiteWatch {
    pub queue: Queue,
    pub subject: Subject,
    pub networks: Cache<GridNetwork>,
    pub config: Named<ConfigMap>,
}

impl SiteWatch {
    /// Starts the watches, and returns once each has listed. `on_roster` wakes whatever else the roster bears on.
    pub async fn start(
        ctx: &Context,
        name: &ConfigName,
        on_roster: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let queue = Queue::default();
        let subject = queue.subject(&Key::cluster(DEFAULT_NETWORK));
        let [for_network, for_config, for_roster] = [(); 3].map(|()| subject.clone());
        let networks = ctx.cache(Watch::cluster::<GridNetwork>(), move |_, _, _| {
            for_network.wake()
        });
        let config = ctx.named(&name.operator_config, move || for_config.wake());
        let roster = ctx.watch_roster(move || {
            for_roster.wake();
            on_roster();
        });
        tokio::join!(networks.synced(), config.synced(), roster);
        subject.wake();
        Self {
            queue,
            subject,
            networks,
            config,
        }
    }

    /// The oldest GridNetwork, so that one made by mistake doesn't stop the identity from being renewed.
    pub fn network(&self) -> Option<Arc<GridNetwork>> {
        self.networks
            .all()
            .into_iter()
            .min_by_key(|network| network.metadata.creation_timestamp.clone())
    }
}
