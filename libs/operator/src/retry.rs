//! When an object is reconciled again: at a time, or after an error.

use jiff::{SignedDuration, Timestamp};
use kube::runtime::controller::Action;

use crate::ApiError;

const FIRST_BACKOFF: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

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

    /// The same for work that is due `by` that time, which may have come while the failed reconcile ran.
    pub(crate) fn next_by(
        &mut self,
        now: Timestamp,
        by: Option<Timestamp>,
        expiry: Option<Timestamp>,
    ) -> Timestamp {
        let soon = now.checked_add(FIRST_BACKOFF).unwrap_or(now);
        let by = by.map(|by| if by > now { by } else { soon });
        self.next(
            now,
            by.into_iter().chain(expiry).filter(|it| *it > now).min(),
        )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_fell_due_during_a_failed_reconcile_does_not_wait_for_the_backoff() {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1);
        let past = Some(Timestamp::UNIX_EPOCH);
        let wait = |by, expiry| {
            Backoff { failures: 10 }
                .next_by(now, by, expiry)
                .duration_since(now)
        };
        assert!(wait(past, None) <= FIRST_BACKOFF);
        assert!(wait(None, past) > LONGEST_BACKOFF / 2);
    }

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
