//! The decisions, with time as an argument.

use jiff::Timestamp;
use shared_api::workloads::{Policy, Rollout, WorkloadsStatus};

use crate::*;

type Edit = fn(&mut Pod);

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A Secret whose leaf has a tenth of its life left in second 900, and which was written in second 100.
fn secret(leaf: &str, bundle: &str) -> Source {
    let valid = |sha256: &str| {
        ContentState::Valid(Content {
            sha256: sha256.repeat(16),
            urgent_at: Some(at(900)),
            ..Content::default()
        })
    };
    Source {
        name: Name::new("Secret", "n", "s"),
        uid: Some("first".into()),
        leaf: valid(leaf),
        bundle: valid(bundle),
        written_at: Some(at(100)),
        ..Source::default()
    }
}

fn deployment(name: &str, edit: impl Fn(&mut Pod)) -> Consumer {
    let uses = vec![Use {
        source: Name::new("Secret", "n", "s"),
        is_refreshed: true,
        ..Use::default()
    }];
    let mut pod = Pod {
        name: name.into(),
        uid: name.into(),
        uses,
        is_ready: true,
        ..Pod::default()
    };
    edit(&mut pod);
    Consumer {
        name: Name::new("Deployment", "n", name),
        workload: Some(
            Workload {
                wanted: 1,
                ..Workload::default()
            }
            .into(),
        ),
        pods: vec![pod.into()],
    }
}

/// What is planned in that second, after the report `existing`, or after one about leaf `1` and bundle `a`.
fn planned(
    policy: Policy,
    source: &Source,
    consumers: &[Consumer],
    existing: Option<&WorkloadsStatus>,
    second: i64,
) -> Plan {
    let first = WorkloadsStatus {
        material: record(&[], &[secret("1", "a")], &[], at(0)),
        ..WorkloadsStatus::default()
    };
    let existing = existing.unwrap_or(&first);
    let snapshot = Snapshot {
        rollout: &Rollout {
            policy,
            ..Rollout::default()
        },
        default_namespace: "n",
        sources: std::slice::from_ref(source),
        material: record(
            &existing.material,
            std::slice::from_ref(source),
            consumers,
            at(second),
        ),
        foreign_sources: Default::default(),
        consumers,
        existing,
        bundle_sha256: Some("bundle".into()),
        leaf_sha256: Some("leaf".into()),
        started: at(0),
    };
    plan(&snapshot, at(second))
}

fn operations(plan: &Plan) -> String {
    let kind = |action: &Action| {
        format!("{:?}", action.operation)
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
            + " "
            + &action.workload.name
    };
    plan.actions.iter().map(kind).collect::<Vec<_>>().join(", ")
}

#[test]
fn only_a_pod_from_before_a_change_is_moved() {
    let (same, leaf, bundle) = (secret("1", "a"), secret("2", "a"), secret("1", "b"));
    let unfit = Source {
        bundle: ContentState::Invalid(Content::default()),
        ..leaf.clone()
    };
    let cases: [(_, _, Edit, _, _, _); 11] = [
        (Policy::Restart, &same, |_| {}, 103, "", "WorkloadsCurrent"),
        (Policy::Restart, &leaf, |_| {}, 102, "", "RollingOut"),
        (
            Policy::Restart,
            &leaf,
            |_| {},
            103,
            "Restart a",
            "RollingOut",
        ),
        (
            Policy::Restart,
            &leaf,
            |pod| pod.created = at(100),
            103,
            "Restart a",
            "RollingOut",
        ),
        (
            Policy::Restart,
            &leaf,
            |pod| pod.created = at(101),
            103,
            "",
            "WorkloadsCurrent",
        ),
        (
            Policy::Restart,
            &leaf,
            |pod| pod.is_terminating = true,
            103,
            "",
            "RollingOut",
        ),
        (Policy::Restart, &unfit, |_| {}, 103, "", "MaterialInvalid"),
        (
            Policy::Restart,
            &leaf,
            |pod| pod.policy = Some(Policy::None),
            103,
            "",
            "WorkloadsCurrent",
        ),
        (Policy::Evict, &leaf, |_| {}, 103, "Evict a", "RollingOut"),
        (Policy::Reload, &leaf, |_| {}, 103, "Reload a", "RollingOut"),
        (
            Policy::Reload,
            &bundle,
            |_| {},
            103,
            "Restart a",
            "RollingOut",
        ),
    ];
    for (place, (policy, source, edit, second, expected, reason)) in cases.into_iter().enumerate() {
        let plan = planned(policy, source, &[deployment("a", edit)], None, second);
        assert_eq!(
            (&*operations(&plan), &*plan.condition().reason),
            (expected, reason),
            "case {place}"
        );
    }
}

#[test]
fn a_stuck_workload_holds_the_next_until_its_leaf_has_a_tenth_left() {
    let (source, mut both) = (
        secret("2", "a"),
        [deployment("a", |_| {}), deployment("b", |_| {})],
    );
    let first = planned(Policy::Evict, &source, &both, None, 103);
    assert_eq!(operations(&first), "Evict a");
    both[0] = deployment("a", |pod| (pod.created, pod.is_ready) = (at(104), false));
    for (second, expected, reason, unavailable) in [
        (403, "", "RollingOut", 0),
        (404, "", "RolloutStuck", 1),
        (900, "Evict b", "RolloutStuck", 1),
    ] {
        let plan = planned(Policy::Evict, &source, &both, Some(&first.status), second);
        assert_eq!(
            (
                &*operations(&plan),
                &*plan.condition().reason,
                plan.status.unavailable.len()
            ),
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
    let seen = planned(
        Policy::Restart,
        &source,
        &[deployment("a", |_| {})],
        Some(&unseen),
        102,
    )
    .status;
    assert_eq!(seen.runs_bundle_since("bundle"), None);
}

#[test]
fn a_workload_of_another_kind_goes_on_after_it_has_scaled_down() {
    let of = |names: &[&str]| {
        let pods = names
            .iter()
            .flat_map(|name| deployment(name, |_| {}).pods)
            .collect();
        [Consumer {
            name: Name::new("Rollout", "n", "r"),
            workload: None,
            pods,
        }]
    };
    let first = planned(
        Policy::Restart,
        &secret("2", "a"),
        &of(&["a", "b"]),
        None,
        103,
    )
    .status;
    for (second, expected) in [(104, ""), (403, "Evict r")] {
        assert_eq!(
            operations(&planned(
                Policy::Restart,
                &secret("2", "a"),
                &of(&["b"]),
                Some(&first),
                second
            )),
            expected
        );
    }
}

/// A workload with these pods.
fn workload(name: &str, workload: Workload, pods: &[(&str, Edit)]) -> Consumer {
    let pods: Vec<_> = pods
        .iter()
        .flat_map(|(name, edit)| deployment(name, edit).pods)
        .collect();
    let workload = Workload {
        wanted: pods.len().try_into().unwrap(),
        ..workload
    };
    Consumer {
        name: Name::new("Deployment", "n", name),
        workload: Some(workload.into()),
        pods,
    }
}

#[test]
fn material_that_returns_reaches_a_pod_that_started_in_between() {
    let first = planned(Policy::Restart, &secret("1", "a"), &[], None, 50).status;
    let second = planned(Policy::Restart, &secret("2", "a"), &[], Some(&first), 101).status;
    // Its template still has the hash of leaf 1, as a release wrote it.
    let hash = pki::sha256_hex(format!(
        "Secret s {}\nSecret s {}\n",
        "1".repeat(16),
        "a".repeat(16)
    ));
    let between = deployment("a", |pod| {
        (pod.created, pod.hash) = (at(150), Some(hash.clone()))
    });
    let returned = Source {
        written_at: Some(at(200)),
        ..secret("1", "a")
    };
    assert_eq!(
        operations(&planned(
            Policy::Restart,
            &returned,
            &[between],
            Some(&second),
            203
        )),
        "Restart a"
    );
}

#[test]
fn a_record_from_a_release_gains_its_new_fields_and_moves_nothing() {
    let released = serde_json::json!({"material": [{
        "source": "Secret n/s",
        "leaf": {"sha256": "1".repeat(16), "changedAt": at(10)},
        "bundle": {"sha256": "a".repeat(16)},
    }]});
    let released: WorkloadsStatus = serde_json::from_value(released).unwrap();
    let mut source = secret("1", "a");
    let ContentState::Valid(leaf) = &mut source.leaf else {
        panic!("no leaf")
    };
    (leaf.chain, leaf.ca) = (Some("chain".into()), Some("ca".into()));
    source.created_at = Some(at(100));
    source
        .other_keys
        .insert("dh.pem".into(), OtherKey::default());
    let reloaded = deployment("reloaded", |pod| pod.parts = "1".repeat(16));
    let optional = deployment("optional", |pod| {
        (pod.created, pod.uses[0].is_optional) = (at(20), true)
    });
    let consumers = [reloaded, optional];
    let upgraded = planned(Policy::Reload, &source, &consumers, Some(&released), 200);
    let later = planned(
        Policy::Reload,
        &source,
        &consumers,
        Some(&upgraded.status),
        300,
    );
    assert!(upgraded.status.waiting_for.is_empty() && later.status == upgraded.status);

    // But a pod that the release overlooked is not taken for current.
    source.other_keys.insert(
        "all.pem".into(),
        OtherKey {
            holds_leaf: true,
            ..OtherKey::default()
        },
    );
    source.keys.insert("all.pem".into());
    let overlooked = deployment("a", |pod| pod.uses[0].key = Some("all.pem".into()));
    assert_eq!(
        operations(&planned(
            Policy::Restart,
            &source,
            &[overlooked],
            Some(&released),
            200
        )),
        "Restart a"
    );
}

#[test]
fn another_key_counts_when_its_value_changes_and_not_when_it_is_added() {
    for count in [1, 40] {
        let with = |value: &str, uid: &str| {
            let keys = (0..count).map(|n| {
                (
                    n.to_string(),
                    OtherKey {
                        digest: value.into(),
                        holds_leaf: false,
                    },
                )
            });
            Source {
                other_keys: keys.collect(),
                uid: Some(uid.into()),
                ..secret("1", "a")
            }
        };
        let whole = [deployment("a", |_| {})];
        let added = planned(Policy::Restart, &with("x", "first"), &whole, None, 103);
        assert!(added.actions.is_empty() && added.status.material[0].keys.len() == 1);
        let then = |source| {
            operations(&planned(
                Policy::Restart,
                &source,
                &whole,
                Some(&added.status),
                104,
            ))
        };
        assert_eq!(then(with("y", "first")), "Restart a");
        // Restored from a backup, the same values have other digests.
        assert_eq!(then(with("y", "second")), "");
    }
}

#[test]
fn only_a_node_that_has_had_no_user_in_between_serves_an_immutable_secrets_successor() {
    let immutable = Source {
        is_immutable: true,
        ..secret("1", "a")
    };
    let successor = Source {
        uid: Some("second".into()),
        ..secret("2", "a")
    };
    let old: Edit = |pod| pod.node = "x".into();
    let same_node: Edit = |pod| (pod.node, pod.created) = ("x".into(), at(104));
    let other_node: Edit = |pod| (pod.node, pod.created) = ("y".into(), at(104));
    for (surges, new, expected) in [
        (true, same_node, "AwaitingConsumers"),
        (true, other_node, "WorkloadsCurrent"),
        (false, same_node, "WorkloadsCurrent"),
    ] {
        let of = |name, pod| {
            [workload(
                "w",
                Workload {
                    surges,
                    ..Workload::default()
                },
                &[(name, pod)],
            )]
        };
        let before = planned(Policy::Reload, &immutable, &of("old", old), None, 50).status;
        let replaced = planned(
            Policy::Reload,
            &successor,
            &of("old", old),
            Some(&before),
            103,
        );
        assert_eq!(operations(&replaced), "Restart w");
        let after = planned(
            Policy::Reload,
            &successor,
            &of("new", new),
            Some(&replaced.status),
            105,
        );
        assert_eq!(
            (&*operations(&after), &*after.condition().reason),
            ("", expected)
        );
    }
}

#[test]
fn a_workload_that_was_down_before_holds_up_no_other() {
    let consumers = [
        deployment("a", |pod| pod.is_ready = false),
        deployment("b", |_| {}),
    ];
    let first = planned(Policy::Restart, &secret("2", "a"), &consumers, None, 103);
    let hash = first.status.rollouts[0]
        .started
        .as_ref()
        .map(|start| start.hash.clone());
    let restarted = workload(
        "a",
        Workload {
            template_hash: hash,
            ..Workload::default()
        },
        &[("old", |pod| pod.is_ready = false)],
    );
    let consumers = [restarted, consumers[1].clone()];
    let later = planned(
        Policy::Restart,
        &secret("2", "a"),
        &consumers,
        Some(&first.status),
        500,
    );
    assert_eq!(
        (
            &*operations(&first),
            &*operations(&later),
            later.status.stuck.len()
        ),
        ("Restart a", "Restart b", 0)
    );
}

#[test]
fn the_last_ready_pod_is_not_evicted_while_another_is_starting() {
    let source = secret("2", "a");
    let ready: Edit = |_| {};
    let unready: Edit = |pod| pod.is_ready = false;
    let starting: Edit = |pod| (pod.is_ready, pod.created) = (false, at(104));
    for (others, expected) in [(&["b"][..], ""), (&["b", "c"], "Evict w")] {
        let of = |name, pod| {
            let pods: Vec<(_, Edit)> = others
                .iter()
                .map(|name| (*name, ready))
                .chain([(name, pod)])
                .collect();
            [workload("w", Workload::default(), &pods)]
        };
        let first = planned(Policy::Evict, &source, &of("a", unready), None, 103).status;
        assert_eq!(
            operations(&planned(
                Policy::Evict,
                &source,
                &of("a2", starting),
                Some(&first),
                105
            )),
            expected
        );
    }
}

#[test]
fn what_cannot_be_rolled_is_named_at_once_and_is_stuck_once_its_certificate_is_about_to_expire() {
    let cases = [
        (
            Workload {
                is_paused: true,
                ..Workload::default()
            },
            "is paused",
        ),
        (
            Workload {
                is_paused: true,
                is_controlled: true,
                ..Workload::default()
            },
            "is paused",
        ),
        (
            Workload {
                strategy: Strategy::OnDelete,
                ..Workload::default()
            },
            "OnDelete",
        ),
        (
            Workload {
                strategy: Strategy::Partition(1),
                ..Workload::default()
            },
            "partition",
        ),
    ];
    for (fields, cause) in cases {
        let consumers = [workload("w", fields, &[("a", |_| {})])];
        for (second, reason) in [
            (101, "AwaitingConsumers"),
            (899, "AwaitingConsumers"),
            (900, "RolloutStuck"),
        ] {
            let plan = planned(Policy::Restart, &secret("2", "a"), &consumers, None, second);
            let condition = plan.condition();
            assert!(
                plan.actions.is_empty()
                    && condition.reason == reason
                    && condition.message.contains(cause),
                "{condition:?}"
            );
        }
    }
    // An operator that replaces the pods itself would never act on our hash.
    let operated = Workload {
        strategy: Strategy::OnDelete,
        is_controlled: true,
        ..Workload::default()
    };
    let consumers = [workload("w", operated, &[("a", |_| {})])];
    assert_eq!(
        operations(&planned(
            Policy::Restart,
            &secret("2", "a"),
            &consumers,
            None,
            103
        )),
        "Evict w"
    );
}
