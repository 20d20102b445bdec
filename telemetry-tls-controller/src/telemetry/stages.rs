//! Which CAs an object has, and when their rotation moves on.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::{Gate, Stage, State};
use pki::{Authorities, Authority, Bundle, Certificate, Expected, KeyPair, schedule};
use shared_api::names;
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::IssuerChoice;
use shared_api::workloads::{WorkloadsStatus, leaf_digest};
use shared_api::{Component, Event, MetadataExt};
use tls_secrets::schedule::ca_due;
use tls_secrets::{TlsSecret, is_stub, rotation};

use super::observe::Snapshot;
use super::{bundle, ca_secret, leaves};

/// Makes a built-in CA with that validity.
pub type NewCa<'a> = &'a dyn Fn(SignedDuration) -> Result<Authority, pki::Error>;

/// The CAs as they are to be stored.
pub struct NextCaSet {
    pub ca_set: Authorities,
    /// The fingerprint of a CA whose key is gone.
    pub lost_ca: Option<String>,
    pub step: rotation::Step,
}

/// Whether the consumers run what the issuer has published.
///
/// `leaves` is the digest of the leaves, once every one of them is from the CA that signs. A report opens the gate only
/// if it is about these very digests, so one that is old, or that nobody updates, opens nothing.
pub fn gate(stage: Stage, bundle: &str, leaves: Option<&str>, report: &WorkloadsStatus) -> Gate {
    let since = match stage {
        Stage::Stable => None,
        Stage::Trusting => report.runs_bundle_since(bundle),
        Stage::Reissuing => leaves.and_then(|leaves| report.runs_since(bundle, leaves)),
    };
    since.map_or(Gate::Closed, Gate::OpenSince)
}

/// `named` is what `caSecretRef` holds.
pub fn next_ca_set(
    snapshot: &Snapshot,
    named: Option<&Bundle>,
    new_ca: NewCa<'_>,
    now: Timestamp,
) -> Result<NextCaSet, pki::Error> {
    let object = &*snapshot.object;
    let built_in = match object.issuer() {
        IssuerChoice::BuiltIn(issuer) => Some(issuer),
        _ => None,
    };
    let stored = snapshot
        .ca
        .as_ref()
        .and_then(|secret| secret.authorities().ok());
    let is_stored = stored.is_some();
    let mut ca_set = stored
        .unwrap_or_else(|| rotation::first(object, ca_secret::recover(snapshot, now).into(), now));
    let mut events = Vec::from_iter(built_in.and_then(|_| ca_lost(snapshot, &ca_set, is_stored)));

    let outside = named
        .cloned()
        .unwrap_or_else(|| offered(snapshot, &ca_set, now));
    let successor = || match built_in {
        Some(issuer) => new_ca(issuer.ca_validity.get()),
        None => Ok(outside.clone().into()),
    };
    let is_wanted = |ca: &Authority| match built_in {
        Some(_) => ca.signer.is_some(),
        None => outside.is_empty() || (ca.signer.is_none() && ca.certificates == outside),
    };
    if ca_set.bundle().is_empty() {
        ca_set.signing = successor()?;
    } else if snapshot.is_provided() && !outside.is_empty() {
        events.extend(swap(&mut ca_set, &outside, now));
    }

    let (gate, waiting_for) = wait(snapshot, &ca_set, now);
    let has_rollouts = snapshot.enabled.has_rollouts();
    if !has_rollouts && gate != Gate::Closed {
        // The overlap counts from when the material was out, however long after the stage's start.
        ca_set.state.opened_at.get_or_insert(now);
    }
    let inputs = rotation::Inputs {
        now,
        // Whoever provides a Secret has chosen the moment already.
        min_overlap: match snapshot.is_provided() && has_rollouts {
            true => SignedDuration::ZERO,
            false => object.spec.min_overlap.get(),
        },
        due: ca_set
            .signing
            .signer
            .as_ref()
            .and_then(|ca| overdue_at(snapshot, ca.certificate())),
        trusting_deadline: trusting_deadline(snapshot, &ca_set),
        gate,
        waiting_for,
        request_refusal: built_in
            .is_none()
            .then_some("The CA is not built in. Replace it at its issuer."),
        is_paused: false,
        is_wanted: &is_wanted,
        successor: &successor,
    };
    let mut step = rotation::advance(object, &mut ca_set, inputs)?;
    step.events.splice(..0, events);
    let keyless = built_in.and(ca_secret::keyless(object, &ca_set));
    let lost_ca = keyless.map(|ca| ca.fingerprint().to_owned());
    Ok(NextCaSet {
        ca_set,
        lost_ca,
        step,
    })
}

/// The Event for a built-in CA whose key has gone since the last one.
fn ca_lost(snapshot: &Snapshot, ca_set: &Authorities, is_stored: bool) -> Option<Event> {
    let secret = snapshot.ca.as_deref();
    let keyless = ca_secret::keyless(&snapshot.object, ca_set).map(Certificate::fingerprint);
    let reported = secret.and_then(|secret| secret.annotation(ca_secret::LOST_CA));
    let had_one = !ca_set.bundle().is_empty() || secret.is_some_and(|secret| !is_stub(secret));
    let is_lost = (had_one && !is_stored) || names::is_requested(keyless, reported);
    let name = snapshot.object.ca_secret_name();
    let message = format!(
        "Secret {name} was deleted or damaged. Its CA stays trusted until a new one has taken over."
    );
    is_lost.then(|| Event::warning(IssuingEvent::CaLost, message))
}

/// The outside CA, by the `ca.crt` of the Secrets whose leaves it vouches for.
fn offered(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Bundle {
    let good = |secret: &Secret| -> Option<(KeyPair, Bundle)> {
        let trust = secret.bundle();
        let expected = Expected {
            trust: Some(&trust),
            ..Expected::default()
        };
        Some((secret.validate(&expected, now).ok()?, trust))
    };
    let secrets = snapshot
        .entries
        .iter()
        .filter_map(|entry| match snapshot.object.issuer() {
            IssuerChoice::Provided(issuer)
                if issuer.ca_secret_ref.is_none()
                    && entry.leaf.namespace == snapshot.object.namespace_name() =>
            {
                entry.secret.as_deref()
            }
            IssuerChoice::CertManager(issuer) if issuer.ca_secret_ref.is_none() => {
                leaves::issued(snapshot, entry)
            }
            _ => None,
        });
    let found: Vec<_> = secrets.filter_map(good).collect();
    if snapshot.is_provided()
        || found
            .iter()
            .any(|(pair, trust)| trust.contains(pair.leaf()))
    {
        return found
            .iter()
            .flat_map(|(_, trust)| trust.iter().cloned())
            .collect();
    }
    // The issuer's CA is the one that it used last. Within one second, that is the one that came to us last.
    let rank = |trust: &Bundle| match trust {
        _ if ca_set
            .previous
            .iter()
            .any(|old| trust.iter().all(|ca| old.certificates.contains(ca)))
            && *trust != ca_set.signing.certificates =>
        {
            0
        }
        _ if *trust == ca_set.signing.certificates => 1,
        _ => 2,
    };
    found
        .into_iter()
        .max_by_key(|(pair, trust)| (pair.leaf().not_before(), rank(trust)))
        .map(|(_, trust)| trust)
        .unwrap_or_default()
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
    let due = ca_due(&snapshot.object, ca)?;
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

fn trusting_deadline(snapshot: &Snapshot, ca_set: &Authorities) -> Option<Timestamp> {
    if let Some(ca) = &ca_set.signing.signer {
        return Some(schedule::tenth_left(ca.certificate()));
    }
    let is_new = |leaf: &Certificate| {
        ca_set
            .next
            .as_ref()
            .is_some_and(|next| next.certificates.issuer_of(leaf).is_some())
    };
    let leaves = snapshot
        .entries
        .iter()
        .filter_map(|entry| snapshot.existing(entry)?.leaf().ok())
        .filter(|leaf| !is_new(leaf));
    let ca = ca_set
        .signing
        .certificates
        .iter()
        .map(schedule::tenth_left)
        .max();
    leaves
        .map(|leaf| schedule::tenth_left(&leaf))
        .chain(ca)
        .min()
}

/// The gate of the present stage, and who keeps it closed.
fn wait(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> (Gate, Option<String>) {
    let stage = ca_set.state.stage;
    let trust = ca_set.bundle();
    if stage == Stage::Stable {
        return (Gate::Closed, None);
    }
    let mut unwritten = bundle::outdated(snapshot, ca_set, now);
    unwritten.extend(
        snapshot
            .unreadable
            .iter()
            .map(|it| format!("namespace {it}, which can't be read")),
    );
    let mut fingerprints = Vec::new();
    for entry in &snapshot.entries {
        let secret = snapshot.existing(entry);
        if entry.secret.is_some() && secret.is_none() {
            // Its pods get neither the new CA nor a new leaf.
            unwritten.push(format!(
                "Secret {}/{}, which is someone else's",
                entry.leaf.namespace, entry.leaf.secret_name
            ));
            continue;
        }
        let is_given =
            snapshot.is_provided() || secret.is_none_or(|secret| secret.bundle() == trust);
        let pair = secret.and_then(|secret| secret.pair().ok()).filter(|pair| {
            ca_set
                .signing
                .certificates
                .anchor_of(pair.chain(), now)
                .is_some()
        });
        if !is_given || (stage == Stage::Reissuing && pair.is_none()) {
            unwritten.push(format!(
                "Secret {}/{}",
                entry.leaf.namespace, entry.leaf.secret_name
            ));
        }
        fingerprints.extend(pair.map(|pair| pair.leaf().fingerprint().to_owned()));
    }
    if !unwritten.is_empty() {
        return (Gate::Closed, Some(names::listed(&unwritten)));
    }

    if !snapshot.enabled.has_rollouts() {
        return (Gate::OpenSince(now), None);
    }
    let report = snapshot
        .object
        .status
        .as_ref()
        .and_then(|status| status.workloads.clone())
        .unwrap_or_default();
    match gate(
        stage,
        &trust.sha256(),
        Some(&leaf_digest(fingerprints)),
        &report,
    ) {
        Gate::Closed if report.waiting_for.is_empty() => (
            Gate::Closed,
            Some("a report from cert-rotation-controller".into()),
        ),
        Gate::Closed => (Gate::Closed, Some(names::listed(&report.waiting_for))),
        open => (open, None),
    }
}
