//! Which actions wait for a window.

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
        verification: None,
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
