//! Whether everything that depends on an object has caught up with a stage of its CA rotation.

use jiff::Timestamp;
use pki::rotation::{Gate, Stage, State};
use pki::{Authorities, Bundle, Certificate};
use shared_api::telemetry::{StageReport, TelemetryTLS};
use shared_api::workloads::{WorkloadsStatus, leaf_digest};
use shared_api::{Component, names};
use tls_secrets::{TlsSecret, followers};

use super::observe::Snapshot;
use super::{bundle, orphans, references, sharing};

/// Whether the consumers run what the issuer has published.
///
/// `leaves` is the digest of the leaves, once every one of them is from the CA that signs. A report opens the gate only
/// if it is about these very digests, so one that is old, or that nobody updates, opens nothing.
pub fn gate(stage: Stage, bundle: &str, leaves: Option<&str>, report: &WorkloadsStatus) -> Gate {
    let since = match stage {
        _ if report.has_stale_pods() => None,
        Stage::Stable => None,
        Stage::Trusting => report.runs_bundle_since(bundle),
        Stage::Reissuing => leaves.and_then(|leaves| report.runs_since(bundle, leaves)),
    };
    since.map_or(Gate::Closed, Gate::OpenSince)
}

/// The overlap of `Reissuing` goes on through routine renewals. It starts over if a pod has lacked a CA since.
pub fn restart_overlap(state: &mut State, report: &WorkloadsStatus) {
    state
        .opened_at
        .take_if(|opened| report.bundle_since > Some(*opened));
}

/// The gate of `stage`, and who keeps it closed.
pub fn wait(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    stage: Stage,
    now: Timestamp,
) -> (Gate, Option<String>) {
    if stage == Stage::Stable {
        return (Gate::Closed, None);
    }
    let trust = ca_set.bundle();
    let fingerprints = match written_leaves(snapshot, ca_set, stage, now) {
        Ok(fingerprints) => fingerprints,
        Err(unwritten) => return (Gate::Closed, Some(names::listed(&unwritten))),
    };
    let mut late = Vec::new();
    let mut opened = None;
    for caught_up in [
        pods_caught_up(snapshot, stage, &trust, fingerprints),
        targets_caught_up(snapshot, &trust),
        sharing::users_caught_up(snapshot, ca_set),
    ] {
        match caught_up {
            Ok(since) => opened = opened.max(since),
            Err(names) => late.extend(names),
        }
    }
    match opened.filter(|_| snapshot.enabled.has_rollouts()) {
        _ if !late.is_empty() => (Gate::Closed, Some(names::listed(&late))),
        since => (Gate::OpenSince(since.unwrap_or(now)), None),
    }
}

/// Those of the late ones that wait only for a rollout window, as [`wait`] would list them: the object's own
/// workloads, and the users of its CA.
pub fn awaiting_windows(snapshot: &Snapshot, ca_set: &Authorities) -> String {
    let mut late = workloads_awaiting_window(&snapshot.object)
        .unwrap_or_default()
        .to_vec();
    let mut users = snapshot.sharing.users.clone();
    users.retain(|user| {
        let report = user.status.as_ref().and_then(|it| it.shared_ca.as_ref());
        workloads_awaiting_window(user).is_some_and(|workloads| {
            report.is_some_and(|it| it.waiting_for == Some(names::listed(workloads)))
        })
    });
    if let Err(users) = followers::caught_up(&users, ca_set) {
        late.extend(users);
    }
    names::listed(&late)
}

fn workloads_awaiting_window(object: &TelemetryTLS) -> Option<&[String]> {
    let report = object.status.as_ref()?.workloads.as_ref()?;
    report.next_window.and(Some(&report.waiting_for))
}

pub fn unreadable(namespace: &str) -> String {
    format!("namespace {namespace}, which can't be read")
}

/// The fingerprints of the leaves from the CA that signs, or else what doesn't hold the stage's material yet.
fn written_leaves(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    stage: Stage,
    now: Timestamp,
) -> Result<Vec<String>, Vec<String>> {
    let trust = ca_set.bundle();
    let mut unwritten = bundle::outdated(snapshot, ca_set, now);
    unwritten.extend(snapshot.unreadable.iter().map(|it| unreadable(it)));
    unwritten.extend(orphans::blocking(&snapshot.orphans, &trust));
    let unknown = references::password_refs(&snapshot.object)
        .find(|it| snapshot.references.password(it).is_err());
    unwritten.extend(unknown.map(|it| format!("the password in Secret {}", it.name)));
    let mut fingerprints = Vec::new();
    for entry in &snapshot.entries {
        let name = || format!("Secret {}/{}", entry.leaf.namespace, entry.leaf.secret_name);
        let secret = snapshot.existing(entry);
        match &entry.secret {
            // Its pods get neither the new CA nor a new leaf.
            Some(_) if secret.is_none() => {
                unwritten.push(format!("{}, which is someone else's", name()));
                continue;
            }
            None if entry.refused_name.is_some() => continue,
            _ => {}
        }
        let is_given =
            snapshot.is_provided() || secret.is_none_or(|secret| secret.bundle() == trust);
        let pair = secret.and_then(|secret| secret.pair().ok());
        let pair = pair.filter(|pair| ca_set.signing.has_issued(pair.chain(), now));
        if !is_given || (stage == Stage::Reissuing && pair.is_none()) {
            unwritten.push(name());
        }
        fingerprints.extend(pair.map(|pair| pair.leaf().fingerprint().to_owned()));
    }
    if unwritten.is_empty() {
        Ok(fingerprints)
    } else {
        Err(unwritten)
    }
}

/// Since when, if anyone watches them. An error has those that are late.
fn pods_caught_up(
    snapshot: &Snapshot,
    stage: Stage,
    trust: &Bundle,
    fingerprints: Vec<String>,
) -> Result<Option<Timestamp>, Vec<String>> {
    if !snapshot.enabled.has_rollouts() {
        return Ok(None);
    }
    let status = snapshot.object.status.as_ref();
    let report = status
        .and_then(|status| status.workloads.clone())
        .unwrap_or_default();
    // An object with no leaves has only its bundle to wait for.
    let stage = if fingerprints.is_empty() {
        Stage::Trusting
    } else {
        stage
    };
    match gate(
        stage,
        &trust.sha256(),
        Some(&leaf_digest(fingerprints)),
        &report,
    ) {
        Gate::OpenSince(since) => Ok(Some(since)),
        Gate::Closed if report.waiting_for.is_empty() => {
            Err(vec!["a report from cert-rotation-controller".into()])
        }
        Gate::Closed => Err(report.waiting_for),
    }
}

/// The same for webhooks, CRDs and APIServices.
fn targets_caught_up(
    snapshot: &Snapshot,
    trust: &Bundle,
) -> Result<Option<Timestamp>, Vec<String>> {
    if !snapshot.enabled.has(Component::CaInjector) {
        return Ok(None);
    }
    let digest = StageReport::digest_of(trust.iter().map(Certificate::fingerprint));
    let report = snapshot
        .object
        .status
        .as_ref()
        .and_then(|status| status.injection.as_deref());
    match report.filter(|report| report.digest == digest) {
        None => Err(vec!["a report from ca-injector-controller".into()]),
        Some(StageReport {
            waiting_for: Some(late),
            ..
        }) => Err(vec![late.clone()]),
        Some(report) => Ok(report.since),
    }
}
