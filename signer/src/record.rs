//! How an enrolled site stands, as far as the hub can tell.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use shared_api::ConditionType::{Ready, RotationOnSchedule, TrustCurrent};
use shared_api::hub::{SiteEnrollment, SiteEnrollmentSpec as Record, SiteState};
use shared_api::reasons::hub::Site as Reason;
use shared_api::status::{EnrollmentFields, StatusPatch};
use shared_api::{DesiredCondition, earliest_after};

use crate::active_ca::ActiveCa;
use crate::admit::CONTACT_INTERVAL;
use crate::flags::Flags;
use crate::revocation::status::Status;
use crate::revocation::{Kind, Published};

/// What a record is compared with.
pub struct Grid<'a> {
    pub flags: &'a Flags,
    /// These two are absent while the signer has no such CA.
    pub ca: Option<&'a ActiveCa>,
    pub workload_crls: Option<&'a Published>,
}

/// When the site counts as late: it was due with a third of its identity's life left, and now a quarter is.
pub fn late_at(record: &Record) -> Timestamp {
    let life = record.not_after.duration_since(record.issued_at);
    record
        .not_after
        .checked_sub(life / 4)
        .unwrap_or(record.not_after)
}

/// When it can no longer renew.
pub fn lapses_at(record: &Record, grace: SignedDuration) -> Timestamp {
    record
        .not_after
        .checked_add(grace)
        .unwrap_or(Timestamp::MAX)
}

pub fn decide(
    object: &SiteEnrollment,
    grid: &Grid<'_>,
    now: Timestamp,
) -> (StatusPatch<EnrollmentFields>, Option<Timestamp>) {
    let site = object.name_any();
    let record = &object.spec;
    let grace = grid.flags.renewal_grace.get();
    let published = [
        (Kind::Identities, grid.ca.map(|ca| &ca.crls)),
        (Kind::Workloads, grid.workload_crls),
    ];
    let revocation = Status::of(object, published, grid.flags, now);
    let is_retired = |grid: &ActiveCa| {
        !grid
            .issuing_cas
            .iter()
            .any(|ca| ca.fingerprint() == record.issuer_sha256)
    };
    let replace = "Invite it again with replace: true.";
    let end = record.not_after;
    let ready = match record.state {
        SiteState::Frozen => DesiredCondition::new_false(
            Ready,
            Reason::Frozen,
            format!("A copy of an old key of site {site} is in use. Find it. {replace}"),
        ),
        SiteState::Revoked => DesiredCondition::new_false(
            Ready,
            Reason::Revoked,
            format!(
                "Site {site} is revoked. See RevocationPublished. {}",
                revocation.acceptance()
            ),
        ),
        SiteState::Active if grid.ca.is_some_and(is_retired) => DesiredCondition::new_false(
            Ready,
            Reason::CaRetired,
            format!(
                "The identity of site {site} is from a CA that has been retired, so its peers refuse it. {replace}"
            ),
        ),
        SiteState::Active if now >= end => {
            let until = lapses_at(record, grace);
            let fix = if now < until {
                format!("It can still renew until {until}.")
            } else {
                replace.into()
            };
            DesiredCondition::new_false(
                Ready,
                Reason::CertificateExpired,
                format!("The identity of site {site} expired at {end}. {fix}"),
            )
        }
        SiteState::Active => {
            DesiredCondition::new_true(Ready, "The site is active, and its identity is current.")
        }
    };
    let schedule = match now >= late_at(record) && record.state != SiteState::Revoked {
        true => DesiredCondition::new_false(
            RotationOnSchedule,
            Reason::RotationOverdue,
            format!(
                "Site {site} has not renewed its identity, which ends at {end}. Describe its GridNetwork."
            ),
        ),
        false => DesiredCondition::new_true(RotationOnSchedule, "No renewal is overdue."),
    };
    let mut conditions = vec![ready, schedule];
    conditions.extend(trust(record, grid, now));
    conditions.extend(revocation.conditions());
    let times = [late_at(record), end, lapses_at(record, grace)]
        .into_iter()
        .chain(silent_at(record, grid.flags.trust_check_interval.get()))
        .chain(revocation.dates.iter().copied());
    let fields = EnrollmentFields {
        accepted_until: revocation.accepted_until,
    };
    (
        StatusPatch { conditions, fields },
        earliest_after(now, times),
    )
}

/// When it has missed three trust checks, for all that its record tells.
pub fn silent_at(record: &Record, trust_check_interval: SignedDuration) -> Option<Timestamp> {
    record
        .last_contact_at?
        .checked_add(CONTACT_INTERVAL + trust_check_interval * 3)
        .ok()
}

fn trust(record: &Record, grid: &Grid<'_>, now: Timestamp) -> Option<DesiredCondition> {
    let ca = grid.ca.filter(|_| record.state != SiteState::Revoked)?;
    let unknown = || {
        DesiredCondition::new_unknown(
            TrustCurrent,
            Reason::NoReport,
            "The site has not said which CAs its workloads run.",
        )
    };
    let Some(report) = &record.report else {
        return Some(unknown());
    };
    let last = record.last_contact_at.unwrap_or(report.at);
    let mut awaiting = record.awaiting_window.iter();
    let is_planned = Some(now) < ca.rotation.unhurried_until
        && awaiting.any(|it| it.bundle_sha256.as_ref() == Some(&ca.bundle_sha256));
    Some(if !record.hub_behind.is_empty() {
        let message = format!(
            "The hub is behind: the site has moved past the CAs of GridCA {}. Describe that GridCA.",
            record.hub_behind.join(" and ")
        );
        DesiredCondition::new_false(TrustCurrent, Reason::HubBehind, message)
    } else if !report.held_sha256.is_empty()
        && report.held_sha256 != ca.bundle_sha256
        && !is_planned
    {
        let message = format!(
            "Its workloads don't run the grid's present CAs. Its last contact on record was at {last}."
        );
        DesiredCondition::new_false(TrustCurrent, Reason::Behind, message)
    } else if silent_at(record, grid.flags.trust_check_interval.get())
        .is_some_and(|time| now >= time)
    {
        let message = format!(
            "Its last contact on record was at {last}. Check that it can reach the signer."
        );
        DesiredCondition::new_false(TrustCurrent, Reason::Silent, message)
    } else if report.held_sha256.is_empty() || record.last_contact_at.is_none() {
        unknown()
    } else if report.held_sha256 != ca.bundle_sha256 {
        let message = "Its workloads get the grid's present CAs with the identity's next renewal.";
        DesiredCondition::new_false(TrustCurrent, Reason::AwaitingRenewal, message)
    } else {
        DesiredCondition::new_true(TrustCurrent, "Its workloads run the grid's present CAs.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_late_with_a_quarter_of_its_life_left_and_unready_when_that_ends() {
        let hour = |hour| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour);
        let cases = [
            (
                SiteState::Active,
                74,
                ["Ready", "RotationOnSchedule"],
                Some(75),
            ),
            (
                SiteState::Active,
                75,
                ["Ready", "RotationOverdue"],
                Some(100),
            ),
            (
                SiteState::Active,
                100,
                ["CertificateExpired", "RotationOverdue"],
                Some(110),
            ),
            (
                SiteState::Frozen,
                1,
                ["Frozen", "RotationOnSchedule"],
                Some(75),
            ),
            (
                SiteState::Revoked,
                110,
                ["Revoked", "RotationOnSchedule"],
                None,
            ),
        ];
        for (state, now, reasons, next) in cases {
            let record = Record {
                state,
                issued_at: hour(0),
                not_after: hour(100),
                ..Record::default()
            };
            let grid = Grid {
                flags: &Flags::of(&["--renewal-grace=10h"]),
                ca: None,
                workload_crls: None,
            };
            let site = SiteEnrollment::new("east", record);
            let (StatusPatch { conditions, .. }, time) = decide(&site, &grid, hour(now));
            assert_eq!([&conditions[0].reason, &conditions[1].reason], reasons);
            assert_eq!(time, next.map(hour));
        }
    }
}
