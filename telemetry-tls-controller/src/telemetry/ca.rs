//! Which CAs an object has, and when their rotation moves on. The `trust` crate decides. This module gives it the
//! facts: the CAs that are in use, the CA that is wanted, and who has yet to catch up.

pub mod gate;
pub mod membership;
pub mod secret;
pub mod takeover;

use issuer::Wanted;
use jiff::{SignedDuration, Timestamp};
use pki::rotation::Stage;
use pki::{Authorities, Authority, Ca, Certificate, schedule};
use shared_api::telemetry::CaStage;
use shared_api::{Component, Event};
use tls_secrets::TlsSecret;
use trust::{deadline, in_use, rotation};

use super::adoption;
use super::snapshot::Snapshot;

/// The CAs as they are to be stored, and where their rotation stands.
pub struct Next {
    pub ca_set: Authorities,
    pub step: rotation::Step,
}

pub fn next(snapshot: &Snapshot, wanted: &Wanted, now: Timestamp) -> Result<Next, pki::Error> {
    let object = &*snapshot.object;
    let issuer = snapshot.issuer();
    let successor = || match wanted {
        Wanted::Generated(validity) => issuer::generate_ca(
            &issuer.ca_name(object),
            issuer::key_algorithm(object.spec.key_algorithm),
            *validity,
            now,
        ),
        Wanted::Exactly(ca) => Ok(ca.clone()),
        Wanted::InUse(cas) => Ok(cas.clone().into()),
        Wanted::Unknown => Ok(Authority::default()),
    };
    let is_wanted = |ca: &Authority| match wanted {
        Wanted::Generated(_) => {
            let mut signer = ca.signer.iter();
            signer.any(|it| secret::is_own(snapshot, it.certificate()))
        }
        Wanted::Exactly(wanted) => ca == wanted,
        Wanted::InUse(_) | Wanted::Unknown => true,
    };

    let (mut ca_set, mut events) = cas_in_use(snapshot, wanted, now);
    if ca_set.bundle().is_empty() {
        ca_set.signing = successor()?;
    }
    let handed_over = adoption::cas_to_add(snapshot, &ca_set.bundle(), now);
    let has_signed = object.spec.shared_with.is_some() || snapshot.secrets().next().is_some();
    for cas in &handed_over {
        events.extend(in_use::add(&mut ca_set, cas.clone(), has_signed, now));
    }

    let gate = gate::of_own_stage(snapshot, &ca_set, now);
    gate::time_overlap(snapshot, &mut ca_set.state, &gate, now);
    let is_adopting = !handed_over.is_empty() || snapshot.secrets().any(|it| it.has_adopted_leaf());
    let is_joining = ca_set.state.stage == Stage::Reissuing && issuer.ca_owner().is_some();
    let abort_refusal = match (is_adopting, is_joining) {
        (true, _) => Some(
            "a Secret has been taken over, and its old CA can't renew its leaf. Let the rotation finish.",
        ),
        (_, true) => Some(
            "the other users of the new CA don't trust the old one. To leave, change spec.issuer.",
        ),
        (false, false) => None,
    };
    let signing = ca_set.signing.signer.as_ref().map(Ca::certificate);
    let inputs = rotation::Inputs {
        now,
        min_overlap: min_overlap(snapshot),
        due: signing.and_then(|ca| issuer.ca_due(ca)),
        starts_at: signing.and_then(|ca| overdue_at(snapshot, ca)),
        is_urgent: false,
        trusting_deadline: deadline::of_stage(&ca_set),
        gate,
        abort_refusal,
        request_refusal: issuer.rotation_refusal(),
        // A handed-over Secret is claimed only after its CAs are stored. Until then the gate doesn't count its pods.
        is_paused: !handed_over.is_empty(),
        is_wanted: &is_wanted,
        successor: &successor,
    };
    let mut step = rotation::advance(object, &mut ca_set, inputs)?;
    step.events.splice(..0, events);
    Ok(Next { ca_set, step })
}

/// The CAs that the object's pods may have now, and the Events that tell of a change in them.
fn cas_in_use(snapshot: &Snapshot, wanted: &Wanted, now: Timestamp) -> (Authorities, Vec<Event>) {
    let mut ca_set = snapshot
        .stored
        .clone()
        .unwrap_or_else(|| recovered(snapshot, now));
    membership::follow(snapshot, &mut ca_set, now);
    let events = match wanted {
        Wanted::Generated(_) => Vec::from_iter(secret::loss(snapshot, &ca_set)),
        Wanted::InUse(cas) => in_use::replace(&mut ca_set, cas, now),
        // Only our copy of the issuer's CA was lost.
        Wanted::Exactly(ca) if snapshot.stored.is_none() && ca.certificates == ca_set.bundle() => {
            ca_set.signing = ca.clone();
            Vec::new()
        }
        Wanted::Exactly(_) | Wanted::Unknown => Vec::new(),
    };
    (ca_set, events)
}

/// Recovers the CAs of an object that has none stored. They have no private key, with one exception: in `Trusting`, a
/// restored backup supplies the key of a CA that is still in the bundle.
fn recovered(snapshot: &Snapshot, now: Timestamp) -> Authorities {
    let cas = secret::recover(snapshot, now);
    let is_trusting = snapshot
        .ca_rotation()
        .is_some_and(|it| it.stage == CaStage::Trusting);
    let backup = snapshot.ca.as_ref().and_then(|it| it.authorities().ok());
    let restored = backup.map(|it| it.signing).filter(|it| it.signer.is_some());
    let mut ca_set = rotation::first(&*snapshot.object, cas.clone().into(), now);
    if let Some(ca) = restored.filter(|it| is_trusting && cas.includes(&it.certificates)) {
        ca_set.signing = ca;
        in_use::add(&mut ca_set, cas, true, now);
    }
    // With no status to say otherwise, a rotation that was under way may have left someone behind.
    ca_set.state.left_behind = match snapshot.ca_rotation() {
        Some(rotation) => rotation.left_behind.is_some(),
        None => ca_set.bundle().len() > 1,
    };
    ca_set
}

/// `spec.minOverlap`, or zero under `issuer.provided`, where the user has put the new CA in use already. The overlap
/// still applies if no controller reports on the pods, since nothing else then says that they have moved.
fn min_overlap(snapshot: &Snapshot) -> SignedDuration {
    match !snapshot.issuer().writes_secrets() && snapshot.enabled.has_rollouts() {
        true => SignedDuration::ZERO,
        false => snapshot.object.spec.min_overlap.get(),
    }
}

/// When a rotation starts unasked. cert-rotation-controller asks at the due time, but if it is down there must still be
/// time left for the stages.
fn overdue_at(snapshot: &Snapshot, ca: &Certificate) -> Option<Timestamp> {
    let due = snapshot.issuer().ca_due(ca)?;
    if !snapshot.enabled.has(Component::CertRotation) {
        return Some(due);
    }
    let left = schedule::tenth_left(ca).duration_since(due);
    due.checked_add(left.max(SignedDuration::ZERO) / 2).ok()
}

/// Whether every consumer that gridtls can see trusts the CA that is being brought in.
pub fn is_next_trusted(snapshot: &Snapshot, next: &Next) -> bool {
    match next.ca_set.state.stage {
        Stage::Trusting => next.step.gate.is_open(),
        Stage::Stable | Stage::Reissuing => snapshot.offer.is_next_trusted,
    }
}
