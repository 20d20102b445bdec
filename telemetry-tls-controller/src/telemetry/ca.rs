//! Which CAs an object has, and when their rotation moves on.

pub mod gate;
pub mod group;
pub mod secret;
pub mod takeover;

use issuer::Wanted;
use jiff::{SignedDuration, Timestamp};
use pki::rotation::{Stage, State};
use pki::{Authorities, Authority, Bundle, Certificate, schedule};
use shared_api::names;
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::{Component, Event, MetadataExt};
use tls_secrets::{TlsSecret, is_stub};
use trust::rotation;

use super::adoption;
use super::snapshot::Snapshot;

/// The CAs as they are to be stored.
pub struct NextCaSet {
    pub ca_set: Authorities,
    /// The fingerprint of a CA whose key is gone.
    pub lost_ca: Option<String>,
    pub step: rotation::Step,
}

pub fn next_ca_set(
    snapshot: &Snapshot,
    wanted: &Wanted,
    now: Timestamp,
) -> Result<NextCaSet, pki::Error> {
    let object = &*snapshot.object;
    let issuer = snapshot.issuer();
    let is_generated = matches!(wanted, Wanted::Generated(_));
    let stored = snapshot.stored.clone();
    let is_stored = stored.is_some();
    let mut ca_set = stored
        .unwrap_or_else(|| rotation::first(object, secret::recover(snapshot, now).into(), now));
    let mut events = Vec::new();
    if is_generated {
        events.extend(ca_lost(snapshot, &ca_set, is_stored));
    }
    group::follow(snapshot, &mut ca_set);

    let successor = || match &wanted {
        Wanted::Generated(validity) => issuer::generate_ca(
            &issuer.ca_name(object),
            object.spec.key_algorithm,
            *validity,
            now,
        ),
        Wanted::InUse(cas) => Ok(cas.clone().into()),
        Wanted::Exactly(ca) => Ok(ca.clone()),
        Wanted::Unknown => Ok(Authority::default()),
    };
    let is_wanted = |ca: &Authority| match &wanted {
        Wanted::Generated(_) => ca
            .signer
            .as_ref()
            .is_some_and(|ca| secret::is_own(snapshot, ca.certificate())),
        Wanted::Exactly(wanted) => ca == wanted,
        Wanted::InUse(_) | Wanted::Unknown => true,
    };
    match &wanted {
        _ if ca_set.bundle().is_empty() => ca_set.signing = successor()?,
        Wanted::InUse(cas) => events.extend(swap(&mut ca_set, cas, now)),
        // Only our copy of the user's CA was lost.
        Wanted::Exactly(ca) if !is_stored && ca.certificates == ca_set.bundle() => {
            ca_set.signing = ca.clone()
        }
        _ => {}
    }
    let adoption = adoption::bring_in_cas(snapshot, &mut ca_set, now);

    let usable = group::with_signers(snapshot, &ca_set);
    let gate = gate::wait(snapshot, &usable, ca_set.state.stage, now);
    let has_rollouts = snapshot.enabled.has_rollouts();
    if !has_rollouts && gate.is_open() && ca_set.state.stage != Stage::Stable {
        // The overlap counts from when the material was out, however long after the stage's start.
        ca_set.state.opened_at.get_or_insert(now);
    }
    let status = object.status.as_ref();
    if let Some(report) = status.and_then(|status| status.workloads.as_ref())
        && has_rollouts
    {
        gate::restart_overlap(&mut ca_set.state, report);
    }
    let is_adopting = adoption.is_some() || adopted_leaves(snapshot).next().is_some();
    let inputs = rotation::Inputs {
        now,
        // Whoever provides a Secret has chosen the moment already.
        min_overlap: match !issuer.writes_secrets() && has_rollouts {
            true => SignedDuration::ZERO,
            false => object.spec.min_overlap.get(),
        },
        due: ca_set.signing.signer.as_ref().and_then(|ca| overdue_at(snapshot, ca.certificate())),
        trusting_deadline: trusting_deadline(snapshot, &usable, now),
        gate,
        abort_refusal: is_adopting.then_some("a Secret has been taken over, and its old CA can't renew its leaf. Let the rotation finish."),
        request_refusal: issuer.rotation_refusal(),
        is_paused: adoption.is_some(),
        is_wanted: &is_wanted,
        successor: &successor,
    };
    let mut step = rotation::advance(object, &mut ca_set, inputs)?;
    events.extend(adoption.unwrap_or_default());
    // The driver was given the later time, at which it no longer waits to be asked.
    step.due = ca_set
        .signing
        .signer
        .as_ref()
        .and_then(|ca| snapshot.issuer().ca_due(ca.certificate()));
    step.events.splice(..0, events);
    let keyless = secret::keyless(snapshot, &ca_set).filter(|_| is_generated);
    let lost_ca = keyless.map(|ca| ca.fingerprint().to_owned());
    Ok(NextCaSet {
        ca_set,
        lost_ca,
        step,
    })
}

fn adopted_leaves(snapshot: &Snapshot) -> impl Iterator<Item = Certificate> {
    let secrets = snapshot
        .entries
        .iter()
        .filter_map(|entry| snapshot.existing(entry));
    secrets
        .filter(|secret| secret.has_adopted_leaf())
        .filter_map(|secret| secret.leaf().ok())
}

/// The Event for a built-in CA whose key has gone since the last one.
fn ca_lost(snapshot: &Snapshot, ca_set: &Authorities, is_stored: bool) -> Option<Event> {
    let secret = snapshot.ca.as_deref();
    let keyless = secret::keyless(snapshot, ca_set).map(Certificate::fingerprint);
    let reported = secret.and_then(|secret| secret.annotation(secret::LOST_CA));
    let mut leaves = snapshot
        .entries
        .iter()
        .filter_map(|it| snapshot.existing(it));
    let had_one = !ca_set.bundle().is_empty()
        || secret.is_some_and(|secret| !is_stub(secret))
        || (!is_stored && leaves.any(|secret| secret.pair().is_ok()));
    let is_lost = (had_one && !is_stored) || names::is_requested(keyless, reported);
    let name = snapshot.object.ca_secret_name();
    let outcome = match ca_set.bundle().is_empty() {
        true => {
            "No Secret in this namespace has its CA, so the leaves in other namespaces are replaced at once. Handshakes fail until their pods have restarted."
        }
        false => "Its CA stays trusted until a new one has taken over.",
    };
    let message = format!("Secret {name} was deleted or damaged. {outcome}");
    is_lost.then(|| Event::warning(IssuingEvent::CaLost, message))
}

/// A provided CA can't be staged: it counts at once, and the old ones stay while their leaves run.
fn swap(ca_set: &mut Authorities, outside: &Bundle, now: Timestamp) -> Vec<Event> {
    if ca_set.signing == outside.clone().into() && ca_set.next.is_none() {
        return Vec::new();
    }
    let old: Bundle = ca_set
        .bundle()
        .iter()
        .filter(|ca| !outside.contains(ca))
        .cloned()
        .collect();
    let stage = if old.is_empty() {
        Stage::Stable
    } else {
        Stage::Reissuing
    };
    let state = State {
        stage,
        since: now,
        opened_at: None,
        ..ca_set.state.clone()
    };
    let previous = (!old.is_empty()).then(|| old.into()).into_iter().collect();
    *ca_set = Authorities {
        state,
        signing: outside.clone().into(),
        next: None,
        previous,
    };
    if stage == Stage::Stable {
        Vec::new()
    } else {
        rotation::events(stage, pki::rotation::Cause::Due, None)
    }
}

/// cert-rotation-controller asks at the due time. If it is down, there must still be time left for the stages.
fn overdue_at(snapshot: &Snapshot, ca: &Certificate) -> Option<Timestamp> {
    let due = snapshot.issuer().ca_due(ca)?;
    let slack = schedule::tenth_left(ca)
        .duration_since(due)
        .max(SignedDuration::ZERO)
        / 2;
    if snapshot.enabled.has(Component::CertRotation) {
        due.checked_add(slack).ok()
    } else {
        Some(due)
    }
}

fn trusting_deadline(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    now: Timestamp,
) -> Option<Timestamp> {
    let next = ca_set.next.as_ref()?;
    let mut leaves: Vec<_> = adopted_leaves(snapshot).collect();
    let ca = match ca_set.signing.signing_ca() {
        Some(ca) => Some(schedule::tenth_left(ca.first_to_expire())),
        None => {
            let pairs = snapshot
                .entries
                .iter()
                .filter_map(|entry| snapshot.existing(entry)?.pair().ok());
            let old = pairs.filter(|pair| !next.has_issued(pair.chain(), now));
            leaves.extend(old.map(|pair| pair.leaf().clone()));
            ca_set
                .signing
                .certificates
                .iter()
                .map(schedule::tenth_left)
                .max()
        }
    };
    leaves.iter().map(schedule::tenth_left).chain(ca).min()
}
