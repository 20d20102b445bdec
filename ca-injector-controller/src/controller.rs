//! The `Controller` of TelemetryTLS: its triggers, `reconcile` and `error_policy`.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{
    ControllerExt, Error, Manager, NoFlags, ObjectCache, Reflector, Watch, WorkQueue, any_ref,
    requeue_at,
};
use shared_api::{Component, EnabledControllers};

use crate::decide::{self, Desired};
use crate::kinds::{Aggregated, Definition, Mutating, Validating};
use crate::targets::{Outcome, Targets};
use crate::view::TelemetryView;

struct Context {
    manager: Manager,
    objects: Reflector<TelemetryView>,
    enabled: Reflector<ConfigMap>,
    bundles: ObjectCache<ConfigMap>,
    validating: Targets<Validating>,
    mutating: Targets<Mutating>,
    definitions: Targets<Definition>,
    aggregated: Targets<Aggregated>,
    queue: WorkQueue,
}

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, _: NoFlags) -> anyhow::Result<()> {
    let objects = Reflector::start(Watch::all(&manager)).await;
    let ctx = Arc::new(Context {
        enabled: Reflector::start(
            Watch::own_namespace(&manager).named(EnabledControllers::CONFIG_MAP),
        )
        .await,
        bundles: ObjectCache::start(Watch::all(&manager)).await,
        validating: Targets::start(&manager, &objects).await,
        mutating: Targets::start(&manager, &objects).await,
        definitions: Targets::start(&manager, &objects).await,
        aggregated: Targets::start(&manager, &objects).await,
        queue: WorkQueue::new(&manager, "TelemetryTLS"),
        objects,
        manager: manager.clone(),
    });
    ctx.objects
        .controller(|_| true)
        // A target that names it, or its bundle ConfigMap.
        .reconcile_on(manager.triggers().subscribe())
        .reconcile_all_on(ctx.enabled.any_change())
        .reconcile_all_on(manager.forbidden_changes())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            forget(&ctx, deleted);
        })
        .await;
    Ok(())
}

async fn reconcile(object: Arc<TelemetryView>, ctx: Arc<Context>) -> Result<Action, Error> {
    let bundles = ctx.bundles.reader(&any_ref(&*object));
    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    // While a watch is forbidden there may be targets that we don't know of, so no stage is told that all is well.
    if !object.is_managed || ctx.manager.is_forbidden(namespace) {
        return Ok(Action::await_change());
    }
    let mut outcome = Outcome::default();
    if has_targets(&ctx, &ObjectRef::from_obj(&*object)) {
        let bundle = bundles.get(namespace, &object.bundle_name).await?;
        let desired = Desired::new(&object, bundle.as_deref());
        ctx.validating.keep(&object, &desired, &mut outcome).await;
        ctx.mutating.keep(&object, &desired, &mut outcome).await;
        ctx.definitions.keep(&object, &desired, &mut outcome).await;
        ctx.aggregated.keep(&object, &desired, &mut outcome).await;
    }

    let patch = decide::status(
        &object,
        &outcome.targets,
        &outcome.failures,
        Timestamp::now(),
    );
    let enabled =
        EnabledControllers::read(ctx.enabled.get(EnabledControllers::CONFIG_MAP).as_deref());
    let patches = |latest: &_| {
        patch.to_patches(
            Component::CaInjector,
            &enabled,
            latest,
            object.metadata.generation,
        )
    };
    ctx.objects.apply_status(&object, patches).await?;
    Ok(requeue_at(outcome.retry_at))
}

fn error_policy(object: Arc<TelemetryView>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*object, error, object.expiry)
}

fn has_targets(ctx: &Context, object: &ObjectRef<TelemetryView>) -> bool {
    !(ctx.validating.naming(object).is_empty()
        && ctx.mutating.naming(object).is_empty()
        && ctx.definitions.naming(object).is_empty()
        && ctx.aggregated.naming(object).is_empty())
}

fn forget(ctx: &Context, deleted: ObjectRef<TelemetryView>) {
    let objects = &ctx.objects.store;
    ctx.validating.warn(&deleted, objects);
    ctx.mutating.warn(&deleted, objects);
    ctx.definitions.warn(&deleted, objects);
    ctx.aggregated.warn(&deleted, objects);
    ctx.bundles.forget(&deleted.erase().into());
}
