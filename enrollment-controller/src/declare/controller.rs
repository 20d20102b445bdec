//! The `Controller` for what comes before a GridNetwork: it creates one, and reports on the config.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use kube::runtime::controller::Action;
use kube::{Api, Resource};
use operator::{ApiExt, ControllerExt, Error, Singleton, WorkQueue, any_ref, lock};
use prometheus_client::metrics::gauge::Gauge;
use shared_api::Event;
use shared_api::grid::NetworkTls;
use shared_api::names::{self, annotation};
use shared_api::reasons::identity::IdentityEvent;
use shared_api::release::{IdentityKind, Release};

use crate::caches::Caches;

struct Context {
    caches: Arc<Caches>,
    queue: WorkQueue,
    ignored_sections: Gauge,
    /// The Events that the ConfigMap has had for its present state.
    published: Mutex<Vec<Event>>,
}

pub async fn run(caches: Arc<Caches>) {
    let manager = &caches.manager;
    let help = "Top-level keys of the operator config that this release doesn't know";
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        queue: WorkQueue::new(manager, "OperatorConfig"),
        ignored_sections: manager.metric(
            "grid_operator_config_ignored_sections",
            help,
            Gauge::default(),
        ),
        published: Mutex::default(),
    });
    Singleton::controller(manager.namespace())
        // The identity Secret, while there is no GridNetwork.
        .reconcile_on(manager.triggers().subscribe())
        .reconcile_all_on(caches.networks.any_change())
        .reconcile_all_on(caches.operator_config.any_change())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |_| {})
        .await;
}

async fn reconcile(singleton: Arc<Singleton>, ctx: Arc<Context>) -> Result<Action, Error> {
    let caches = &ctx.caches;
    let manager = &caches.manager;
    let secrets = caches.secrets.reader(&any_ref(&*singleton));
    let config = caches.raw_config();
    let ignored = config
        .as_ref()
        .map_or(&[][..], |config| &config.ignored_sections);
    ctx.ignored_sections
        .set(ignored.len().try_into().unwrap_or(i64::MAX));
    let mut events = Vec::new();
    if !ignored.is_empty() {
        let message = format!(
            "Skipped what this release doesn't know: {}.",
            names::listed(ignored)
        );
        events.push(Event::warning(
            IdentityEvent::OperatorConfigSectionIgnored,
            message,
        ));
    }

    let mut missing = None;
    match caches.networks.store.state().as_slice() {
        [] => {
            let identity = secrets
                .get(
                    manager.namespace(),
                    &NetworkTls::default().site_secret_ref.name,
                )
                .await?;
            missing = super::network(&caches.flags, &config, identity.as_deref());
            if missing.is_none() && !config.as_ref().is_ok_and(|config| config.site.is_none()) {
                let message = "Enrollment has no GridNetwork to report on. Create one, or set gridNetwork.create.";
                events.push(Event::warning(IdentityEvent::AwaitingGridNetwork, message));
            }
        }
        [network] => {
            let release = Release::new(
                manager.namespace(),
                manager.is_confined(),
                true,
                IdentityKind::Missing,
            );
            if let Some(owner) = network
                .release_namespace()
                .filter(|_| !release.may_own(network))
            {
                let message = format!(
                    "The release in namespace {owner} looks after the GridNetwork. To move it here, annotate it {}={}.",
                    annotation::RELEASE_NAMESPACE,
                    manager.namespace()
                );
                events.push(Event::warning(
                    IdentityEvent::GridNetworkOwnedElsewhere,
                    message,
                ));
            }
        }
        _ => {
            let message =
                "Enrollment waits while there are several GridNetworks. Delete all but one.";
            events.push(Event::warning(
                IdentityEvent::MoreThanOneGridNetwork,
                message,
            ));
        }
    }
    if let Some(config_map) = caches.config_map() {
        let published = std::mem::replace(&mut *lock(&ctx.published), events.clone());
        for event in events
            .into_iter()
            .filter(|event| !published.contains(event))
        {
            manager
                .recorder()
                .publish_once(event, config_map.object_ref(&()))
                .await;
        }
    }
    if let Some(network) = missing {
        let created = Api::all(manager.client())
            .save(&manager.post_params(), &network)
            .await?;
        caches.networks.record_write(created);
    }
    Ok(Action::await_change())
}

fn error_policy(singleton: Arc<Singleton>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*singleton, error, None)
}
