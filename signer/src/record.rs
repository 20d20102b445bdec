//! How an enrolled site stands, as far as the hub can tell.

use jiff::{SignedDuration, Timestamp};
use scaffold::Next;
use shared_api::ConditionType::{Ready, RotationOnSchedule};
use shared_api::DesiredCondition;
use shared_api::hub::{SiteEnrollmentSpec as Record, SiteState};
use shared_api::reasons::hub::Site as Reason;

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
    site: &str,
    record: &Record,
    grace: SignedDuration,
    now: Timestamp,
) -> ([DesiredCondition; 2], Next) {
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
            format!("Site {site} is revoked. Peers accept its identity until {end}."),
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
    (
        [ready, schedule],
        Next::earliest(now, [late_at(record), end, lapses_at(record, grace)]),
    )
}
