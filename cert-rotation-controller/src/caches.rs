//! The reflectors and caches that the `Controller`s of this binary share.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use operator::{AnyRef, Manager, ObjectCache, Reflector, Watch};
use shared_api::EnabledControllers;
use shared_api::grid::{GridNetwork, GridSite};
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::namespaces::keep_opted_in;

use crate::flags::Flags;
use crate::metrics::Metrics;
use crate::rollouts::Rollouts;
use crate::tls_assets::TlsAssets;
use crate::trim::trim;

pub struct Caches {
    pub manager: Manager,
    pub networks: Reflector<GridNetwork>,
    pub telemetry: Reflector<TelemetryTLS>,
    pub ingress: Reflector<IngressTLS>,
    /// Absent under `--peers=false`.
    pub sites: Option<Reflector<GridSite>>,
    /// Those with a trust label.
    pub namespaces: Reflector<Namespace>,
    pub operator_config: Reflector<ConfigMap>,
    pub enabled_controllers: Reflector<ConfigMap>,
    pub secrets: ObjectCache<Secret>,
    pub tls_assets: TlsAssets,
    /// These two are absent under `--rollouts=false`. The bundles matter only to their consumers.
    pub rollouts: Option<Rollouts>,
    pub bundles: Option<ObjectCache<ConfigMap>>,
    pub metrics: Metrics,
}

impl Caches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(manager: Manager, flags: &Flags) -> Self {
        let install = manager.clone();
        let is_served =
            move |it: &Namespace| install.serves(it.metadata.name.as_deref().unwrap_or_default());
        let tls_assets = TlsAssets::default();
        let assets = tls_assets.clone();
        let triggers = manager.triggers().clone();
        let config_map = |name| Reflector::start(Watch::own_namespace(&manager).named(name));
        let (
            networks,
            telemetry,
            ingress,
            namespaces,
            operator_config,
            enabled_controllers,
            secrets,
        ) = tokio::join!(
            Reflector::start(Watch::all(&manager)),
            Reflector::start_with(Watch::all(&manager), trim),
            Reflector::start(Watch::all(&manager)),
            Reflector::start_with(Watch::all(&manager), move |it| keep_opted_in(it)
                .filter(&is_served)),
            config_map(&flags.config.operator_config),
            config_map(EnabledControllers::CONFIG_MAP),
            ObjectCache::start_with(Watch::all(&manager), move |_, event| assets
                .inspect(event, &triggers)),
        );
        let mut caches = Self {
            metrics: Metrics::register(&manager),
            manager: manager.clone(),
            networks,
            telemetry,
            ingress,
            sites: None,
            namespaces,
            operator_config,
            enabled_controllers,
            secrets,
            tls_assets,
            rollouts: None,
            bundles: None,
        };
        if flags.peers {
            caches.sites = Some(Reflector::start(Watch::all(&manager)).await);
        }
        if flags.rollouts {
            caches.rollouts =
                Some(Rollouts::start(&manager, &caches.networks, &caches.telemetry, flags).await);
            caches.bundles = Some(ObjectCache::start(Watch::all(&manager)).await);
        }
        caches
    }

    pub fn enabled(&self) -> EnabledControllers {
        EnabledControllers::read(
            self.enabled_controllers
                .get(EnabledControllers::CONFIG_MAP)
                .as_deref(),
        )
    }

    /// Stops following an object that is deleted, or no longer ours to look after.
    pub fn forget(&self, object: &AnyRef) {
        self.secrets.forget(object);
        self.tls_assets.forget(object);
        if let Some(bundles) = &self.bundles {
            bundles.forget(object);
        }
        if let Some(rollouts) = &self.rollouts {
            rollouts.forget(object);
        }
        self.metrics.export(object, &[], None);
        self.metrics.export_served(object, &Default::default());
    }
}
