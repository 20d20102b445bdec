//! The summary conditions, from everyone else's.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use shared_api::ConditionType::{self, *};
use shared_api::hosted_cluster::HostedCluster;
use shared_api::reasons::identity::{Enrollment, Renewal};
use shared_api::reasons::issuing::{Delivery, Input, Issuing};
use shared_api::reasons::rollup::Summary;
use shared_api::reasons::validation::{Peer, Workloads};
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::{
    Condition, ConditionStatus, DesiredCondition, Reason, earliest_after, names, ownership,
};

use crate::leases::Controllers;
use crate::observe::Snapshot;

/// How long a CA rotation may wait for a consumer before that is worth a warning.
const CA_WAIT_LIMIT: SignedDuration = SignedDuration::from_hours(1);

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

    fn ready(&self) -> DesiredCondition {
        let gates: Vec<_> = self
            .snapshot
            .gates
            .iter()
            .copied()
            .filter(|gate| self.is_enabled(*gate))
            .collect();
        if gates.is_empty() {
            return DesiredCondition::new_unknown(
                Ready,
                Summary::NoGates,
                "Every controller that could report on this is disabled. Enable one.",
            );
        }
        for gate in gates {
            match self
                .condition(gate)
                .filter(|condition| condition.observed_generation == self.snapshot.generation)
            {
                Some(condition)
                    if condition.is_because(Peer::EgressOnly)
                        || condition.is_because(Peer::LocalSite) =>
                {
                    return DesiredCondition {
                        status: ConditionStatus::True,
                        ..DesiredCondition::copied(Ready, condition)
                    };
                }
                Some(condition) if condition.is_true() => {}
                Some(condition) => return DesiredCondition::copied(Ready, condition),
                None => {
                    let writer = ownership::writer(self.snapshot.kind, gate)
                        .map_or("", |writer| writer.binary());
                    return DesiredCondition::new_unknown(
                        Ready,
                        Summary::Pending,
                        format!("Waiting for {writer} to report {gate}."),
                    );
                }
            }
        }
        match self.snapshot.expiry().filter(|(end, _)| self.now >= *end) {
            Some((end, secret)) => {
                let message = format!(
                    "Secret {secret} was to expire at {end}, and has not been validated since. Check cert-rotation-controller."
                );
                DesiredCondition::new_unknown(Ready, Summary::ExpiryPassed, message)
            }
            None => DesiredCondition::new_true(Ready, self.summary()),
        }
    }

    /// What is true of an object that is ready.
    fn summary(&self) -> String {
        match (self.snapshot.expiry(), self.snapshot.certificates.len()) {
            (Some((end, secret)), 1) => {
                format!("The certificate in Secret {secret} is valid until {end}.")
            }
            (Some((end, secret)), count) => format!(
                "{count} certificates are valid. The first to expire is in Secret {secret}, at {end}."
            ),
            (None, _) => {
                let last = self
                    .snapshot
                    .gates
                    .iter()
                    .rev()
                    .find_map(|gate| self.condition(*gate));
                last.map(|it| it.message.clone()).unwrap_or_default()
            }
        }
    }

    fn waiting_for(&self) -> Option<String> {
        let workloads = self
            .snapshot
            .workloads
            .filter(|_| self.is_enabled(WorkloadsCurrent));
        if let Some(workloads) = workloads
            && let Some((first, rest)) = workloads.waiting_for.split_first()
        {
            let named = workloads.held_up.as_ref().unwrap_or(first);
            return Some(match rest.len() {
                0 => named.clone(),
                more => format!("{named} and {more} more"),
            });
        }
        let stage = self.snapshot.ca_rotation?;
        match &stage.waiting_for {
            Some(late) => Some(format!("{late:.100}")),
            None => Some(format!("minOverlap, until {}", stage.ends_at?)),
        }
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

    fn workloads_ready(&self) -> Option<DesiredCondition> {
        if !self.snapshot.follows_workloads || !self.is_enabled(WorkloadsCurrent) {
            return None;
        }
        Some(
            match self
                .snapshot
                .workloads
                .map(|workloads| workloads.unavailable.as_slice())
            {
                None => DesiredCondition::new_unknown(
                    WorkloadsReady,
                    Summary::Pending,
                    "Waiting for cert-rotation-controller to find the consumers.",
                ),
                Some([]) => DesiredCondition::new_true(
                    WorkloadsReady,
                    "Every consumer that wants pods has one ready.",
                ),
                Some(down) => {
                    let message = format!(
                        "No pod is ready of {}. Describe its pods.",
                        names::listed(down)
                    );
                    DesiredCondition::new_false(WorkloadsReady, Summary::WorkloadsNotReady, message)
                }
            },
        )
    }

    fn progressing(&self) -> Option<DesiredCondition> {
        use Enrollment::*;
        let under_way = |reason: Summary, message: String| {
            DesiredCondition::new(Progressing, ConditionStatus::True, reason, message)
        };
        let quoting = |reason, condition: Option<&Condition>| {
            Some(under_way(reason, condition?.message.clone()))
        };
        let retried = [
            SignerUnreachable,
            SignerUntrusted,
            SignerLapsed,
            InviteMaybeSpent,
            StoreUnavailable,
            IdentityNotStored,
        ];
        let retrying = self
            .because(Enrolled, &retried)
            .or(self.because(
                RotationOnSchedule,
                &[
                    Renewal::RenewalFailing,
                    Renewal::TrustCheckFailing,
                    Renewal::SignerUntrusted,
                    Renewal::SignerLapsed,
                ],
            ))
            .or(self.because(Issued, &[Issuing::WriteRefused, Issuing::HubUnreachable]))
            .or(self.because(
                Delivered,
                &[Delivery::GuestUnreachable, Delivery::GuestRefused],
            ));
        let is_on_schedule = self
            .condition(RotationOnSchedule)
            .is_some_and(Condition::is_true);
        let due = self
            .snapshot
            .certificates
            .iter()
            .find(|certificate| is_on_schedule && self.now >= certificate.due_at);
        let stage = self
            .snapshot
            .ca_rotation
            .filter(|rotation| rotation.stage != CaStage::Stable);
        quoting(Summary::Enrolling, self.because(Enrolled, &[Enrolling]))
            .or_else(|| quoting(Summary::Retrying, retrying))
            .or_else(|| stage.map(|stage| under_way(Summary::RotatingCa, self.explain(stage))))
            .or_else(|| {
                due.map(|due| {
                    under_way(
                        Summary::Rotating,
                        format!("Secret {} is due.", due.secret_name),
                    )
                })
            })
            .or_else(|| {
                quoting(
                    Summary::RollingOut,
                    self.because(WorkloadsCurrent, &[Workloads::RollingOut]),
                )
            })
            .filter(|_| !self.is_unmanaged())
    }

    /// The first thing that is worth a warning.
    fn degraded(&self) -> Option<DesiredCondition> {
        if self.is_unmanaged() {
            return None;
        }
        if let Some(schedule) = self
            .condition(RotationOnSchedule)
            .filter(|it| it.is_false())
        {
            return Some(DesiredCondition {
                status: ConditionStatus::True,
                ..DesiredCondition::copied(Degraded, schedule)
            });
        }
        let checks = [
            Self::renewer_disabled,
            Self::controller_down,
            Self::writer_conflict,
            Self::watch_forbidden,
            Self::rollout_stuck,
            Self::ca_rotation_waiting,
            Self::peers_unreachable,
        ];
        let (reason, message) = checks.into_iter().find_map(|check| check(self))?;
        Some(DesiredCondition::new(
            Degraded,
            ConditionStatus::True,
            reason,
            message,
        ))
    }

    fn renewer_disabled(&self) -> Option<(Summary, String)> {
        let renewer = self
            .snapshot
            .renewer
            .filter(|it| !self.controllers.enabled.has(*it))?;
        let due = self
            .snapshot
            .certificates
            .iter()
            .find(|it| self.now >= it.due_at)?;
        let message = format!(
            "Secret {} was due at {}, and {} is disabled. Enable it, or replace the Secret.",
            due.secret_name,
            due.due_at,
            renewer.binary()
        );
        Some((Summary::RotationOverdue, message))
    }

    fn controller_down(&self) -> Option<(Summary, String)> {
        let down: Vec<_> = self.controllers.down.iter().map(|it| it.binary()).collect();
        let message = format!("Not running: {}. Check its Deployment.", down.join(", "));
        (!down.is_empty()).then_some((Summary::ControllerNotRunning, message))
    }

    fn writer_conflict(&self) -> Option<(Summary, String)> {
        let mut types = [Issued, BundlePublished, Delivered, CaInjected].into_iter();
        let conflict = types.find_map(|type_| self.because(type_, &[Issuing::WriterConflict]))?;
        Some((Summary::WriterConflict, conflict.message.clone()))
    }

    fn watch_forbidden(&self) -> Option<(Summary, String)> {
        let forbidden = &self.controllers.forbidden;
        if let Some(watch) = forbidden.iter().find(|watch| watch.namespace.is_empty()) {
            let binary = watch.component.binary();
            let message = format!(
                "{binary} may not watch kind {}. Restore its roles from the chart.",
                watch.kind
            );
            return Some((Summary::NamespaceUnreadable, message));
        }
        let namespaces: BTreeSet<_> = forbidden.iter().map(|it| it.namespace.clone()).collect();
        let message = format!(
            "Namespace {} can't be read, so what is there is unknown. Restore the roles from the chart, or \
             correct watchNamespaces. The metric gridtls_watch_forbidden says which controller is refused.",
            names::listed(&Vec::from_iter(namespaces))
        );
        (!forbidden.is_empty()).then_some((Summary::NamespaceUnreadable, message))
    }

    fn rollout_stuck(&self) -> Option<(Summary, String)> {
        let mut reasons = vec![Workloads::RolloutStuck, Workloads::RolloutRefused];
        let workloads = self.snapshot.workloads;
        if workloads.is_some_and(|workloads| !workloads.stuck.is_empty()) {
            reasons.extend([
                Workloads::ServingOldCertificate,
                Workloads::TrustingOldBundle,
            ]);
        }
        let stuck = self.because(WorkloadsCurrent, &reasons)?;
        Some((Summary::RolloutStuck, stuck.message.clone()))
    }

    fn ca_rotation_waiting(&self) -> Option<(Summary, String)> {
        let stage = self.snapshot.ca_rotation?;
        let message = format!(
            "{} To go on without it, set gridtls.dev/advanceCaRotation.",
            self.explain(stage)
        );
        (self.now >= self.ca_wait_limit()?).then_some((Summary::CaRotationWaiting, message))
    }

    fn peers_unreachable(&self) -> Option<(Summary, String)> {
        let peers = &self.snapshot.disconnected_peers;
        let subject = match peers.len() {
            0 => return None,
            1 => "1 peer is".into(),
            count => format!("{count} peers are"),
        };
        let message = format!(
            "{subject} not connected: {}. See kubectl get gridsites.",
            names::listed(peers)
        );
        Some((Summary::PeersUnreachable, message))
    }

    fn ca_wait_limit(&self) -> Option<Timestamp> {
        self.snapshot
            .ca_rotation?
            .waiting_since?
            .checked_add(CA_WAIT_LIMIT)
            .ok()
    }
}
