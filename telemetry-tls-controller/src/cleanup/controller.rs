//! The `Controller` of the clean-up. One reconcile serves all the queued owners of one namespace, so that it is listed
//! once however many objects were pruned from it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{
    AnyRef, ApiError, Backoff, Change, ControllerExt, Error, Singleton, WorkQueue, any_ref, lock,
    requeue_at,
};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Event, earliest_after};

use super::act;
use super::decide::{Plan, decide};
use super::known::{KnownUsers, Lists};
use super::metrics::Metrics;
use super::observe::{Neighbours, Snapshot, observe, restored_at};
use super::users::Finder;
use crate::caches::Caches;
use crate::ingress::late_secrets::{self, LateSecrets};

/// Only the users that were found are watched, so new ones are looked for this often.
const RELIST: SignedDuration = SignedDuration::from_hours(1);
/// With this as the deadline of a backoff, an owner is tried again at least every 30 seconds.
const RETRY_HORIZON: SignedDuration = SignedDuration::from_mins(2);

/// How many namespaces are cleaned up at once. Each may hold a page of pods.
const CONCURRENCY: usize = 8;

type Owner = ObjectRef<TelemetryTLS>;

struct Context {
    caches: Arc<Caches>,
    queue: WorkQueue,
    finder: Finder,
    late_secrets: LateSecrets,
    /// What each object was when it was deleted, until its children have that on record.
    deleted: Mutex<HashMap<Owner, Arc<TelemetryTLS>>>,
    /// The owners with an orphan that some other TelemetryTLS asks for or names.
    awaiting_objects: Mutex<HashSet<Owner>>,
    metrics: Metrics,
    /// By namespace. A reconcile takes its own out while it runs.
    states: Mutex<HashMap<String, HashMap<Owner, State>>>,
}

/// What is remembered of an owner that has orphans.
#[derive(Default)]
struct State {
    users: KnownUsers,
    requeue_at: Option<Timestamp>,
    backoff: Backoff,
    /// The messages of the `UseUnknown` Events that have been published.
    told: BTreeSet<String>,
}

impl State {
    fn retry_soon(&mut self) {
        let now = Timestamp::now();
        self.requeue_at = Some(self.backoff.next(now, now.checked_add(RETRY_HORIZON).ok()));
    }

    fn write_failed(&mut self, error: &ApiError) {
        match error.is_conflict() {
            true => tracing::debug!("{error}"),
            false => tracing::warn!("{error}"),
        }
        self.requeue_at = Some(self.backoff.next(Timestamp::now(), None));
    }
}

pub async fn run(caches: Arc<Caches>) {
    let manager = caches.manager.clone();
    let ctx = Arc::new(Context {
        queue: WorkQueue::with_slots(&manager, "Cleanup", CONCURRENCY),
        finder: Finder::new(&manager),
        late_secrets: LateSecrets::start(&caches),
        deleted: Mutex::default(),
        awaiting_objects: Mutex::default(),
        metrics: Metrics::register(&manager),
        states: Default::default(),
        caches,
    });
    let alive = Arc::downgrade(&ctx);
    ctx.caches
        .telemetry
        .on_change(move |change| alive.upgrade().map(|ctx| ctx.on_change(change)).is_some());
    ctx.caches
        .cleanup
        .controller()
        .reconcile_on(manager.triggers().subscribe())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |_| {})
        .await;
}

async fn reconcile(singleton: Arc<Singleton>, ctx: Arc<Context>) -> Result<Action, Error> {
    let caches = &ctx.caches;
    let namespace = singleton.name_any();
    let mut states = lock(&ctx.states).remove(&namespace).unwrap_or_default();
    let mut owners = caches.cleanup.take(&namespace);
    let started = Timestamp::now();
    for (owner, state) in states.iter_mut() {
        if state.requeue_at.take_if(|time| *time <= started).is_some() {
            state.users = KnownUsers::default();
            owners.insert(owner.clone());
        }
    }

    let mut snapshots = Vec::new();
    let mut lists = Lists::default();
    let mut neighbours = Neighbours::default();
    for owner in owners {
        let mut state = states.remove(&owner).unwrap_or_default();
        match ctx.prepare(&owner, &mut state, &mut neighbours).await {
            Some(snapshot) => {
                lists.add(&snapshot, &mut state.users);
                snapshots.push((snapshot, state));
            }
            None if state.requeue_at.is_some() => drop(states.insert(owner, state)),
            None => {
                ctx.metrics.export(&owner, &Plan::default());
                caches.forget(&reader_of(&owner));
            }
        }
    }
    let listed = lists.make(&ctx.finder).await;
    for (mut snapshot, mut state) in snapshots {
        state
            .users
            .update(&listed, &mut snapshot, caches, &ctx.finder);
        if let Err(error) = ctx.clean_up(&mut snapshot, &mut state).await {
            state.write_failed(&error);
        }
        states.insert(snapshot.owner, state);
    }

    let next = states.values().filter_map(|it| it.requeue_at).min();
    let late = ctx.late_secrets.of(&namespace);
    if !states.is_empty() {
        lock(&ctx.states).insert(namespace, states);
    } else if late.is_empty() {
        caches.cleanup.finish(&namespace);
    }
    let readers = caches.readers(&any_ref(&*singleton));
    if let Err(error) = late_secrets::delete(caches, &readers, &late).await {
        tracing::warn!("{error}");
        return Err(Error::Incomplete { by: next });
    }
    Ok(requeue_at(next))
}

fn error_policy(singleton: Arc<Singleton>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*singleton, error, None)
}

impl Context {
    fn on_change(&self, Change { old, new, .. }: &Change<TelemetryTLS>) {
        let Some(object) = new.as_ref().or(old.as_ref()) else {
            return;
        };
        let owner = ObjectRef::from_obj(&**object);
        let version = |it: &Option<Arc<TelemetryTLS>>| {
            it.as_ref().map(|it| (it.uid(), it.metadata.generation))
        };
        let has_new_spec = version(old) != version(new);
        if has_new_spec {
            match new {
                Some(_) => lock(&self.deleted).remove(&owner),
                None => lock(&self.deleted).insert(owner.clone(), object.clone()),
            };
            for other in lock(&self.awaiting_objects).drain() {
                self.caches.cleanup.add(other);
            }
        }
        if has_new_spec || object.has_consumers() {
            self.caches.cleanup.add(owner);
        }
    }

    /// Observes one owner, and has its children record its spec at once. `None` if it has no orphan, or if `state` has
    /// been given a time to try again.
    async fn prepare(
        &self,
        owner: &Owner,
        state: &mut State,
        neighbours: &mut Neighbours,
    ) -> Option<Snapshot> {
        state.requeue_at = None;
        let deleted = lock(&self.deleted).get(owner).cloned();
        let readers = self.caches.readers(&reader_of(owner));
        let mut snapshot = match observe(&readers, neighbours, owner, deleted.clone()).await {
            Ok(snapshot) => snapshot,
            Err(error) => {
                tracing::warn!("{error}");
                if !error.is_transient() && self.caches.telemetry.store.get(owner).is_none() {
                    let message = format!("Nothing that it left is deleted. {}", error.summary());
                    let event = Event::warning(IssuingEvent::UseUnknown, message);
                    self.tell_once(state, event, owner.clone().into()).await;
                }
                state.retry_soon();
                return None;
            }
        };
        // The object has been deleted meanwhile, and is queued again with what it was.
        if deleted.is_none() && lock(&self.deleted).contains_key(owner) {
            state.retry_soon();
            return None;
        }
        if let Some(snapshot) = &mut snapshot
            && let Err(error) = act::record(&readers, snapshot).await
        {
            state.write_failed(&error);
            return None;
        }
        let mut all_deleted = lock(&self.deleted);
        if all_deleted.get(owner).map(|it| it.uid()) == deleted.map(|it| it.uid()) {
            all_deleted.remove(owner);
        }
        let snapshot = snapshot.filter(|it| !it.orphans.is_empty() || !it.taken_over.is_empty())?;
        if snapshot
            .orphans
            .values()
            .any(|it| it.is_asked_for || !it.users.is_empty())
        {
            lock(&self.awaiting_objects).insert(owner.clone());
        }
        Some(snapshot)
    }

    /// For a snapshot that has all its users.
    async fn clean_up(&self, snapshot: &mut Snapshot, state: &mut State) -> Result<(), ApiError> {
        let readers = self.caches.readers(&reader_of(&snapshot.owner));
        act::record(&readers, snapshot).await?;
        if snapshot.object.is_none() {
            for (child, orphan) in snapshot
                .orphans
                .iter_mut()
                .filter(|(_, it)| it.users.is_empty())
            {
                orphan.restored_at =
                    restored_at(&orphan.metadata, &readers.managed_fields(child).await);
            }
        }
        let now = Timestamp::now();
        let plan = decide(snapshot, now);
        self.metrics.export(&snapshot.owner, &plan);
        let times = plan.requeue_times.iter().copied();
        state.requeue_at = earliest_after(now, times.chain(now.checked_add(RELIST).ok()));

        if !plan.deletions().all(|child| state.users.is_fresh(child)) {
            plan.deletions().for_each(|child| state.users.forget(child));
            self.caches.cleanup.add(snapshot.owner.clone());
            return Ok(());
        }
        act::write_all(&self.caches, &readers, snapshot, plan.writes).await?;
        if plan.unknown.is_empty() {
            state.backoff = Backoff::default();
            state.told.clear();
        } else {
            state.retry_soon();
        }
        for (child, event) in plan.unknown {
            self.tell_once(state, event, act::reference(snapshot, &child))
                .await;
        }
        Ok(())
    }

    async fn tell_once(&self, state: &mut State, event: Event, object: ObjectReference) {
        if state.told.insert(event.message.clone()) {
            self.caches.manager.recorder().publish(event, object).await;
        }
    }
}

/// Stands for the owner in the caches. Its kind has no `Controller`, since the owner index says when to look again.
fn reader_of(owner: &Owner) -> AnyRef {
    let mut reference = owner.clone().erase();
    reference.dyntype.kind = "Cleanup".into();
    reference.into()
}
