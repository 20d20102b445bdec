//! Who has yet to load what a stage published: the object's Secrets, its pods, and the objects that depend on it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use pki::rotation::{Stage, State};
use pki::{Authorities, Bundle, Certificate, Chain};
use shared_api::Component;
use shared_api::telemetry::{StageReport, TelemetryTLS};
use shared_api::workloads::{MaterialRecord, WorkloadsStatus, leaf_digest};
use tls_secrets::TlsSecret;
use trust::{Cause, Gate, group};

use crate::children::{Child, ChildKind};
use crate::telemetry::snapshot::{Importer, Snapshot};
use crate::telemetry::{bundle, orphans, references};

/// What a gate asks of the consumers.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// They have loaded the bundle.
    Trust,
    /// They have loaded the bundle and the leaves, and the function returns false for every leaf.
    NoLeaf(&'a dyn Fn(&Chain) -> bool),
}

/// The gate of the object's own stage. After a stage that was forced, it says in `Stable` who is still behind.
pub fn of_own_stage(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Gate {
    if ca_set.state.is_settled() {
        return Gate::default();
    }
    let is_old = |chain: &Chain| !ca_set.signing.has_issued(chain, now);
    let goal = match ca_set.state.stage {
        Stage::Trusting => Goal::Trust,
        Stage::Reissuing | Stage::Stable => Goal::NoLeaf(&is_old),
    };
    let mut gate = of_consumers(snapshot, ca_set, goal, now);
    if snapshot.object.spec.shared_with.is_some() {
        gate.add(group::gate(&snapshot.group.members, ca_set, now));
        gate.add(unseen_members(snapshot, |_| true));
    }
    gate.add(of_peers(snapshot, ca_set, now));
    for secret in &snapshot.on_old_issuer {
        gate.add(Gate::closed_by(secret, Cause::OnOldIssuer));
    }
    gate
}

/// Whether the object's own Secrets, bundles, pods, webhooks and importers have reached the goal. The members of a group
/// are not counted here.
pub fn of_consumers(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    goal: Goal<'_>,
    now: Timestamp,
) -> Gate {
    let trust = ca_set.bundle();
    let (mut gate, leaves) = of_secrets(snapshot, &trust, goal, ca_set.state.is_unhurried(now));
    gate.add(bundle::outdated(snapshot, ca_set, now));
    gate.add(orphans::blocking(&snapshot.orphans, &trust));
    for namespace in &snapshot.unreadable {
        gate.add(Gate::closed_by(namespace, Cause::Unreadable));
    }
    let mut passwords = references::password_refs(&snapshot.object);
    if let Some(unknown) = passwords.find(|it| snapshot.references.password(it).is_err()) {
        gate.add(Gate::closed_by(&unknown.name, Cause::NoPassword));
    }
    // The reports on pods can't be about material that isn't written yet, so they would only add noise.
    if !gate.is_open() {
        return gate;
    }
    let all = trust.union(&snapshot.additional_cas());
    gate.add(of_pods(snapshot, &snapshot.object, &all, leaves.as_deref()));
    if gate.is_open() && !is_report_complete(snapshot, &trust) {
        return Gate::closed_by(Component::CertRotation.binary(), Cause::NoReport);
    }
    gate.add(of_webhooks(snapshot, &trust));
    let newest = ca_set.newest();
    for importer in &snapshot.importers {
        gate.add(of_importer(snapshot, importer, &newest.certificates));
    }
    gate
}

/// Whether the entries' Secrets hold what the goal asks for. If that includes their leaves, it also returns the digest
/// of those. If `is_unhurried`, an old leaf is waiting for its routine renewal.
fn of_secrets(
    snapshot: &Snapshot,
    trust: &Bundle,
    goal: Goal<'_>,
    is_unhurried: bool,
) -> (Gate, Option<String>) {
    let mut gate = Gate::default();
    let mut fingerprints = Vec::new();
    for entry in &snapshot.entries {
        let name = Child::of_leaf(&entry.leaf);
        let secret = snapshot.existing(entry);
        if secret.is_none() && entry.secret.is_some() {
            gate.add(Gate::closed_by(name, Cause::Foreign));
            continue;
        }
        let has_bundle =
            secret.is_none_or(|it| it.bundle() == *trust) || !snapshot.issuer().writes_secrets();
        let pair = secret.and_then(|secret| secret.pair().ok());
        let has_leaf = match (goal, &pair) {
            (Goal::Trust, _) => true,
            (Goal::NoLeaf(is_old), Some(pair)) => !is_old(pair.chain()),
            // An entry that may not have its names gets no leaf, so none is waited for.
            (Goal::NoLeaf(_), None) => {
                secret.is_none() && !snapshot.refused_names(entry).is_empty()
            }
        };
        if has_bundle && !has_leaf && pair.is_some() && is_unhurried {
            gate.add(Gate::closed_by(name, Cause::Planned));
        } else if !has_bundle || !has_leaf {
            gate.add(Gate::closed_by(name, Cause::Outdated));
        }
        fingerprints.extend(pair.map(|pair| pair.leaf().fingerprint().to_owned()));
    }
    let needs_leaves = matches!(goal, Goal::NoLeaf(_)) && !fingerprints.is_empty();
    (gate, needs_leaves.then(|| leaf_digest(fingerprints)))
}

fn of_pods(
    snapshot: &Snapshot,
    object: &TelemetryTLS,
    bundle: &Bundle,
    leaves: Option<&str>,
) -> Gate {
    if !snapshot.enabled.has_rollouts() {
        return Gate::default();
    }
    let report = object.status.as_ref().and_then(|it| it.workloads.as_ref());
    let no_report = WorkloadsStatus::default();
    Gate::of_workloads(report.unwrap_or(&no_report), &bundle.sha256(), leaves)
}

/// Whether the report on the pods has taken in every Secret with this bundle. It lags behind an entry that is added.
fn is_report_complete(snapshot: &Snapshot, trust: &Bundle) -> bool {
    let status = snapshot.object.status.as_ref();
    let Some(report) = status.and_then(|it| it.workloads.as_ref()) else {
        return true;
    };
    let sha256 = trust.sha256();
    let has_bundle = |it: &&MaterialRecord| it.bundle.iter().any(|it| it.sha256 == sha256);
    let reported: BTreeSet<_> = report
        .material
        .iter()
        .filter(has_bundle)
        .map(|it| &it.source)
        .collect();
    let mut secrets = snapshot
        .secrets()
        .map(|it| Child::of(ChildKind::Secret, &it.metadata));
    !snapshot.enabled.has_rollouts()
        || !snapshot.issuer().writes_secrets()
        || secrets.all(|it| reported.contains(&it.to_string()))
}

/// Whether every webhook, CRD and APIService that names the object has its bundle.
fn of_webhooks(snapshot: &Snapshot, trust: &Bundle) -> Gate {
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

/// Whether the pods of an object that takes our CAs in `additionalCAs` have loaded these.
fn of_importer(snapshot: &Snapshot, importer: &Importer, cas: &Bundle) -> Gate {
    let name = group::name_of(&importer.object);
    let status = importer.object.status.as_ref();
    let report = status.and_then(|it| it.workloads.as_ref());
    let awaited = report.and_then(|it| it.awaited_bundle_sha256.as_ref());
    match importer.cas.includes(cas) {
        // They lack only a change of the importer's own CAs.
        true if awaited.is_some_and(|it| *it == importer.cas.sha256()) => Gate::default(),
        true => of_pods(snapshot, &importer.object, &importer.cas, None).under(name),
        false => Gate::closed_by(name, Cause::Outdated),
    }
}

/// For an object that is moving to a shared CA or the hub's: whether the members that trust its old CA have caught up.
fn of_peers(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Gate {
    let Some(owner) = snapshot.issuer().ca_owner() else {
        return Gate::default();
    };
    let Some(owner_cas) = &snapshot.offer.ca_set else {
        return Gate::closed_by(owner, Cause::AwaitingOffer);
    };
    let peers = group::peers(&snapshot.group.members, ca_set, owner_cas);
    let mut gate = group::peers_gate(&peers, ca_set.state.stage, owner_cas, now);
    let (own, offered) = (ca_set.bundle(), owner_cas.bundle());
    let is_old =
        |ca: &Certificate| !offered.contains(ca) && (ca_set.state.left_behind || own.contains(ca));
    gate.add(unseen_members(snapshot, |cas| cas.iter().any(is_old)));
    gate
}

/// The members that make no report: the deleted ones whose CAs pass the test, and those that can't be listed.
fn unseen_members(snapshot: &Snapshot, test: impl Fn(&Bundle) -> bool) -> Gate {
    let deleted = snapshot.group.deleted.iter().filter(|(_, cas)| test(cas));
    let deleted = deleted.map(|(name, _)| Gate::closed_by(name, Cause::Deleted));
    let unreadable = snapshot.group.unreadable.iter();
    deleted
        .chain(unreadable.map(|it| Gate::closed_by(it, Cause::Unreadable)))
        .collect()
}

/// Sets or clears `state.opened_at`, the time from which `minOverlap` counts.
pub fn time_overlap(snapshot: &Snapshot, state: &mut State, gate: &Gate, now: Timestamp) {
    let status = snapshot.object.status.as_ref();
    if !snapshot.enabled.has_rollouts() {
        // Nobody watches the pods, so the overlap counts from when the material was out.
        if gate.is_open() && state.stage != Stage::Stable {
            state.opened_at.get_or_insert(now);
        }
    } else if let Some(report) = status.and_then(|status| status.workloads.as_ref()) {
        trust::rotation::restart_overlap(state, report);
    }
}
