//! How a CA rotation is shown: the same for a grid as for one object.

use jiff::Timestamp;
use pki::Authorities;
use pki::rotation::{Cause, Progress, Stage};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::whole_second;

use crate::Event;

/// `status.caRotation`. `waiting_for` names those that keep the gate closed, and `held` is what status says now.
pub fn status(
    ca_set: &Authorities,
    progress: Progress,
    waiting_for: Option<String>,
    held: Option<&CaRotationStatus>,
    now: Timestamp,
) -> CaRotationStatus {
    let stage = match ca_set.state.stage {
        Stage::Stable => CaStage::Stable,
        Stage::Trusting => CaStage::Trusting,
        Stage::Reissuing => CaStage::Reissuing,
    };
    let (since, is_rotating) = (
        Some(whole_second(ca_set.state.since)),
        stage != CaStage::Stable,
    );
    let waiting_for = waiting_for.filter(|_| is_rotating);
    // Without a status to go by, as after a restore, the wait is as old as the stage.
    let same_stage = held.filter(|held| held.stage == stage && held.since == since);
    let waiting_since =
        same_stage.map_or(since, |held| held.waiting_since.or(Some(whole_second(now))));
    CaRotationStatus {
        stage,
        since,
        waiting_since: waiting_since.filter(|_| waiting_for.is_some()),
        ends_at: progress
            .wake_at
            .filter(|_| is_rotating && waiting_for.is_none())
            .map(whole_second),
        waiting_for,
        trusted_sha256: ca_set
            .bundle()
            .iter()
            .map(|ca| ca.fingerprint().to_owned())
            .collect(),
    }
}

/// The Events of a stage that has just begun. `waited_for` names those that held the stage before it.
pub fn events(stage: Stage, cause: Cause, waited_for: Option<&str>) -> Vec<Event> {
    let began = match stage {
        Stage::Trusting => Event::normal(
            IssuingEvent::CaRotationStarted,
            "Stage Trusting has begun: a new CA joins the bundle, and the old one still signs.",
        ),
        Stage::Reissuing => Event::normal(
            IssuingEvent::CaRotationReissuing,
            "Stage Reissuing has begun: the new CA signs, and the old one is still trusted.",
        ),
        Stage::Stable => Event::normal(
            IssuingEvent::CaRotationFinished,
            "The old CA has left the bundle.",
        ),
    };
    let why = if cause == Cause::Advanced {
        "by gridtls.dev/advanceCaRotation"
    } else {
        "because an expiry is near"
    };
    let late = waited_for
        .map(|late| format!(" It was waiting for {late}."))
        .unwrap_or_default();
    let forced = Event::warning(
        IssuingEvent::CaRotationForced,
        format!("A stage was ended early, {why}.{late}"),
    );
    cause
        .is_early()
        .then_some(forced)
        .into_iter()
        .chain([began])
        .collect()
}

/// The series of `gridtls_ca_rotation_stage_since_timestamp_seconds` for one object.
pub fn series(mut labels: crate::Labels, status: &CaRotationStatus) -> (crate::Labels, i64) {
    labels.push(("stage", status.stage.to_string()));
    labels.push(("waiting", status.waiting_for.is_some().to_string()));
    (
        labels,
        status
            .waiting_since
            .or(status.since)
            .unwrap_or_default()
            .as_second(),
    )
}

impl crate::Context {
    /// Exports the gauge that [`series`] fills.
    pub fn stage_gauges(&self) -> crate::Gauges {
        let help = "Since when a CA rotation has been in its stage, or has waited in it";
        self.gauges("gridtls_ca_rotation_stage_since_timestamp_seconds", help)
    }
}
