//! Moves a set of CAs through its stages. The CA of a TelemetryTLS, shared or not, and a hub's two CAs all use this.

#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use kube::Resource;
use pki::rotation::{self, Cause, Facts, Progress, Stage, State};
use pki::{Authorities, Authority, schedule};
use shared_api::names::{annotation, is_requested};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::workloads::WorkloadsStatus;
use shared_api::{Event, MetadataExt, whole_second};

use crate::deadline;
use crate::gate::Gate;

/// How long after an abort no rotation starts unasked, unless the CA is near its end.
const ABORT_PAUSE: SignedDuration = SignedDuration::from_hours(24);

/// What the caller of [`advance`] knows about its CA and its consumers.
pub struct Inputs<'a> {
    pub now: Timestamp,
    /// How long a stage goes on after every consumer has caught up.
    pub min_overlap: SignedDuration,
    /// When the CA that signs is due by its age. A request whose value is that time comes from
    /// cert-rotation-controller, and not from a person.
    pub due: Option<Timestamp>,
    /// When a rotation must start unasked.
    pub starts_at: Option<Timestamp>,
    /// A CA must go as soon as it can, so no stage waits for routine renewals and `Reissuing` has no way back.
    pub is_urgent: bool,
    /// When `Trusting` can wait no longer.
    pub trusting_deadline: Option<Timestamp>,
    /// Who has yet to load what the present stage published. It counts until [`State::is_settled`].
    pub gate: Gate,
    /// The message that refuses a request for a rotation. Set if gridtls can't replace the CA.
    pub request_refusal: Option<&'a str>,
    /// The clause that refuses a request to abort. Set if this rotation has no way back.
    pub abort_refusal: Option<&'static str>,
    /// Set while no stage may begin or end. This is not the pause after an abort, which is [`State::paused_until`].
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
    pub gate: Gate,
    /// When `Trusting` stops waiting for consumers that are late.
    pub deadline: Option<Timestamp>,
    /// When the CA that signs is due to be replaced.
    pub due: Option<Timestamp>,
    /// To be published once the CAs are stored.
    pub events: Vec<Event>,
}

/// The CA set of an object that had none. The requests in the object's annotations count as served.
pub fn first(object: &impl Resource, ca: Authority, now: Timestamp) -> Authorities {
    let request = object.annotation(annotation::CA_ROTATION_REQUIRED_AT);
    let advance = object.annotation(annotation::ADVANCE_CA_ROTATION);
    let mut ca_set = Authorities::first(ca, now, request, advance);
    ca_set.state.abort = object
        .annotation(annotation::ABORT_CA_ROTATION)
        .map(Into::into);
    ca_set
}

/// Begins the next stage if it is time, or if the object's annotations ask for that.
pub fn advance(
    object: &impl Resource,
    ca_set: &mut Authorities,
    inputs: Inputs<'_>,
) -> Result<Step, pki::Error> {
    let request = object.annotation(annotation::CA_ROTATION_REQUIRED_AT);
    let mut step = Step {
        gate: inputs.gate.clone(),
        deadline: inputs
            .trusting_deadline
            .filter(|_| ca_set.state.stage == Stage::Trusting),
        due: inputs.due,
        ..Step::default()
    };
    let abort_request = object.annotation(annotation::ABORT_CA_ROTATION);
    if is_requested(abort_request, ca_set.state.abort.as_deref()) {
        ca_set.state.abort = abort_request.map(Into::into);
        step.events.push(abort(ca_set, &inputs));
        return Ok(step);
    }
    step.events
        .extend(record_request(ca_set, request, inputs.request_refusal));
    // Without the old key there are no routine renewals in `Trusting`.
    let has_lost_key = ca_set.state.stage == Stage::Trusting && ca_set.signing.signer.is_none();
    if inputs.is_urgent || has_lost_key {
        ca_set.state.unhurried_until = None;
    }
    if inputs.is_paused {
        return Ok(step);
    }
    let unhurried_until = scheduled_start(ca_set, request, &inputs);
    let facts = Facts {
        now: inputs.now,
        min_overlap: inputs.min_overlap,
        request,
        advance: object.annotation(annotation::ADVANCE_CA_ROTATION),
        due: inputs.starts_at,
        gate: inputs
            .gate
            .since(inputs.now)
            .map_or(rotation::Gate::Closed, rotation::Gate::OpenSince),
        trusting_deadline: inputs.trusting_deadline,
        reissuing_deadline: deadline::of_reissuing(ca_set),
        signing_expiry: ca_set.signing.signing_ca().map(|ca| ca.not_after()),
    };
    let was_trusting = ca_set.state.stage == Stage::Trusting;
    // The CA of an aborted rotation leaves the bundle before the next attempt.
    let is_going_back = ca_set.is_aborted() && ca_set.signing.signer.is_some();
    let is_wanted = |ca: &Authority| is_going_back || (inputs.is_wanted)(ca);
    step.progress = ca_set.advance(&facts, is_wanted, inputs.successor)?;
    if step.progress.began.is_some() && unhurried_until.is_some() {
        ca_set.state.unhurried_until = unhurried_until;
    }
    if step.gate.is_open() {
        // In `Trusting` an open gate says nothing of the leaves that pods run.
        ca_set.state.left_behind &= was_trusting;
    } else if step.progress.began.is_some_and(Cause::is_early) {
        ca_set.state.left_behind = true;
    }
    if ca_set.state.stage == Stage::Stable {
        let paused_until = ca_set.state.paused_until.filter(|end| inputs.now < *end);
        let times = [step.progress.wake_at, paused_until];
        step.progress.wake_at = times.into_iter().flatten().min();
    }
    if let Some(cause) = step.progress.began {
        step.events
            .extend(events(ca_set, cause, step.gate.waiting_for().as_deref()));
    }
    Ok(step)
}

/// [`State::unhurried_until`] for a rotation that begins now, if the CA's age is its only cause.
fn scheduled_start(
    ca_set: &Authorities,
    request: Option<&str>,
    inputs: &Inputs<'_>,
) -> Option<Timestamp> {
    let state = &ca_set.state;
    let due = inputs.due.filter(|due| *due <= inputs.now)?;
    let is_from_schedule = request == Some(&state.after_pause(due).to_string());
    let is_asked_for = state.is_queued || (state.is_pending(request) && !is_from_schedule);
    let has_other_cause = is_asked_for || inputs.is_urgent || !(inputs.is_wanted)(&ca_set.signing);
    let ca = ca_set.signing.signer.as_ref()?.certificate();
    (state.is_settled() && !has_other_cause)
        .then(|| deadline::of_renewals(ca, due, inputs.min_overlap, inputs.now))
}

/// Restarts the `minOverlap` wait if a pod has lacked a CA since the wait began. A routine renewal doesn't restart it.
pub fn restart_overlap(state: &mut State, report: &WorkloadsStatus) {
    state
        .opened_at
        .take_if(|opened| report.bundle_since > Some(*opened));
}

/// Refuses a request for a rotation, has it hurry a scheduled one, or queues it behind the present one. The request is
/// stored with the CAs, so the annotation need not stay.
fn record_request(
    ca_set: &mut Authorities,
    request: Option<&str>,
    refusal: Option<&str>,
) -> Option<Event> {
    let state = &mut ca_set.state;
    if let Some(refusal) = refusal
        && state.is_pending(request)
    {
        state.request = request.map(Into::into).or(state.request.take());
        state.is_queued = false;
        return Some(Event::warning(IssuingEvent::CaRequestIgnored, refusal));
    }
    if state.stage == Stage::Stable || !is_requested(request, state.request.as_deref()) {
        return None;
    }
    state.request = request.map(Into::into);
    if state.unhurried_until.take().is_some() {
        return Some(Event::normal(
            IssuingEvent::CaRotationHurried,
            "The scheduled rotation that is under way no longer waits for routine renewals.",
        ));
    }
    state.is_queued = true;
    Some(Event::normal(
        IssuingEvent::CaRotationQueued,
        "A rotation is under way. The one that was asked for will follow it.",
    ))
}

/// Aborts the rotation if that is safe, and says what was done.
fn abort(ca_set: &mut Authorities, inputs: &Inputs<'_>) -> Event {
    let now = inputs.now;
    if let Some(cause) = abort_refusal(ca_set, inputs) {
        return Event::warning(
            IssuingEvent::CaAbortRefused,
            format!("Nothing was aborted: {cause}"),
        );
    }
    let has_signed = ca_set.state.stage == Stage::Reissuing;
    // The next attempt must still have time for its stages.
    let pause = last_abort(ca_set, inputs).map_or(ABORT_PAUSE, |deadline| {
        ABORT_PAUSE.min(deadline.duration_since(now) / 2)
    });
    let until = whole_second(now.checked_add(pause).unwrap_or(now));
    let done = match has_signed {
        true => {
            "The old CA signs again, and the new one leaves the bundle once its leaves are gone."
        }
        false => "The new CA has left the bundle, and the old one goes on signing.",
    };
    let mut message = format!("{done} A rotation that is due starts again at {until}.");
    if has_signed {
        ca_set.state.aborted_ca = ca_set.signing.fingerprint().map(Into::into);
    }
    if ca_set.state.is_queued {
        message += " The request that waited behind this rotation is dropped.";
    }
    ca_set.abort(now, until);
    Event::normal(IssuingEvent::CaRotationAborted, message)
}

/// When the old CA is too near its end to go back to.
fn last_abort(ca_set: &Authorities, inputs: &Inputs<'_>) -> Option<Timestamp> {
    match ca_set.old_signer().and_then(Authority::signing_ca) {
        Some(old) => Some(schedule::tenth_left(old.first_to_expire())),
        None => inputs.trusting_deadline,
    }
}

fn abort_refusal(ca_set: &Authorities, inputs: &Inputs<'_>) -> Option<&'static str> {
    let can_go_on = ca_set.signing.signer.is_some() || (inputs.is_wanted)(&ca_set.signing);
    let is_near_its_end = last_abort(ca_set, inputs).is_some_and(|end| inputs.now >= end);
    match ca_set.state.stage {
        Stage::Stable => Some("no rotation is under way."),
        Stage::Reissuing if ca_set.is_aborted() => Some("the rotation is aborted already."),
        Stage::Reissuing if inputs.is_urgent => {
            Some("the old CA must go, to lock a revoked site out.")
        }
        Stage::Reissuing if ca_set.old_signer().is_none() => Some(
            "gridtls doesn't have the old CA's key, or there are several old CAs. Let the rotation finish.",
        ),
        Stage::Trusting if !can_go_on => Some(
            "the old CA's key is lost, or it is no longer the issuer's, so it could renew no leaf. Let the rotation finish.",
        ),
        Stage::Trusting | Stage::Reissuing if is_near_its_end => {
            Some("the old CA is about to expire.")
        }
        Stage::Trusting | Stage::Reissuing => inputs.abort_refusal,
    }
}

/// The Events of a stage that has just begun. `waited_for` names those that held the stage before it.
pub fn events(ca_set: &Authorities, cause: Cause, waited_for: Option<&str>) -> Vec<Event> {
    let mut began = match ca_set.state.stage {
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
            "The CA that no longer signs has left the bundle.",
        ),
    };
    if let Some(end) = ca_set
        .state
        .unhurried_until
        .filter(|end| ca_set.state.since < *end)
    {
        began.message +=
            &format!(" Routine renewals bring that to the workloads, until {end} at the latest.");
    }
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
