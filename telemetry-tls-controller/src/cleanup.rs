//! Deletes what a deleted object left behind, where the garbage collector can't: copies in other
//! namespaces, and a Secret that cert-manager wrote at the last moment.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::Api;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{ApiError, ApiExt, Error, Guard, Retries, Singleton, any_ref, lock, requeue_at};
use shared_api::ingress::IngressTLS;
use shared_api::names::annotation;
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Component, earliest_after};
use tls_secrets::Owner;

use crate::caches::{Caches, Readers};
use crate::ingress::leftovers;
use crate::owned::ChildKind;

/// How long a copy that someone else created is kept without its owner. A restore brings Secrets
/// back before their objects.
const RESTORE_GRACE: SignedDuration = SignedDuration::from_mins(10);
/// How long after an IngressTLS's deletion cert-manager may still finish an issuance for it.
const LATE_ISSUANCE: SignedDuration = SignedDuration::from_mins(10);

struct Context {
    caches: Arc<Caches>,
    retries: Retries<Singleton>,
    /// The IngressTLS objects that we saw deleted, and until when each is looked after. One that we
    /// never saw may be on its way back from a backup.
    deleted: Arc<Mutex<HashMap<ObjectRef<IngressTLS>, Timestamp>>>,
}

/// Asks for a clean-up, after an object turned out to be missing.
pub fn request(caches: &Caches) {
    let singleton = ObjectRef::<Singleton>::new(caches.manager.namespace());
    caches.manager.triggers().send(&singleton.erase().into());
}

pub async fn run(caches: Arc<Caches>) {
    let manager = caches.manager.clone();
    let ctx = Arc::new(Context {
        caches,
        retries: Retries::new(&manager, "Cleanup"),
        deleted: Arc::default(),
    });
    if let Some(ingress) = &ctx.caches.ingress {
        let deleted = ctx.deleted.clone();
        ingress.on_change(move |change| {
            let Some(object) = change.new.as_ref().or(change.old.as_ref()) else {
                return true;
            };
            let reference = ObjectRef::from_obj(&**object);
            let until = Timestamp::now()
                .checked_add(LATE_ISSUANCE)
                .unwrap_or_default();
            match change.new.is_none() || object.metadata.deletion_timestamp.is_some() {
                true => lock(&deleted).insert(reference, until),
                false => lock(&deleted).remove(&reference),
            };
            true
        });
    }
    Singleton::controller(manager.namespace())
        .reconcile_on(manager.triggers().subscribe())
        .run(reconcile, error_policy, ctx.clone())
        .for_each(async |result| drop(ctx.retries.record_and_take_deleted(result)))
        .await;
}

async fn reconcile(singleton: Arc<Singleton>, ctx: Arc<Context>) -> Result<Action, Error> {
    let _timer = ctx.retries.throttle_and_time(&singleton).await;
    let caches = &ctx.caches;
    let readers = caches.readers(&any_ref(&*singleton));
    let now = Timestamp::now();
    let mut requeue_times = Vec::new();
    let mut errors = Vec::new();
    for object in caches.owned.owners::<TelemetryTLS>() {
        if caches.telemetry.store.get(&object).is_none() {
            errors.extend(
                delete_copies(caches, &readers, &object, &mut requeue_times)
                    .await
                    .err(),
            );
        }
    }
    lock(&ctx.deleted).retain(|_, until| now < *until);
    let deleted = lock(&ctx.deleted).clone();
    for (object, until) in deleted {
        errors.extend(delete_late_secret(caches, &readers, &object).await.err());
        requeue_times.push(until);
    }
    let next = earliest_after(now, requeue_times);
    let Some(error) = errors.first() else {
        return Ok(requeue_at(next));
    };
    tracing::warn!("{error}");
    Err(Error::Incomplete { by: next })
}

fn error_policy(singleton: Arc<Singleton>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.retries.backoff(&singleton, error, None)
}

async fn delete_copies(
    caches: &Caches,
    readers: &Readers<'_>,
    object: &ObjectRef<TelemetryTLS>,
    requeue_times: &mut Vec<Timestamp>,
) -> Result<(), ApiError> {
    let namespace = object.namespace.as_deref().unwrap_or_default();
    let owner = Owner::named::<TelemetryTLS>(namespace, &object.name);
    let mut copies = Vec::new();
    for child in caches.owned.children(&owner) {
        if child.namespace != namespace
            && caches.manager.serves(namespace)
            && let Some(meta) = readers.metadata(&child).await?
            && owner.wrote(&meta)
            && !meta
                .annotations
                .iter()
                .any(|it| it.contains_key(annotation::RETAIN))
        {
            copies.push((child, meta));
        }
    }
    // The store also lacks an object that can't be parsed, or whose namespace can't be read.
    let objects = Api::<Guard<TelemetryTLS>>::namespaced(caches.manager.client(), namespace);
    if copies.is_empty() || objects.read(&object.name).await?.is_some() {
        return Ok(());
    }
    for (child, meta) in copies {
        let created = meta
            .creation_timestamp
            .as_ref()
            .map_or(Timestamp::now(), |time| time.0);
        let kept_until = created.checked_add(RESTORE_GRACE).unwrap_or(created);
        if Timestamp::now() < kept_until
            && is_restored(created, &readers.managed_fields(&child).await)
        {
            requeue_times.push(kept_until);
        } else {
            readers.delete(child.kind, &meta).await?;
        }
    }
    Ok(())
}

/// Whether someone else created a copy. A backup may bring our entry back, with its old time. The
/// API server takes the time of a create's entry just before the creation timestamp.
fn is_restored(created: Timestamp, managers: &[ManagedFieldsEntry]) -> bool {
    let is_ours =
        |it: &&ManagedFieldsEntry| it.manager.as_deref() == Some(Component::TelemetryTls.manager());
    let mut times = managers
        .iter()
        .filter(is_ours)
        .filter_map(|it| it.time.as_ref());
    !times.any(|time| created.duration_since(time.0) <= SignedDuration::from_secs(1))
}

/// The garbage collector deletes a Certificate and its Secret in any order, so cert-manager may
/// write the Secret once more.
async fn delete_late_secret(
    caches: &Caches,
    readers: &Readers<'_>,
    object: &ObjectRef<IngressTLS>,
) -> Result<(), ApiError> {
    let namespace = object.namespace.as_deref().unwrap_or_default();
    let owner = Owner::named::<IngressTLS>(namespace, &object.name);
    for leftover in leftovers::find(caches, readers, &owner, namespace, None).await? {
        if let Some(secret) = leftover.unadopted_secret(&owner) {
            readers.delete(ChildKind::Secret, secret).await?;
        }
    }
    Ok(())
}
