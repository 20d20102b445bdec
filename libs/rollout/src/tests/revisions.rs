//! Which changes of a source make a pod stale.

use super::*;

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
fn a_leaf_that_changed_during_an_upgrade_is_of_another_ca_only_while_reissuing() {
    let released = serde_json::json!({"material": [{
        "source": "Secret n/s",
        "leaf": {"sha256": "1".repeat(16), "urgentAt": at(900)},
        "bundle": {"sha256": "a".repeat(16)},
    }]});
    let released: WorkloadsStatus = serde_json::from_value(released).unwrap();
    for is_reissuing in [false, true] {
        let mut source = Source {
            is_reissuing,
            ..secret("2", "a")
        };
        let ContentState::Valid(leaf) = &mut source.leaf else {
            panic!("no leaf")
        };
        leaf.ca = Some("ca".into());
        let combined = OtherKey {
            holds_leaf: true,
            ..OtherKey::default()
        };
        source.other_keys.insert("all.pem".into(), combined);

        let status = planned(Policy::Restart, &source, &[], Some(&released), 200).status;
        let leaf = status.material[0].leaf.as_ref().unwrap();
        let combined = &status.material[0].keys["all.pem"];
        assert!(leaf.changed_at.is_some());
        assert_eq!(leaf.ca_changed_at.is_some(), is_reissuing);
        assert_eq!(combined.changed_at, leaf.changed_at);
        assert_eq!(combined.replaced_urgent_at, Some(at(900)));
        assert_eq!(combined.added_at, None);
    }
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
