//! A token bucket.

use std::time::{Duration, Instant};

/// Allows `burst` events at once, and then one in each `interval`.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub interval: Duration,
    pub burst: u32,
}

/// What one caller has used of a [`RateLimit`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    /// When the whole burst is available again.
    full_at: Option<Instant>,
}

impl Bucket {
    /// Counts an event, and says how long it must wait.
    pub fn reserve(&mut self, limit: RateLimit, now: Instant) -> Duration {
        let full_at = self.full_at.map_or(now, |time| time.max(now)) + limit.interval;
        self.full_at = Some(full_at);
        (full_at - now).saturating_sub(limit.interval * limit.burst)
    }

    /// Counts an event only if it need not wait.
    pub fn admit(&mut self, limit: RateLimit, now: Instant) -> bool {
        let mut after = *self;
        let is_admitted = after.reserve(limit, now).is_zero();
        if is_admitted {
            *self = after;
        }
        is_admitted
    }

    /// Whether it is as if no event had been counted.
    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|time| time <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_past_the_burst_waits_its_turn_and_one_that_is_refused_costs_nothing() {
        let limit = RateLimit {
            interval: Duration::from_secs(1),
            burst: 2,
        };
        let now = Instant::now();

        let mut bucket = Bucket::default();
        let waits = [(); 4].map(|()| bucket.reserve(limit, now).as_secs());
        assert_eq!(waits, [0, 0, 1, 2]);
        assert!(!bucket.is_full(now + limit.interval * 3));
        assert!(bucket.is_full(now + limit.interval * 4));

        let mut bucket = Bucket::default();
        let answers = [(); 4].map(|()| bucket.admit(limit, now));
        assert_eq!(answers, [true, true, false, false]);
        assert!(bucket.admit(limit, now + limit.interval));
    }
}
