//! When an object is reconciled again: at a time, after an error, or too often.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use tokio::time::Instant;

use crate::{ApiError, Bucket, Kind, Manager, RateLimit, lock};

const FIRST_BACKOFF: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

/// One object may have a burst of 100 reconciles, and then ten a second.
const RECONCILE_RATE: RateLimit = RateLimit {
    interval: Duration::from_millis(100),
    burst: 100,
};

/// Why a reconcile is to be retried. Wrong input is no error: it waits for an edit.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The log or the status has the cause already. The retry comes no later than `by`.
    #[error("not all of it could be done")]
    Incomplete { by: Option<Timestamp> },
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// A requeue at that time by the wall clock, if there is one.
pub fn requeue_at(time: Option<Timestamp>) -> Action {
    let Some(time) = time else {
        return Action::await_change();
    };
    Action::requeue(
        time.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default(),
    )
}

/// Spaces out the retries of one thing.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and says when to try again. The wait doubles up to 5 minutes, with jitter.
    /// It is at most a quarter of the time to `deadline`, so that tries come faster as that nears.
    pub fn next(&mut self, now: Timestamp, deadline: Option<Timestamp>) -> Timestamp {
        let mut wait = (FIRST_BACKOFF * (1 << self.failures.min(10))).min(LONGEST_BACKOFF);
        self.failures = self.failures.saturating_add(1);
        if let Some(deadline) = deadline.filter(|deadline| *deadline > now) {
            let left = deadline.duration_since(now);
            wait = wait.min((left / 4).max(FIRST_BACKOFF)).min(left);
        }
        now.checked_add(wait.mul_f64(0.75 + fastrand::f64() / 4.0))
            .unwrap_or(now)
    }
}

/// Holds back calls to a server after a failure, however often a watch triggers the caller. `T` is
/// what the failure said.
pub struct CallBackoff<T> {
    backoff: Backoff,
    last: Option<(String, T, Timestamp)>,
}

impl<T> Default for CallBackoff<T> {
    fn default() -> Self {
        Self {
            backoff: Backoff::default(),
            last: None,
        }
    }
}

impl<T> CallBackoff<T> {
    /// The last failure with these inputs, and when to try again. Other inputs may be tried at once.
    pub fn failure(&self, input_hash: &str) -> Option<(&T, Timestamp)> {
        let (last_hash, failure, until) = self.last.as_ref()?;
        (last_hash == input_hash).then_some((failure, *until))
    }

    /// Counts a failure. The server's `Retry-After` counts up to half the time to the deadline.
    pub fn fail(
        &mut self,
        input_hash: &str,
        failure: T,
        retry_after: Option<SignedDuration>,
        deadline: Option<Timestamp>,
    ) {
        if self.failure(input_hash).is_none() {
            self.backoff = Backoff::default();
        }
        let now = Timestamp::now();
        let limit = match deadline.filter(|deadline| *deadline > now) {
            Some(deadline) => deadline.duration_since(now) / 2,
            None => SignedDuration::from_hours(1),
        };
        let asked = now
            .checked_add(retry_after.unwrap_or_default().min(limit))
            .unwrap_or(now);
        self.last = Some((
            input_hash.into(),
            failure,
            self.backoff.next(now, deadline).max(asked),
        ));
    }
}

/// The backoff and the rate limit of each object of one `Controller`, and its metrics.
pub struct Retries<K: Kind> {
    kind: &'static str,
    manager: Manager,
    backoffs: Mutex<HashMap<ObjectRef<K>, Backoff>>,
    rates: Mutex<HashMap<ObjectRef<K>, Bucket>>,
}

impl<K: Kind> Retries<K> {
    /// `kind` is the label in the metrics.
    pub fn new(manager: &Manager, kind: &'static str) -> Self {
        // The histogram is exported from the start, even where no object exists.
        let durations = &manager.process.metrics.durations;
        drop(durations.get_or_create(&[("kind", kind)]));
        Self {
            kind,
            manager: manager.clone(),
            backoffs: Mutex::default(),
            rates: Mutex::default(),
        }
    }

    /// Call it first in `reconcile`, and keep what it returns, which times the reconcile. It waits
    /// if the object is reconciled so often that something must be undoing our work.
    pub async fn throttle_and_time(&self, object: &K) -> impl Drop + use<'_, K> {
        let wait = self.throttle(ObjectRef::from_obj(object));
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Timer(self, Instant::now())
    }

    fn throttle(&self, object: ObjectRef<K>) -> Duration {
        let now = Instant::now().into_std();
        let mut rates = lock(&self.rates);
        if rates.len() == rates.capacity() {
            rates.retain(|_, bucket| !bucket.is_full(now));
        }
        let bucket = rates.entry(object).or_default();
        bucket.reserve(RECONCILE_RATE, now)
    }

    /// The body of an `error_policy`. Retries come faster as `expiry` nears.
    pub fn backoff(&self, object: &K, error: &Error, expiry: Option<Timestamp>) -> Action {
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
        let now = Timestamp::now();
        let deadline = by.into_iter().chain(expiry).filter(|it| *it > now).min();
        let mut backoffs = lock(&self.backoffs);
        let backoff = backoffs.entry(ObjectRef::from_obj(object)).or_default();
        requeue_at(Some(backoff.next(now, deadline)))
    }

    /// Takes each item of `Controller::run`. Returns the object, if it has been deleted.
    pub fn record_and_take_deleted(
        &self,
        result: Result<(ObjectRef<K>, Action), controller::Error<Error, watcher::Error>>,
    ) -> Option<ObjectRef<K>> {
        match result {
            Ok((object, _)) => {
                self.count("ok");
                lock(&self.backoffs).remove(&object);
                None
            }
            Err(controller::Error::ObjectNotFound(object)) => {
                let object = object.into_kind_unchecked(());
                lock(&self.backoffs).remove(&object);
                Some(object)
            }
            // `backoff` has logged it.
            Err(_) => None,
        }
    }

    fn count(&self, result: &'static str) {
        let reconciles = &self.manager.process.metrics.reconciles;
        reconciles
            .get_or_create(&[("kind", self.kind), ("result", result)])
            .inc();
    }
}

struct Timer<'a, K: Kind>(&'a Retries<K>, Instant);

impl<K: Kind> Drop for Timer<'_, K> {
    fn drop(&mut self) {
        let Self(retries, started) = self;
        let durations = &retries.manager.process.metrics.durations;
        durations
            .get_or_create(&[("kind", retries.kind)])
            .observe(started.elapsed().as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_slow_down_to_five_minutes_and_come_faster_as_expiry_nears() {
        let mut now = Timestamp::UNIX_EPOCH;
        let expiry = now + SignedDuration::from_hours(2);
        let mut backoff = Backoff::default();
        let mut waits = Vec::new();
        while expiry.duration_since(now).as_secs() >= 1 {
            let next = backoff.next(now, Some(expiry));
            assert!(next > now && next <= expiry);
            waits.push(next.duration_since(now).as_secs());
            now = next;
        }
        assert!(
            (225..=300).contains(waits.iter().max().unwrap()),
            "{waits:?}"
        );
        assert_eq!((waits.first(), waits.last()), (Some(&0), Some(&0)));
    }
}
