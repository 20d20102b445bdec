//! The `Controller` of IngressTLS: its triggers, `reconcile` and `error_policy`.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use kube::Resource;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{ControllerExt, Error, Reflector, Watch, WorkQueue, any_ref, lock};
use shared_api::ConditionType::{Accepted, Delivered, ResolvedRefs};
use shared_api::hosted_cluster::HostedCluster;
use shared_api::ingress::IngressTLS;
use shared_api::reasons::issuing::{Delivery, Issuing, IssuingEvent};
use shared_api::status::{IngressFields, StatusPatch};
use shared_api::{Component, Condition, DesiredCondition, Event};
use tls_secrets::Owner;

use super::decide::{Plan, decide};
use super::observe::observe;
use super::sync_task::SyncTasks;
use crate::caches::Caches;
use crate::write::{Histories, Writer, read_failure};

struct Context {
    caches: Arc<Caches>,
    objects: Reflector<IngressTLS>,
    hosted: Reflector<HostedCluster>,
    queue: WorkQueue,
    histories: Histories,
    tasks: SyncTasks,
}

pub async fn run(caches: Arc<Caches>) {
    let Some(objects) = caches.ingress.clone() else {
        return;
    };
    let manager = &caches.manager;
    let store = objects.store.clone();
    let is_named = move || {
        store
            .find(|it| it.spec.hosted_cluster_ref.is_some())
            .is_some()
    };
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        objects: objects.clone(),
        hosted: Reflector::start(Watch::all(manager).optional(is_named)).await,
        queue: WorkQueue::new(manager, "IngressTLS"),
        histories: Histories::default(),
        tasks: SyncTasks::new(manager.clone()),
    });
    let store = objects.store.clone();
    objects
        .controller(|_| true)
        // A Secret or Certificate that it has read or that has its owner annotation, or its sync task.
        .reconcile_on(manager.triggers().subscribe())
        .watches_shared_stream(ctx.hosted.touched_objects(), move |hosted| {
            let naming = store.state_filter(|it| it.names_hosted_cluster(&hosted));
            naming.into_iter().map(|it| ObjectRef::from_obj(&*it))
        })
        .reconcile_all_on(caches.config_maps.any_change())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            forget(&ctx, deleted);
        })
        .await;
}

async fn reconcile(object: Arc<IngressTLS>, ctx: Arc<Context>) -> Result<Action, Error> {
    if object.metadata.deletion_timestamp.is_some() {
        forget(&ctx, ObjectRef::from_obj(&*object));
        return Ok(Action::await_change());
    }
    let readers = ctx.caches.readers(&any_ref(&*object));
    let existing = object
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    let generation = object.metadata.generation;
    let snapshot = match observe(&ctx.caches, &readers, &ctx.hosted, object.clone()).await {
        Ok(snapshot) => snapshot,
        Err(error) => {
            if let Some(issued) = read_failure(&ctx.caches, &*object, &error).await {
                let conditions = issued.with_existing(
                    existing,
                    generation,
                    &[Accepted, ResolvedRefs, Delivered],
                );
                patch_status(&ctx, &object, conditions).await?;
            }
            return Err(error.into());
        }
    };
    let Plan {
        writes,
        hosted_patch,
        mut conditions,
        delivery,
        requeue_at,
    } = decide(&snapshot, Timestamp::now());

    let (delivered, mut events) = ctx.tasks.sync(&object, delivery);
    let mut hosted_refusal = None;
    if let Some((patch, hosted)) = hosted_patch.zip(object.hosted_cluster()) {
        match ctx.hosted.merge(&hosted, &patch).await {
            Ok(()) => {
                let message = format!(
                    "Set the HostedCluster's ingress domain to {}.",
                    object.domain()
                );
                events.push(Event::normal(IssuingEvent::Configured, message));
            }
            Err(error) => hosted_refusal = Some(error),
        }
    }
    for event in events {
        ctx.caches
            .manager
            .recorder()
            .publish(event, object.object_ref(&()))
            .await;
    }
    if let Some(error) = hosted_refusal.as_ref().filter(|error| error.is_refused()) {
        conditions.retain(|condition| condition.type_ != ResolvedRefs);
        conditions.push(DesiredCondition::new_false(
            ResolvedRefs,
            Issuing::WriteRefused,
            error.summary(),
        ));
    }
    let mut writer = Writer::new(
        &ctx.caches,
        &readers,
        &ctx.histories,
        &*object,
        existing.is_empty(),
    );
    // One write may call for another, such as a renewal after a change of the Certificate.
    let has_written = writer.write_all(writes).await? && !writer.has_failures();
    let result = writer.finish(
        &mut conditions,
        if has_written {
            Some(Timestamp::now())
        } else {
            requeue_at
        },
    );

    // Until a new task has its first result the last one stands, so a renewal or a restart is no outage.
    let last =
        Condition::find(existing, Delivered).filter(|it| it.observed_generation == generation);
    let delivered =
        delivered.or_else(|| last.map(|last| DesiredCondition::copied(Delivered, last)));
    let delivering =
        DesiredCondition::new_unknown(Delivered, Delivery::Delivering, "Reaching the guest.");
    conditions.push(delivered.unwrap_or(delivering));
    patch_status(&ctx, &object, conditions).await?;
    match hosted_refusal {
        Some(error) if !has_written => Err(error.into()),
        _ => result,
    }
}

fn error_policy(object: Arc<IngressTLS>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*object, error, object.expiry())
}

async fn patch_status(
    ctx: &Context,
    object: &IngressTLS,
    conditions: Vec<DesiredCondition>,
) -> Result<(), Error> {
    let patch = StatusPatch {
        conditions,
        fields: IngressFields {
            domain: object.domain(),
        },
    };
    let enabled = ctx.caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::TelemetryTls,
            &enabled,
            latest,
            object.metadata.generation,
        )
    };
    ctx.objects.apply_status(object, patches).await?;
    Ok(())
}

/// The guest keeps what it has.
fn forget(ctx: &Context, deleted: ObjectRef<IngressTLS>) {
    let namespace = deleted.namespace.as_deref().unwrap_or_default();
    lock(&ctx.histories).remove(&Owner::named::<IngressTLS>(namespace, &deleted.name).id);
    ctx.tasks.stop(&deleted);
    ctx.caches.forget(&deleted.clone().erase().into());
    ctx.caches.cleanup.wake(namespace);
    // One of them may wait for its Secret in the guest.
    for other in ctx.objects.store.state_filter(|it| {
        it.metadata.namespace == deleted.namespace && it.metadata.deletion_timestamp.is_none()
    }) {
        ctx.caches.manager.triggers().send(&any_ref(&*other));
    }
}
