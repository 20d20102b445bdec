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
        if let Some(left) = deadline.map(|deadline| deadline.duration_since(now)).filter(SignedDuration::is_positive) {
            wait = wait.min((left / 4).max(FIRST)).min(left);
        }
        now.checked_add(wait.mul_f64(0.75 + fastrand::f64() / 4.0)).unwrap_or(now)
    }
}

/// Sleeps until the wall clock reads `when`, also if it jumps on the way.
pub async fn sleep_until(when: Timestamp) {
    while let Ok(left) = Duration::try_from(when.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(CLOCK_CHECK)).await;
    }
}
