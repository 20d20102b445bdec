//! The `Controller` of GridCA, and one that creates those objects.

use std::collections::HashSet;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Resource, ResourceExt};
use operator::{
    ApiExt, CaMetrics, ControllerExt, Error, Gauges, Manager, Reflector, Singleton, WorkQueue,
    lock, requeue_at, throttled,
};
use shared_api::Event;
use shared_api::hub::{GRID_CA, GridCA, GridCASpec, SiteState, WORKLOADS_CA};
use shared_api::reasons::hub::HubEvent;
use tls_secrets::Owner;

use super::patch_status;
use crate::hub::{Hub, RECORDS_INTERVAL};
use crate::rotation::Plan;
use crate::{identity_ca, workloads};

struct Context {
    leader: Manager,
    hub: Arc<Hub>,
    objects: Reflector<GridCA>,
    queue: WorkQueue,
    create_queue: WorkQueue,
    /// The objects that may wait for a site. While there is none, sites that enroll in bulk trigger nothing.
    waiting: Mutex<HashSet<String>>,
    ca_metrics: CaMetrics,
    expiry_metric: Gauges,
    workloads_expiry_metric: Gauges,
}

pub async fn run(leader: &Manager, hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        leader: leader.clone(),
        objects: hub.grid_cas.writing_as(leader),
        hub: hub.clone(),
        queue: WorkQueue::new(leader, "GridCA"),
        create_queue: WorkQueue::new(leader, "GridCA"),
        waiting: Mutex::default(),
        ca_metrics: CaMetrics::register(leader),
        expiry_metric: leader.gauges(
            "gridtls_signer_ca_expiry_timestamp_seconds",
            "When the CA that signs expires",
        ),
        workloads_expiry_metric: leader.gauges(
            "gridtls_signer_workloads_ca_expiry_timestamp_seconds",
            "When the CA that signs workload certificates expires",
        ),
    });
    let creator = Singleton::controller(leader.namespace())
        .reconcile_all_on(hub.grid_cas.any_change())
        .run_on(
            &ctx.create_queue,
            create,
            |it, error, ctx| ctx.create_queue.backoff(&*it, error, None),
            ctx.clone(),
        )
        .for_each(async |_| {});
    let shared = ctx.clone();
    let awaited = stream::select(hub.invites.any_change(), hub.records.any_change())
        .filter(move |()| ready(!lock(&shared.waiting).is_empty()));
    let revoked_or_ahead = hub.records.changes().filter_map(|change| {
        let mut sites = change.old.iter().chain(&change.new);
        let matters =
            sites.any(|it| it.spec.state == SiteState::Revoked || !it.spec.hub_behind.is_empty());
        ready(matters.then_some(()))
    });
    let controller = hub
        .grid_cas
        .controller(|_| true)
        .reconcile_all_on(hub.authority_changes())
        .reconcile_all_on(throttled(awaited, RECORDS_INTERVAL))
        .reconcile_all_on(revoked_or_ahead)
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |_| {});
    tokio::join!(creator, controller);
}

async fn create(_: Arc<Singleton>, ctx: Arc<Context>) -> Result<Action, Error> {
    let workloads = ctx.hub.flags.workload_certificates.then_some(WORKLOADS_CA);
    for name in [GRID_CA].into_iter().chain(workloads) {
        if ctx.objects.get(name).is_none() {
            let mut object = GridCA::new(name, GridCASpec {});
            Owner::named::<GridCA>(ctx.leader.namespace(), name).claim(&mut object);
            let api = Api::default_namespaced(ctx.leader.client());
            ctx.objects
                .record_write(api.save(&ctx.leader.post_params(), &object).await?);
        }
    }
    Ok(Action::await_change())
}

async fn reconcile(object: Arc<GridCA>, ctx: Arc<Context>) -> Result<Action, Error> {
    let hub = &ctx.hub;
    let name = object.name_any();
    let (stored, expiry_metric) = match name.as_str() {
        GRID_CA => (&hub.ca_secret, &ctx.expiry_metric),
        WORKLOADS_CA => (&hub.workloads_secret, &ctx.workloads_expiry_metric),
        _ => return Ok(Action::await_change()),
    };
    lock(&ctx.waiting).insert(name.clone());
    let now = Timestamp::now();
    let plan = if name == GRID_CA {
        let mut invites = hub.invites.store.state();
        invites.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        identity_ca::decide(&hub.flags, &object, &hub.authority(), &invites, now)
    } else {
        workloads::ca::decide(&hub.flags, &object, &hub.authority(), now)
    };
    let export = |expiry: Option<Timestamp>| {
        expiry_metric.set(&name, expiry.map(|time| (Vec::new(), time.as_second())))
    };
    match plan.map_err(anyhow::Error::from)? {
        Plan::Save(secret, events) => {
            let secrets = Api::default_namespaced(ctx.leader.client());
            let saved = secrets.save(&ctx.leader.post_params(), &*secret).await;
            let recorder = ctx.leader.recorder();
            if let Err(error) = &saved
                && error.is_refused()
            {
                // The CA that is stored goes on signing, so its status and its expiry stand.
                export(object.status.as_ref().and_then(|status| status.not_after));
                let event = Event::warning(HubEvent::CaNotStored, error.summary());
                recorder.publish_once(event, object.object_ref(&())).await;
            }
            // This triggers the next reconcile.
            stored.record_write(saved?);
            for event in events {
                recorder.publish(event, object.object_ref(&())).await;
            }
            Ok(Action::await_change())
        }
        Plan::Report {
            patch,
            requeue_at: time,
            follows_sites,
        } => {
            let rotation = patch.fields.ca_rotation.as_ref();
            if !follows_sites {
                lock(&ctx.waiting).remove(&name);
            }
            patch_status(&ctx.objects, &object, &patch).await?;
            ctx.ca_metrics
                .export(&ObjectRef::from_obj(&*object), rotation);
            export(patch.fields.not_after);
            Ok(requeue_at(time))
        }
    }
}

fn error_policy(object: Arc<GridCA>, error: &Error, ctx: Arc<Context>) -> Action {
    let expiry = object.status.as_ref().and_then(|status| status.not_after);
    ctx.queue.backoff(&*object, error, expiry)
}
