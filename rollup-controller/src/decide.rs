//! The summary conditions, from everyone else's.

mod degraded;
mod progressing;
mod ready;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use shared_api::ConditionType::{self, *};
use shared_api::hosted_cluster::HostedCluster;
use shared_api::reasons::issuing::Input;
use shared_api::reasons::rollup::Summary;
use shared_api::reasons::validation::Workloads;
use shared_api::telemetry::CaRotationStatus;
use shared_api::{Condition, ConditionStatus, DesiredCondition, Reason, earliest_after, ownership};

use crate::leases::Controllers;
use crate::observe::Snapshot;

/// A HostedCluster's conditions, and the types that they are copied to.
const COPIED: [(&str, ConditionType); 3] = [
    ("AWSManagedDNSAvailable", AwsManagedDnsAvailable),
    ("Available", HostedClusterAvailable),
    ("Degraded", HostedClusterDegraded),
];

pub struct Plan {
    pub conditions: Vec<DesiredCondition>,
    pub waiting_for: Option<String>,
    pub requeue_at: Option<Timestamp>,
}

pub fn decide(snapshot: &Snapshot<'_>, controllers: &Controllers, now: Timestamp) -> Plan {
    let view = View {
        snapshot,
        controllers,
        now,
    };
    let ready = view.ready();
    let workloads = view.workloads_ready();
    let first_unmet = [Some(&ready), workloads.as_ref()]
        .into_iter()
        .flatten()
        .find(|it| it.status != ConditionStatus::True);
    let available = match first_unmet {
        Some(unmet) => DesiredCondition {
            type_: Available,
            ..unmet.clone()
        },
        None if workloads.is_some() => {
            DesiredCondition::new_true(Available, "Ready and WorkloadsReady are true.")
        }
        None => DesiredCondition::new_true(Available, "Ready is true."),
    };
    let as_expected =
        |type_, message| DesiredCondition::new_false(type_, Summary::AsExpected, message);
    let progressing = view
        .progressing()
        .unwrap_or_else(|| as_expected(Progressing, "Nothing is under way."));
    let degraded = view
        .degraded()
        .unwrap_or_else(|| as_expected(Degraded, "There is nothing to warn of."));

    let mut conditions = vec![ready, available, progressing, degraded];
    conditions.extend(workloads);
    conditions.extend(
        snapshot
            .hosted
            .iter()
            .flat_map(|hosted| copied_from(hosted)),
    );
    let dates = snapshot
        .certificates
        .iter()
        .flat_map(|it| [it.due_at, it.not_after]);
    Plan {
        conditions,
        waiting_for: view.waiting_for().filter(|_| !view.is_unmanaged()),
        requeue_at: earliest_after(now, dates.chain(view.ca_wait_limit())),
    }
}

fn copied_from(hosted: &HostedCluster) -> impl Iterator<Item = DesiredCondition> {
    COPIED.into_iter().filter_map(|(source, type_)| {
        let found = hosted.conditions().iter().find(|it| it.type_ == source)?;
        Some(DesiredCondition {
            type_,
            status: found.status,
            reason: found.reason.as_str().into(),
            message: found.message.clone(),
        })
    })
}

struct View<'a> {
    snapshot: &'a Snapshot<'a>,
    controllers: &'a Controllers,
    now: Timestamp,
}

impl View<'_> {
    fn is_enabled(&self, type_: ConditionType) -> bool {
        let enabled = &self.controllers.enabled;
        match type_ {
            WorkloadsCurrent => enabled.has_rollouts(),
            _ => ownership::writer(self.snapshot.kind, type_)
                .is_some_and(|writer| enabled.serves(writer, self.snapshot.kind)),
        }
    }

    fn condition(&self, type_: ConditionType) -> Option<&Condition> {
        Condition::find(self.snapshot.conditions, type_).filter(|_| self.is_enabled(type_))
    }

    fn because<R: Reason>(&self, type_: ConditionType, reasons: &[R]) -> Option<&Condition> {
        self.condition(type_)
            .filter(|condition| reasons.iter().any(|reason| condition.is_because(*reason)))
    }

    /// The dates of an object that nobody keeps say nothing.
    fn is_unmanaged(&self) -> bool {
        self.because(Accepted, &[Input::Unmanaged]).is_some()
    }

    /// The stage of the CA rotation, and why its workloads don't move.
    fn explain(&self, stage: &CaRotationStatus) -> String {
        let cause = self
            .condition(WorkloadsCurrent)
            .filter(|it| it.is_false() && !it.is_because(Workloads::RollingOut));
        match cause {
            Some(cause) => format!("{stage} {}", cause.message),
            None => stage.to_string(),
        }
    }
}
