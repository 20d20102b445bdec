//! The summary conditions, from everyone else's.

use jiff::{SignedDuration, Timestamp};
use scaffold::Next;
use shared_api::ConditionType::{self, *};
use shared_api::reasons::identity::{Enrollment, Renewal};
use shared_api::reasons::issuing::{Delivery, Input, Issuing};
use shared_api::reasons::rollup::Summary;
use shared_api::reasons::validation::{Peer, Workloads};
use shared_api::telemetry::CaStage;
use shared_api::{Condition, ConditionStatus, DesiredCondition, Reason, names, ownership};

use crate::observe::{Controllers, Snapshot};

/// How long a CA rotation may wait for a consumer before that is worth a warning.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);

pub fn decide(
    snapshot: &Snapshot<'_>,
    controllers: &Controllers,
    now: Timestamp,
) -> (Vec<DesiredCondition>, Next) {
    let view = View {
        snapshot,
        controllers,
        now,
    };
    let ready = view.ready();
    let workloads = view.workloads_ready();
    let holds_back = workloads.as_ref().filter(|workloads| {
        ready.status == ConditionStatus::True && workloads.status != ConditionStatus::True
    });
    let available = match holds_back.unwrap_or(&ready) {
        verdict if verdict.status == ConditionStatus::True => {
            DesiredCondition::new_true(Available, &ready.message)
        }
        verdict => DesiredCondition {
            type_: Available,
            ..verdict.clone()
        },
    };
    let calm = |type_, message| DesiredCondition::new_false(type_, Summary::AsExpected, message);
    let progressing = view
        .progressing()
        .unwrap_or_else(|| calm(Progressing, "Nothing is under way."));
    let degraded = view
        .degraded()
        .unwrap_or_else(|| calm(Degraded, "There is nothing to warn of."));

    let dates = snapshot
        .certificates
        .iter()
        .flat_map(|certificate| [certificate.due_at, certificate.not_after]);
    let next = Next::earliest(now, dates.chain(view.patience_ends()));
    (
        [ready, available, progressing, degraded]
            .into_iter()
            .chain(workloads)
            .collect(),
        next,
    )
}

struct View<'a> {
    snapshot: &'a Snapshot<'a>,
    controllers: &'a Controllers,
    now: Timestamp,
}

impl View<'_> {
    fn is_enabled(&self, type_: ConditionType) -> bool {
        let roster = &self.controllers.roster;
        match type_ {
            WorkloadsCurrent => roster.has_rollouts(),
            _ => ownership::writer(self.snapshot.kind, type_)
                .is_some_and(|writer| roster.serves(writer, self.snapshot.kind)),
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
                "Every controller that could judge this is disabled. Enable one.",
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
                    "Secret {secret} was to expire at {end}, and has not been judged since. Check cert-rotation-controller."
                );
                DesiredCondition::new_unknown(Ready, Summary::ExpiryPassed, message)
            }
            None => DesiredCondition::new_true(Ready, "All is well."),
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
                    Renewal::SignerUntrusted,
                    Renewal::SignerLapsed,
                ],
            ))
            .or(self.because(Issued, &[Issuing::WriteRefused]))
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
            .or_else(|| stage.map(|stage| under_way(Summary::RotatingCa, stage.to_string())))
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

    fn degraded(&self) -> Option<DesiredCondition> {
        let warn = |reason: Summary, message: String| {
            DesiredCondition::new(Degraded, ConditionStatus::True, reason, message)
        };
        let Snapshot {
            kind,
            certificates,
            renewer,
            lost_peers,
            ca_rotation,
            ..
        } = self.snapshot;
        let schedule = self
            .condition(RotationOnSchedule)
            .filter(|schedule| schedule.is_false());
        let unrenewed = renewer.filter(|renewer| !self.controllers.roster.has(*renewer)).and_then(|renewer| {
            let due = certificates.iter().find(|certificate| self.now >= certificate.due_at)?;
            Some(format!(
                "Secret {} was due at {}, and {} is disabled. Enable it, or replace the Secret.",
                due.secret_name,
                due.due_at,
                renewer.binary()
            ))
        });
        let down: Vec<_> = self
            .controllers
            .down
            .iter()
            .map(|down| down.binary().to_owned())
            .collect();
        let stuck = self.because(
            WorkloadsCurrent,
            &[Workloads::RolloutStuck, Workloads::RolloutRefused],
        );
        let waiting =
            ca_rotation.filter(|_| self.patience_ends().is_some_and(|end| self.now >= end));
        let lost = Some(lost_peers).filter(|lost| !lost.is_empty() && *kind == "GridNetwork");

        schedule
            .map(|schedule| DesiredCondition {
                status: ConditionStatus::True,
                ..DesiredCondition::copied(Degraded, schedule)
            })
            .or_else(|| unrenewed.map(|message| warn(Summary::RotationOverdue, message)))
            .or_else(|| {
                let message = format!("Not running: {}. Check its Deployment.", down.join(", "));
                (!down.is_empty()).then(|| warn(Summary::ControllerNotRunning, message))
            })
            .or_else(|| stuck.map(|stuck| warn(Summary::RolloutStuck, stuck.message.clone())))
            .or_else(|| {
                waiting.map(|stage| {
                    warn(
                        Summary::CaRotationWaiting,
                        format!("{stage} Restart it, or set gridtls.dev/advanceCaRotation."),
                    )
                })
            })
            .or_else(|| {
                let message = |lost: &[String]| {
                    format!(
                        "{} not connected: {}. See kubectl get gridsites.",
                        peers(lost.len()),
                        names::listed(lost)
                    )
                };
                lost.map(|lost| warn(Summary::PeersUnreachable, message(lost)))
            })
            .filter(|_| !self.is_unmanaged())
    }

    fn patience_ends(&self) -> Option<Timestamp> {
        self.snapshot
            .ca_rotation?
            .waiting_since?
            .checked_add(PATIENCE)
            .ok()
    }
}

fn peers(count: usize) -> String {
    if count == 1 {
        "1 peer is".into()
    } else {
        format!("{count} peers are")
    }
}

#[cfg(test)]
mod tests {
    use shared_api::grid::GridNetwork;
    use shared_api::telemetry::CaRotationStatus;
    use shared_api::{Component, EnabledControllers};

    use super::*;
    use crate::observe::Observed;

    fn at(hour: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour)
    }

    /// A site whose identity is due in hour 6 and ends in hour 9, with these conditions changed.
    fn network(changed: &[(&str, &str, &str, i64)]) -> GridNetwork {
        let all = ["Accepted", "ResolvedRefs", "Enrolled", "IdentityValid", "RotationOnSchedule", "WorkloadsCurrent"].map(|type_| {
            let (_, status, reason, generation) = changed.iter().copied().find(|it| it.0 == type_).unwrap_or((type_, "True", type_, 2));
            serde_json::json!({"type": type_, "status": status, "reason": reason, "observedGeneration": generation, "lastTransitionTime": at(0)})
        });
        let identity =
            serde_json::json!({"secretName": "s", "dueAt": at(6), "notAfter": at(9), "sha256": ""});
        let object = serde_json::json!({"metadata": {"generation": 2}, "spec": {}, "status": {"conditions": all, "identity": identity}});
        serde_json::from_value(object).unwrap()
    }

    fn reasons(snapshot: &Snapshot<'_>, controllers: &Controllers, hour: i64) -> [String; 3] {
        let (verdicts, _) = decide(snapshot, controllers, at(hour));
        [Ready, Progressing, Degraded].map(|type_| {
            verdicts
                .iter()
                .find(|it| it.type_ == type_)
                .unwrap()
                .reason
                .to_string()
        })
    }

    #[test]
    fn ready_copies_the_first_gate_that_is_not_true() {
        let cases: [(&[_], _, _); 6] = [
            (&[], 1, ["Ready", "AsExpected", "AsExpected"]),
            (&[], 7, ["Ready", "Rotating", "AsExpected"]),
            (&[], 9, ["ExpiryPassed", "Rotating", "AsExpected"]),
            (
                &[("ResolvedRefs", "True", "ResolvedRefs", 1)],
                1,
                ["Pending", "AsExpected", "AsExpected"],
            ),
            (
                &[
                    ("Enrolled", "False", "SignerLapsed", 2),
                    ("IdentityValid", "False", "X", 2),
                ],
                1,
                ["SignerLapsed", "Retrying", "AsExpected"],
            ),
            (
                &[("RotationOnSchedule", "False", "RenewalRefused", 2)],
                7,
                ["Ready", "AsExpected", "RenewalRefused"],
            ),
        ];
        for (changed, hour, expected) in cases {
            assert_eq!(
                reasons(&network(changed).observe(), &Controllers::default(), hour),
                expected,
                "{changed:?}"
            );
        }
    }

    #[test]
    fn a_disabled_controller_gates_nothing() {
        let only = |list| Controllers {
            roster: EnabledControllers::parse(list),
            down: Vec::new(),
        };
        let broken = network(&[("Enrolled", "False", "NameTaken", 2)]);
        assert_eq!(
            reasons(&broken.observe(), &only("cert-rotation-controller"), 7),
            ["Ready", "AsExpected", "RotationOverdue"]
        );
        assert_eq!(
            reasons(&broken.observe(), &only("renewal-controller"), 1)[0],
            "NoGates"
        );
    }

    #[test]
    fn degraded_gives_the_first_warning() {
        let stuck = network(&[("WorkloadsCurrent", "False", "RolloutStuck", 2)]);
        let calm = network(&[]);
        let stage = CaRotationStatus {
            stage: CaStage::Trusting,
            waiting_since: Some(at(1)),
            ..Default::default()
        };
        let waiting = |network: &'static GridNetwork| Snapshot {
            ca_rotation: Some(&stage),
            lost_peers: vec!["west".into()],
            ..network.observe()
        };
        let (stuck, calm) = (
            waiting(Box::leak(stuck.into())),
            waiting(Box::leak(calm.into())),
        );
        let (all, down) = (
            Controllers::default(),
            Controllers {
                down: vec![Component::Renewal],
                ..Controllers::default()
            },
        );
        assert_eq!(reasons(&stuck, &down, 2)[2], "ControllerNotRunning");
        assert_eq!(reasons(&stuck, &all, 2)[2], "RolloutStuck");
        assert_eq!(reasons(&calm, &all, 2)[2], "CaRotationWaiting");
        assert_eq!(reasons(&calm, &all, 1)[2], "PeersUnreachable");
    }
}
