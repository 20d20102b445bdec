//! When a retry comes, and when status is written.

use jiff::{SignedDuration, Timestamp};
use scaffold::{Backoff, Report};
use serde_json::{Value, json};
use shared_api::ConditionType::{Accepted, Enrolled};
use shared_api::ownership::OwnedFields;
use shared_api::reasons::identity::Enrollment;
use shared_api::{Component, DesiredCondition};

#[test]
fn retries_slow_down_to_five_minutes_and_come_faster_as_expiry_nears() {
    let (mut now, mut backoff, mut waits) = (Timestamp::UNIX_EPOCH, Backoff::default(), Vec::new());
    let expiry = now + SignedDuration::from_hours(2);
    while expiry.duration_since(now).as_secs() >= 1 {
        let next = backoff.fail(now, Some(expiry));
        assert!(next > now && next <= expiry);
        waits.push(next.duration_since(now).as_secs());
        now = next;
    }
    assert!(
        waits
            .iter()
            .max()
            .is_some_and(|longest| (225..=300).contains(longest)),
        "{waits:?}"
    );
    assert_eq!((waits.first(), waits.last()), (Some(&0), Some(&0)));
}

#[test]
fn status_is_written_only_when_our_part_of_it_changes() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let change = |verdict: DesiredCondition, held: &Value, second| {
        let report = Report::new([DesiredCondition::new_true(Accepted, "fine"), verdict]);
        report.change(
            OwnedFields::of(Component::Enrollment, "GridNetwork"),
            held.clone(),
            Some(1),
            at(second),
        )
    };
    let time = |status: &Value| {
        status
            .pointer("/conditions/1/lastTransitionTime")
            .cloned()
            .unwrap()
    };
    let waiting = |reason| DesiredCondition::new_false(Enrolled, reason, "why");

    let mut held = change(waiting(Enrollment::NameTaken), &Value::Null, 1).unwrap();
    let theirs =
        json!({"type": "Ready", "status": "True", "reason": "Ready", "lastTransitionTime": at(0)});
    held.get_mut("conditions")
        .unwrap()
        .as_array_mut()
        .unwrap()
        .push(theirs);
    assert_eq!(change(waiting(Enrollment::NameTaken), &held, 2), None);
    let reworded = change(waiting(Enrollment::Refused), &held, 3).unwrap();
    assert_eq!(
        (time(&reworded), reworded.to_string().contains("Ready")),
        (json!(at(1)), false)
    );
    assert_eq!(
        time(&change(DesiredCondition::new_true(Enrolled, "done"), &held, 4).unwrap()),
        json!(at(4))
    );
}
