//! Which call to the signer comes next, if any.

use jiff::{SignedDuration, Timestamp};
use operator::CallBackoff;
use protocol::wire::TrustReport;
use shared_api::{DesiredCondition, earliest_after};

use super::RenewalConfig;
use crate::outcome::HubBehind;

/// How many trust checks in a row must fail before that is reported.
const FAILURE_THRESHOLD: u32 = 3;
/// The longest wait after one that failed.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

/// What a restart may forget: it then only asks again.
#[derive(Default)]
pub struct CallState {
    pub backoff: CallBackoff<DesiredCondition>,
    pub last_check: Option<TrustCheck>,
    /// As of the last trust check that was answered.
    pub hub_behind: HubBehind,
}

/// The last trust check.
pub struct TrustCheck {
    pub input_hash: String,
    pub report: TrustReport,
    pub at: Timestamp,
    /// The signer has turned this identity away.
    pub refusal: Option<DesiredCondition>,
    /// How many in a row have failed for any other cause, and the last of those causes.
    pub failures: u32,
    pub failure: Option<DesiredCondition>,
    /// Another CA than this leaf's now signs.
    pub superseded: Option<String>,
}

impl TrustCheck {
    /// The failure, if it has lasted.
    fn lasting_failure(&self, config: &RenewalConfig) -> Option<&DesiredCondition> {
        self.failure
            .as_ref()
            .filter(|_| self.failures >= FAILURE_THRESHOLD || config.was_failing)
    }
}

pub enum NextAction {
    CheckTrust,
    Renew,
    /// Neither is due, and this is how things stand.
    Wait(DesiredCondition, Option<Timestamp>),
}

pub fn next_action(config: &RenewalConfig, calls: &CallState, now: Timestamp) -> NextAction {
    let leaf = config.pair.leaf();
    let input_hash = config.input_hash(leaf);
    let checked = calls
        .last_check
        .as_ref()
        .filter(|checked| checked.input_hash == input_hash);
    let check_at =
        config.check_every.map(
            |every| match checked.filter(|last| last.report == config.report) {
                Some(last) if last.failure.is_some() => last
                    .at
                    .checked_add(every.min(RETRY_INTERVAL))
                    .unwrap_or(now),
                Some(last) => last.at.checked_add(every).unwrap_or(Timestamp::MAX),
                None => now,
            },
        );

    let is_superseded = calls
        .last_check
        .iter()
        .any(|last| last.superseded.as_deref() == Some(leaf.fingerprint()));
    let is_wanted = now >= config.due || config.is_requested || config.is_revoked || is_superseded;
    let failure = calls.backoff.failure(&input_hash).filter(|_| is_wanted);
    let renew_at = if is_wanted {
        failure.map_or(now, |(_, until)| until)
    } else {
        config.due
    };

    // A report that falls due while the last one times out must not keep a renewal from its turn.
    if check_at.is_some_and(|at| at <= now) && !(checked.is_some() && renew_at <= now) {
        return NextAction::CheckTrust;
    }
    if renew_at <= now {
        return NextAction::Renew;
    }
    let failure_condition = checked
        .and_then(|last| last.refusal.as_ref())
        .or(failure.map(|(condition, _)| condition))
        .or(checked.and_then(|last| last.lasting_failure(config)));
    let condition = failure_condition
        .cloned()
        .or_else(|| calls.hub_behind.condition())
        .unwrap_or_else(|| config.on_schedule());
    NextAction::Wait(
        condition,
        earliest_after(now, check_at.into_iter().chain([renew_at])),
    )
}

#[cfg(test)]
mod tests {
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
        let Plan::OursToRenew(config) = plan else {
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
        let at = |minute| config.due + SignedDuration::from_mins(minute);
        for (now, last, expected) in cases {
            let checked = last.map(|(minute, is_superseded): (_, bool)| TrustCheck {
                input_hash: config.input_hash(config.pair.leaf()),
                report: config.report.clone(),
                at: at(minute),
                refusal: None,
                failures: 0,
                failure: None,
                superseded: is_superseded.then(|| config.pair.leaf().fingerprint().into()),
            });
            let outcome = match next_action(
                &config,
                &CallState {
                    last_check: checked,
                    ..CallState::default()
                },
                at(now),
            ) {
                NextAction::CheckTrust => "check".into(),
                NextAction::Renew => "renew".into(),
                NextAction::Wait(_, Some(when)) => {
                    format!("wait until {}", when.duration_since(config.due).as_mins())
                }
                NextAction::Wait(_, next) => format!("{next:?}"),
            };
            assert_eq!(outcome, expected, "in minute {now}, after {last:?}");
        }
    }
}
