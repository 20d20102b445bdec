//! The work queue of one `Controller`: namespaces take turns, and an object backs off after an error.
//!
//! kube's `Controller` starts reconciles in no order of ours. So one whose turn it is not returns at once, and is
//! triggered again when it is.

#[cfg(test)]
mod tests;
mod turns;
mod worker;

use std::collections::HashMap;
use std::future::ready;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use jiff::Timestamp;
use kube::runtime::controller::{self, Action, Config, Controller};
use kube::runtime::reflector::ObjectRef;

use self::turns::{Concurrency, Next, Turns, namespace_of};
use crate::{
    AnyRef, Backoff, Bucket, Error, Kind, Manager, RateLimit, Slots, Triggers, any_ref,
    large_reads, lock, requeue_at,
};

const CONCURRENCY: Concurrency = Concurrency {
    per_namespace: 8,
    shared: 16,
    total: 64,
};
/// How many namespaces compute at once. Each has one thread, and the kernel shares the cores between them.
const THREADS: usize = 16;

/// One object may have a burst of 100 reconciles, and then ten a second.
const RECONCILE_RATE: RateLimit = RateLimit {
    interval: Duration::from_millis(100),
    burst: 100,
};

type Reconcile = BoxFuture<'static, Result<Action, Error>>;
type Postponed = Box<dyn FnOnce() -> BoxFuture<'static, Result<(), Error>> + Send>;

/// Cheap to clone.
#[derive(Clone)]
pub struct WorkQueue(Arc<Shared>);

struct Shared {
    /// The label in the metrics.
    kind: &'static str,
    manager: Manager,
    concurrency: Concurrency,
    /// Whether a reconcile that reads much waits for others that do.
    bounds_reads: bool,
    turns: Mutex<Turns<Postponed>>,
    /// Tells the `Controller` whose turn it is.
    triggers: Triggers,
    threads: Slots,
    backoffs: Mutex<HashMap<AnyRef, Backoff>>,
    /// By a hash of the object, which takes far less memory.
    rates: Mutex<HashMap<u64, Bucket>>,
}

/// Runs a `Controller` on a [`WorkQueue`].
pub trait ControllerExt<K: Kind> {
    /// As `Controller::run`, but its items are the objects that have been deleted.
    fn run_on<C, F>(
        self,
        queue: &WorkQueue,
        reconcile: fn(Arc<K>, Arc<C>) -> F,
        error_policy: fn(Arc<K>, &Error, Arc<C>) -> Action,
        ctx: Arc<C>,
    ) -> impl Stream<Item = ObjectRef<K>>
    where
        F: Future<Output = Result<Action, Error>> + Send + 'static;
}

impl<K: Kind> ControllerExt<K> for Controller<K> {
    fn run_on<C, F>(
        self,
        queue: &WorkQueue,
        reconcile: fn(Arc<K>, Arc<C>) -> F,
        error_policy: fn(Arc<K>, &Error, Arc<C>) -> Action,
        ctx: Arc<C>,
    ) -> impl Stream<Item = ObjectRef<K>>
    where
        F: Future<Output = Result<Action, Error>> + Send + 'static,
    {
        let in_turn = move |object: Arc<K>, ctx| match queue.start(any_ref(&*object)) {
            Some(turn) => turn.run(reconcile(object, ctx).boxed()).boxed(),
            None => ready(Ok(Action::await_change())).boxed(),
        };
        // The rest of kube's slots are for the reconciles that return at once.
        let slots = queue.0.concurrency.total.saturating_mul(2);
        self.reconcile_on(queue.0.triggers.subscribe())
            .with_config(Config::default().concurrency(slots.try_into().unwrap_or(u16::MAX)))
            .run(in_turn, error_policy, ctx)
            .filter_map(|result| {
                // `backoff` has logged any other error.
                let Err(controller::Error::ObjectNotFound(deleted)) = result else {
                    return ready(None);
                };
                queue.forget(&Arc::new(*deleted.clone()));
                ready(Some(deleted.into_kind_unchecked(())))
            })
    }
}

impl WorkQueue {
    /// `kind` is the label in the metrics.
    pub fn new(manager: &Manager, kind: &'static str) -> Self {
        Self::with(manager, kind, CONCURRENCY, true)
    }

    /// For reconciles that keep little of what they read. That many run at once.
    pub fn with_slots(manager: &Manager, kind: &'static str, slots: usize) -> Self {
        let concurrency = Concurrency {
            per_namespace: slots,
            shared: slots,
            total: slots,
        };
        Self::with(manager, kind, concurrency, false)
    }

    fn with(
        manager: &Manager,
        kind: &'static str,
        concurrency: Concurrency,
        bounds_reads: bool,
    ) -> Self {
        // The histogram is exported from the start, even where no object exists.
        let durations = &manager.process.metrics.durations;
        drop(durations.get_or_create(&[("kind", kind)]));
        Self(Arc::new(Shared {
            kind,
            manager: manager.clone(),
            concurrency,
            bounds_reads,
            turns: Mutex::new(Turns::new(concurrency, Instant::now())),
            triggers: Triggers::default(),
            threads: Slots::new(1, THREADS),
            backoffs: Mutex::default(),
            rates: Mutex::default(),
        }))
    }

    /// Whether other objects wait for the slot of this one's reconcile. After a failure nothing is postponed, so that
    /// the next one backs off.
    pub fn should_postpone(&self, object: &AnyRef) -> bool {
        let has_failed = lock(&self.0.backoffs).contains_key(object);
        !has_failed && lock(&self.0.turns).is_busy(object)
    }

    /// Has the last step of a reconcile done once no object waits. It is dropped if the object is triggered before
    /// that. If it fails, the object is reconciled again.
    pub fn postpone<F>(&self, object: &AnyRef, work: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        lock(&self.0.turns).postpone(object, Box::new(|| work().boxed()));
    }

    /// The body of an `error_policy`. Retries come faster as `expiry` nears.
    pub fn backoff<K: Kind>(&self, object: &K, error: &Error, expiry: Option<Timestamp>) -> Action {
        let (result, by) = match error {
            Error::Incomplete { by } => ("retry", *by),
            Error::Api(error) if error.is_conflict() => {
                tracing::debug!("{error}");
                ("conflict", None)
            }
            _ => {
                tracing::warn!("{error:#}");
                ("error", None)
            }
        };
        self.count(result);
        if matches!(error, Error::Api(error) if error.is_over_limit()) {
            return Action::await_change();
        }
        let now = Timestamp::now();

        let mut backoffs = lock(&self.0.backoffs);
        let backoff = backoffs.entry(any_ref(object)).or_default();
        requeue_at(Some(backoff.next_by(now, by, expiry)))
    }

    fn start(&self, object: AnyRef) -> Option<Turn> {
        let may_start = lock(&self.0.turns).start(&object);
        may_start.then(|| Turn {
            queue: self.clone(),
            object,
        })
    }

    fn forget(&self, deleted: &AnyRef) {
        lock(&self.0.backoffs).remove(deleted);
        let next = lock(&self.0.turns).cancel(deleted, Instant::now());
        self.begin(next);
    }

    fn begin(&self, turns: Vec<Next<Postponed>>) {
        for (object, work) in turns {
            let Some(work) = work else {
                self.0.triggers.send(&object);
                continue;
            };
            let queue = self.clone();
            let turn = Turn { queue, object };
            self.0.manager.spawn(turn.run_postponed(work));
        }
    }

    /// How long to wait, if the object is reconciled so often that something must be undoing our work.
    fn throttle(&self, object: &AnyRef) -> Duration {
        let now = Instant::now();
        let mut rates = lock(&self.0.rates);
        if rates.len() == rates.capacity() {
            rates.retain(|_, bucket| !bucket.is_full(now));
        }
        let key = rates.hasher().hash_one(object);
        let bucket = rates.entry(key).or_default();
        bucket.reserve(RECONCILE_RATE, now)
    }

    fn count(&self, result: &'static str) {
        let reconciles = &self.0.manager.process.metrics.reconciles;
        reconciles
            .get_or_create(&[("kind", self.0.kind), ("result", result)])
            .inc();
    }
}

/// An object's turn, which ends when this is dropped.
struct Turn {
    queue: WorkQueue,
    object: AnyRef,
}

impl Turn {
    async fn run(self, reconcile: Reconcile) -> Result<Action, Error> {
        let Self { queue, object } = &self;
        let wait = queue.throttle(object);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let started = Instant::now();
        let namespace = namespace_of(object);
        let reconcile = match queue.0.bounds_reads {
            true => large_reads::scope(reconcile).boxed(),
            false => reconcile,
        };
        let result = worker::run(reconcile, &queue.0.threads, namespace).await;
        let durations = &queue.0.manager.process.metrics.durations;
        durations
            .get_or_create(&[("kind", queue.0.kind)])
            .observe(started.elapsed().as_secs_f64());
        let action = result??;
        queue.count("ok");
        lock(&queue.0.backoffs).remove(object);
        Ok(action)
    }

    async fn run_postponed(self, work: Postponed) {
        if let Err(error) = work().await {
            tracing::warn!("{error:#}");
            let Self { queue, object } = &self;
            queue.count("error");
            lock(&queue.0.backoffs).entry(object.clone()).or_default();
            queue.0.triggers.send(object);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let next = lock(&self.queue.0.turns).finish(&self.object, Instant::now());
        self.queue.begin(next);
    }
}
