//! Takes over the CA of a deleted TelemetryTLS, as after a rename.
//!
//! An object that has no leaf of its own, and asks for a Secret of a deleted one, copies that object's CA. The Secrets
//! of that predecessor then count as its own, so no key changes. Any other Secret that its TelemetryTLS no longer asks
//! for is handed over in stages, as if it had `gridtls.dev/adopt`.

use k8s_openapi::api::core::v1::Secret;
use shared_api::names::annotation;
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::{DesiredCondition, Event, MetadataExt};
use tls_secrets::{TlsSecret, is_stub};

use super::secret;
use crate::children::{Child, ChildKind};
use crate::telemetry::other_owner::{OtherOwner, State};
use crate::telemetry::predecessors::Predecessors;
use crate::telemetry::snapshot::{Snapshot, has_adopt_annotation};
use crate::write::Write;

/// The write that copies a predecessor's CAs. `is_ca_foreign` is whether the object's own Secret must not be replaced.
pub fn copy_ca(snapshot: &Snapshot, is_ca_foreign: bool) -> Option<Write> {
    let (OtherOwner { id, object, .. }, theirs) = predecessor(snapshot)?;
    if !snapshot.is_ca_writable || (is_ca_foreign && snapshot.ca.as_deref() != Some(theirs)) {
        return None;
    }
    let mut predecessors = Predecessors::of(Some(theirs));
    predecessors.add_with_ca(id, theirs);
    predecessors.remove(&snapshot.owner.id);
    let mut secret = secret::claimed(snapshot);
    let mut ca_set = theirs.authorities().ok()?;
    // If their stage began before the one in the object's status, the CAs would be taken for a restored backup.
    if let Some(since) = snapshot.ca_rotation().and_then(|it| it.since) {
        ca_set.state.since = ca_set.state.since.max(since);
    }
    secret.put_authorities(&ca_set);
    predecessors.put_in(&mut secret);
    for key in [
        annotation::LOST_CA,
        annotation::SHARED_CA,
        annotation::OLD_ISSUERS,
        annotation::WAS_USED,
    ] {
        secret.set_annotation(key, theirs.annotation(key));
    }
    secret.set_annotation(annotation::ADOPT, None);
    let message = format!(
        "The CA of TelemetryTLS {} was taken over, with those of its Secrets that this object asks for.",
        object.name
    );
    let event = match snapshot.other_successors.get(id) {
        None => Event::normal(IssuingEvent::Adopted, message),
        Some(other) => Event::warning(
            IssuingEvent::Adopted,
            format!(
                "{message} TelemetryTLS {other} takes it over too, and each will rotate it without waiting for the other. If their pods talk to each other, give one sharedWith and the other issuer.shared."
            ),
        ),
    };
    Some(Write::Secret(secret.into(), vec![event]))
}

/// A false `Issued` condition, for an object that is to take over from one that still exists. Pods must get nothing
/// from another CA meanwhile.
pub fn wait(snapshot: &Snapshot) -> Option<DesiredCondition> {
    snapshot.entries.iter().find_map(|entry| {
        let other = entry.other_owner.as_ref()?;
        let is_awaited =
            other.is_neighbour && other.state == State::Asks && continues_ca_of(snapshot, other);
        is_awaited.then(|| other.condition(Child::of_leaf(&entry.leaf), &snapshot.object))
    })
}

/// The predecessors on record, and each deleted object whose Secret is being handed over. Their orphans have CAs that
/// this object must not drop.
pub fn predecessors(snapshot: &Snapshot) -> Predecessors {
    let mut predecessors = secret::predecessors(snapshot);
    for copy in secret::copies_of_lost_annotations(snapshot) {
        for id in Predecessors::of(Some(copy)).ids() {
            predecessors.add(id);
        }
    }
    for entry in &snapshot.entries {
        if let Some(other) = &entry.other_owner
            && other.state == State::Deleted
            && entry.is_handed_to(&snapshot.object)
        {
            predecessors.add(&other.id);
        }
    }
    predecessors
}

/// The object whose CA this one is to take over now, with the Secret that has it.
fn predecessor(snapshot: &Snapshot) -> Option<(&OtherOwner, &Secret)> {
    let ca = snapshot.ca.as_deref();
    let is_handed_over = ca.is_some_and(|it| has_adopt_annotation(it, &snapshot.object));
    // After a move to another namespace, a copy of the predecessor's Secret has the name of ours.
    let of_ca = snapshot.ca_secret_owner.iter();
    let of_ca = of_ca
        .filter(|it| it.state == State::Deleted || (is_handed_over && it.state != State::Asks));
    let of_entries = snapshot
        .entries
        .iter()
        .filter_map(|it| it.other_owner.as_ref());
    let deleted = of_ca.chain(of_entries.filter(|it| it.state == State::Deleted));
    let mut with_ca = deleted.filter_map(|other| Some((other, other.ca.as_deref()?)));
    with_ca
        .find(|(other, _)| continues_ca_of(snapshot, other))
        .filter(|(other, ca)| !secret::predecessors(snapshot).has_ca_of(&other.id, ca))
}

/// Whether this object is to use the other object's CA rather than its own. That is so if its own has issued nothing.
/// It is also so when a rename is reverted, since the other object may have rotated the CA that it took over.
fn continues_ca_of(snapshot: &Snapshot, other: &OtherOwner) -> bool {
    if !snapshot.issuer().writes_secrets() {
        return false;
    }
    let mut own_orphans = snapshot.orphans.iter().filter(|it| !it.is_inherited);
    let has_leaves = snapshot.secrets().any(|it| !is_stub(it))
        || own_orphans.any(|it| it.child.kind == ChildKind::Secret);
    let Some(our_ca) = snapshot.ca.as_deref().filter(|it| snapshot.owner.owns(*it)) else {
        return !has_leaves;
    };
    let is_reverted = snapshot.ca_rotation().is_none()
        && Predecessors::of(other.ca.as_deref()).has_ca_of(&snapshot.owner.id, our_ca);
    is_reverted
        || (!has_leaves
            && (snapshot.object.spec.shared_with.is_none() || snapshot.group.is_empty())
            && snapshot.unreadable.is_empty())
}
