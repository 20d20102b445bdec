//! A rotation, as `status.caRotation`.

use jiff::Timestamp;
use pki::Authorities;
use pki::rotation::Stage;
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::whole_second;

use crate::rotation::Step;

/// `status.caRotation`. `existing` is what status says now.
pub fn ca_rotation(
    ca_set: &Authorities,
    step: &Step,
    existing: Option<&CaRotationStatus>,
    now: Timestamp,
) -> CaRotationStatus {
    let state = &ca_set.state;
    let stage = match state.stage {
        Stage::Stable => CaStage::Stable,
        Stage::Trusting => CaStage::Trusting,
        Stage::Reissuing => CaStage::Reissuing,
    };
    let since = Some(whole_second(state.since));
    let is_rotating = stage != CaStage::Stable;
    let is_waiting = is_rotating && !step.gate.is_open();
    let waiting_since = match existing.filter(|it| it.stage == stage && it.since == since) {
        Some(existing) => existing.waiting_since.or(Some(whole_second(now))),
        // Status is missing, as after a restore, or shows another stage. The wait is then as old as the stage.
        None => since,
    };
    let ends_at = step.progress.wake_at.filter(|_| is_rotating && !is_waiting);
    let due = step.due.map(|due| whole_second(state.after_pause(due)));
    let trusted = ca_set.bundle();
    CaRotationStatus {
        stage,
        owner: None,
        since,
        waiting_for: step.gate.waiting_for().filter(|_| is_rotating),
        waiting_since: waiting_since.filter(|_| is_waiting && !step.gate.is_planned()),
        ends_at: ends_at.map(whole_second),
        deadline: step.deadline,
        left_behind: step.gate.waiting_for().filter(|_| state.left_behind),
        queued: state.is_queued.then_some(true),
        paused_until: state.paused_until.filter(|end| now < *end),
        not_after: not_after(ca_set),
        next_rotation_at: due.filter(|_| !is_rotating),
        due_at: due.filter(|_| is_rotating),
        unhurried_until: state.unhurried_until.filter(|_| is_rotating),
        aborted: ca_set.is_aborted().then_some(true),
        trusted_sha256: trusted.iter().map(|ca| ca.fingerprint().into()).collect(),
    }
}

/// `status.caRotation` of a member, while the CAs of its `owner` are in a stage. `step` has the member's own gate.
pub fn of_member(
    owner_cas: &Authorities,
    step: &Step,
    owner: Option<String>,
    existing: Option<&CaRotationStatus>,
    now: Timestamp,
) -> CaRotationStatus {
    let status = ca_rotation(owner_cas, step, existing, now);
    CaRotationStatus {
        waiting_for: status.waiting_for.or_else(|| owner.clone()),
        owner,
        queued: None,
        paused_until: None,
        ..status
    }
}

/// When the CA that signs expires, or one above it if that is sooner.
fn not_after(ca_set: &Authorities) -> Option<Timestamp> {
    match ca_set.signing.signing_ca() {
        Some(ca) => Some(ca.not_after()),
        // Of the CAs of an outside issuer, any may be the one that signs.
        None => {
            let cas = ca_set.signing.certificates.iter();
            cas.map(|ca| ca.not_after()).max()
        }
    }
}
