//! How an enrolled site stands, as far as the hub can tell.

use jiff::{SignedDuration, Timestamp};
use shared_api::ConditionType::{Ready, RotationOnSchedule};
use shared_api::hub::{SiteEnrollmentSpec as Record, SiteState};
use shared_api::reasons::hub::Site as Reason;
use shared_api::{DesiredCondition, earliest_after};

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
) -> ([DesiredCondition; 2], Option<Timestamp>) {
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
        earliest_after(now, [late_at(record), end, lapses_at(record, grace)]),
    )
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
            let (conditions, time) =
                decide("east", &record, SignedDuration::from_hours(10), hour(now));
            assert_eq!(conditions.map(|it| it.reason), reasons);
            assert_eq!(time, next.map(hour));
        }
    }
}
