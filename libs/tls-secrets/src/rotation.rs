//! Drives a CA rotation, and says how it is shown. It is the same for a grid as for one object.

use jiff::{SignedDuration, Timestamp};
use kube::Resource;
use pki::rotation::{Cause, Facts, Gate, Progress, Stage};
use pki::{Authorities, Authority};
use shared_api::names::annotation;
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::{Event, MetadataExt, whole_second};

/// The gauge that [`series`] fills.
pub const METRIC: &str = "gridtls_ca_rotation_stage_since_timestamp_seconds";
/// Its help text.
pub const METRIC_HELP: &str = "Since when a CA rotation has been in its stage, or has waited in it";

/// What differs between the rotation of a grid's CA and that of a TelemetryTLS.
pub struct Inputs<'a> {
    pub now: Timestamp,
    /// How long a stage goes on after every consumer has caught up.
    pub min_overlap: SignedDuration,
    /// When a rotation must start unasked.
    pub due: Option<Timestamp>,
    /// When `Trusting` can wait no longer.
    pub trusting_deadline: Option<Timestamp>,
    pub gate: Gate,
    /// Those that keep the gate closed.
    pub waiting_for: Option<String>,
    /// Set if the CA is not ours to replace: the answer to a request for a rotation.
    pub request_refusal: Option<&'a str>,
    /// Set while the stage must not end, whatever the time.
    pub is_paused: bool,
    /// Whether a CA is one to end up with.
    pub is_wanted: &'a dyn Fn(&Authority) -> bool,
    /// Gives the CA to bring in.
    pub successor: &'a dyn Fn() -> Result<Authority, pki::Error>,
}

/// Where a rotation stands after [`advance`].
#[derive(Debug, Default)]
pub struct Step {
    pub progress: Progress,
    pub waiting_for: Option<String>,
    /// To be published once the CAs are stored.
    pub events: Vec<Event>,
}

/// The CA set of an object that had none. It serves whatever requests stand at that time.
pub fn first(object: &impl Resource, ca: Authority, now: Timestamp) -> Authorities {
    let request = object.annotation(annotation::CA_ROTATION_REQUIRED_AT);
    Authorities::first(
        ca,
        now,
        request,
        object.annotation(annotation::ADVANCE_CA_ROTATION),
    )
}

/// Begins the next stage if it is time, or if the object's annotations ask for that.
pub fn advance(
    object: &impl Resource,
    ca_set: &mut Authorities,
    inputs: Inputs<'_>,
) -> Result<Step, pki::Error> {
    let request = object.annotation(annotation::CA_ROTATION_REQUIRED_AT);
    let mut step = Step {
        waiting_for: inputs.waiting_for,
        ..Step::default()
    };
    if let Some(refusal) = inputs.request_refusal
        && ca_set.state.is_pending(request)
    {
        ca_set.state.request = request.map(Into::into);
        step.events
            .push(Event::warning(IssuingEvent::CaRequestIgnored, refusal));
    }
    if inputs.is_paused {
        return Ok(step);
    }
    let facts = Facts {
        now: inputs.now,
        min_overlap: inputs.min_overlap,
        request,
        advance: object.annotation(annotation::ADVANCE_CA_ROTATION),
        due: inputs.due,
        gate: inputs.gate,
        trusting_deadline: inputs.trusting_deadline,
        reissuing_deadline: ca_set.previous_expiry(),
    };
    step.progress = ca_set.advance(&facts, inputs.is_wanted, inputs.successor)?;
    if let Some(cause) = step.progress.began {
        step.events.extend(events(
            ca_set.state.stage,
            cause,
            step.waiting_for.as_deref(),
        ));
    }
    Ok(step)
}

/// `status.caRotation`. `existing` is what status says now.
pub fn status(
    ca_set: &Authorities,
    step: &Step,
    existing: Option<&CaRotationStatus>,
    now: Timestamp,
) -> CaRotationStatus {
    let stage = match ca_set.state.stage {
        Stage::Stable => CaStage::Stable,
        Stage::Trusting => CaStage::Trusting,
        Stage::Reissuing => CaStage::Reissuing,
    };
    let since = Some(whole_second(ca_set.state.since));
    let is_rotating = stage != CaStage::Stable;
    let waiting_for = step.waiting_for.clone().filter(|_| is_rotating);
    let waiting_since = match existing.filter(|it| it.stage == stage && it.since == since) {
        Some(existing) => existing.waiting_since.or(Some(whole_second(now))),
        // Without a status to go by, as after a restore, the wait is as old as the stage.
        None => since,
    };
    let ends_at = step
        .progress
        .wake_at
        .filter(|_| is_rotating && waiting_for.is_none());
    CaRotationStatus {
        stage,
        since,
        waiting_since: waiting_since.filter(|_| waiting_for.is_some()),
        ends_at: ends_at.map(whole_second),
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

/// One object's series of [`METRIC`].
pub fn series(
    mut labels: Vec<(&'static str, String)>,
    status: &CaRotationStatus,
) -> (Vec<(&'static str, String)>, i64) {
    labels.push(("stage", status.stage.to_string()));
    labels.push(("waiting", status.waiting_for.is_some().to_string()));
    let since = status.waiting_since.or(status.since).unwrap_or_default();
    (labels, since.as_second())
}
