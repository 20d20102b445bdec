//! Which changes wait for a pod's next renewal during a scheduled CA rotation.

use super::*;

/// Until second 500, the reason of `WorkloadsCurrent` in that second, and whether the pod is acted on.
fn outcome(policy: Policy, source: &Source, edit: Edit, second: i64) -> (String, bool) {
    let extras = Extras {
        unhurried_until: Some(at(500)),
        ..Extras::default()
    };
    let plan = planned_with(
        policy,
        source,
        &[deployment("a", edit)],
        None,
        second,
        extras,
    );
    assert_eq!(plan.status.bundle_sha256, None, "the gate is open");
    assert_eq!(plan.status.is_wait_planned(), plan.actions.is_empty());
    assert_eq!(
        plan.status.awaited_bundle_sha256.is_some(),
        plan.actions.is_empty()
    );
    (plan.condition().reason.into(), !plan.actions.is_empty())
}

#[test]
fn only_a_new_set_of_the_objects_own_cas_waits_and_only_in_a_pod_that_a_renewal_restarts() {
    let mut new_cas = secret("1", "b");
    new_cas.keys.insert("ca.crt".into());
    assert_eq!(
        outcome(Policy::Restart, &new_cas, |_| {}, 499),
        ("AwaitingRenewal".into(), false)
    );

    let mut new_additional_cas = new_cas.clone();
    if let ContentState::Valid(bundle) = &mut new_additional_cas.bundle {
        bundle.ca = Some("additional".into());
    }
    let cases: [(_, _, Edit, _); 5] = [
        (Policy::Restart, &new_cas, |_| {}, 500),
        (Policy::Restart, &secret("2", "b"), |_| {}, 499),
        (Policy::Restart, &new_additional_cas, |_| {}, 499),
        (
            Policy::Restart,
            &new_cas,
            |pod| pod.uses[0].key = Some("ca.crt".into()),
            499,
        ),
        (Policy::Reload, &new_cas, |_| {}, 499),
    ];
    for (place, (policy, source, edit, second)) in cases.into_iter().enumerate() {
        assert_eq!(
            outcome(policy, source, edit, second),
            ("RollingOut".into(), true),
            "case {place}"
        );
    }
}

#[test]
fn a_crl_waits_only_if_it_came_with_the_new_cas_and_revokes_no_more() {
    let with_crl = |bundle, digest: &str, second| {
        let mut source = secret("1", bundle);
        let key = OtherKey {
            digest: digest.into(),
            holds_leaf: false,
        };
        source.other_keys.insert("ca.crl".into(), key);
        source.written_at = Some(at(second));
        source
    };
    let consumers = [deployment("a", |pod| pod.created = at(10))];
    let restarts = |sources: &[Source], is_extended: bool| {
        let mut existing = WorkloadsStatus::default();
        for source in sources {
            existing.material = record(
                &existing.material,
                std::slice::from_ref(source),
                &consumers,
                at(200),
            );
        }
        existing.material[0]
            .keys
            .get_mut("ca.crl")
            .unwrap()
            .extended_at = is_extended.then(|| at(101));
        let extras = Extras {
            unhurried_until: Some(at(500)),
            ..Extras::default()
        };
        let plan = planned_with(
            Policy::Restart,
            sources.last().unwrap(),
            &consumers,
            Some(&existing),
            200,
            extras,
        );
        !plan.actions.is_empty()
    };
    let sources = [
        with_crl("a", "x", 0),
        with_crl("b", "y", 100),
        with_crl("b", "z", 150),
    ];
    assert_eq!(
        [
            restarts(&sources[..2], false),
            restarts(&sources[..2], true),
            restarts(&sources, false)
        ],
        [false, true, true]
    );
}
