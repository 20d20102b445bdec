//! What every reconcile shares: the watches, the metrics, and how the last calls to the signer went.

use std::sync::Mutex;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator::{ApiError, Gauges, Manager, ObjectCache, Reflector, Watch, WorkQueue, any_ref};
use prometheus_client::metrics::{counter::Counter, family::Family};
use shared_api::config::ConfigFlags;
use shared_api::grid::GridNetwork;
use shared_api::hub_offer::HubOffer;
use shared_api::status::{RenewalFields, StatusPatch};
use shared_api::telemetry::StageReport;
use shared_api::{Component, DesiredCondition, EnabledControllers};
use tls_secrets::TlsSecret;
use tokio::sync::OnceCell;

use crate::decide::next_action::CallState;
use crate::observe::Snapshot;
use crate::workloads::{self, Follower};

pub struct Context {
    pub manager: Manager,
    pub calls: Mutex<CallState>,
    pub rotations_metric: Family<[(&'static str, &'static str); 1], Counter>,
    pub failing_metric: Gauges,
    pub expiry_metric: Gauges,
    pub flags: ConfigFlags,
    pub networks: Reflector<GridNetwork>,
    pub operator_config: Reflector<ConfigMap>,
    pub enabled_controllers: Reflector<ConfigMap>,
    pub secrets: ObjectCache<Secret>,
    /// The objects that use the hub's workload CA. They are watched only once that has been rotated.
    followers: OnceCell<Reflector<Follower>>,
    pub queue: WorkQueue,
}

impl Context {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(manager: &Manager, flags: ConfigFlags) -> Self {
        let config_map = |name| Reflector::start(Watch::own_namespace(manager).named(name));
        let (networks, operator_config, enabled_controllers, secrets) = tokio::join!(
            Reflector::start(Watch::all(manager)),
            config_map(&flags.name.operator_config),
            config_map(EnabledControllers::CONFIG_MAP),
            ObjectCache::start(Watch::own_namespace(manager)),
        );
        let ctx = Self {
            manager: manager.clone(),
            calls: Mutex::default(),
            rotations_metric: manager.metric(
                "grid_site_identity_rotations",
                "Renewals, by result",
                Family::default(),
            ),
            expiry_metric: manager.gauges(
                "grid_site_identity_expiry_timestamp_seconds",
                "When the site's identity expires",
            ),
            failing_metric: manager.gauges(
                "gridtls_trust_check_failing",
                "1 if the last trust check with the signer failed",
            ),
            followers: OnceCell::new(),
            flags,
            networks,
            operator_config,
            enabled_controllers,
            secrets,
            queue: WorkQueue::new(manager, "GridNetwork"),
        };
        for result in ["rotated", "refused", "failed", "expired"] {
            ctx.rotations_metric
                .get_or_create(&[("result", result)])
                .inc_by(0);
        }
        ctx
    }

    pub fn enabled(&self) -> EnabledControllers {
        EnabledControllers::read(
            self.enabled_controllers
                .get(EnabledControllers::CONFIG_MAP)
                .as_deref(),
        )
    }

    pub async fn workload_report(&self, snapshot: &Snapshot) -> Option<StageReport> {
        let secret = snapshot.workload_trust.as_ref()?;
        let is_awaited = HubOffer::read(secret).is_some_and(|it| it.awaits_report);
        let ca_set = secret.authorities().ok();
        let ca_set = ca_set.filter(|it| is_awaited || !it.state.is_settled())?;
        let start = async || {
            let keep_member = |it: Follower| it.member.is_some().then_some(it);
            let followers = Reflector::start_with(Watch::all(&self.manager), keep_member).await;
            let networks = self.networks.store.clone();
            let triggers = self.manager.triggers().clone();
            followers.on_change(move |change| {
                if change.old.as_ref().map(|it| &it.member)
                    != change.new.as_ref().map(|it| &it.member)
                {
                    for network in networks.state() {
                        triggers.send(&any_ref(&*network));
                    }
                }
                true
            });
            followers
        };
        let objects = self.followers.get_or_init(start).await.store.state();
        Some(workloads::report(
            &ca_set,
            &objects,
            !self.manager.has_forbidden_watch(),
            Timestamp::now(),
        ))
    }

    pub async fn patch_status(
        &self,
        network: &GridNetwork,
        condition: DesiredCondition,
        workload_ca: Option<StageReport>,
    ) -> Result<bool, ApiError> {
        let patch = StatusPatch {
            conditions: vec![condition],
            fields: RenewalFields { workload_ca },
        };
        let enabled = self.enabled();
        let patches = |latest: &_| {
            patch.to_patches(
                Component::Renewal,
                &enabled,
                latest,
                network.metadata.generation,
            )
        };
        self.networks.apply_status(network, patches).await
    }
}
