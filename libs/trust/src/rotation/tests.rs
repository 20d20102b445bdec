//! Requests and aborts, with each step read back from how it is stored.

use k8s_openapi::api::core::v1::Secret;
use pki::{Ca, KeyAlgorithm};
use tls_secrets::TlsSecret;

use super::*;
use crate::gate::Cause;

const REQUEST: &str = annotation::CA_ROTATION_REQUIRED_AT;
const ABORT: &str = annotation::ABORT_CA_ROTATION;
const ADVANCE: &str = annotation::ADVANCE_CA_ROTATION;

fn hour(hour: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1000 + hour)
}

fn new_ca() -> Result<Authority, pki::Error> {
    let validity = SignedDuration::from_hours(1000);
    Ca::generate("test", KeyAlgorithm::P256, validity, hour(0)).map(Into::into)
}

/// A CA of 1,000 hours, whose `Trusting` can't wait beyond hour 900. At first it is due in hour 800, and no gate opens.
struct Rotation {
    object: Secret,
    ca_set: Authorities,
    unwanted: Option<Authority>,
    due: Timestamp,
    gate: Gate,
    is_urgent: bool,
}

impl Rotation {
    fn new() -> Self {
        let object = Secret::default();
        Self {
            ca_set: first(&object, new_ca().unwrap(), hour(0)),
            object,
            unwanted: None,
            due: hour(800),
            gate: Gate::closed_by("Deployment n/late", Cause::Outdated),
            is_urgent: false,
        }
    }

    fn annotate(&mut self, name: &str, value: Option<&str>) -> &mut Self {
        self.object.set_annotation(name, value);
        self
    }

    /// The stage after one step in that hour, and the reason of each Event.
    fn step(&mut self, at: i64) -> String {
        let inputs = Inputs {
            now: hour(at),
            min_overlap: SignedDuration::ZERO,
            due: Some(self.due),
            starts_at: Some(self.due),
            is_urgent: self.is_urgent,
            trusting_deadline: Some(hour(900)),
            gate: self.gate.clone(),
            abort_refusal: None,
            request_refusal: None,
            is_paused: false,
            is_wanted: &|ca| Some(ca) != self.unwanted.as_ref(),
            successor: &new_ca,
        };
        let step = advance(&self.object, &mut self.ca_set, inputs).unwrap();
        let mut stored = Secret::default();
        stored.put_authorities(&self.ca_set);
        self.ca_set = stored.authorities().unwrap();
        let mut words = vec![self.ca_set.state.stage.to_string()];
        words.extend(step.events.iter().map(|event| event.reason.to_string()));
        words.join(" ")
    }
}

#[test]
fn each_value_aborts_one_rotation() {
    let mut it = Rotation::new();
    let old = it.ca_set.bundle();
    it.annotate(REQUEST, Some("1")).step(1);
    assert_eq!(
        it.annotate(ABORT, Some("1")).step(2),
        "Stable CaRotationAborted"
    );
    assert_eq!((it.step(3), it.ca_set.bundle()), ("Stable".into(), old));

    // A person who asks doesn't wait for the pause.
    assert_eq!(
        it.annotate(REQUEST, Some("2")).step(4),
        "Trusting CaRotationStarted"
    );
    assert_eq!(it.step(5), "Trusting");
    let (first, both) = (it.ca_set.signing.clone(), it.ca_set.bundle());
    it.annotate(ADVANCE, Some("1")).step(6);
    assert_ne!(it.ca_set.signing, first);
    assert_eq!(
        it.annotate(ABORT, Some("2")).step(7),
        "Reissuing CaRotationAborted"
    );
    assert_eq!(
        it.annotate(ABORT, Some("again")).step(7),
        "Reissuing CaAbortRefused"
    );
    assert_eq!((&it.ca_set.signing, it.ca_set.bundle()), (&first, both));
    it.annotate(ADVANCE, Some("2")).step(8);
    assert_eq!(it.ca_set.bundle(), first.certificates);
    assert_eq!(
        it.annotate(ABORT, Some("3")).step(9),
        "Stable CaAbortRefused"
    );
    it.annotate(REQUEST, Some("3")).step(10);
    assert_eq!(it.step(11), "Trusting");
}

#[test]
fn a_due_rotation_starts_again_after_a_day_or_half_the_time_that_is_left() {
    for (aborted, again) in [(801, 825), (890, 895)] {
        let mut it = Rotation::new();
        assert_eq!(it.step(800), "Trusting CaRotationStarted");
        it.annotate(ABORT, Some("1")).step(aborted);
        assert_eq!(it.step(again - 1), "Stable");
        assert_eq!(it.step(again), "Trusting CaRotationStarted");
        assert_eq!(
            it.annotate(ABORT, Some("2")).step(900),
            "Trusting CaAbortRefused"
        );
    }
}

#[test]
fn a_change_of_issuer_is_paused_too_unless_the_old_ca_cannot_sign() {
    let mut it = Rotation::new();
    it.unwanted = Some(it.ca_set.signing.clone());
    it.step(1);
    assert_eq!(
        it.annotate(ABORT, Some("1")).step(2),
        "Stable CaRotationAborted"
    );
    assert_eq!(it.step(25), "Stable");
    assert_eq!(it.step(26), "Trusting CaRotationStarted");

    it.ca_set.signing.signer = None;
    it.unwanted = Some(it.ca_set.signing.clone());
    assert_eq!(
        it.annotate(ABORT, Some("2")).step(27),
        "Trusting CaAbortRefused"
    );
}

#[test]
fn an_abort_keeps_a_ca_whose_leaves_may_still_be_in_use() {
    let mut it = Rotation::new();
    it.annotate(REQUEST, Some("1")).step(1);
    it.annotate(ADVANCE, Some("1")).step(2);
    let both = it.ca_set.bundle();
    it.unwanted = Some(it.ca_set.signing.clone());
    assert_eq!(it.step(3), "Trusting CaRotationStarted");
    assert_eq!(
        it.annotate(ABORT, Some("1")).step(4),
        "Reissuing CaRotationAborted"
    );
    assert_eq!(it.ca_set.bundle(), both);
}

#[test]
fn a_request_during_a_rotation_outlasts_its_annotation_and_is_served_once() {
    let mut it = Rotation::new();
    it.annotate(REQUEST, Some("1")).step(1);
    assert_eq!(
        it.annotate(REQUEST, Some("2")).step(2),
        "Trusting CaRotationQueued"
    );
    it.annotate(REQUEST, None);
    for (advance, expected) in [("a", "Trusting CaRotationStarted"), ("b", "Stable")] {
        it.annotate(ADVANCE, Some(advance)).step(3);
        it.annotate(ADVANCE, Some(&advance.repeat(2))).step(3);
        assert_eq!(it.step(3), expected);
    }
    assert_eq!(it.annotate(REQUEST, Some("2")).step(4), "Stable");
}

#[test]
fn only_a_rotation_that_is_merely_due_waits_for_renewals() {
    let hours = |prepare: fn(&mut Rotation), at| {
        let mut it = Rotation::new();
        prepare(&mut it);
        assert_eq!(it.step(at), "Trusting CaRotationStarted");
        let until = it.ca_set.state.unhurried_until;
        until.map(|it| (it.duration_since(hour(at)).as_secs_f64() / 3600.0).round() as i64)
    };
    // Three quarters of the time until the deadline, or of a fifth of the CA's age.
    assert_eq!(hours(|_| {}, 800), Some(75));
    assert_eq!(hours(|_| {}, 920), Some(30));
    assert_eq!(hours(|it| it.due = hour(100), 100), Some(15));
    assert_eq!(
        hours(
            |it| _ = it.annotate(REQUEST, Some(&hour(800).to_string())),
            800
        ),
        Some(75)
    );

    assert_eq!(hours(|it| _ = it.annotate(REQUEST, Some("now")), 800), None);
    assert_eq!(
        hours(|it| it.unwanted = Some(it.ca_set.signing.clone()), 800),
        None
    );
    assert_eq!(hours(|it| it.is_urgent = true, 800), None);
}

#[test]
fn the_leaves_of_the_old_ca_never_wait_until_it_ends() {
    let mut it = Rotation::new();
    it.due = hour(700);
    it.step(700);
    it.gate = Gate::open_since(hour(898));
    assert_eq!(it.step(898), "Reissuing CaRotationReissuing");
    assert_eq!(it.ca_set.state.unhurried_until, Some(hour(949)));
}

#[test]
fn there_is_no_way_back_to_a_ca_that_is_about_to_expire_or_must_go() {
    for (at, is_urgent, expected) in [
        (899, false, "CaRotationAborted"),
        (900, false, "CaAbortRefused"),
        (801, true, "CaAbortRefused"),
    ] {
        let mut it = Rotation::new();
        it.step(800);
        it.annotate(ADVANCE, Some("1")).step(800);
        assert_eq!(it.ca_set.state.unhurried_until, None);
        it.is_urgent = is_urgent;
        assert_eq!(
            it.annotate(ABORT, Some("1")).step(at),
            format!("Reissuing {expected}")
        );
    }
}

#[test]
fn the_old_key_is_stored_only_in_reissuing() {
    let mut it = Rotation::new();
    let key = it.ca_set.signing.signer.as_ref().unwrap().key().to_pem();
    it.step(800);
    let has_key = ["1", "2"].map(|advance| {
        it.annotate(ADVANCE, Some(advance)).step(801);
        it.ca_set
            .parts()
            .iter()
            .any(|(_, part)| part.as_ref() == Some(&key))
    });
    assert_eq!(has_key, [true, false]);
}

#[test]
fn after_an_abort_in_reissuing_the_next_attempt_waits_for_the_end_and_can_be_aborted_too() {
    let mut it = Rotation::new();
    it.unwanted = Some(it.ca_set.signing.clone());
    for (start, round) in [(0, "1"), (100, "2")] {
        assert_eq!(it.step(start), "Trusting CaRotationStarted");
        it.annotate(ADVANCE, Some(round)).step(start);
        assert_eq!(it.ca_set.state.aborted_ca, None);
        assert_eq!(
            it.annotate(ABORT, Some(round)).step(start),
            "Reissuing CaRotationAborted"
        );
        assert_eq!(it.step(start + 50), "Reissuing");
        it.annotate(ADVANCE, Some("end")).step(start + 50);
    }
}

#[test]
fn the_loss_of_the_old_key_hurries_a_scheduled_rotation() {
    let mut it = Rotation::new();
    it.step(800);
    it.step(801);
    assert!(it.ca_set.state.is_unhurried(hour(802)));
    it.ca_set.signing.signer = None;
    it.step(802);
    assert!(!it.ca_set.state.is_unhurried(hour(802)));
}
