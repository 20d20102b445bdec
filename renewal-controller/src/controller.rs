//! The `Controller` of the GridNetwork: its triggers, `reconcile` and `error_policy`.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::controller::Action;
use operator::{ControllerExt, Error, Manager, any_ref, lock, requeue_at};
use shared_api::ConditionType::RotationOnSchedule;
use shared_api::DesiredCondition;
use shared_api::config::ConfigFlags;
use shared_api::grid::GridNetwork;
use shared_api::reasons::identity::Renewal as Reason;
use shared_api::release::Release;
use tls_secrets::{TlsSecret, identity_kind};

use crate::act::Renewer;
use crate::context::Context;
use crate::decide::next_action::{NextAction, next_action};
use crate::decide::{Plan, decide};
use crate::observe::observe;
use crate::trust_check;

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, flags: ConfigFlags) -> anyhow::Result<()> {
    if let Some(warning) = flags.warning() {
        tracing::warn!("{warning}");
    }
    let ctx = Arc::new(Context::start(&manager, flags).await);
    ctx.networks
        .controller(|_| true)
        // A Secret that it has read, or the report of an object that uses the hub's workload CA.
        .reconcile_on(manager.triggers().subscribe())
        // Another may have become the oldest.
        .reconcile_all_on(ctx.networks.any_change())
        .reconcile_all_on(ctx.operator_config.any_change())
        .reconcile_all_on(ctx.enabled_controllers.any_change())
        .reconcile_all_on(manager.forbidden_changes())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            ctx.expiry_metric.set(&deleted.name, None);
            ctx.secrets.forget(&deleted.erase().into());
        })
        .await;
    Ok(())
}

/// Makes at most one call to the signer, after which it requeues at once.
async fn reconcile(network: Arc<GridNetwork>, ctx: Arc<Context>) -> Result<Action, Error> {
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
        Plan::OursToRenew(mut config) => {
            config.report.hub_behind = lock(&ctx.calls).hub_behind.cas.clone();
            config
        }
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
        NextAction::CheckTrust => trust_check::run(&renewer).await,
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
    ctx.queue.backoff(&*network, error, network.expiry())
}
