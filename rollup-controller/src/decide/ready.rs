//! `Ready` and `WorkloadsReady`.

use shared_api::ConditionType::*;
use shared_api::reasons::rollup::Summary;
use shared_api::reasons::validation::Peer;
use shared_api::{ConditionStatus, DesiredCondition, names, ownership};

use super::View;

impl View<'_> {
    pub(super) fn ready(&self) -> DesiredCondition {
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

    pub(super) fn workloads_ready(&self) -> Option<DesiredCondition> {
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
}
