//! The `Controller` of the GridNetwork: its triggers, `reconcile` and `error_policy`.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use kube::Resource;
use kube::runtime::controller::Action;
use operator::{ControllerExt, Error, WorkQueue, any_ref};
use shared_api::Component;
use shared_api::ConditionType::{IdentityValid, WorkloadsCurrent};
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;
use shared_api::release::Release;
use shared_api::status::{IdentityFields, StatusPatch};
use tls_secrets::identity_kind;
use tokio::sync::watch;

use super::read_failure;
use crate::caches::Caches;
use crate::roll::roll;
use crate::rollouts::RolloutOwner;
use crate::{decide, observe, peers};

struct Context {
    caches: Arc<Caches>,
    queue: WorkQueue,
    /// What the probes of peers present.
    identity: watch::Sender<peers::Identity>,
}

pub async fn run(caches: Arc<Caches>, identity: watch::Sender<peers::Identity>) {
    let manager = &caches.manager;
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        queue: WorkQueue::new(manager, "GridNetwork"),
        identity,
    });
    let note_no_network = || {
        if caches.networks.store.is_empty() {
            ctx.identity.send_replace(peers::Identity::Unavailable);
        }
    };
    note_no_network();
    caches
        .networks
        .controller(|_| true)
        // A Secret that it has read, or a pod or workload that uses one.
        .reconcile_on(manager.triggers().subscribe())
        // Another may have become the oldest.
        .reconcile_all_on(caches.networks.any_change())
        .reconcile_all_on(caches.operator_config.any_change())
        .reconcile_all_on(caches.enabled_controllers.any_change())
        .reconcile_all_on(manager.forbidden_changes())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            caches.forget(&deleted.erase().into());
            note_no_network();
        })
        .await;
}

async fn reconcile(network: Arc<GridNetwork>, ctx: Arc<Context>) -> Result<Action, Error> {
    let caches = &ctx.caches;
    let reference = any_ref(&*network);
    if !network.is_oldest(&caches.networks.store) {
        caches.forget(&reference);
        return Ok(Action::await_change());
    }
    let namespace = caches.manager.namespace();
    let status = network.status.clone().unwrap_or_default();
    let secrets = caches.secrets.reader(&reference);
    let config_map = caches.operator_config.store.find(|_| true);
    let config = OperatorConfig::read(config_map.as_deref()).unwrap_or_default();
    let snapshot = match observe::identity(&secrets, namespace, network.clone(), config).await {
        Ok(snapshot) => snapshot,
        Err(error) => {
            if let Some(failure) = read_failure(IdentityValid, &error)
                && network.release_namespace() == Some(namespace)
            {
                let conditions = failure.with_existing(
                    &status.conditions,
                    network.metadata.generation,
                    &[WorkloadsCurrent],
                );
                let fields = IdentityFields {
                    identity: status.identity,
                    workloads: status.workloads,
                };
                patch_status(caches, &network, StatusPatch { conditions, fields }).await?;
            }
            return Err(error.into());
        }
    };
    let identity = identity_kind(snapshot.identity.object.as_deref());
    let release = Release::new(
        namespace,
        caches.manager.is_confined(),
        config_map.is_some(),
        identity,
    );
    if !release.may_own(&network) {
        ctx.identity.send_replace(peers::Identity::NotOurs);
        caches.metrics.export(&reference, &[], None);
        return Ok(Action::await_change());
    }
    caches
        .networks
        .apply_status(&network, |latest| release.claim(latest))
        .await?;

    let now = Timestamp::now();
    let decide::identity::IdentityDecision {
        mut decision,
        credentials,
    } = decide::identity::decide(&snapshot, &caches.enabled(), now);
    ctx.identity
        .send_replace(credentials.map_or(peers::Identity::Unavailable, |it| {
            peers::Identity::Valid(it.into())
        }));
    let owner = RolloutOwner {
        reference: &reference,
        event_target: network.object_ref(&()),
        rollout: &network.spec.rollout,
        namespace,
        existing: status.workloads.as_ref(),
        existing_verification: None,
        unreadable: Default::default(),
    };
    let outcome = roll(caches, owner, None, &mut decision, now).await?;
    caches.metrics.export(
        &reference,
        &decision.certificates,
        outcome.workloads.as_ref(),
    );
    let result = outcome.result();
    let fields = IdentityFields {
        identity: decision.certificates.pop(),
        workloads: outcome.workloads,
    };
    patch_status(
        caches,
        &network,
        StatusPatch {
            conditions: decision.conditions,
            fields,
        },
    )
    .await?;
    result
}

fn error_policy(network: Arc<GridNetwork>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*network, error, network.expiry())
}

async fn patch_status(
    caches: &Caches,
    network: &GridNetwork,
    patch: StatusPatch<IdentityFields>,
) -> Result<bool, Error> {
    let enabled = caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::CertRotation,
            &enabled,
            latest,
            network.metadata.generation,
        )
    };
    Ok(caches.networks.apply_status(network, patches).await?)
}
