//! The `Controller` of the GridNetwork: its triggers, `reconcile` and `error_policy`.

use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::{Api, ResourceExt};
use operator::{
    ApiError, ApiExt, CallBackoff, ControllerExt, Error, WorkQueue, any_ref, lock, requeue_at,
};
use shared_api::ConditionType::{Accepted, Enrolled, ResolvedRefs};
use shared_api::grid::GridNetwork;
use shared_api::reasons::identity::Enrollment as Reason;
use shared_api::release::Release;
use shared_api::status::StatusPatch;
use shared_api::{Component, DesiredCondition};
use tls_secrets::identity_kind;

use crate::act::{Actor, Failure};
use crate::caches::Caches;
use crate::decide::{Step, decide};
use crate::declare;
use crate::observe::observe;
use crate::snapshot::Snapshot;

struct Context {
    caches: Arc<Caches>,
    queue: WorkQueue,
    /// Holds `Enrolled` after a step has failed.
    backoff: Mutex<CallBackoff<DesiredCondition>>,
}

pub async fn run(caches: Arc<Caches>) {
    let manager = &caches.manager;
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        queue: WorkQueue::new(manager, "GridNetwork"),
        backoff: Mutex::default(),
    });
    // The cluster's own may be among them.
    let deleted_sites = caches
        .sites
        .changes()
        .filter_map(|change| ready(change.new.is_none().then_some(())));
    caches
        .networks
        .controller(|_| true)
        // A Secret that it has read.
        .reconcile_on(manager.triggers().subscribe())
        // One may have become the only one.
        .reconcile_all_on(caches.networks.any_change())
        .reconcile_all_on(caches.operator_config.any_change())
        .reconcile_all_on(caches.enabled_controllers.any_change())
        .reconcile_all_on(deleted_sites)
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            caches.secrets.forget(&deleted.erase().into());
        })
        .await;
}

async fn reconcile(network: Arc<GridNetwork>, ctx: Arc<Context>) -> Result<Action, Error> {
    let caches = &ctx.caches;
    let manager = &caches.manager;
    if caches.networks.store.len() > 1 {
        return Ok(Action::await_change());
    }
    let config_map = caches.config_map();
    let config = caches
        .flags
        .config
        .read(config_map.as_deref(), &network.spec.trust_domain);
    let config = config.map_err(|refusal| caches.flags.config.explain(&refusal));
    let secrets = caches.secrets.reader(&any_ref(&*network));
    let observed = observe(&secrets, manager.namespace(), network.clone(), config).await;

    let identity = identity_kind(observed.as_ref().ok().and_then(|it| it.identity.as_deref()));
    let release = Release::new(
        manager.namespace(),
        manager.is_confined(),
        config_map.is_some(),
        identity,
    );
    if !release.may_own(&network) {
        return Ok(observed.map(|_| Action::await_change())?);
    }
    if let Some(corrected) = declare::corrected(&caches.flags, &caches.raw_config(), &network) {
        let saved = Api::all(manager.client())
            .save(&manager.post_params(), &corrected)
            .await?;
        caches.networks.record_write(saved);
        return Ok(Action::await_change());
    }
    caches
        .networks
        .apply_status(&network, |latest| release.claim(latest))
        .await?;
    match observed {
        Ok(snapshot) => {
            enroll(
                &ctx,
                Actor {
                    manager,
                    secrets: &secrets,
                    snapshot: &snapshot,
                },
            )
            .await
        }
        Err(error) => {
            report_read_failure(caches, &network, &error).await?;
            Err(error.into())
        }
    }
}

fn error_policy(network: Arc<GridNetwork>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*network, error, network.expiry())
}

/// Takes one step, unless the last try at it failed a moment ago.
async fn enroll(ctx: &Context, actor: Actor<'_>) -> Result<Action, Error> {
    let network = &actor.snapshot.network;
    let plan = decide(actor.snapshot, Timestamp::now()).map_err(anyhow::Error::from)?;
    let input_hash = plan.step.input_hash();
    let last_failure = input_hash.as_ref().and_then(|hash| {
        let backoff = lock(&ctx.backoff);
        backoff
            .failure(hash)
            .map(|(enrolled, until)| (enrolled.clone(), until))
    });
    if let Some((enrolled, until)) = last_failure {
        patch_status(&ctx.caches, network, plan.conditions(enrolled)).await?;
        if Timestamp::now() < until {
            return Ok(requeue_at(Some(until)));
        }
    } else if matches!(plan.step, Step::None | Step::Send(..)) {
        patch_status(&ctx.caches, network, plan.conditions(plan.enrolled.clone())).await?;
    }

    let result = match &plan.step {
        Step::None => {
            create_own_site(&ctx.caches, actor.snapshot).await?;
            return Ok(requeue_at(plan.requeue_at));
        }
        Step::Save(secrets, event) => actor.save(secrets, event.clone()).await,
        Step::SelfSign(secrets, event) => actor.save(secrets, Some(event.clone())).await,
        Step::Send(inputs, request) => actor.send(inputs, (**request).clone()).await,
    };
    match (result, input_hash) {
        // If something keeps deleting the placeholder, each new one comes later than the last.
        (Ok(()), Some(hash)) if matches!(plan.step, Step::SelfSign(..)) => {
            lock(&ctx.backoff).fail(&hash, plan.enrolled.clone(), None, None)
        }
        (Ok(()), _) => *lock(&ctx.backoff) = CallBackoff::default(),
        (Err(Failure::Conflict(error)), _) => return Err(error.into()),
        (
            Err(Failure::Retry {
                enrolled,
                retry_after,
            }),
            Some(hash),
        ) => lock(&ctx.backoff).fail(&hash, enrolled, retry_after, None),
        (Err(Failure::Retry { enrolled, .. }), None) => {
            patch_status(&ctx.caches, network, plan.conditions(enrolled)).await?;
            return Err(Error::Incomplete {
                by: plan.requeue_at,
            });
        }
    }
    Ok(Action::requeue(Duration::ZERO))
}

async fn create_own_site(caches: &Caches, snapshot: &Snapshot) -> Result<(), ApiError> {
    let manager = &caches.manager;
    if let Some(site) = declare::own_site(&snapshot.network, snapshot.identity.as_deref())
        && caches.sites.get(&site.name_any()).is_none()
    {
        caches.sites.record_write(
            Api::all(manager.client())
                .save(&manager.post_params(), &site)
                .await?,
        );
    }
    Ok(())
}

/// A read that fails says nothing against an identity that is known to exist.
async fn report_read_failure(
    caches: &Caches,
    network: &GridNetwork,
    error: &ApiError,
) -> Result<(), ApiError> {
    if network.condition(Enrolled).is_some_and(|it| it.is_true()) {
        return Ok(());
    }
    let existing = network
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    let enrolled = DesiredCondition::new_false(Enrolled, Reason::StoreUnavailable, error.summary());
    let conditions = enrolled.with_existing(
        existing,
        network.metadata.generation,
        &[Accepted, ResolvedRefs],
    );
    patch_status(caches, network, conditions).await
}

async fn patch_status(
    caches: &Caches,
    network: &GridNetwork,
    conditions: Vec<DesiredCondition>,
) -> Result<(), ApiError> {
    let patch = StatusPatch::conditions(conditions);
    let enabled = caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::Enrollment,
            &enabled,
            latest,
            network.metadata.generation,
        )
    };
    caches
        .networks
        .apply_status(network, patches)
        .await
        .map(drop)
}
