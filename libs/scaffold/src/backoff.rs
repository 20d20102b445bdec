//! Waiting: for a retry, and for a date.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

const FIRST: SignedDuration = SignedDuration::from_millis(500);
const LONGEST: SignedDuration = SignedDuration::from_mins(5);

/// A machine that sleeps stops the monotonic clock, so a timer looks at the wall clock this often.
const CLOCK_CHECK: Duration = Duration::from_secs(20);

/// Spaces out the retries of one thing. A success replaces it with the default.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure and says when to try again. The wait doubles up to 5 minutes, with jitter, and is at most a
    /// quarter of the time to `deadline`, so that tries come faster as it nears.
    pub fn fail(&mut self, now: Timestamp, deadline: Option<Timestamp>) -> Timestamp {
        let mut wait = (FIRST * (1 << self.failures.min(10))).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        if let Some(left) = deadline
            .map(|deadline| deadline.duration_since(now))
            .filter(SignedDuration::is_positive)
        {
            wait = wait.min((left / 4).max(FIRST)).min(left);
        }
        now.checked_add(wait.mul_f64(0.75 + fastrand::f64() / 4.0))
            .unwrap_or(now)
    }
}

/// Sleeps until the wall clock reads `when`, also if it jumps on the way.
pub async fn sleep_until(when: Timestamp) {
    while let Some(nap) = nap(when, Timestamp::now()) {
        tokio::time::sleep(nap).await;
    }
}

/// How long to sleep before the next look at the clock.
fn nap(when: Timestamp, now: Timestamp) -> Option<Duration> {
    Duration::try_from(when.duration_since(now))
        .ok()
        .map(|left| left.min(CLOCK_CHECK))
}

/// Holds back calls to a server after a failure, however often a watch wakes the caller. `T` is what the failure said.
#[derive(Clone, Debug)]
pub struct Pace<T> {
    backoff: Backoff,
    last: Option<(String, Timestamp, T)>,
}

impl<T> Default for Pace<T> {
    fn default() -> Self {
        Self {
            backoff: Backoff::default(),
            last: None,
        }
    }
}

impl<T> Pace<T> {
    /// The last failure with these inputs, and when the next try is due. Other inputs may be tried at once.
    pub fn failure(&self, inputs: &str) -> Option<(&T, Timestamp)> {
        self.last
            .as_ref()
            .filter(|(held, ..)| held == inputs)
            .map(|(_, until, failure)| (failure, *until))
    }

    /// Counts a failure. `asked` is the server's `Retry-After`, which counts up to the deadline.
    pub fn fail(
        &mut self,
        inputs: &str,
        failure: T,
        asked: Option<SignedDuration>,
        deadline: Option<Timestamp>,
    ) {
        if self.failure(inputs).is_none() {
            self.backoff = Backoff::default();
        }
        let now = Timestamp::now();
        let left = deadline
            .map(|deadline| deadline.duration_since(now))
            .filter(SignedDuration::is_positive);
        let asked = asked
            .unwrap_or_default()
            .min(left.map_or(SignedDuration::from_hours(1), |left| left / 2));
        let until = self
            .backoff
            .fail(now, deadline)
            .max(now.checked_add(asked).unwrap_or(now));
        self.last = Some((inputs.into(), until, failure));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_that_slept_through_a_date_sees_that_within_a_minute() {
        let day = |count: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(count * 24);
        assert!(nap(day(60), day(0)).is_some_and(|nap| nap <= Duration::from_secs(60)));
        assert_eq!(
            nap(day(60), day(60) - SignedDuration::from_secs(1)),
            Some(Duration::from_secs(1))
        );
        assert_eq!(nap(day(60), day(61)), None);
    }
}
