//! When a status is written, and which release writes that of a GridNetwork.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "these are tests"
)]

use jiff::Timestamp;
use serde_json::{Value, json};
use shared_api::ConditionType::{Accepted, Enrolled};
use shared_api::grid::GridNetwork;
use shared_api::ownership::OwnedFields;
use shared_api::reasons::identity::Enrollment;
use shared_api::release::{IdentityKind, Release};
use shared_api::status::*;
use shared_api::{Component, DesiredCondition, MetadataExt};

fn network(status: Value) -> GridNetwork {
    serde_json::from_value(json!({"metadata": {"name": "grid"}, "spec": {}, "status": status}))
        .unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The status that enrollment applies, if any.
fn apply(enrolled: DesiredCondition, existing: &Value, second: i64) -> Option<Value> {
    let patch = StatusPatch::conditions([DesiredCondition::new_true(Accepted, "fine"), enrolled]);
    let (_, body) = patch.apply(
        Component::Enrollment,
        &network(existing.clone()),
        Some(1),
        at(second),
    )?;
    Some(body["status"].clone())
}

#[test]
fn status_is_written_only_when_our_part_of_it_changes() {
    let time = |status: &Value| status["conditions"][1]["lastTransitionTime"].clone();
    let waiting = |reason| DesiredCondition::new_false(Enrolled, reason, "why");
    let mut existing = apply(waiting(Enrollment::NameTaken), &Value::Null, 1).unwrap();
    let theirs =
        json!({"type": "Ready", "status": "True", "reason": "Ready", "lastTransitionTime": at(0)});
    existing["conditions"].as_array_mut().unwrap().push(theirs);
    assert_eq!(apply(waiting(Enrollment::NameTaken), &existing, 2), None);
    let reworded = apply(waiting(Enrollment::Refused), &existing, 3).unwrap();
    assert_eq!(time(&reworded), json!(at(1)));
    assert!(!reworded.to_string().contains("Ready"));
    let done = apply(DesiredCondition::new_true(Enrolled, "done"), &existing, 4).unwrap();
    assert_eq!(time(&done), json!(at(4)));
}

#[test]
fn text_that_yaml_refuses_is_replaced_once() {
    let odd = || DesiredCondition::new_true(Enrolled, "a\u{7f}\u{85}\u{fffe}\né");
    let written = apply(odd(), &Value::Null, 1).unwrap();
    assert_eq!(
        written["conditions"][1]["message"],
        "a\u{fffd}\u{fffd}\u{fffd}\né"
    );
    assert_eq!(apply(odd(), &written, 2), None);
}

#[test]
fn each_typed_patch_has_only_fields_that_its_writer_owns() {
    let patches = [
        (
            Component::TelemetryTls,
            "TelemetryTLS",
            json!(IssuerFields::default()),
        ),
        (
            Component::TelemetryTls,
            "IngressTLS",
            json!(IngressFields::default()),
        ),
        (
            Component::CertRotation,
            "TelemetryTLS",
            json!(CertificateFields::default()),
        ),
        (
            Component::CertRotation,
            "GridNetwork",
            json!(IdentityFields::default()),
        ),
        (
            Component::CertRotation,
            "GridSite",
            json!(PeerFields::default()),
        ),
        (
            Component::Rollup,
            "IngressTLS",
            json!(RollupFields::default()),
        ),
    ];
    for (writer, kind, fields) in patches {
        for name in fields.as_object().unwrap().keys() {
            assert!(
                OwnedFields::of(writer, kind).has_field(name),
                "{name} of {kind}"
            );
        }
    }
}

#[test]
fn the_release_that_is_the_site_gets_the_network_and_keeps_it() {
    let site = Release::new("site", true, true, IdentityKind::Missing);
    let tenant = Release::new("tenant", true, false, IdentityKind::Missing);
    let second_site = Release::new("second", false, false, IdentityKind::Real);
    let identity = json!({"secretName": "s", "notAfter": at(1), "dueAt": at(0), "sha256": ""});
    let mut moved = network(json!({"release": site}));
    moved.set_annotation("gridtls.dev/releaseNamespace", Some("tenant"));
    let cases = [
        (network(Value::Null), [true, true, true]),
        (network(json!({"identity": identity})), [true, false, true]),
        (network(json!({"release": tenant})), [true, true, true]),
        (network(json!({"release": site})), [true, false, false]),
        (moved, [false, true, false]),
    ];
    for (network, expected) in cases {
        assert_eq!(
            [&site, &tenant, &second_site].map(|it| it.may_own(&network)),
            expected,
            "{network:?}"
        );
    }
    assert_eq!(site.claim(&network(json!({"release": tenant}))).len(), 1);
    assert!(site.claim(&network(json!({"release": site}))).is_empty());
}
