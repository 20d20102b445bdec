//! Brings a restored record up to date with the CRLs, and with the identity that its site presents.

use std::collections::BTreeSet;

use jiff::Timestamp;
use shared_api::Event;
use shared_api::hub::{Serials, SiteEnrollment, SiteEnrollmentSpec as Record, SiteState};
use shared_api::reasons::hub::HubEvent;

use super::published::Published;
use super::restored;
use super::revoked::{Kind, Revoked};
use crate::admit::Caller;
use crate::flags::Flags;
use crate::serials;

/// The record as it is to be stored, if it turns out to be from a backup. An identity that is newer than its record
/// shows that too. `identities` are the CRLs of GridCA `grid`.
pub fn update(
    site: &SiteEnrollment,
    identities: &Published,
    caller: Option<&Caller>,
    now: Timestamp,
) -> Option<SiteEnrollment> {
    let newer =
        caller.filter(|it| it.issued_at > site.spec.issued_at && !it.is_on_record(&site.spec));
    let restored_at = restored::at(site);
    let latest = site.spec.serials.last().and_then(|it| it.first.as_ref());
    let revoked_at = latest.and_then(|it| identities.revoked_at(it));
    // A site that is made active again also has its identity on the CRL, and stays active.
    let was_revoked = match newer {
        Some(caller) => identities.revoked_at(&caller.serial).is_some(),
        None => revoked_at.is_some() && revoked_at <= restored_at && !restored::is_listed(site),
    };
    if !restored::is_copy(site) && newer.is_none() && !was_revoked {
        return None;
    }
    let mut site = site.clone();
    site.spec.revoked_before_restore = restored::is_listed(&site).then_some(true);
    site.spec.restored_at = restored_at;
    if let Some(caller) = newer {
        caller.record_serial(&mut site.spec, now);
        if restored_at < Some(caller.issued_at) {
            site.spec.restored_at = Some(now);
            site.spec.revoked_before_restore = None;
        }
    }
    if was_revoked {
        revoke(&mut site, now);
    }
    restored::mark(&mut site);
    Some(site)
}

/// For a revoked site that enrolls again: notes on its record that it has certificates whose numbers are lost, so that
/// they stay revoked too.
pub fn record_lost(
    site: &mut SiteEnrollment,
    identities: &Published,
    workloads: Option<&Published>,
    flags: &Flags,
    now: Timestamp,
) {
    if site.spec.state != SiteState::Revoked || restored::at(site).is_none() {
        return;
    }
    site.spec.serials = Revoked::of(site, Kind::Identities, &identities.cas, flags, now).ranges;
    if let Some(workloads) = workloads {
        let revoked = Revoked::of(site, Kind::Workloads, &workloads.cas, flags, now);
        site.spec.workload_serials = revoked.ranges;
    }
}

/// Whether the hub had revoked the site, going by the serial numbers that it has just learned from a CRL.
pub fn is_among(record: &Record, learned: &BTreeSet<String>) -> bool {
    let is_learned = |range: &Serials| {
        range.revoked.is_none()
            && serials::numbers(range)
                .take(1)
                .any(|it| learned.contains(&it))
    };
    record
        .serials
        .iter()
        .chain(&record.workload_serials)
        .any(is_learned)
}

/// Revokes a site again. The CRLs that tell of its revocation also list the certificates that its record lacks.
pub fn revoke(site: &mut SiteEnrollment, now: Timestamp) {
    site.spec.restored_at = restored::at(site).or(Some(now));
    site.spec.revoked_before_restore = Some(true);
    site.spec.state = SiteState::Revoked;
}

/// The Event for a record that has become `after`, if that revokes it.
pub fn event(before: &Record, after: &Record) -> Option<Event> {
    let message = "A CRL of this hub lists the site's certificates, so it was revoked after the backup. It is revoked again.";
    (before.state != after.state).then(|| Event::warning(HubEvent::RevokedAgain, message))
}
