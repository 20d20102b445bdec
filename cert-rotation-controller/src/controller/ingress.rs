//! The `Controller` of IngressTLS: its triggers, `reconcile` and `error_policy`.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::controller::Action;
use operator::{ControllerExt, Error, WorkQueue, any_ref, requeue_at};
use shared_api::ConditionType::{CertificatesValid, RotationOnSchedule};
use shared_api::ingress::IngressTLS;
use shared_api::status::{CertificateFields, StatusPatch};
use shared_api::workloads::CertificateStatus;
use shared_api::{Component, DesiredCondition, earliest_after};

use super::read_failure;
use crate::caches::Caches;
use crate::{decide, observe};

struct Context {
    caches: Arc<Caches>,
    queue: WorkQueue,
}

pub async fn run(caches: Arc<Caches>) {
    let manager = &caches.manager;
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        queue: WorkQueue::new(manager, "IngressTLS"),
    });
    caches
        .ingress
        .controller(|_| true)
        // The Secret that it has read.
        .reconcile_on(manager.triggers().subscribe())
        .reconcile_all_on(caches.enabled_controllers.any_change())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            caches.forget(&deleted.erase().into());
        })
        .await;
}

async fn reconcile(object: Arc<IngressTLS>, ctx: Arc<Context>) -> Result<Action, Error> {
    let secrets = ctx.caches.secrets.reader(&any_ref(&*object));
    let secret = match observe::read(&secrets, object.namespace_name(), &object.secret_name()).await
    {
        Ok(secret) => secret,
        Err(error) => {
            if let Some(failure) = read_failure(CertificatesValid, &error) {
                let status = object.status.clone().unwrap_or_default();
                let conditions = failure.with_existing(
                    &status.conditions,
                    object.metadata.generation,
                    &[RotationOnSchedule],
                );
                patch_status(&ctx.caches, &object, conditions, status.certificates).await?;
            }
            return Err(error.into());
        }
    };
    let now = Timestamp::now();
    let decision = decide::ingress::decide(&object, &secret, now);
    patch_status(
        &ctx.caches,
        &object,
        decision.conditions,
        decision.certificates,
    )
    .await?;
    Ok(requeue_at(earliest_after(now, decision.requeue_times)))
}

fn error_policy(object: Arc<IngressTLS>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*object, error, object.expiry())
}

async fn patch_status(
    caches: &Caches,
    object: &IngressTLS,
    conditions: Vec<DesiredCondition>,
    certificates: Vec<CertificateStatus>,
) -> Result<bool, Error> {
    caches.metrics.export(&any_ref(object), &certificates, None);
    let patch = StatusPatch {
        conditions,
        fields: CertificateFields::new(certificates),
    };
    let enabled = caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::CertRotation,
            &enabled,
            latest,
            object.metadata.generation,
        )
    };
    Ok(caches.ingress.apply_status(object, patches).await?)
}
