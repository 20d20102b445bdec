//! What one replica may still give each site: requests, and serial numbers that are on the site's record already.
//!
//! Numbers are recorded a few at a time, before any is used. So a thousand certificates cost some thirty writes, and
//! none exists that a revocation would miss. Leaves that expire at about the same time share a range, which grows as it
//! is used. So a record stays short, and a CRL lists few numbers that are unused or have expired.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use operator::{Bucket, RateLimit, lock};
use pki::Certificate;
use shared_api::hub::{Serials, SiteEnrollmentSpec as Record};

use crate::flags::Flags;
use crate::revocation::Published;

/// A range grows by half of its length, and by at most this.
const MAX_GROWTH: u16 = 64;

#[derive(Default)]
pub struct Allowances(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Allowance>>>>);

#[derive(Default)]
pub struct Allowance {
    requests: Bucket,
    /// Only the replica that began a range adds to it. After a restore, a record has fewer numbers than were used.
    ranges: Vec<Range>,
}

struct Range {
    recorded: Serials,
    used: u16,
}

/// The leaf that needs a number.
#[derive(Clone, Copy)]
pub struct Leaf<'a> {
    pub ca: &'a Certificate,
    pub crls: &'a Published,
    pub now: Timestamp,
    pub end: Timestamp,
}

impl Allowances {
    /// Waits for the site's other requests.
    pub async fn of(&self, site: &str) -> tokio::sync::OwnedMutexGuard<Allowance> {
        let allowance = lock(&self.0).entry(site.into()).or_default().clone();
        allowance.lock_owned().await
    }
}

impl Allowance {
    /// Counts a request, unless the site has made too many.
    pub fn admit(&mut self, flags: &Flags, now: Instant) -> bool {
        let limit = RateLimit {
            interval: Duration::from_secs(60) / flags.workload_per_minute.get(),
            burst: flags.workload_burst.get(),
        };
        self.requests.admit(limit, now)
    }

    /// The next number, if one that will do is on record.
    pub fn take(&mut self, record: &Record, leaf: Leaf<'_>) -> Option<String> {
        let mut ranges = self.ranges.iter_mut();
        let range = ranges.find(|it| it.used < it.recorded.count && it.suits(record, leaf))?;
        let number = pki::serial::nth(range.recorded.first.as_ref()?, range.used);
        range.used += 1;
        number
    }

    /// The range to record so that there is such a number: a longer one, or a new one. A new one serves leaves of that
    /// validity for a quarter of it.
    pub fn next_range(&self, record: &Record, leaf: Leaf<'_>) -> Result<Serials, pki::Error> {
        for range in self.ranges.iter().filter(|it| it.suits(record, leaf)) {
            let growth = (range.used / 2).clamp(1, MAX_GROWTH);
            if let Some(count) = range.used.checked_add(growth) {
                return Ok(Serials {
                    count,
                    ..range.recorded.clone()
                });
            }
        }
        let not_after = shared_api::whole_second(leaf.after_end(4)).max(leaf.end);
        Ok(Serials {
            issuer_sha256: leaf.ca.fingerprint().into(),
            first: Some(pki::serial::new_range(not_after)?),
            count: 1,
            not_after,
            revoked: None,
        })
    }

    /// Goes on with a range that has been put on `record`, and forgets those that are no longer there.
    pub fn begin(&mut self, recorded: Serials, record: &Record) {
        let shorter = self
            .ranges
            .iter()
            .find(|it| it.recorded.first == recorded.first);
        let used = shorter.map_or(0, |it| it.used);
        self.ranges
            .retain(|it| record.workload_serials.contains(&it.recorded));
        self.ranges.push(Range { recorded, used });
    }
}

impl Range {
    fn suits(&self, record: &Record, leaf: Leaf<'_>) -> bool {
        let range = &self.recorded;
        (leaf.end..=leaf.after_end(2)).contains(&range.not_after)
            && range.issuer_sha256 == leaf.ca.fingerprint()
            && record.workload_serials.contains(range)
            && range
                .first
                .iter()
                .all(|it| leaf.crls.revoked_at(it).is_none())
    }
}

impl Leaf<'_> {
    /// The time that lies that fraction of its validity after its end.
    fn after_end(self, divisor: i32) -> Timestamp {
        let validity = self.end.duration_since(self.now);
        self.end.checked_add(validity / divisor).unwrap_or(self.end)
    }
}
