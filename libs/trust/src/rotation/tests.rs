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

/// A CA that is due in hour 800, and whose `Trusting` can't wait beyond hour 900. No gate ever opens.
struct Rotation {
    object: Secret,
    ca_set: Authorities,
    unwanted: Option<Authority>,
}

impl Rotation {
    fn new() -> Self {
        let object = Secret::default();
        Self {
            ca_set: first(&object, new_ca().unwrap(), hour(0)),
            object,
            unwanted: None,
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
            due: Some(hour(800)),
            trusting_deadline: Some(hour(900)),
            gate: Gate::closed_by("Deployment n/late", Cause::Outdated),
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
fn each_value_aborts_one_rotation_and_only_in_trusting() {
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
    it.annotate(ADVANCE, Some("1")).step(6);
    assert_eq!(
        it.annotate(ABORT, Some("2")).step(7),
        "Reissuing CaAbortRefused"
    );
    it.annotate(ADVANCE, Some("2")).step(8);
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
