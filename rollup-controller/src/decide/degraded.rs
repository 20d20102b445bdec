//! `Degraded`: the checks, in the order in which they are reported.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use shared_api::ConditionType::*;
use shared_api::reasons::issuing::Issuing;
use shared_api::reasons::rollup::Summary;
use shared_api::reasons::validation::Workloads;
use shared_api::telemetry::OrphanStatus;
use shared_api::{ConditionStatus, DesiredCondition, names};

use super::View;

/// How long a CA rotation may wait for a consumer before that is worth a warning.
const CA_WAIT_LIMIT: SignedDuration = SignedDuration::from_hours(1);

impl View<'_> {
    /// The first thing that is worth a warning.
    pub(super) fn degraded(&self) -> Option<DesiredCondition> {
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
            Self::left_behind,
            Self::orphan_in_use,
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

    fn left_behind(&self) -> Option<(Summary, String)> {
        let late = self.snapshot.ca_rotation?.left_behind.as_ref()?;
        let message =
            format!("Handshakes with {late} may fail, until both sides trust each other's CA.");
        Some((Summary::LeftBehind, message))
    }

    fn orphan_in_use(&self) -> Option<(Summary, String)> {
        let orphans = self.snapshot.orphans;
        let sentences: String = orphans.iter().map(|it| format!("{it} ")).collect();
        let message = sentences + OrphanStatus::FIX;
        (!orphans.is_empty()).then_some((Summary::OrphanInUse, message))
    }

    fn ca_rotation_waiting(&self) -> Option<(Summary, String)> {
        let stage = self.snapshot.ca_rotation?;
        let message = format!(
            "{} To go on without it, set gridtls.dev/advanceCaRotation{}.",
            self.explain(stage),
            stage
                .owner
                .as_ref()
                .map(|it| format!(" on {it}"))
                .unwrap_or_default()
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

    pub(super) fn ca_wait_limit(&self) -> Option<Timestamp> {
        self.snapshot
            .ca_rotation?
            .waiting_since?
            .checked_add(CA_WAIT_LIMIT)
            .ok()
    }
}
