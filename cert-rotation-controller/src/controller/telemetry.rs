//! The `Controller` of TelemetryTLS: its triggers, `reconcile` and `error_policy`.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Resource;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{Change, ControllerExt, Error, WorkQueue, any_ref, requeue_at, throttled};
use serde_json::json;
use shared_api::ConditionType::{CertificatesValid, RotationOnSchedule, WorkloadsCurrent};
use shared_api::reasons::validation::{RotationEvent, Validity};
use shared_api::status::{CertificateFields, StatusPatch, metadata_differs, own_part_differs};
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Component, DesiredCondition, Event};
use tls_secrets::namespaces;

use super::read_failure;
use crate::caches::Caches;
use crate::decide::RotationRequest;
use crate::referrers::Reconciled;
use crate::roll::roll;
use crate::rollouts::RolloutOwner;
use crate::{decide, observe};

/// After it has written the status, a reconcile starts over in place, up to this often. At the back
/// of the queue, its Secrets might have left the cache.
const ROUNDS: usize = 3;
/// A `caBundle` that names no object may concern any, so all are reconciled, at most this often.
const WEBHOOKS_INTERVAL: Duration = Duration::from_secs(1);

struct Context {
    caches: Arc<Caches>,
    cluster_domain: String,
    queue: WorkQueue,
}

pub async fn run(caches: Arc<Caches>, cluster_domain: String) {
    let manager = &caches.manager;
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        cluster_domain,
        queue: WorkQueue::new(manager, "TelemetryTLS"),
    });
    let objects = caches.telemetry.store.clone();
    let webhooks = caches
        .rollouts
        .as_ref()
        .map(|it| it.consumers.referrers.changes());
    caches
        .telemetry
        .controller(needs_reconcile)
        // A Secret, ConfigMap or Service that it has read, a consumer of one, or a probe's answer.
        .reconcile_on(manager.triggers().subscribe())
        .watches_shared_stream(caches.namespaces.touched_objects(), move |namespace| {
            namespaces::sources(&objects, &namespace)
        })
        .reconcile_all_on(caches.enabled_controllers.any_change())
        .reconcile_all_on(manager.forbidden_changes())
        .reconcile_all_on(throttled(
            stream::iter(webhooks).flatten(),
            WEBHOOKS_INTERVAL,
        ))
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            caches.forget(&deleted.erase().into());
        })
        .await;
}

/// Once this controller has reported, all that matters of the others' reports is the stage of a CA rotation.
fn needs_reconcile(change: &Change<TelemetryTLS>) -> bool {
    let (Some(old), Some(new)) = (&change.old, &change.new) else {
        return true;
    };
    metadata_differs(&**old, &**new)
        || decide::telemetry::ca_stage(old) != decide::telemetry::ca_stage(new)
        || (!change.is_own_write && own_part_differs(Component::CertRotation, &**old, &**new))
}

async fn reconcile(mut object: Arc<TelemetryTLS>, ctx: Arc<Context>) -> Result<Action, Error> {
    let caches = &ctx.caches;
    let is_unreported = object
        .status
        .as_ref()
        .is_none_or(|it| it.issuer.is_none() && it.conditions.is_empty());
    if is_unreported
        && caches.enabled().has(Component::TelemetryTls)
        && let Some(time) = caches.telemetry.debounce_new(&object)
    {
        return Ok(requeue_at(Some(time)));
    }
    for _ in 0..ROUNDS {
        if !object.is_managed() {
            caches.forget(&any_ref(&*object));
            return Ok(Action::await_change());
        }
        let action = round(&object, &ctx).await?;
        match caches.telemetry.store.get(&ObjectRef::from_obj(&*object)) {
            Some(latest)
                if own_part_differs(Component::CertRotation, &*object, &*latest)
                    && latest.metadata.resource_version != object.metadata.resource_version =>
            {
                object = latest
            }
            _ => return Ok(action),
        }
    }
    Ok(Action::requeue(Duration::ZERO))
}

fn error_policy(object: Arc<TelemetryTLS>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*object, error, object.expiry())
}

/// Validates, asks for what is due, rolls, and reports.
async fn round(object: &Arc<TelemetryTLS>, ctx: &Context) -> Result<Action, Error> {
    let caches = &ctx.caches;
    let reference = any_ref(&**object);
    let secrets = caches.secrets.reader(&reference);
    let bundles = caches
        .bundles
        .as_ref()
        .map(|bundles| bundles.reader(&reference));
    let targets = namespaces::targets(&caches.namespaces.store, object.namespace_name());
    let observed = observe::telemetry(
        &secrets,
        bundles.as_ref(),
        object.clone(),
        &targets,
        &ctx.cluster_domain,
    );
    let snapshot = match observed.await {
        Ok(snapshot) => snapshot,
        Err(error) => {
            if let Some(failure) = read_failure(CertificatesValid, &error) {
                let status = object.status.clone().unwrap_or_default();
                let others = [RotationOnSchedule, WorkloadsCurrent];
                // A refusal may last, and what was true before must not.
                let conditions = if error.is_over_limit() {
                    let unknown = |type_| {
                        DesiredCondition::new_unknown(type_, Validity::OverLimit, &failure.message)
                    };
                    others.map(unknown).into_iter().chain([failure]).collect()
                } else {
                    failure.with_existing(&status.conditions, object.metadata.generation, &others)
                };
                let fields = CertificateFields {
                    workloads: status.workloads,
                    verification: status.verification,
                    ..CertificateFields::new(status.certificates)
                };
                patch_status(caches, object, conditions, fields).await?;
            }
            return Err(error.into());
        }
    };
    let now = Timestamp::now();
    let mut decision = decide::telemetry::decide(&snapshot, now);
    // A refused request must not stop the rollout, nor the status that shows what is overdue.
    let requested = match decision.requests.first() {
        Some(request) => request_rotation(caches, object, request).await,
        None => Ok(()),
    };
    let status = object.status.as_ref();
    let owner = RolloutOwner {
        reference: &reference,
        event_target: object.object_ref(&()),
        rollout: &object.spec.rollout,
        namespace: object.namespace_name(),
        existing: status.and_then(|status| status.workloads.as_ref()),
        existing_verification: status.and_then(|status| status.verification.as_ref()),
        unreadable: snapshot.unreadable.clone(),
    };
    let reconciled = Reconciled {
        snapshot: &snapshot,
        secrets: &secrets,
    };
    let outcome = roll(caches, owner, Some(reconciled), &mut decision, now).await?;
    let result = outcome.result();
    let fields = CertificateFields {
        workloads: outcome.workloads,
        verification: outcome.verification,
        ..CertificateFields::new(decision.certificates)
    };
    patch_status(caches, object, decision.conditions, fields).await?;
    requested.and(result)
}

async fn request_rotation(
    caches: &Caches,
    object: &TelemetryTLS,
    request: &RotationRequest,
) -> Result<(), Error> {
    let RotationRequest {
        annotation,
        due,
        what,
    } = request;
    let patch = json!({"metadata": {
        "uid": object.metadata.uid,
        "resourceVersion": object.metadata.resource_version,
        "annotations": {*annotation: due},
    }});
    caches
        .telemetry
        .merge(&ObjectRef::from_obj(object), &patch)
        .await?;
    let event = Event::normal(
        RotationEvent::RotationRequested,
        format!("{what} is due, so {annotation} was set."),
    );
    caches
        .manager
        .recorder()
        .publish(event, object.object_ref(&()))
        .await;
    Ok(())
}

async fn patch_status(
    caches: &Caches,
    object: &TelemetryTLS,
    conditions: Vec<DesiredCondition>,
    fields: CertificateFields,
) -> Result<bool, Error> {
    caches.metrics.export(
        &any_ref(object),
        &fields.certificates,
        fields.workloads.as_ref(),
    );
    let patch = StatusPatch { conditions, fields };
    let enabled = caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::CertRotation,
            &enabled,
            latest,
            object.metadata.generation,
        )
    };
    Ok(caches.telemetry.apply_status(object, patches).await?)
}
