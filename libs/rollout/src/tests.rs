//! The decisions, with time as an argument.

mod many;
mod members;
mod planning;
mod revisions;
mod unhurried;
mod unmounted;
mod verification;
mod windows;

use jiff::Timestamp;
use shared_api::windows::Window;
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
        owner: None,
        pods: vec![pod.into()],
    }
}

/// What is planned in that second, after the status `existing`, or after one about leaf `1` and bundle `a`.
fn planned(
    policy: Policy,
    source: &Source,
    consumers: &[Consumer],
    existing: Option<&WorkloadsStatus>,
    second: i64,
) -> Plan {
    planned_with(
        policy,
        source,
        consumers,
        existing,
        second,
        Extras::default(),
    )
}

/// The parts of a [`Snapshot`] that most tests leave out.
#[derive(Clone, Copy, Default)]
struct Extras<'a> {
    windows: &'a [Window],
    ca_stage: Option<CaStage>,
    verification: Option<Verification<'a>>,
    unhurried_until: Option<Timestamp>,
    unmounted: &'a [Unmounted],
}

fn planned_with(
    policy: Policy,
    source: &Source,
    consumers: &[Consumer],
    existing: Option<&WorkloadsStatus>,
    second: i64,
    extras: Extras<'_>,
) -> Plan {
    with_snapshot(policy, source, consumers, existing, second, extras, |it| {
        plan(it, at(second))
    })
}

fn with_snapshot<T>(
    policy: Policy,
    source: &Source,
    consumers: &[Consumer],
    existing: Option<&WorkloadsStatus>,
    second: i64,
    extras: Extras<'_>,
    use_it: impl FnOnce(&Snapshot<'_>) -> T,
) -> T {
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
        unhurried_until: extras.unhurried_until,
        unmounted: extras.unmounted,
        foreign_sources: Default::default(),
        consumers,
        existing,
        bundle_sha256: Some("bundle".into()),
        leaf_sha256: Some("leaf".into()),
        started: at(0),
        windows: extras.windows,
        ca_stage: extras.ca_stage,
        verification: extras.verification,
    };
    use_it(&snapshot)
}

fn operations(plan: &Plan) -> String {
    let describe = |action: &Action| {
        let operation = match action.operation {
            Operation::Restart { .. } => "Restart",
            Operation::Evict { .. } => "Evict",
            Operation::Reload { .. } => "Reload",
        };
        format!("{operation} {}", action.workload.name)
    };
    Vec::from_iter(plan.actions.iter().map(describe)).join(", ")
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
        owner: None,
        pods,
    }
}
