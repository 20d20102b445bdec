//! `Progressing`, and what it waits for.

use shared_api::ConditionType::*;
use shared_api::reasons::identity::{Enrollment, Renewal};
use shared_api::reasons::issuing::{Delivery, Issuing};
use shared_api::reasons::rollup::Summary;
use shared_api::reasons::validation::Workloads;
use shared_api::telemetry::CaStage;
use shared_api::{Condition, ConditionStatus, DesiredCondition};

use super::View;

impl View<'_> {
    pub(super) fn progressing(&self) -> Option<DesiredCondition> {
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

    pub(super) fn waiting_for(&self) -> Option<String> {
        let workloads = self
            .snapshot
            .workloads
            .filter(|_| self.is_enabled(WorkloadsCurrent));
        if let Some(workloads) = workloads
            && let Some((first, rest)) = workloads.waiting_for.split_first()
        {
            let named = workloads.held_up.as_ref().unwrap_or(first);
            return Some(match rest.len() + workloads.unlisted() {
                0 => named.clone(),
                more => format!("{named} and {more} more"),
            });
        }
        let stage = self.snapshot.ca_rotation?;
        match &stage.waiting_for {
            Some(late) => Some(format!("{late:.100}")),
            None if stage.unhurried_until.is_some() => {
                Some(format!("outside clients, until {}", stage.ends_at?))
            }
            None => Some(format!("minOverlap, until {}", stage.ends_at?)),
        }
    }
}
