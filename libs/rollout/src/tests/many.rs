//! Many workloads that wait for their turn.

use shared_api::workloads::RolloutRecord;

use super::*;

fn many(count: usize) -> Vec<Consumer> {
    Vec::from_iter((0..count).map(|n| deployment(&format!("{n:04}"), |_| {})))
}

/// Renews the leaf and restarts every workload. Returns how many consumers were planned for each restart, and the
/// largest status.
fn roll_out(count: usize) -> (usize, usize) {
    let (source, now) = (secret("2", "a"), at(110));
    let sources = std::slice::from_ref(&source);
    let mut consumers = many(count);
    let mut status = planned(Policy::Restart, &source, &consumers, None, 100).status;
    let mut batch: Option<Batch> = None;
    let (mut planned_consumers, mut largest, mut restarts) = (0, 0, 0);
    while !status.waiting_for.is_empty() {
        let rollout = Rollout::default();
        batch.take_if(|it| !it.goes_on(&rollout, sources, None, &status, now));
        let mut some = consumers.clone();
        some.retain(|it| batch.iter().all(|batch| !batch.left_out.contains(&it.name)));
        planned_consumers += some.len();
        let mut plan = planned(Policy::Restart, &source, &some, Some(&status), 110);
        let actions = std::mem::take(&mut plan.actions);
        assert!(actions.len() <= 1 && planned_consumers < count * count);
        for action in &actions {
            assert_eq!(action.workload, consumers[restarts].name);
            consumers[restarts] = deployment(&action.workload.name, |pod| pod.created = at(105));
            restarts += 1;
        }
        status = match &mut batch {
            Some(batch) => batch.add(plan, actions.len()),
            None => {
                plan.add_causes();
                assert_eq!(
                    plan.status.waiting_for.len() + plan.status.unlisted(),
                    count - restarts + actions.len()
                );
                batch = with_snapshot(
                    Policy::Restart,
                    &source,
                    &some,
                    Some(&status),
                    110,
                    Extras::default(),
                    |it| Batch::after(&plan, it, now),
                );
                plan.status
            }
        };
        let rolling = status.rollouts.iter().map(|it| it.workload.clone());
        assert!(rolling.eq(actions.iter().map(|it| it.workload.to_string())));
        largest = largest.max(serde_json::to_string(&status).unwrap().len());
    }
    assert_eq!(restarts, count);
    (planned_consumers / count, largest)
}

#[test]
fn a_restart_among_five_times_as_many_plans_about_as_much_and_the_status_is_no_larger() {
    let ((few, small), (many, large)) = (roll_out(100), roll_out(500));
    assert!(many * 2 <= few * 3, "{few} and {many} consumers");
    assert!(large < small + 30, "{small} and {large} bytes");
}

#[test]
fn a_batch_ends_with_new_material_a_lost_status_or_a_few_seconds() {
    let (source, consumers) = (secret("2", "a"), many(60));
    let first = planned(Policy::Restart, &source, &consumers, None, 100).status;
    let plan = planned(Policy::Restart, &source, &consumers, Some(&first), 110);
    let after = |it: &Snapshot<'_>| Batch::after(&plan, it, at(110)).unwrap();
    let batch = with_snapshot(
        Policy::Restart,
        &source,
        &consumers,
        Some(&first),
        110,
        Extras::default(),
        after,
    );
    let goes_on = |source: &Source, status, second| {
        batch.goes_on(
            &Rollout::default(),
            std::slice::from_ref(source),
            None,
            status,
            at(second),
        )
    };
    assert!(goes_on(&source, &plan.status, 114));
    assert!(!goes_on(&source, &plan.status, 115));
    assert!(!goes_on(&source, &first, 111));
    assert!(!goes_on(&secret("3", "a"), &plan.status, 111));
}

#[test]
fn one_that_misses_two_leaves_keeps_the_deadline_of_the_leaf_that_it_runs() {
    let leaf = |name: &str, urgent_at| {
        let mut source = secret(name, "a");
        if let ContentState::Valid(content) = &mut source.leaf {
            content.urgent_at = Some(at(urgent_at));
        }
        source
    };
    let consumers = many(2);
    let mut status = None;
    let mut deadlines = Vec::new();
    for (source, second) in [
        (leaf("2", 2000), 110),
        (leaf("3", 3000), 120),
        (leaf("3", 3000), 130),
    ] {
        let plan = planned(
            Policy::Restart,
            &source,
            &consumers,
            status.as_ref(),
            second,
        );
        let is_second = |it: &&RolloutRecord| it.workload.ends_with("0001");
        deadlines.push(
            plan.status
                .rollouts
                .iter()
                .find(is_second)
                .map(|it| it.urgent_at),
        );
        assert!(plan.requeue_times.contains(&at(900)));
        status = Some(plan.status);
    }
    assert_eq!(deadlines, [None, Some(Some(at(900))), Some(Some(at(900)))]);
}
