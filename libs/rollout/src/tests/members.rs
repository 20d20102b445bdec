//! A workload with a quorum never has a second member taken down.

use super::*;

const UP: Edit = |_| {};
const DOWN: Edit = |pod| pod.is_ready = false;
const NEW_AND_DOWN: Edit = |pod| (pod.is_ready, pod.created) = (false, at(102));
const ENDING: Edit = |pod| pod.is_terminating = true;

#[test]
fn a_stateful_set_waits_for_its_members_until_its_leaf_is_about_to_expire() {
    let at_rest = Members::Parallel { is_at_rest: true };
    let updating = Members::Parallel { is_at_rest: false };
    let cases = [
        (Policy::Restart, at_rest, [UP, UP, UP], 103, "Restart db"),
        (Policy::Restart, at_rest, [UP, DOWN, UP], 103, ""),
        (Policy::Restart, at_rest, [ENDING, UP, UP], 103, ""),
        (Policy::Restart, updating, [UP, UP, UP], 103, ""),
        (Policy::Restart, updating, [DOWN; 3], 103, "Restart db"),
        (Policy::Restart, updating, [UP, DOWN, UP], 900, "Restart db"),
        (
            Policy::Evict,
            Members::Ordered,
            [UP, NEW_AND_DOWN, UP],
            103,
            "",
        ),
        (Policy::Evict, updating, [UP, DOWN, UP], 103, "Evict db"),
    ];
    for (place, (policy, members, [a, b, c], second, expected)) in cases.into_iter().enumerate() {
        let fields = Workload {
            members: Some(members),
            ..Workload::default()
        };
        let consumers = [workload("db", fields, &[("0", a), ("1", b), ("2", c)])];
        let plan = planned(policy, &secret("2", "a"), &consumers, None, second);
        assert_eq!(operations(&plan), expected, "case {place}");
    }
}

#[test]
fn a_second_change_evicts_no_pod_before_the_last_one_is_replaced() {
    let of = |pods: &[(&str, Edit)]| {
        [Consumer {
            workload: None,
            ..workload("db", Workload::default(), pods)
        }]
    };
    let all = of(&[("0", UP), ("1", UP), ("2", UP)]);
    let mut status = planned(Policy::Restart, &secret("2", "a"), &all, None, 103).status;
    for second in [104, 105] {
        let short = of(&[("1", UP), ("2", UP)]);
        let plan = planned(
            Policy::Restart,
            &secret("3", "a"),
            &short,
            Some(&status),
            second,
        );
        assert_eq!(operations(&plan), "");
        status = plan.status;
    }
}
