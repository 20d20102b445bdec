use std::sync::Arc;

use pki::Authorities;
use rollout::ContentState;
use serde_json::{Value, json};
use shared_api::ConditionType::{CertificatesValid, RotationOnSchedule};
use shared_api::MetadataExt;
use shared_api::names::annotation::{CA_ROTATION_REQUIRED_AT, CERT_ROTATION_REQUIRED_AT};
use shared_api::telemetry::TelemetryTLS;

use super::*;
use crate::decide::telemetry::decide;
use crate::observe::Telemetry;

const HOST: &str = "a.example.com";

/// An object with one certificate, which is in `secret`.
fn snapshot(issuer: Value, secret: Option<Secret>) -> Telemetry {
    let object = json!({
        "metadata": {"name": "o", "namespace": "n"},
        "spec": {
            "certificates": [{"name": "a", "dnsNames": [HOST]}],
            "certValidity": "90h",
            "certRefresh": "60h",
            "issuer": issuer,
        },
    });
    let object: TelemetryTLS = serde_json::from_value(object).unwrap();
    let leaf = issuer::leaves(&object, "cluster.local").remove(0);
    Telemetry {
        target_config_maps: Vec::new(),
        target_secrets: Vec::new(),
        unreadable: Default::default(),
        object: object.into(),
        leaves: vec![(leaf, observed("a", secret))],
        ca: None,
        outside_ca: None,
        auth: None,
        bundles: Vec::new(),
    }
}

/// An object whose built-in CA is due in hour 800, and whose Secret has `pair`.
fn built_in(ca: &Ca, pair: &KeyPair) -> Telemetry {
    let mut snapshot = snapshot(json!({"builtIn": {"caValidity": "1000h"}}), None);
    let owner = tls_secrets::Owner::of(&*snapshot.object);

    let mut leaf_secret = secret(Some(pair), &[ca]);
    owner.claim(&mut leaf_secret);
    snapshot.leaves[0].1.object = Some(leaf_secret.into());

    let mut ca_secret = Secret::default();
    owner.claim(&mut ca_secret);
    for (name, part) in Authorities::first(ca.clone().into(), hour(0), None, None).parts() {
        if let Some(part) = part {
            ca_secret.put(name, part);
        }
    }
    snapshot.ca = Some(ca_secret.into());
    snapshot
}

fn requests(decision: &Decision) -> Vec<&str> {
    decision
        .requests
        .iter()
        .map(|request| request.annotation)
        .collect()
}

fn is_rolled_out(decision: &Decision) -> bool {
    matches!(decision.sources[0].leaf, ContentState::Valid(_))
}

#[test]
fn only_a_valid_leaf_is_rolled_out() {
    let ca = root_ca();
    let good = leaf(&ca, HOST, hour(0));
    let misnamed = leaf(&ca, "b.example.com", hour(0));
    let foreign = leaf(&root_ca(), HOST, hour(0));
    let cases = [
        (&good, 89, "CertificatesValid"),
        (&good, 90, "CertificateExpired"),
        (&misnamed, 1, "CertificateDnsNameMissing"),
        (&foreign, 1, "CertificateUntrusted"),
    ];
    for (pair, at, expected) in cases {
        let decision = decide(&built_in(&ca, pair), hour(at));
        assert_eq!(reason(&decision, CertificatesValid), expected);
        assert_eq!(is_rolled_out(&decision), expected == "CertificatesValid");
    }
}

#[test]
fn a_secret_that_is_not_ours_counts_only_under_the_provided_issuer() {
    let ca = root_ca();
    let unowned = secret(Some(&leaf(&ca, HOST, hour(0))), &[&ca]);
    for (issuer, expected) in [
        ("builtIn", "SecretMissing"),
        ("provided", "CertificatesValid"),
    ] {
        let snapshot = snapshot(json!({issuer: {}}), Some(unowned.clone()));
        let decision = decide(&snapshot, hour(1));
        assert_eq!(reason(&decision, CertificatesValid), expected);
        assert_eq!(is_rolled_out(&decision), issuer == "provided");
    }
}

#[test]
fn a_leaf_is_requested_when_it_is_due_and_is_overdue_30_seconds_later() {
    let ca = root_ca();
    let snapshot = built_in(&ca, &leaf(&ca, HOST, hour(0)));
    let first = decide(&snapshot, hour(1));
    let due = first.certificates[0].due_at;
    assert!((hour(57)..=hour(60)).contains(&due));
    assert!(first.requeue_times.contains(&due));

    let cases = [
        (-1, vec![], "RotationOnSchedule"),
        (0, vec![CERT_ROTATION_REQUIRED_AT], "RotationOnSchedule"),
        (30, vec![CERT_ROTATION_REQUIRED_AT], "RotationOverdue"),
    ];
    for (seconds, expected, schedule) in cases {
        let decision = decide(&snapshot, due + SignedDuration::from_secs(seconds));
        assert_eq!(requests(&decision), expected, "{seconds}s");
        assert_eq!(reason(&decision, RotationOnSchedule), schedule);
    }
}

#[test]
fn a_request_is_made_once_and_never_replaces_one_that_is_open() {
    let ca = root_ca();
    for (issued, at, annotation) in [
        (0, 60, CERT_ROTATION_REQUIRED_AT),
        (800, 801, CA_ROTATION_REQUIRED_AT),
    ] {
        let mut snapshot = built_in(&ca, &leaf(&ca, HOST, hour(issued)));
        let now = hour(at);
        let decision = decide(&snapshot, now);
        let request = &decision.requests[0];
        assert_eq!(request.annotation, annotation);

        for value in [&request.due.to_string(), "by hand"] {
            Arc::make_mut(&mut snapshot.object).set_annotation(annotation, Some(value));
            assert!(!requests(&decide(&snapshot, now)).contains(&annotation));
        }
    }
}

#[test]
fn a_provided_leaf_that_is_due_is_reported_and_not_requested() {
    let ca = root_ca();
    let secret = secret(Some(&leaf(&ca, HOST, hour(0))), &[&ca]);
    let decision = decide(&snapshot(json!({"provided": {}}), Some(secret)), hour(61));
    assert_eq!(reason(&decision, RotationOnSchedule), "RotationOverdue");
    assert!(decision.requests.is_empty());
}

#[test]
fn a_provided_ca_without_its_root_is_reported_and_the_leaf_is_still_rolled_out() {
    let CompanyCa { root, intermediate } = company_ca();
    let now = Timestamp::now();
    let pair = leaf(&intermediate, HOST, now);
    let cases = [
        (vec![&intermediate, &root], "CertificatesValid"),
        (vec![&intermediate], "CertificateUntrusted"),
    ];
    for (cas, expected) in cases {
        let snapshot = snapshot(json!({"provided": {}}), Some(secret(Some(&pair), &cas)));
        let decision = decide(&snapshot, now);
        assert_eq!(reason(&decision, CertificatesValid), expected);
        assert!(is_rolled_out(&decision));
    }
}
