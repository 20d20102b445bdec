//! Whether everything that depends on an object has caught up with a stage of its CA rotation.

use jiff::Timestamp;
use pki::rotation::{Stage, State};
use pki::{Authorities, Bundle, Certificate};
use shared_api::Component;
use shared_api::telemetry::StageReport;
use shared_api::workloads::{WorkloadsStatus, leaf_digest};
use tls_secrets::TlsSecret;
use trust::{Cause, Gate, group};

use crate::children::Child;
use crate::telemetry::snapshot::Snapshot;
use crate::telemetry::{bundle, orphans, references};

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
    let cause = match report.next_window {
        Some(_) => Cause::AwaitingWindow,
        None => Cause::Outdated,
    };
    match (since, report.waiting_for.as_slice()) {
        (Some(since), _) => Gate::open_since(since),
        (None, []) => Gate::closed_by(Component::CertRotation.binary(), Cause::NoReport),
        (None, late) => late
            .iter()
            .map(|it| Gate::closed_by(it, cause.clone()))
            .collect(),
    }
}

/// The overlap of `Reissuing` goes on through routine renewals. It starts over if a pod has lacked a CA since.
pub fn restart_overlap(state: &mut State, report: &WorkloadsStatus) {
    state
        .opened_at
        .take_if(|opened| report.bundle_since > Some(*opened));
}

/// The gate of `stage`.
pub fn wait(snapshot: &Snapshot, ca_set: &Authorities, stage: Stage, now: Timestamp) -> Gate {
    if stage == Stage::Stable {
        return Gate::default();
    }
    let trust = ca_set.bundle();
    let mut gate = bundle::outdated(snapshot, ca_set, now);
    for namespace in &snapshot.unreadable {
        gate.add(Gate::closed_by(namespace, Cause::Unreadable));
    }
    gate.add(orphans::blocking(&snapshot.orphans, &trust));
    let mut passwords = references::password_refs(&snapshot.object);
    if let Some(unknown) = passwords.find(|it| snapshot.references.password(it).is_err()) {
        gate.add(Gate::closed_by(&unknown.name, Cause::NoPassword));
    }
    let mut fingerprints = Vec::new();
    for entry in &snapshot.entries {
        let name = Child::of_leaf(&entry.leaf);
        let secret = snapshot.existing(entry);
        match &entry.secret {
            Some(_) if secret.is_none() => {
                gate.add(Gate::closed_by(name, Cause::Foreign));
                continue;
            }
            None if !snapshot
                .issuer()
                .refused_names(&snapshot.object, &entry.leaf, &snapshot.offer)
                .is_empty() =>
            {
                continue;
            }
            _ => {}
        }
        let is_given = !snapshot.issuer().writes_secrets()
            || secret.is_none_or(|secret| secret.bundle() == trust);
        let pair = secret.and_then(|secret| secret.pair().ok());
        let pair = pair.filter(|pair| ca_set.signing.has_issued(pair.chain(), now));
        if !is_given || (stage == Stage::Reissuing && pair.is_none()) {
            gate.add(Gate::closed_by(name, Cause::Outdated));
        }
        fingerprints.extend(pair.map(|pair| pair.leaf().fingerprint().to_owned()));
    }
    if gate.is_open() {
        gate.add(pods(snapshot, stage, &trust, fingerprints));
        gate.add(targets(snapshot, &trust));
        gate.add(users(snapshot, ca_set, now));
    }
    gate
}

fn pods(snapshot: &Snapshot, stage: Stage, trust: &Bundle, fingerprints: Vec<String>) -> Gate {
    if !snapshot.enabled.has_rollouts() {
        return Gate::default();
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
    gate(
        stage,
        &trust.sha256(),
        Some(&leaf_digest(fingerprints)),
        &report,
    )
}

/// Whether every webhook, CRD and APIService has the bundle.
fn targets(snapshot: &Snapshot, trust: &Bundle) -> Gate {
    if !snapshot.enabled.has(Component::CaInjector) {
        return Gate::default();
    }
    let digest = StageReport::digest_of(trust.iter().map(Certificate::fingerprint));
    let status = snapshot.object.status.as_ref();
    let report = status.and_then(|status| status.injection.as_deref());
    let Some(report) = report.filter(|report| report.digest == digest) else {
        return Gate::closed_by(Component::CaInjector.binary(), Cause::NoReport);
    };
    match &report.waiting_for {
        Some(late) => Gate::closed_by(late, Cause::Outdated),
        None => report.since.map(Gate::open_since).unwrap_or_default(),
    }
}

/// For an owner: whether the consumers of its users have all caught up.
fn users(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Gate {
    let mut gate = group::gate(&snapshot.users.members, ca_set, now);
    for namespace in &snapshot.users.unreadable {
        gate.add(Gate::closed_by(namespace, Cause::Unreadable));
    }
    for user in &snapshot.users.deleted {
        gate.add(Gate::closed_by(user, Cause::Deleted));
    }
    gate
}
