//! The decisions, with time as an argument.

use jiff::{SignedDuration, Timestamp};
use pki::rotation::Stage;
use serde_json::{Value, json};
use shared_api::telemetry::TelemetryTLS;
use shared_api::{EnabledControllers, MetadataExt};
use tls_secrets::{Owner, TlsSecret};

use super::decide::Plan;
use super::snapshot::{Entry, Snapshot};
use crate::write::Write;

fn decide(snapshot: &Snapshot, now: Timestamp) -> Plan {
    super::decide::decide(snapshot, now).unwrap()
}

fn hour(hour: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1000 + hour)
}

/// An object with one leaf, issued in hour 0. Nobody ever reports on its consumers.
fn issued(mut spec: Value) -> Snapshot {
    spec.as_object_mut()
        .unwrap()
        .insert("certificates".into(), json!([{"name": "a"}]));
    let object: TelemetryTLS = serde_json::from_value(
        json!({"metadata": {"name": "o", "namespace": "n", "uid": "u"}, "spec": spec}),
    )
    .unwrap();
    let mut snapshot = Snapshot {
        owner: Owner::of(&object),
        is_ca_writable: true,
        unreadable: Default::default(),
        enabled: EnabledControllers::default(),
        has_cert_manager: false,
        ca: None,
        references: Default::default(),
        stored: None,
        offer: Default::default(),
        group: Default::default(),
        importers: Vec::new(),
        on_old_issuer: Vec::new(),
        auth: None,
        entries: issuer::leaves(&object, "local")
            .into_iter()
            .map(|leaf| Entry {
                leaf,
                secret: None,
                other_owner: None,
                certificate: None,
                issued: None,
                written_by: None,
                rsa_key: None,
                port: Some(443),
            })
            .collect(),
        not_opted_in: Vec::new(),
        bundles: [("n".into(), None)].into(),
        orphans: Vec::new(),
        target_config_maps: Vec::new(),
        target_secrets: Vec::new(),
        ca_secret_owner: None,
        other_successors: Default::default(),
        auth_owner: None,
        object: object.into(),
    };
    assert_eq!(settle(&mut snapshot, hour(0)).0, ["Issued"]);
    snapshot
}

/// Carries out plans until one has no write. Returns the reasons of their Events, and when to look again.
fn settle(snapshot: &mut Snapshot, now: Timestamp) -> (Vec<&'static str>, Option<Timestamp>) {
    let mut reasons = Vec::new();
    for _ in 0..10 {
        snapshot.stored = snapshot.ca.as_ref().and_then(|it| it.authorities().ok());
        let plan = decide(snapshot, now);
        if plan.writes.is_empty() {
            return (reasons, plan.requeue_at);
        }
        for write in plan.writes {
            let (secret, events) = match write {
                Write::Secret(secret, events) => (*secret, events),
                Write::Leaf(leaf) => futures::FutureExt::now_or_never(leaf.issue())
                    .unwrap()
                    .unwrap(),
                Write::ConfigMap(bundle, event) => {
                    reasons.extend(event.map(|event| event.reason));
                    snapshot.bundles = [("n".into(), Some(bundle.into()))].into();
                    continue;
                }
                _ => panic!("a built-in issuer has no such write"),
            };
            reasons.extend(events.iter().map(|event| event.reason));
            match secret.metadata.name.as_deref() {
                Some("o-ca") => snapshot.ca = Some(secret.into()),
                _ => snapshot.entries[0].secret = Some(secret.into()),
            }
        }
    }
    panic!("it loops: {reasons:?}")
}

fn stage(snapshot: &Snapshot) -> Stage {
    snapshot
        .ca
        .as_ref()
        .unwrap()
        .authorities()
        .unwrap()
        .state
        .stage
}

#[test]
fn a_leaf_that_would_outlive_its_ca_ends_with_it_and_starts_no_loop() {
    let mut snapshot =
        issued(json!({"certValidity": "1000h", "issuer": {"builtIn": {"caValidity": "100h"}}}));
    assert_eq!(
        snapshot.entries[0]
            .secret
            .as_ref()
            .unwrap()
            .leaf()
            .unwrap()
            .not_after(),
        hour(100)
    );
    let timeline: [(_, &[_], _); 4] = [
        // It is due between hours 76 and 80, and starts unasked halfway from then to hour 90.
        (82, &[], Stage::Stable),
        (86, &["CaRotationStarted"], Stage::Trusting),
        // Nobody has caught up, and half of the time that was left is gone.
        (
            93,
            &["CaRotationForced", "CaRotationReissuing", "Issued"],
            Stage::Reissuing,
        ),
        (
            100,
            &["CaRotationForced", "CaRotationFinished"],
            Stage::Stable,
        ),
    ];
    for (now, events, expected) in timeline {
        let (reasons, next) = settle(&mut snapshot, hour(now));
        assert_eq!(
            (&*reasons, stage(&snapshot)),
            (events, expected),
            "in hour {now}"
        );
        assert!(next > Some(hour(now)));
    }
}

#[test]
fn a_leaf_waits_for_a_lost_cas_successor_as_long_as_it_can() {
    let mut snapshot = issued(json!({"certValidity": "100h", "certRefresh": "10h"}));
    snapshot.ca = None;
    assert_eq!(
        settle(&mut snapshot, hour(1)).0,
        ["CaLost", "CaRotationStarted"]
    );
    assert_eq!(settle(&mut snapshot, hour(89)).0, [""; 0]);
    assert_eq!(
        (settle(&mut snapshot, hour(91)).0, stage(&snapshot)),
        (vec!["Issued", "IssuedEarly"], Stage::Trusting)
    );

    snapshot.ca = None;
    settle(&mut snapshot, hour(92));
    snapshot.entries[0].secret = None;
    assert_eq!(
        (settle(&mut snapshot, hour(93)).0, stage(&snapshot)),
        (vec!["Issued", "IssuedEarly"], Stage::Trusting)
    );
}

#[test]
fn a_ca_that_someone_swaps_in_counts_as_lost() {
    let (mut snapshot, other) = (issued(json!({})), issued(json!({})));
    let mut swapped = (*snapshot.ca.unwrap()).clone();
    swapped.put_pair(&other.ca.as_ref().unwrap().pair().unwrap(), hour(1));
    snapshot.ca = Some(swapped.into());
    assert_eq!(
        settle(&mut snapshot, hour(1)).0,
        ["CaLost", "CaRotationStarted"]
    );
}

#[test]
fn everything_that_expired_while_the_machine_slept_is_replaced_at_once() {
    let mut snapshot =
        issued(json!({"certValidity": "10h", "issuer": {"builtIn": {"caValidity": "100h"}}}));
    settle(&mut snapshot, hour(500));
    let leaf = snapshot.entries[0].secret.as_ref().unwrap();
    assert!(
        leaf.leaf().unwrap().is_current(hour(500))
            && leaf.bundle().len() == 1
            && stage(&snapshot) == Stage::Stable
    );
}

#[test]
fn two_hundred_leaves_of_one_minute_are_due_over_days() {
    let mut snapshot = issued(json!({}));
    let due = |_| {
        snapshot.entries[0].secret = None;
        settle(&mut snapshot, hour(0));
        let leaf = snapshot.entries[0].secret.as_ref().unwrap().leaf().unwrap();
        snapshot
            .issuer()
            .leaf_due(&snapshot.object, &leaf, None)
            .duration_since(hour(0))
            .as_hours()
    };
    let hours: std::collections::BTreeSet<_> = (0..200).map(due).collect();
    assert!(
        hours.len() > 55 && hours.iter().all(|hour| (1641..=1728).contains(hour)),
        "{hours:?}"
    );
}

#[test]
fn with_nobody_watching_the_overlap_counts_from_when_the_bundle_is_out() {
    let mut snapshot = issued(json!({}));
    (snapshot.enabled, snapshot.ca) = (EnabledControllers::parse(""), None);
    snapshot.stored = None;
    // The controller dies after it has stored the new CA, and is away for longer than the overlap.
    let Write::Secret(ca, _) = decide(&snapshot, hour(1)).writes.remove(0) else {
        panic!("no CA")
    };
    snapshot.ca = Some(ca.into());
    for (now, expected) in [
        (50, Stage::Trusting),
        (73, Stage::Trusting),
        (74, Stage::Reissuing),
    ] {
        settle(&mut snapshot, hour(now));
        assert_eq!(stage(&snapshot), expected, "in hour {now}");
    }
}

#[test]
fn a_leaf_is_healed_from_the_stored_ca_while_the_next_one_cannot_be_stored() {
    let mut snapshot = issued(json!({}));
    let object = std::sync::Arc::make_mut(&mut snapshot.object);
    object.set_annotation("gridtls.dev/caRotationRequiredAt", Some("now"));
    snapshot.entries[0].secret = None;
    snapshot.is_ca_writable = false;
    assert_eq!(settle(&mut snapshot, hour(1)).0, ["Issued"]);
    assert_eq!(stage(&snapshot), Stage::Stable);
}

#[test]
fn a_namespace_that_cannot_be_read_holds_a_stage() {
    let mut snapshot = issued(json!({}));
    snapshot.enabled = EnabledControllers::parse("");
    snapshot.unreadable.insert("team-b".into());
    snapshot.ca = None;
    settle(&mut snapshot, hour(1));
    settle(&mut snapshot, hour(50));
    let rotation = decide(&snapshot, hour(50)).fields.ca_rotation.unwrap();
    assert_eq!(stage(&snapshot), Stage::Trusting);
    assert!(rotation.waiting_for.unwrap().contains("team-b"));
}
