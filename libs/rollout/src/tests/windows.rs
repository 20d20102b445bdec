//! Which actions wait for a window.

use pki::{Ca, Crl, Crls, KeyAlgorithm};
use serde_json::json;

use super::*;

/// The operations and the reason in that second, with a window of one minute at that minute of each hour.
fn outcome(policy: Policy, minute: u8, second: i64, ca_stage: Option<CaStage>) -> (String, String) {
    let window = json!({"cron": format!("{minute} * * * *"), "duration": "1m"});
    let mut old = secret("1", "a");
    if let ContentState::Valid(leaf) = &mut old.leaf {
        leaf.not_after = Some(at(1500));
    }
    let existing = WorkloadsStatus {
        material: record(&[], &[old], &[], at(0)),
        ..WorkloadsStatus::default()
    };
    let extras = Extras {
        windows: &[serde_json::from_value(window).unwrap()],
        ca_stage,
        ..Extras::default()
    };
    let consumers = [deployment("a", |_| {})];
    let plan = |existing, second| {
        planned_with(
            policy,
            &secret("2", "a"),
            &consumers,
            Some(existing),
            second,
            extras,
        )
    };
    let first = plan(&existing, 101);
    let plan = plan(&first.status, second);
    assert_eq!(plan.status.stuck, [""; 0]);
    let warnings = plan.actions.iter().flat_map(|action| &action.warnings);
    let words = warnings.fold(operations(&plan), |words, it| {
        format!("{words}, {}", it.reason)
    });
    (words, plan.condition().reason.to_string())
}

#[test]
fn a_restart_or_an_eviction_waits_unless_an_expiry_comes_first() {
    // The old leaf has a tenth of its life left in second 900, and expires in second 1500.
    let stage = Some(CaStage {
        since: at(100),
        deadline: Some(at(500)),
    });
    let overridden = "Restart a, WindowOverridden";
    for (policy, minute, second, ca_stage, expected) in [
        (Policy::Restart, 5, 299, None, ""),
        (Policy::Restart, 5, 300, None, "Restart a"),
        (Policy::Restart, 5, 360, None, ""),
        (Policy::Evict, 5, 299, None, ""),
        (Policy::Evict, 5, 359, None, "Evict a"),
        (Policy::Reload, 5, 200, None, "Reload a"),
        (Policy::Restart, 30, 899, None, ""),
        (Policy::Restart, 30, 900, None, overridden),
        (Policy::Restart, 17, 900, None, ""),
        (Policy::Restart, 30, 299, stage, ""),
        (Policy::Restart, 30, 300, stage, overridden),
    ] {
        let reason = if expected.is_empty() {
            "AwaitingWindow"
        } else {
            "RollingOut"
        };
        let found = outcome(policy, minute, second, ca_stage);
        assert_eq!(
            found,
            (expected.into(), reason.into()),
            "{policy:?} {minute} {second}"
        );
    }
}

#[test]
fn a_revocation_waits_for_no_window() {
    let life = jiff::SignedDuration::from_hours(24);
    let ca = Ca::generate("hub", KeyAlgorithm::P256, life, at(1000)).unwrap();
    // A Secret with that leaf, and with a CRL of that digest and those entries.
    let source = |leaf: &str, digest: &str, entries: &[(&str, i64)]| {
        let entries = entries.iter().map(|(it, time)| (it.to_string(), at(*time)));
        let crl = Crl::sign(&ca, &entries.collect(), None, at(0)).unwrap();
        let mut source = secret(leaf, "a");
        source.crls = Crls::from_iter([(ca.certificate().clone(), crl)]);
        let key = OtherKey {
            digest: digest.into(),
            holds_leaf: false,
        };
        source.other_keys.insert("ca.crl".into(), key);
        if let ContentState::Valid(content) = &mut source.leaf {
            content.serial = Some(format!("0{leaf}"));
        }
        source
    };
    let window = json!({"cron": "30 * * * *", "duration": "1m"});
    let extras = Extras {
        windows: &[serde_json::from_value(window).unwrap()],
        ..Extras::default()
    };
    let before = source("1", "x", &[("07", 1), ("08", 2)]);
    let consumers = [deployment("a", |pod| pod.created = at(50))];
    let existing = WorkloadsStatus {
        material: record(&[], &[before], &[], at(0)),
        ..WorkloadsStatus::default()
    };
    for (case, after, expected) in [
        ("a new entry", source("1", "y", &[("09", 3)]), "Restart a"),
        ("an entry less", source("1", "y", &[("08", 2)]), ""),
        ("a renewal", source("2", "x", &[("08", 2)]), ""),
        (
            "its leaf was revoked",
            source("2", "x", &[("01", 2)]),
            "Restart a",
        ),
    ] {
        let plan = |existing, second| {
            let existing = Some(existing);
            planned_with(
                Policy::Restart,
                &after,
                &consumers,
                existing,
                second,
                extras,
            )
        };
        let first = plan(&existing, 101);
        let plan = plan(&first.status, 200);
        assert_eq!(operations(&plan), expected, "{case}");
        let is_waiting = plan.condition().reason == "AwaitingWindow";
        assert_eq!(is_waiting, expected.is_empty(), "{case}");
    }
}
