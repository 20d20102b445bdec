//! Which workloads roll, and in what order.

use super::*;

#[test]
fn only_a_pod_from_before_a_change_is_moved() {
    let same = secret("1", "a");
    let leaf = secret("2", "a");
    let bundle = secret("1", "b");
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
            |pod| pod.annotated.policy = Some(Policy::None),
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
    let source = secret("2", "a");
    let mut both = [deployment("a", |_| {}), deployment("b", |_| {})];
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
fn a_digest_is_taken_back_when_a_pod_turns_out_to_be_older() {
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
            owner: None,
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
                controller: Some(Name::default()),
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
        controller: Some(Name::default()),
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

#[test]
fn a_pod_that_reads_only_the_truststore_holds_the_stage() {
    let with_truststore = |bundle: &str| {
        let other = OtherKey {
            digest: bundle.repeat(16),
            holds_leaf: false,
        };
        Source {
            keys: ["truststore.p12".into()].into(),
            other_keys: [("truststore.p12".into(), other)].into(),
            ..secret("1", bundle)
        }
    };
    let consumers = [deployment("java", |pod| {
        pod.uses[0].key = Some("truststore.p12".into())
    })];
    let existing = WorkloadsStatus {
        material: record(&[], &[with_truststore("a")], &consumers, at(0)),
        ..WorkloadsStatus::default()
    };
    let plan = planned(
        Policy::Restart,
        &with_truststore("b"),
        &consumers,
        Some(&existing),
        200,
    );
    assert_eq!(
        (operations(&plan).as_str(), plan.status.bundle_sha256),
        ("Restart java", None)
    );
}

#[test]
fn a_pod_that_is_seen_late_is_stale_although_its_bundle_had_no_record() {
    let bundle = |n: i32| Source {
        name: Name::new("ConfigMap", &n.to_string(), "ca"),
        leaf: ContentState::Unused,
        material_changed_at: Some(at(100)),
        ..secret("1", "b")
    };
    let bundles: Vec<_> = (0..9).map(bundle).collect();
    assert_eq!(record(&[], &bundles, &[], at(150)), []);

    let consumers = [deployment("late", |pod| {
        pod.uses[0].source = bundle(3).name
    })];
    let existing = WorkloadsStatus {
        material: record(&[], &bundles, &consumers, at(200)),
        ..WorkloadsStatus::default()
    };
    assert_eq!(existing.material.len(), 1);
    let plan = planned(
        Policy::Restart,
        &bundle(3),
        &consumers,
        Some(&existing),
        200,
    );
    assert_eq!(operations(&plan), "Restart late");
}

#[test]
fn with_no_record_a_renewal_is_not_taken_for_a_change_of_the_bundle() {
    let consumers = [deployment("a", |pod| pod.created = at(50))];
    for (bundle_changed_at, expected) in [
        (Some(at(0)), "Reload a"),
        (Some(at(60)), "Restart a"),
        (None, "Restart a"),
    ] {
        let source = Source {
            material_changed_at: Some(at(100)),
            bundle_changed_at,
            ..secret("1", "a")
        };
        let plan = planned(
            Policy::Reload,
            &source,
            &consumers,
            Some(&WorkloadsStatus::default()),
            200,
        );
        assert_eq!(operations(&plan), expected);
    }
}

#[test]
fn a_reload_does_not_vouch_for_what_the_pod_never_rereads() {
    let source = secret("2", "a");
    let plan = planned(
        Policy::Reload,
        &source,
        &[deployment("a", |_| {})],
        None,
        103,
    );
    let Operation::Reload { pods } = &plan.actions[0].operation else {
        panic!("{:?}", plan.actions);
    };
    for (is_refreshed, expected) in [(true, ""), (false, "Restart a")] {
        let reloaded = deployment("a", |pod| {
            pod.hash = Some(pods[0].hash.clone());
            pod.parts.clone_from(&pods[0].parts);
            pod.uses[0].is_refreshed = is_refreshed;
        });
        let plan = planned(Policy::Reload, &source, &[reloaded], None, 103);
        assert_eq!(operations(&plan), expected);
    }
}

#[test]
fn what_cannot_be_read_is_waited_for_and_never_touched() {
    let parsed = |spec| {
        let metadata =
            serde_json::json!({"namespace": "n", "name": "a", "uid": "a", "resourceVersion": "1"});
        serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
    };
    let volumes = serde_json::json!([{"secret": {"secretName": "s", "optional": 7}}]);
    let pod = parse::pod(&parsed(serde_json::json!({"volumes": volumes}))).unwrap();
    assert!(pod.uses.iter().any(|it| it.source == secret("1", "a").name));
    let odd_pod = Consumer {
        pods: vec![pod.into()],
        ..deployment("a", |_| {})
    };
    let workload = parse::workload("Deployment", &parsed(serde_json::json!({"paused": 7})));
    let odd_workload = Consumer {
        workload: workload.map(Into::into),
        ..deployment("a", |_| {})
    };
    for (consumer, policy, reason) in [
        (&odd_pod, Policy::Evict, "PodUnreadable"),
        (&odd_pod, Policy::None, "WorkloadsCurrent"),
        (&odd_workload, Policy::Restart, "AwaitingConsumers"),
    ] {
        let consumers = std::slice::from_ref(consumer);
        let plan = planned(policy, &secret("2", "b"), consumers, None, 103);
        assert_eq!(
            (&*operations(&plan), &*plan.condition().reason),
            ("", reason)
        );
        assert_eq!(plan.status.bundle_sha256.is_some(), policy == Policy::None);
    }
}
