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
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use jiff::Timestamp;
use kube::runtime::controller::{self, Action, Config, Controller};
use kube::runtime::reflector::ObjectRef;

use self::turns::{Concurrency, Turns, namespace_of};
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

/// Cheap to clone.
#[derive(Clone)]
pub struct WorkQueue(Arc<Shared>);

struct Shared {
    /// The label in the metrics.
    kind: &'static str,
    manager: Manager,
    concurrency: Concurrency,
    turns: Mutex<Turns>,
    /// Tells the `Controller` whose turn it is.
    triggers: Triggers,
    threads: Slots,
    backoffs: Mutex<HashMap<AnyRef, Backoff>>,
    rates: Mutex<HashMap<AnyRef, Bucket>>,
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
        Self::with(manager, kind, CONCURRENCY)
    }

    /// For reconciles that mostly wait, and limit themselves.
    pub fn unlimited(manager: &Manager, kind: &'static str) -> Self {
        let concurrency = Concurrency {
            per_namespace: usize::MAX,
            shared: usize::MAX,
            total: usize::MAX,
        };
        Self::with(manager, kind, concurrency)
    }

    fn with(manager: &Manager, kind: &'static str, concurrency: Concurrency) -> Self {
        // The histogram is exported from the start, even where no object exists.
        let durations = &manager.process.metrics.durations;
        drop(durations.get_or_create(&[("kind", kind)]));
        Self(Arc::new(Shared {
            kind,
            manager: manager.clone(),
            concurrency,
            turns: Mutex::new(Turns::new(concurrency, Instant::now())),
            triggers: Triggers::default(),
            threads: Slots::new(1, THREADS),
            backoffs: Mutex::default(),
            rates: Mutex::default(),
        }))
    }

    /// For a reconcile whose remaining work is not urgent. If this returns true, it is to stop: others are waiting, and
    /// the object is reconciled again after them.
    pub fn postpone(&self, object: &AnyRef) -> bool {
        lock(&self.0.turns).postpone(object)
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
        let deadline = by.into_iter().chain(expiry).filter(|it| *it > now).min();
        let mut backoffs = lock(&self.0.backoffs);
        let backoff = backoffs.entry(any_ref(object)).or_default();
        requeue_at(Some(backoff.next(now, deadline)))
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
        next.iter().for_each(|it| self.0.triggers.send(it));
    }

    /// How long to wait, if the object is reconciled so often that something must be undoing our work.
    fn throttle(&self, object: &AnyRef) -> Duration {
        let now = Instant::now();
        let mut rates = lock(&self.0.rates);
        if rates.len() == rates.capacity() {
            rates.retain(|_, bucket| !bucket.is_full(now));
        }
        let bucket = rates.entry(object.clone()).or_default();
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
        let reconcile = large_reads::scope(reconcile).boxed();
        let result = worker::run(reconcile, &queue.0.threads, namespace).await;
        let durations = &queue.0.manager.process.metrics.durations;
        durations
            .get_or_create(&[("kind", queue.0.kind)])
            .observe(started.elapsed().as_secs_f64());
        let action = result.map_err(anyhow::Error::from)??;
        queue.count("ok");
        lock(&queue.0.backoffs).remove(object);
        Ok(action)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let next = lock(&self.queue.0.turns).finish(&self.object, Instant::now());
        next.iter().for_each(|it| self.queue.0.triggers.send(it));
    }
}
