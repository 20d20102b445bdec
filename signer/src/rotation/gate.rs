//! The sites that a stage of a GridCA waits for.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use pki::rotation::State;
use shared_api::hub::{SiteEnrollment, SiteEnrollmentSpec as Record, SiteState};
use trust::{Cause, Gate};

use crate::flags::Flags;
use crate::record;
use crate::revocation::lock_out::LockOut;

/// A gate, and when time alone changes it.
pub struct Waiting {
    pub gate: Gate,
    /// When the first blocker stops counting, or changes its cause.
    pub changes_at: Option<Timestamp>,
}

/// How far one site has followed the present stage.
pub struct SiteProgress {
    /// When its certificates stop mattering. Absent if it has none.
    pub counts_until: Option<Timestamp>,
    /// When it reported that it had caught up.
    pub caught_up_at: Option<Timestamp>,
    /// Whether only a rollout window or a routine renewal keeps it from catching up with this stage.
    pub is_planned: bool,
}

impl Waiting {
    /// Waits for each site that is late, unless it is revoked or its certificates no longer matter.
    ///
    /// After a rotation that left a site behind or locks one out, `Stable` asks the same of a site as `Reissuing` does.
    pub fn for_sites(
        flags: &Flags,
        state: &State,
        lock_out: LockOut,
        sites: &[Arc<SiteEnrollment>],
        now: Timestamp,
        progress: impl Fn(&Record) -> SiteProgress,
    ) -> Self {
        let mut waiting = Self {
            gate: Gate::open_since(state.since),
            changes_at: state.unhurried_until.filter(|end| now < *end),
        };
        if state.is_settled() && lock_out != LockOut::AwaitingSites {
            return waiting;
        }
        for site in sites
            .iter()
            .filter(|it| it.spec.state != SiteState::Revoked)
        {
            let progress = progress(&site.spec);
            let Some(end) = progress.counts_until.filter(|end| now < *end) else {
                continue;
            };
            let name = || format!("site {}", site.name_any());
            // A site that has gone silent needs attention, whatever it said last.
            let planned_until = record::silent_at(&site.spec, flags.trust_check_interval.get())
                .filter(|silent_at| progress.is_planned && now < *silent_at);
            match (progress.caught_up_at, planned_until) {
                // Sites that join during the stage must not start its overlap again, or a growing grid would never finish.
                (Some(_), _) if site.spec.enrolled_at >= state.since => {}
                (Some(time), _) => waiting.gate.add(Gate::open_since(time)),
                (None, Some(until)) => waiting.block(name(), Cause::Planned, Some(until.min(end))),
                (None, None) => waiting.block(name(), Cause::Outdated, Some(end)),
            }
        }
        waiting
    }

    /// Adds a blocker, which holds until that time.
    pub fn block(&mut self, name: String, cause: Cause, until: Option<Timestamp>) {
        self.gate.add(Gate::closed_by(name, cause));
        self.changes_at = self.changes_at.into_iter().chain(until).min();
    }
}
