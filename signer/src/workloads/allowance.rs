//! What one replica may still give each site: requests, and serial numbers that are on the site's record already.
//!
//! Numbers are recorded a range at a time, before any is used. So a thousand certificates cost ten writes, and none
//! exists that a revocation would miss.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use operator::{Bucket, RateLimit, lock};
use pki::Certificate;
use shared_api::hub::{Serials, SiteEnrollmentSpec as Record};

use crate::flags::Flags;
use crate::revocation::Published;

/// Each range is twice as long as the last, if that was used up. Unused numbers take up room on a CRL.
const FIRST_RANGE: u16 = 2;
const LONGEST_RANGE: u16 = 256;

#[derive(Default)]
pub struct Allowances(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Allowance>>>>);

#[derive(Default)]
pub struct Allowance {
    requests: Bucket,
    range: Serials,
    used: u16,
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

    /// The next number, if the range will do for a leaf of `ca` that lasts until `end`.
    pub fn take(
        &mut self,
        record: &Record,
        ca: &Certificate,
        crls: &Published,
        end: Timestamp,
    ) -> Option<String> {
        let range = &self.range;
        let number = pki::serial::nth(range.first.as_ref()?, self.used)?;
        let is_good = self.used < range.count
            && end <= range.not_after
            && range.issuer_sha256 == ca.fingerprint()
            && record.workload_serials.contains(range)
            && !crls.lists(ca, &number);
        self.used += u16::from(is_good);
        is_good.then_some(number)
    }

    /// A range to record. It serves leaves of that validity for a quarter of it.
    pub fn next_range(
        &self,
        ca: &Certificate,
        validity: SignedDuration,
        now: Timestamp,
    ) -> Result<Serials, pki::Error> {
        let is_used_up = self.used == self.range.count;
        let count = if is_used_up {
            self.range.count.saturating_mul(2)
        } else {
            0
        };
        let end = now
            .checked_add(validity + validity / 4)
            .unwrap_or(ca.not_after());
        Ok(Serials {
            issuer_sha256: ca.fingerprint().into(),
            first: Some(pki::serial::new_range()?),
            count: count.clamp(FIRST_RANGE, LONGEST_RANGE),
            not_after: shared_api::whole_second(end),
            revoked: None,
        })
    }

    /// Goes on with a range that has been recorded.
    pub fn begin(&mut self, range: Serials) {
        self.range = range;
        self.used = 0;
    }
}
