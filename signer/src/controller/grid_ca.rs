//! The `Controller` of the GridCA, and one that creates it.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Resource};
use operator::{
    ApiExt, Error, Gauges, Manager, Reflector, Retries, Singleton, object_labels, requeue_at,
};
use shared_api::Event;
use shared_api::hub::{GRID_CA, GridCA, GridCASpec};
use shared_api::reasons::hub::HubEvent;
use shared_api::telemetry::CaStage;
use tls_secrets::Owner;
use tls_secrets::rotation::{METRIC, METRIC_HELP, series};

use super::patch_status;
use crate::hub::Hub;
use crate::rotation::{Plan, decide};

struct Context {
    leader: Manager,
    hub: Arc<Hub>,
    objects: Reflector<GridCA>,
    retries: Retries<GridCA>,
    create_retries: Retries<Singleton>,
    /// True while no stage waits for anyone, so that sites that enroll in bulk trigger nothing.
    is_stable: AtomicBool,
    stage_metric: Gauges,
    expiry_metric: Gauges,
}

pub async fn run(leader: &Manager, hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        leader: leader.clone(),
        objects: hub.grid_ca.writing_as(leader),
        hub: hub.clone(),
        retries: Retries::new(leader, "GridCA"),
        create_retries: Retries::new(leader, "GridCA"),
        is_stable: AtomicBool::new(false),
        stage_metric: leader.gauges(METRIC, METRIC_HELP),
        expiry_metric: leader.gauges(
            "gridtls_signer_ca_expiry_timestamp_seconds",
            "When the CA that signs expires",
        ),
    });
    let creator = Singleton::controller(leader.namespace())
        .reconcile_all_on(hub.grid_ca.any_change())
        .run(
            create,
            |it, error, ctx| ctx.create_retries.backoff(&it, error, None),
            ctx.clone(),
        )
        .for_each(async |result| drop(ctx.create_retries.record_and_take_deleted(result)));
    let shared = ctx.clone();
    let awaited = stream::select(hub.invites.any_change(), hub.records.any_change())
        .filter(move |()| ready(!shared.is_stable.load(Ordering::Relaxed)));
    let controller = hub
        .grid_ca
        .controller(|_| true)
        .reconcile_all_on(hub.authority_changes())
        .reconcile_all_on(awaited)
        .run(reconcile, error_policy, ctx.clone())
        .for_each(async |result| drop(ctx.retries.record_and_take_deleted(result)));
    tokio::join!(creator, controller);
}

async fn create(_: Arc<Singleton>, ctx: Arc<Context>) -> Result<Action, Error> {
    if ctx.objects.get(GRID_CA).is_none() {
        let mut object = GridCA::new(GRID_CA, GridCASpec {});
        Owner::named::<GridCA>(ctx.leader.namespace(), GRID_CA).claim(&mut object);
        let api = Api::default_namespaced(ctx.leader.client());
        ctx.objects
            .record_write(api.save(&ctx.leader.post_params(), &object).await?);
    }
    Ok(Action::await_change())
}

async fn reconcile(object: Arc<GridCA>, ctx: Arc<Context>) -> Result<Action, Error> {
    let _timer = ctx.retries.throttle_and_time(&object).await;
    let hub = &ctx.hub;
    ctx.is_stable.store(false, Ordering::Relaxed);
    let mut invites = hub.invites.store.state();
    invites.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let plan = decide(
        &hub.flags,
        &object,
        &hub.authority(),
        &invites,
        Timestamp::now(),
    );
    match plan.map_err(anyhow::Error::from)? {
        Plan::Save(secret, events) => {
            let secrets = Api::default_namespaced(ctx.leader.client());
            let saved = secrets.save(&ctx.leader.post_params(), &*secret).await;
            if let Err(error) = &saved
                && error.is_refused()
            {
                // The CA that is stored goes on signing, so its status and its expiry stand.
                let expiry = object.status.as_ref().and_then(|status| status.not_after);
                ctx.expiry_metric
                    .set(GRID_CA, expiry.map(|time| (Vec::new(), time.as_second())));
                let event = Event::warning(HubEvent::CaNotStored, error.summary());
                ctx.leader
                    .recorder()
                    .publish_once(event, object.object_ref(&()))
                    .await;
            }
            // This triggers the next reconcile.
            hub.ca_secret.record_write(saved?);
            for event in events {
                ctx.leader
                    .recorder()
                    .publish(event, object.object_ref(&()))
                    .await;
            }
            Ok(Action::await_change())
        }
        Plan::Report(patch, time) => {
            let rotation = patch.fields.ca_rotation.as_ref();
            ctx.is_stable.store(
                rotation.is_some_and(|it| it.stage == CaStage::Stable),
                Ordering::Relaxed,
            );
            patch_status(&ctx.objects, &object, &patch).await?;
            let labels = object_labels(&ObjectRef::from_obj(&*object));
            ctx.stage_metric
                .set(GRID_CA, rotation.map(|it| series(labels, it)));
            ctx.expiry_metric.set(
                GRID_CA,
                patch
                    .fields
                    .not_after
                    .map(|time| (Vec::new(), time.as_second())),
            );
            Ok(requeue_at(time))
        }
    }
}

fn error_policy(object: Arc<GridCA>, error: &Error, ctx: Arc<Context>) -> Action {
    let expiry = object.status.as_ref().and_then(|status| status.not_after);
    ctx.retries.backoff(&object, error, expiry)
}
