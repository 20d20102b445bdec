//! The `Controller` of the GridNetwork: its triggers, `reconcile` and `error_policy`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::controller::Action;
use operator::{
    ApiError, Error, Gauges, Manager, ObjectCache, Reflector, Retries, Watch, any_ref, lock,
    requeue_at,
};
use prometheus_client::metrics::{counter::Counter, family::Family};
use shared_api::ConditionType::RotationOnSchedule;
use shared_api::config::ConfigFlags;
use shared_api::grid::GridNetwork;
use shared_api::reasons::identity::Renewal as Reason;
use shared_api::release::Release;
use shared_api::status::{RenewalFields, StatusPatch};
use shared_api::telemetry::StageReport;
use shared_api::{Component, DesiredCondition, EnabledControllers};
use tls_secrets::{TlsSecret, identity_kind};
use tokio::sync::OnceCell;

use crate::act::Renewer;
use crate::decide::next_action::{CallState, NextAction, next_action};
use crate::decide::{Plan, decide};
use crate::observe::{Snapshot, observe};
use crate::workloads::{self, Follower};

pub struct Context {
    pub manager: Manager,
    pub calls: Mutex<CallState>,
    pub rotations_metric: Family<[(&'static str, &'static str); 1], Counter>,
    pub failing_metric: Gauges,
    expiry_metric: Gauges,
    flags: ConfigFlags,
    networks: Reflector<GridNetwork>,
    operator_config: Reflector<ConfigMap>,
    enabled_controllers: Reflector<ConfigMap>,
    secrets: ObjectCache<Secret>,
    /// The objects that use the hub's workload CA. They are watched only once that has been rotated.
    followers: OnceCell<Reflector<Follower>>,
    retries: Retries<GridNetwork>,
}

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, flags: ConfigFlags) -> anyhow::Result<()> {
    if let Some(warning) = flags.warning() {
        tracing::warn!("{warning}");
    }
    let config_map = |name| Reflector::start(Watch::own_namespace(&manager).named(name));
    let (networks, operator_config, enabled_controllers, secrets) = tokio::join!(
        Reflector::start(Watch::all(&manager)),
        config_map(&flags.name.operator_config),
        config_map(EnabledControllers::CONFIG_MAP),
        ObjectCache::start(Watch::own_namespace(&manager)),
    );
    let ctx = Arc::new(Context {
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
        retries: Retries::new(&manager, "GridNetwork"),
    });
    for result in ["rotated", "refused", "failed", "expired"] {
        ctx.rotations_metric
            .get_or_create(&[("result", result)])
            .inc_by(0);
    }
    ctx.networks
        .controller(|_| true)
        // A Secret that it has read, or the report of an object that uses the hub's workload CA.
        .reconcile_on(manager.triggers().subscribe())
        // Another may have become the oldest.
        .reconcile_all_on(ctx.networks.any_change())
        .reconcile_all_on(ctx.operator_config.any_change())
        .reconcile_all_on(ctx.enabled_controllers.any_change())
        .reconcile_all_on(manager.forbidden_changes())
        .run(reconcile, error_policy, ctx.clone())
        .for_each(async |result| {
            if let Some(deleted) = ctx.retries.record_and_take_deleted(result) {
                ctx.expiry_metric.set(&deleted.name, None);
                ctx.secrets.forget(&deleted.erase().into());
            }
        })
        .await;
    Ok(())
}

/// Makes at most one call to the signer, after which it requeues at once.
async fn reconcile(network: Arc<GridNetwork>, ctx: Arc<Context>) -> Result<Action, Error> {
    let _timer = ctx.retries.throttle_and_time(&network).await;
    let name = network.metadata.name.as_deref().unwrap_or_default();
    if !network.is_oldest(&ctx.networks.store) {
        ctx.expiry_metric.set(name, None);
        return Ok(Action::await_change());
    }
    let namespace = ctx.manager.namespace();
    let config_map = ctx.operator_config.get(&ctx.flags.name.operator_config);
    let config = ctx
        .flags
        .read(config_map.as_deref(), &network.spec.trust_domain);
    let config = config.map_err(|refusal| ctx.flags.explain(&refusal));
    let secrets = ctx.secrets.reader(&any_ref(&*network));
    let has_rollouts = ctx.enabled().has_rollouts();
    let mut snapshot =
        match observe(&secrets, namespace, network.clone(), config, has_rollouts).await {
            Ok(snapshot) => snapshot,
            Err(error) => {
                if !error.is_transient() && network.release_namespace() == Some(namespace) {
                    let failure = DesiredCondition::new_false(
                        RotationOnSchedule,
                        Reason::RenewalFailing,
                        error.summary(),
                    );
                    let workload_ca = network
                        .status
                        .as_ref()
                        .and_then(|it| it.workload_ca.clone());
                    ctx.patch_status(&network, failure, workload_ca).await?;
                }
                return Err(error.into());
            }
        };
    let identity = snapshot.identity.as_deref();
    let leaf = identity.and_then(|secret| secret.leaf().ok());
    ctx.expiry_metric.set(
        name,
        leaf.map(|leaf| (Vec::new(), leaf.not_after().as_second())),
    );
    let release = Release::new(
        namespace,
        ctx.manager.is_confined(),
        config_map.is_some(),
        identity_kind(identity),
    );
    if !release.may_own(&network) {
        return Ok(Action::await_change());
    }
    ctx.networks
        .apply_status(&network, |latest| release.claim(latest))
        .await?;

    snapshot.workload_ca = ctx.workload_report(&snapshot).await;
    let patch_status =
        |condition| ctx.patch_status(&network, condition, snapshot.workload_ca.clone());
    let now = Timestamp::now();
    let config = match decide(&snapshot, now) {
        Plan::OursToRenew(config) => config,
        Plan::Report(condition, time) => {
            ctx.failing_metric.set("", None);
            patch_status(condition).await?;
            return Ok(requeue_at(time));
        }
    };
    let renewer = Renewer {
        ctx: &ctx,
        secrets: &secrets,
        snapshot: &snapshot,
        config: &config,
    };
    let action = next_action(&config, &lock(&ctx.calls), now);
    let failure = match action {
        NextAction::CheckTrust => renewer.check_trust().await,
        NextAction::Renew => renewer.renew().await,
        NextAction::Wait(condition, time) => {
            patch_status(condition).await?;
            return Ok(requeue_at(time));
        }
    };
    // The next call may be due before a reconcile is free to report this one.
    if let Some(condition) = failure
        && let Err(error) = patch_status(condition).await
    {
        tracing::warn!("{error}");
    }
    Ok(Action::requeue(Duration::ZERO))
}

fn error_policy(network: Arc<GridNetwork>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.retries.backoff(&network, error, network.expiry())
}

impl Context {
    fn enabled(&self) -> EnabledControllers {
        EnabledControllers::read(
            self.enabled_controllers
                .get(EnabledControllers::CONFIG_MAP)
                .as_deref(),
        )
    }

    async fn workload_report(&self, snapshot: &Snapshot) -> Option<StageReport> {
        let ca_set = snapshot.workload_trust.as_ref()?.authorities().ok();
        let ca_set = ca_set.filter(|it| !it.state.is_settled())?;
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

    async fn patch_status(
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
