use jiff::SignedDuration;
use shared_api::grid::GridNetwork;
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::{Component, EnabledControllers};

use super::*;
use crate::observe::Observed;

fn at(hour: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour)
}

/// A site whose identity is due in hour 6 and ends in hour 9, with these conditions changed.
fn network(changed: &[(&str, &str, &str, i64)]) -> GridNetwork {
    let all = ["Accepted", "ResolvedRefs", "Enrolled", "IdentityValid", "RotationOnSchedule", "WorkloadsCurrent"].map(|type_| {
            let (_, status, reason, generation) = changed.iter().copied().find(|it| it.0 == type_).unwrap_or((type_, "True", type_, 2));
            serde_json::json!({"type": type_, "status": status, "reason": reason, "observedGeneration": generation, "lastTransitionTime": at(0)})
        });
    let identity =
        serde_json::json!({"secretName": "s", "dueAt": at(6), "notAfter": at(9), "sha256": ""});
    let object = serde_json::json!({"metadata": {"generation": 2}, "spec": {}, "status": {"conditions": all, "identity": identity}});
    serde_json::from_value(object).unwrap()
}

fn reasons(snapshot: &Snapshot<'_>, controllers: &Controllers, hour: i64) -> [String; 3] {
    let conditions = decide(snapshot, controllers, at(hour)).conditions;
    [Ready, Progressing, Degraded].map(|type_| {
        conditions
            .iter()
            .find(|it| it.type_ == type_)
            .unwrap()
            .reason
            .to_string()
    })
}

#[test]
fn ready_copies_the_first_gate_that_is_not_true() {
    let cases: [(&[_], _, _); 6] = [
        (&[], 1, ["Ready", "AsExpected", "AsExpected"]),
        (&[], 7, ["Ready", "Rotating", "AsExpected"]),
        (&[], 9, ["ExpiryPassed", "Rotating", "AsExpected"]),
        (
            &[("ResolvedRefs", "True", "ResolvedRefs", 1)],
            1,
            ["Pending", "AsExpected", "AsExpected"],
        ),
        (
            &[
                ("Enrolled", "False", "SignerLapsed", 2),
                ("IdentityValid", "False", "X", 2),
            ],
            1,
            ["SignerLapsed", "Retrying", "AsExpected"],
        ),
        (
            &[("RotationOnSchedule", "False", "RenewalRefused", 2)],
            7,
            ["Ready", "AsExpected", "RenewalRefused"],
        ),
    ];
    for (changed, hour, expected) in cases {
        assert_eq!(
            reasons(&network(changed).snapshot(), &Controllers::default(), hour),
            expected,
            "{changed:?}"
        );
    }
}

#[test]
fn a_disabled_controller_gates_nothing() {
    let only = |list| Controllers {
        enabled: EnabledControllers::parse(list),
        ..Controllers::default()
    };
    let broken = network(&[("Enrolled", "False", "NameTaken", 2)]);
    assert_eq!(
        reasons(&broken.snapshot(), &only("cert-rotation-controller"), 7),
        ["Ready", "AsExpected", "RotationOverdue"]
    );
    assert_eq!(
        reasons(&broken.snapshot(), &only("renewal-controller"), 1)[0],
        "NoGates"
    );
}

#[test]
fn degraded_gives_the_first_warning() {
    let stuck = network(&[("WorkloadsCurrent", "False", "RolloutStuck", 2)]);
    let calm = network(&[]);
    let stage = CaRotationStatus {
        stage: CaStage::Trusting,
        waiting_since: Some(at(1)),
        ..Default::default()
    };
    let waiting = |network: &'static GridNetwork| Snapshot {
        ca_rotation: Some(&stage),
        disconnected_peers: vec!["west".into()],
        ..network.snapshot()
    };
    let (stuck, calm) = (
        waiting(Box::leak(stuck.into())),
        waiting(Box::leak(calm.into())),
    );
    let (all, down) = (
        Controllers::default(),
        Controllers {
            down: vec![Component::Renewal],
            ..Controllers::default()
        },
    );
    assert_eq!(reasons(&stuck, &down, 2)[2], "ControllerNotRunning");
    assert_eq!(reasons(&stuck, &all, 2)[2], "RolloutStuck");
    assert_eq!(reasons(&calm, &all, 2)[2], "CaRotationWaiting");
    assert_eq!(reasons(&calm, &all, 1)[2], "PeersUnreachable");
}

#[test]
fn a_forbidden_watch_and_a_writer_in_the_way_are_named() {
    let watch = crate::leases::ForbiddenWatch {
        component: Component::TelemetryTls,
        kind: "Secret".into(),
        namespace: "team-b".into(),
    };
    let forbidden = Controllers {
        forbidden: vec![watch],
        ..Controllers::default()
    };
    let plan = decide(&network(&[]).snapshot(), &forbidden, at(1));
    let degraded = plan
        .conditions
        .iter()
        .find(|it| it.type_ == Degraded)
        .unwrap();
    assert!(degraded.reason == "NamespaceUnreadable" && degraded.message.contains("team-b"));

    let issued = serde_json::json!([{"type": "Issued", "status": "False", "reason": "WriterConflict", "lastTransitionTime": at(0)}]);
    let conditions: Vec<Condition> = serde_json::from_value(issued).unwrap();
    let snapshot = Snapshot {
        kind: "TelemetryTLS",
        conditions: &conditions,
        ..Snapshot::default()
    };
    assert_eq!(
        reasons(&snapshot, &Controllers::default(), 1)[2],
        "WriterConflict"
    );
}
