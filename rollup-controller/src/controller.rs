//! One `Controller` for each of the four kinds, all with the same `reconcile`.

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::ObjectRef;
use operator::{
    ControllerExt, Error, Manager, NoFlags, Reflector, Watch, WorkQueue, lock, requeue_at,
};
use shared_api::ConditionType::Ready;
use shared_api::grid::{GridNetwork, GridSite};
use shared_api::hosted_cluster::HostedCluster;
use shared_api::ingress::IngressTLS;
use shared_api::reasons::rollup::Summary;
use shared_api::status::{RollupFields, StatusPatch, remove_disabled};
use shared_api::{Component, Condition, EnabledControllers, Reason};

use crate::decide::decide;
use crate::leases::Leases;
use crate::observe::{Caches, Observed, is_disconnected};
use crate::view::TelemetryView;

/// How long the other controllers have to report on an edit, before `Ready` reads `Pending`.
const EDIT_GRACE: SignedDuration = SignedDuration::from_secs(1);

struct Context<K: Observed> {
    caches: Caches,
    objects: Reflector<K>,
    queue: WorkQueue,
    /// When the grace of each edited object ends.
    edits: Mutex<HashMap<ObjectRef<K>, Timestamp>>,
}

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, _: NoFlags) -> anyhow::Result<()> {
    let (networks, sites, telemetry, ingress, enabled) = tokio::join!(
        Reflector::<GridNetwork>::start(Watch::all(&manager)),
        Reflector::<GridSite>::start(Watch::all(&manager)),
        Reflector::<TelemetryView>::start(Watch::all(&manager)),
        Reflector::<IngressTLS>::start(Watch::all(&manager)),
        Reflector::<ConfigMap>::start(
            Watch::own_namespace(&manager).named(EnabledControllers::CONFIG_MAP)
        ),
    );
    let store = ingress.store.clone();
    let is_named = move || {
        store
            .find(|it| it.spec.hosted_cluster_ref.is_some())
            .is_some()
    };
    let hosted = Reflector::<HostedCluster>::start(Watch::all(&manager).optional(is_named)).await;
    let caches = Caches {
        leases: Leases::start(&manager, enabled).await,
        manager,
        networks: networks.store.clone(),
        sites: sites.store.clone(),
        hosted: hosted.store.clone(),
    };

    let peer_changes = sites.changes().filter_map(|change| {
        let was = change.old.is_some_and(|site| is_disconnected(&site));
        let is = change.new.is_some_and(|site| is_disconnected(&site));
        ready((was != is).then_some(()))
    });
    let owner_changes = networks.changes().filter_map(|change| {
        let owner = |network: Option<Arc<GridNetwork>>| {
            Some(network?.release_namespace().map(String::from))
        };
        ready((owner(change.old) != owner(change.new)).then_some(()))
    });
    let store = ingress.store.clone();
    let named_by = move |hosted: Arc<HostedCluster>| {
        let objects = store.state_filter(|it| it.names_hosted_cluster(&hosted));
        objects.into_iter().map(|it| ObjectRef::from_obj(&*it))
    };
    tokio::join!(
        run_kind(
            networks.controller(|_| true).reconcile_all_on(peer_changes),
            &networks,
            &caches
        ),
        run_kind(
            sites.controller(|_| true).reconcile_all_on(owner_changes),
            &sites,
            &caches
        ),
        run_kind(telemetry.controller(|_| true), &telemetry, &caches),
        run_kind(
            ingress
                .controller(|_| true)
                .watches_shared_stream(hosted.touched_objects(), named_by),
            &ingress,
            &caches
        ),
    );
    Ok(())
}

async fn run_kind<K: Observed>(controller: Controller<K>, objects: &Reflector<K>, caches: &Caches) {
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        objects: objects.clone(),
        queue: WorkQueue::new(&caches.manager, K::KIND),
        edits: Mutex::default(),
    });
    controller
        .reconcile_all_on(caches.leases.changes())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            lock(&ctx.edits).remove(&deleted);
        })
        .await;
}

async fn reconcile<K: Observed>(object: Arc<K>, ctx: Arc<Context<K>>) -> Result<Action, Error> {
    let controllers = ctx.caches.leases.controllers();
    let enabled = &controllers.enabled;
    if !object.is_ours(&ctx.caches) {
        return Ok(Action::await_change());
    }
    let leftovers = |latest: &K| remove_disabled(&Component::CONTROLLERS, enabled, latest);
    if ctx.objects.apply_status(&object, leftovers).await? {
        // That write triggers the next reconcile.
        return Ok(Action::await_change());
    }

    let snapshot = object.observe(&ctx.caches);
    let plan = decide(&snapshot, &controllers, Timestamp::now());

    // The others report on a new or edited object in a moment, so `Pending` would be a needless write.
    let is_pending = plan
        .conditions
        .iter()
        .any(|it| it.type_ == Ready && it.reason == Summary::Pending.as_str());
    let reference = ObjectRef::from_obj(&*object);
    let grace = lock(&ctx.edits).remove(&reference);
    let wait_until = match Condition::find(snapshot.conditions, Ready) {
        _ if !is_pending || !controllers.down.is_empty() => None,
        None => match ctx.objects.debounce_new(&object) {
            Some(time) => return Ok(requeue_at(Some(time))),
            None => None,
        },
        Some(ready) if ready.observed_generation != snapshot.generation => {
            grace.or(Timestamp::now().checked_add(EDIT_GRACE).ok())
        }
        Some(_) => None,
    };
    if let Some(time) = wait_until.filter(|time| Timestamp::now() < *time) {
        lock(&ctx.edits).insert(reference, time);
        return Ok(requeue_at(wait_until));
    }

    let generation = snapshot.generation;
    let patch = StatusPatch {
        conditions: plan.conditions,
        fields: RollupFields {
            observed_generation: generation,
            waiting_for: plan.waiting_for,
            dns_zones: snapshot
                .hosted
                .as_ref()
                .map(|it| it.dns_zones())
                .unwrap_or_default(),
        },
    };
    let patches = |latest: &K| patch.to_patches(Component::Rollup, enabled, latest, generation);
    ctx.objects.apply_status(&object, patches).await?;
    Ok(requeue_at(plan.requeue_at))
}

fn error_policy<K: Observed>(object: Arc<K>, error: &Error, ctx: Arc<Context<K>>) -> Action {
    let expiry = object.observe(&ctx.caches).expiry().map(|(time, _)| time);
    ctx.queue.backoff(&*object, error, expiry)
}
