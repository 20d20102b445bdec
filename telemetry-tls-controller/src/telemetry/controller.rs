//! The `Controller` of TelemetryTLS: its triggers, `reconcile` and `error_policy`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::Resource;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{
    AnyRef, CaMetrics, Change, ControllerExt, Error, Triggers, WorkQueue, any_ref, lock, throttled,
};
use shared_api::status::{IssuerFields, StatusPatch, metadata_differs, own_part_differs};
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Component, DesiredCondition, Event};
use tls_secrets::{Owner, namespaces};

use super::asked_for::AskedFor;
use super::decide::decide;
use super::observe::observe;
use super::orphans::Orphan;
use super::rsa_keys::RsaKeys;
use super::{spec, triggers};
use crate::caches::{Caches, Readers};
use crate::children::{Child, ChildKind};
use crate::cluster::Cluster;
use crate::write::{Histories, Writer, read_failure};

/// How many times one reconcile may observe, decide and write. A new object needs three rounds: one writes its CA, one
/// writes its leaves and bundles, and one finds nothing to do.
const ROUNDS: usize = 8;
/// The owner of a shared CA counts its users at most this often, since it looks at them all.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

struct Context {
    caches: Arc<Caches>,
    queue: WorkQueue,
    histories: Histories,
    /// The Events of each new object, which are published with its first status.
    first_events: Mutex<HashMap<AnyRef, Vec<Event>>>,
    rsa_keys: RsaKeys,
    ca_metrics: CaMetrics,
}

pub async fn run(caches: Arc<Caches>) {
    let manager = &caches.manager;
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        queue: WorkQueue::new(manager, "TelemetryTLS"),
        histories: Histories::default(),
        first_events: Mutex::default(),
        rsa_keys: RsaKeys::new(manager),
        ca_metrics: CaMetrics::register(manager),
    });
    let objects = caches.telemetry.store.clone();
    let store = objects.clone();
    let sender = manager.triggers().clone();
    let owned = caches.owned.clone();
    let counters = Triggers::default();
    let to_count = throttled(counters.subscribe(), COUNT_INTERVAL);
    caches.telemetry.on_change(move |change| {
        triggers::object_changed(&store, &owned.index(), &sender, change);
        triggers::users_changed(&store, &counters, change);
        true
    });
    caches
        .telemetry
        .controller(needs_reconcile)
        // These fire when something that the object has read or owns changes, when its RSA key is ready, and when the
        // owner or a member of its shared CA changes.
        .reconcile_on(manager.triggers().subscribe())
        .reconcile_on(to_count)
        .watches_shared_stream(caches.namespaces.touched_objects(), move |namespace| {
            namespaces::sources(&objects, &namespace)
        })
        .reconcile_all_on(caches.config_maps.any_change())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            forget(&ctx, deleted);
        })
        .await;
}

/// Whether a change needs a reconcile. What other controllers write in status matters only during a CA rotation.
fn needs_reconcile(change: &Change<TelemetryTLS>) -> bool {
    let (Some(old), Some(new)) = (&change.old, &change.new) else {
        return true;
    };
    let has_no_ca = new
        .status
        .as_ref()
        .is_none_or(|status| status.ca_rotation.is_none());
    has_no_ca
        || new.is_rotating()
        || metadata_differs(&**old, &**new)
        || (!change.is_own_write && own_part_differs(Component::TelemetryTls, &**old, &**new))
}

async fn reconcile(object: Arc<TelemetryTLS>, ctx: Arc<Context>) -> Result<Action, Error> {
    let reference = any_ref(&*object);
    let readers = ctx.caches.readers(&reference);
    let status = object.status.as_ref();
    let existing = status.map_or(&[][..], |status| &status.conditions);
    let last_fields = || IssuerFields::unchanged(&object, issuer::of(&object).name());
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    if let Some(conditions) = spec::refusal(&object, &ctx.caches.cluster_domain) {
        patch_status(&ctx, &object, conditions, last_fields()).await?;
        return Ok(Action::await_change());
    }

    if existing.is_empty() {
        assume_missing(&readers, &object);
    }
    let ca_secret = Child::ca_of(&ObjectRef::from_obj(&*object));
    let mut writer = Writer::new(
        &ctx.caches,
        &readers,
        &ctx.histories,
        &*object,
        existing.is_empty(),
    );
    writer.held_events = existing.is_empty().then(Vec::new);
    for _ in 0..ROUNDS {
        let mut snapshot = match observe(&readers, object.clone()).await {
            Ok(snapshot) => snapshot,
            Err(error) => {
                if let Some(issued) = read_failure(&ctx.caches, &*object, &error).await {
                    let conditions = spec::unread(&object, issued);
                    patch_status(&ctx, &object, conditions, last_fields()).await?;
                }
                return Err(error.into());
            }
        };
        if snapshot.orphans.iter().any(Orphan::is_unexamined) {
            ctx.caches.cleanup.add(ObjectRef::from_obj(&*object));
        }
        snapshot.is_ca_writable = !writer.has_failed(&ca_secret);
        ctx.rsa_keys
            .hand_out(&reference, &mut snapshot.entries)
            .map_err(anyhow::Error::from)?;
        let now = Timestamp::now();
        let mut plan = decide(&snapshot, now).map_err(anyhow::Error::from)?;
        ctx.rsa_keys.want(&reference, plan.rsa_keys);
        let had_writes = writer.write_all(plan.writes).await;
        if let Some(held) = writer.held_events.as_mut().filter(|it| !it.is_empty()) {
            lock(&ctx.first_events)
                .entry(reference.clone())
                .or_default()
                .append(held);
        }
        if !had_writes? {
            let result = writer.finish(&mut plan.conditions, plan.requeue_at);
            // Pods wait for their Secrets, and none for a new object's status. But a stage may wait for that status, and
            // a hub's stage knows of an object only by it.
            let is_awaited = plan.fields.shared_ca.is_some() || snapshot.offer.hub.is_some();
            if existing.is_empty()
                && result.is_ok()
                && !is_awaited
                && ctx.queue.should_postpone(&reference)
            {
                let (alive, object) = (Arc::downgrade(&ctx), object.clone());
                ctx.queue
                    .postpone(&reference, async move || match alive.upgrade() {
                        Some(ctx) => {
                            patch_status(&ctx, &object, plan.conditions, plan.fields).await
                        }
                        None => Ok(()),
                    });
            } else {
                patch_status(&ctx, &object, plan.conditions, plan.fields).await?;
            }
            return result;
        }
    }
    Err(Error::Incomplete { by: None })
}

/// Marks a new object's children as missing. They are about to be created, so reading each first would waste a request.
fn assume_missing(readers: &Readers<'_>, object: &TelemetryTLS) {
    let children = AskedFor::by(object, readers).children;
    if children.iter().any(|it| readers.index().get(it).is_some()) {
        return;
    }
    // Under any other issuer a leaf may not be written, and then no conflict would show that its name is taken.
    let makes_own_ca = issuer::of(object).rotation_refusal().is_none();
    let ca = Child::ca_of(&ObjectRef::from_obj(object));
    for child in children {
        let Child {
            namespace, name, ..
        } = &child;
        match child.kind {
            ChildKind::Secret if makes_own_ca || child == ca => {
                readers.secrets.assume_missing(namespace, name)
            }
            ChildKind::ConfigMap => readers.config_maps.assume_missing(namespace, name),
            ChildKind::Secret | ChildKind::Certificate => {}
        }
    }
}

fn error_policy(object: Arc<TelemetryTLS>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*object, error, object.expiry())
}

async fn patch_status(
    ctx: &Context,
    object: &TelemetryTLS,
    conditions: Vec<DesiredCondition>,
    fields: IssuerFields,
) -> Result<(), Error> {
    let events = lock(&ctx.first_events).remove(&any_ref(object));
    for event in events.into_iter().flatten() {
        let recorder = ctx.caches.manager.recorder();
        recorder.publish(event, object.object_ref(&())).await;
    }
    let reference = ObjectRef::from_obj(object);
    ctx.ca_metrics
        .export(&reference, fields.ca_rotation.as_ref());
    let patch = StatusPatch { conditions, fields };
    let enabled = ctx.caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::TelemetryTls,
            &enabled,
            latest,
            object.metadata.generation,
        )
    };
    ctx.caches.telemetry.apply_status(object, patches).await?;
    Ok(())
}

fn forget(ctx: &Context, deleted: ObjectRef<TelemetryTLS>) {
    let namespace = deleted.namespace.as_deref().unwrap_or_default();
    lock(&ctx.histories).remove(&Owner::named::<TelemetryTLS>(namespace, &deleted.name).id);
    ctx.ca_metrics.export(&deleted, None);
    ctx.caches.cleanup.add(deleted.clone());
    let deleted = deleted.erase().into();
    lock(&ctx.first_events).remove(&deleted);
    ctx.rsa_keys.want(&deleted, Vec::new());
    ctx.caches.forget(&deleted);
}
