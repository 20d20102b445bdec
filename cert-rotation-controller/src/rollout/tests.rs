//! The decisions, with time as an argument.

use jiff::Timestamp;
use shared_api::workloads::{Policy, Rollout, WorkloadsStatus};

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A Secret whose leaf has a tenth of its life left in second 900, and which was written in second 100.
fn secret(leaf: &str, bundle: &str) -> Source {
    let good = |sha256: &str| Reading::Good { sha256: sha256.repeat(16), urgent_at: Some(at(900)) };
    Source {
        name: Name::new("Secret", "n", "s"),
        leaf: good(leaf),
        bundle: good(bundle),
        written_at: Some(at(100)),
        stamp: None,
    }
}

fn deployment(name: &str, edit: impl Fn(&mut Pod)) -> Consumer {
    let uses = vec![Use { source: Name::new("Secret", "n", "s"), leaf: true, bundle: true, is_refreshed: true }];
    let mut pod = Pod { name: name.into(), uid: name.into(), uses, is_ready: true, ..Pod::default() };
    edit(&mut pod);
    Consumer {
        name: Name::new("Deployment", "n", name),
        workload: Some(Workload { wanted: 1, ..Workload::default() }.into()),
        pods: vec![pod.into()],
    }
}

/// What is planned in that second, after the report `held`, or after one about leaf `1` and bundle `a`.
fn planned(
    policy: Policy,
    source: &Source,
    consumers: &[Consumer],
    held: Option<&WorkloadsStatus>,
    second: i64,
) -> Plan {
    let first = WorkloadsStatus { material: record(&[], &[secret("1", "a")], at(0)), ..WorkloadsStatus::default() };
    let held = held.unwrap_or(&first);
    let snapshot = Snapshot {
        rollout: &Rollout { policy, ..Rollout::default() },
        home: "n",
        material: record(&held.material, std::slice::from_ref(source), at(second)),
        neighbours: Default::default(),
        consumers,
        held,
        bundle_sha256: Some("bundle".into()),
        leaf_sha256: Some("leaf".into()),
        started: at(0),
    };
    plan(&snapshot, at(second))
}

fn moves(plan: &Plan) -> String {
    let kind = |action: &Action| {
        format!("{:?}", action.move_).split(' ').next().unwrap().to_owned() + " " + &action.workload.name
    };
    plan.actions.iter().map(kind).collect::<Vec<_>>().join(", ")
}

#[test]
fn only_a_pod_from_before_a_change_is_moved() {
    let (same, leaf, bundle) = (secret("1", "a"), secret("2", "a"), secret("1", "b"));
    let unfit = Source { bundle: Reading::Bad { sha256: String::new() }, ..leaf.clone() };
    let cases: [(_, _, fn(&mut Pod), _, _, _); 11] = [
        (Policy::Restart, &same, |_| {}, 103, "", "WorkloadsCurrent"),
        (Policy::Restart, &leaf, |_| {}, 102, "", "RollingOut"),
        (Policy::Restart, &leaf, |_| {}, 103, "Restart a", "RollingOut"),
        (Policy::Restart, &leaf, |pod| pod.created = at(100), 103, "Restart a", "RollingOut"),
        (Policy::Restart, &leaf, |pod| pod.created = at(101), 103, "", "WorkloadsCurrent"),
        (Policy::Restart, &leaf, |pod| pod.is_terminating = true, 103, "", "RollingOut"),
        (Policy::Restart, &unfit, |_| {}, 103, "", "MaterialInvalid"),
        (Policy::Restart, &leaf, |pod| pod.policy = Some(Policy::None), 103, "", "WorkloadsCurrent"),
        (Policy::Evict, &leaf, |_| {}, 103, "Evict a", "RollingOut"),
        (Policy::Reload, &leaf, |_| {}, 103, "Reload a", "RollingOut"),
        (Policy::Reload, &bundle, |_| {}, 103, "Restart a", "RollingOut"),
    ];
    for (place, (policy, source, edit, second, expected, reason)) in cases.into_iter().enumerate() {
        let plan = planned(policy, source, &[deployment("a", edit)], None, second);
        assert_eq!((&*moves(&plan), &*plan.verdict.reason), (expected, reason), "case {place}");
    }
}

#[test]
fn a_stuck_workload_holds_the_next_until_its_leaf_has_a_tenth_left() {
    let (source, mut both) = (secret("2", "a"), [deployment("a", |_| {}), deployment("b", |_| {})]);
    let first = planned(Policy::Evict, &source, &both, None, 103);
    assert_eq!(moves(&first), "Evict a");
    both[0] = deployment("a", |pod| (pod.created, pod.is_ready) = (at(104), false));
    for (second, expected, reason, unavailable) in
        [(403, "", "RollingOut", 0), (404, "", "RolloutStuck", 1), (900, "Evict b", "RolloutStuck", 1)]
    {
        let plan = planned(Policy::Evict, &source, &both, Some(&first.status), second);
        assert_eq!(
            (&*moves(&plan), &*plan.verdict.reason, plan.status.unavailable.len()),
            (expected, reason, unavailable),
            "in second {second}"
        );
    }
}

#[test]
fn a_report_is_taken_back_when_a_pod_turns_out_to_be_older() {
    let source = secret("1", "b");
    let unseen = planned(Policy::Restart, &source, &[], None, 101).status;
    assert!(unseen.runs_bundle_since("bundle").is_some());
    let seen = planned(Policy::Restart, &source, &[deployment("a", |_| {})], Some(&unseen), 102).status;
    assert_eq!(seen.runs_bundle_since("bundle"), None);
}

#[test]
fn a_workload_of_another_kind_goes_on_after_it_has_scaled_down() {
    let of = |names: &[&str]| {
        let pods = names.iter().flat_map(|name| deployment(name, |_| {}).pods).collect();
        [Consumer { name: Name::new("Rollout", "n", "r"), workload: None, pods }]
    };
    let first = planned(Policy::Restart, &secret("2", "a"), &of(&["a", "b"]), None, 103).status;
    for (second, expected) in [(104, ""), (403, "Evict r")] {
        assert_eq!(moves(&planned(Policy::Restart, &secret("2", "a"), &of(&["b"]), Some(&first), second)), expected);
    }
}
