//! Which orphans go, and what is recorded on those that stay. There is no I/O.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use shared_api::names::{self, annotation, label};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::{OrphanStatus, TelemetryTLS, default_min_overlap, issued_name};
use shared_api::{Event, GoDuration, MetadataExt};
use tls_secrets::{Owner, migrations};

use super::observe::{Dates, Metadata, Orphan, Snapshot};
use crate::children::{Child, ChildKind};

/// The least time for which what was restored waits for its object. A restore brings Secrets back first.
const RESTORE_GRACE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct Plan {
    /// In the order in which they are made. That of the CA is the last.
    pub writes: Vec<Write>,
    /// The orphans that stay because their users are not known, each with its Event.
    pub unknown: Vec<(Child, Event)>,
    /// How many orphans are in use.
    pub in_use: usize,
    /// The certificates that are in use, and that nothing renews.
    pub expiring: Vec<(Child, Dates)>,
    pub requeue_times: Vec<Timestamp>,
}

pub enum Write {
    /// The Event follows the write.
    Metadata(Child, Box<ObjectMeta>, Option<Event>),
    Delete(Child, Box<ObjectMeta>),
}

/// The metadata that records on the children what the object says, so that it is known after the object is deleted. It
/// is written before anything else. The CA's is the first, since it speaks for the rest.
pub fn record_object(snapshot: &Snapshot) -> Vec<(Child, ObjectMeta)> {
    let ca = Child::ca_of(&snapshot.owner);
    let mut writes = Vec::new();
    let orphans = snapshot
        .orphans
        .iter()
        .map(|(child, it)| (child, &it.metadata));
    for (child, existing) in snapshot.asked_for.iter().chain(orphans) {
        let mut desired = existing.clone();
        if let Some(object) = &snapshot.object {
            set_lifetime(snapshot, object, child, &mut desired);
        }
        if *child == ca && is_used(snapshot) {
            desired.set_annotation(annotation::WAS_USED, Some("true"));
        }
        if desired.metadata != existing.metadata {
            writes.push((child.clone(), desired.metadata));
        }
    }
    writes.sort_by_key(|(child, _)| *child != ca);
    writes
}

fn set_lifetime(
    snapshot: &Snapshot,
    object: &TelemetryTLS,
    child: &Child,
    metadata: &mut Metadata,
) {
    // A namespace that opts out gives up its Secrets, whatever the policy.
    let is_opted_in = snapshot.is_deleted || snapshot.namespaces.contains(&child.namespace);
    let retain = object.retains() && child.kind == ChildKind::Secret && is_opted_in;
    match snapshot.orphans.contains_key(child) {
        true => Owner::of(object).set_lifetime(metadata, retain),
        false => Owner::of(object).adopt(metadata, retain),
    }
    if *child == Child::ca_of(&snapshot.owner) {
        let min_overlap = object.spec.min_overlap.to_string();
        metadata.set_annotation(annotation::MIN_OVERLAP, Some(&min_overlap));
    }
}

fn is_used(snapshot: &Snapshot) -> bool {
    snapshot.has_consumers || snapshot.orphans.values().any(is_or_was_in_use)
}

fn is_or_was_in_use(orphan: &Orphan) -> bool {
    !orphan.users.is_empty() || orphan.metadata.annotation(annotation::USED_BY).is_some()
}

/// What becomes of one orphan.
#[derive(Clone, PartialEq)]
enum Fate {
    InUse,
    /// Why its users are not known.
    Unknown(String),
    /// It was restored, and waits until then for its object.
    Restored(Timestamp),
    /// The CA waits for another orphan.
    Last,
    /// The CA waits for `minOverlap` to end.
    Overlap(Timestamp),
    /// It is retained, is asked for by another object, or goes with a leaf that stays.
    Unused,
    Delete,
}

/// For a snapshot that needs no write from [`record_object`].
pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let ca = Child::ca_of(&snapshot.owner);
    let mut fates: Vec<_> = snapshot
        .orphans
        .iter()
        .filter(|(child, _)| **child != ca)
        .map(|(child, orphan)| (child, orphan, fate(snapshot, child, orphan, now)))
        .collect();
    // Without its Certificate and what that wrote, a leaf would be issued anew when its object is back.
    let needed = fates
        .iter()
        .filter(|(_, orphan, fate)| is_needed(orphan, fate));
    let needed: Vec<_> = needed.map(|(child, ..)| issued_name(&child.name)).collect();
    for (child, _, fate) in &mut fates {
        if *fate == Fate::Delete && needed.contains(&child.name) {
            *fate = Fate::Unused;
        }
    }
    if let Some(orphan) = snapshot.orphans.get(&ca) {
        fates.push((
            &ca,
            orphan,
            fate_of_ca(snapshot, orphan, !needed.is_empty(), now),
        ));
    }

    let mut plan = Plan::default();
    for (child, metadata) in &snapshot.taken_over {
        plan.writes
            .extend(change(child, metadata, marked(metadata, None, None), None));
    }
    for (child, orphan, fate) in fates {
        plan.add(child, orphan, fate, now);
    }
    plan
}

/// Whether an orphan keeps the CA from going.
fn is_needed(orphan: &Orphan, fate: &Fate) -> bool {
    orphan.is_asked_for || matches!(fate, Fate::InUse | Fate::Unknown(_) | Fate::Restored(_))
}

fn fate(snapshot: &Snapshot, child: &Child, orphan: &Orphan, now: Timestamp) -> Fate {
    let grace = min_overlap(snapshot).max(RESTORE_GRACE);
    let restored_until = orphan.restored_at.map(|time| after(time, grace));
    if let Some(cause) = &orphan.unknown {
        Fate::Unknown(cause.clone())
    } else if !orphan.users.is_empty() {
        Fate::InUse
    } else if orphan.is_asked_for || is_retained(snapshot, child, &orphan.metadata) {
        Fate::Unused
    } else if let Some(until) = restored_until.filter(|until| now < *until) {
        Fate::Restored(until)
    } else {
        Fate::Delete
    }
}

fn fate_of_ca(snapshot: &Snapshot, ca: &Orphan, is_needed: bool, now: Timestamp) -> Fate {
    let was_used = ca.metadata.annotation(annotation::WAS_USED).is_some();
    let until = after(
        unused_since(&ca.metadata).unwrap_or(now),
        min_overlap(snapshot),
    );
    match (
        fate(snapshot, &Child::ca_of(&snapshot.owner), ca, now),
        &snapshot.unreadable,
    ) {
        (Fate::Unused | Fate::Delete, Some(cause)) => Fate::Unknown(cause.clone()),
        (Fate::Unused | Fate::Delete, None) if is_needed => Fate::Last,
        (Fate::Delete, None) if was_used && now < until => Fate::Overlap(until),
        (fate, _) => fate,
    }
}

fn is_retained(snapshot: &Snapshot, child: &Child, metadata: &Metadata) -> bool {
    let has_annotation = |it: &Metadata| it.annotation(annotation::RETAIN).is_some();
    let ca = snapshot.orphans.get(&Child::ca_of(&snapshot.owner));
    let is_beside_owner = snapshot.owner.namespace.as_ref() == Some(&child.namespace);
    has_annotation(metadata)
        || (is_beside_owner && migrations::was_left_to_garbage_collector(metadata))
        || (child.kind == ChildKind::Secret && ca.is_some_and(|ca| has_annotation(&ca.metadata)))
}

fn min_overlap(snapshot: &Snapshot) -> SignedDuration {
    let ca = snapshot.orphans.get(&Child::ca_of(&snapshot.owner));
    let recorded = ca.and_then(|it| it.metadata.annotation(annotation::MIN_OVERLAP));
    let recorded = recorded.and_then(|it| it.parse::<GoDuration>().ok());
    recorded.unwrap_or_else(default_min_overlap).get()
}

fn unused_since(metadata: &Metadata) -> Option<Timestamp> {
    metadata.annotation(annotation::UNUSED_SINCE)?.parse().ok()
}

fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

impl Plan {
    pub fn deletions(&self) -> impl Iterator<Item = &Child> {
        self.writes.iter().filter_map(|write| match write {
            Write::Delete(child, _) => Some(child),
            Write::Metadata(..) => None,
        })
    }

    fn add(&mut self, child: &Child, orphan: &Orphan, fate: Fate, now: Timestamp) {
        let existing = &orphan.metadata;
        let unused = || marked(existing, None, unused_since(existing).or(Some(now)));
        let is_in_use = match fate {
            Fate::InUse => true,
            Fate::Unknown(_) => is_or_was_in_use(orphan),
            Fate::Restored(_) | Fate::Last | Fate::Overlap(_) | Fate::Unused | Fate::Delete => {
                false
            }
        };
        self.in_use += usize::from(is_in_use);
        if is_in_use || fate == Fate::Last {
            self.expiring
                .extend(orphan.dates.map(|dates| (child.clone(), dates)));
        }
        let write = match fate {
            Fate::InUse => {
                let used_by = names::listed(&Vec::from_iter(orphan.users.iter().cloned()));
                let desired = marked(existing, Some(&used_by), None);
                let event = (!orphan.is_asked_for).then(|| in_use(child, orphan, used_by));
                change(child, existing, desired, event)
            }
            Fate::Unknown(cause) => {
                let message =
                    format!("{child} is not deleted, because who uses it is not known: {cause}.");
                let event = Event::warning(IssuingEvent::UseUnknown, message);
                self.unknown.push((child.clone(), event));
                None
            }
            // A write of ours would end the wait.
            Fate::Restored(until) => {
                self.requeue_times.push(until);
                None
            }
            Fate::Last => change(child, existing, marked(existing, None, None), None),
            Fate::Overlap(until) => {
                self.requeue_times.push(until);
                let message = format!(
                    "{child} is no longer seen in use. It is deleted at {until:.0}, when minOverlap has passed, unless its object is back by then."
                );
                let event = Event::normal(IssuingEvent::CaUnused, message);
                change(child, existing, unused(), Some(event))
            }
            Fate::Unused => change(child, existing, unused(), None),
            Fate::Delete => Some(Write::Delete(
                child.clone(),
                existing.metadata.clone().into(),
            )),
        };
        self.writes.extend(write);
    }
}

fn in_use(child: &Child, orphan: &Orphan, used_by: String) -> Event {
    let status = OrphanStatus {
        name: child.to_string(),
        used_by,
    };
    let expiry = orphan
        .dates
        .map(|it| format!(" It expires at {}.", it.not_after));
    let message = format!(
        "{status}{} {}",
        expiry.unwrap_or_default(),
        OrphanStatus::FIX
    );
    Event::warning(IssuingEvent::OrphanInUse, message)
}

fn marked(existing: &Metadata, used_by: Option<&str>, unused_since: Option<Timestamp>) -> Metadata {
    let mut desired = existing.clone();
    match used_by {
        Some(_) => desired.set_label(label::ORPHAN_IN_USE, "true"),
        None => desired.remove_label(label::ORPHAN_IN_USE),
    }
    desired.set_annotation(annotation::USED_BY, used_by);
    let unused_since = unused_since.map(|time| time.to_string());
    desired.set_annotation(annotation::UNUSED_SINCE, unused_since.as_deref());
    desired
}

fn change(
    child: &Child,
    existing: &Metadata,
    desired: Metadata,
    event: Option<Event>,
) -> Option<Write> {
    (desired.metadata != existing.metadata)
        .then(|| Write::Metadata(child.clone(), desired.metadata.into(), event))
}
