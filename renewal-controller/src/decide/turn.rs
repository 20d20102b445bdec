//! Which call to the signer comes next, if any.

use jiff::Timestamp;
use protocol::wire::TrustReport;
use scaffold::{Next, Pace};
use shared_api::DesiredCondition;

use super::Duty;

/// What a restart may forget: it then only asks again.
#[derive(Default)]
pub struct Memory {
    pub pace: Pace<DesiredCondition>,
    pub checked: Option<Checked>,
}

/// The last trust check.
pub struct Checked {
    pub edition: String,
    pub report: TrustReport,
    pub at: Timestamp,
    /// The signer has turned this identity away.
    pub refusal: Option<DesiredCondition>,
    /// Another CA than this leaf's now signs.
    pub superseded: Option<String>,
}

pub enum Turn {
    Check,
    Renew,
    /// Neither is due, and this is how things stand.
    Wait(DesiredCondition, Next),
}

pub fn turn(duty: &Duty, memory: &Memory, now: Timestamp) -> Turn {
    let leaf = duty.pair.leaf();
    let edition = duty.edition_of(leaf);
    let checked = memory
        .checked
        .as_ref()
        .filter(|checked| checked.edition == edition);
    let check_at =
        duty.check_every.map(
            |every| match checked.filter(|last| last.report == duty.report) {
                Some(last) => last.at.checked_add(every).unwrap_or(Timestamp::MAX),
                None => now,
            },
        );

    let is_superseded = memory
        .checked
        .iter()
        .any(|last| last.superseded.as_deref() == Some(leaf.fingerprint()));
    let is_wanted = now >= duty.due || duty.is_requested || is_superseded;
    let failure = memory.pace.failure(&edition).filter(|_| is_wanted);
    let renew_at = if is_wanted {
        failure.map_or(now, |(_, until)| until)
    } else {
        duty.due
    };

    // A report that falls due while the last one times out must not keep a renewal from its turn.
    if check_at.is_some_and(|at| at <= now) && !(checked.is_some() && renew_at <= now) {
        return Turn::Check;
    }
    if renew_at <= now {
        return Turn::Renew;
    }
    let trouble = checked
        .and_then(|last| last.refusal.as_ref())
        .or(failure.map(|(said, _)| said));
    let verdict = trouble.cloned().unwrap_or_else(|| duty.on_schedule());
    Turn::Wait(
        verdict,
        Next::earliest(now, check_at.into_iter().chain([renew_at])),
    )
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use shared_api::names::annotation::TRUST_CHECK_SECONDS;

    use super::*;
    use crate::decide::tests::{SIGNER, snapshot};
    use crate::decide::{Plan, decide};

    #[test]
    fn a_trust_check_comes_first_but_never_keeps_a_renewal_waiting() {
        let plan = decide(
            &snapshot(SIGNER, &[(TRUST_CHECK_SECONDS, "300")]),
            Timestamp::UNIX_EPOCH,
        );
        let Plan::Keep(duty) = plan else {
            panic!("it is not renewed")
        };
        // Minutes from the due time: now, and the last check with whether it found another CA signing.
        let cases = [
            (-60, None, "check"),
            (-60, Some((-61, false)), "wait until -56"),
            (-60, Some((-65, false)), "check"),
            (-60, Some((-61, true)), "renew"),
            (-1, Some((-2, false)), "wait until 0"),
            (0, None, "check"),
            (0, Some((-65, false)), "renew"),
        ];
        let at = |minute| duty.due + SignedDuration::from_mins(minute);
        for (now, last, expected) in cases {
            let checked = last.map(|(minute, is_superseded): (_, bool)| Checked {
                edition: duty.edition_of(duty.pair.leaf()),
                report: duty.report.clone(),
                at: at(minute),
                refusal: None,
                superseded: is_superseded.then(|| duty.pair.leaf().fingerprint().into()),
            });
            let outcome = match turn(
                &duty,
                &Memory {
                    checked,
                    ..Memory::default()
                },
                at(now),
            ) {
                Turn::Check => "check".into(),
                Turn::Renew => "renew".into(),
                Turn::Wait(_, Next::At(when)) => {
                    format!("wait until {}", when.duration_since(duty.due).as_mins())
                }
                Turn::Wait(_, next) => format!("{next:?}"),
            };
            assert_eq!(outcome, expected, "in minute {now}, after {last:?}");
        }
    }
}
