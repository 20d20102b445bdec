//! Taking over from another TelemetryTLS, as after a rename.
//!
//! An object that has no leaf of its own, and asks for a Secret of a deleted one, copies that object's CA. The Secrets
//! of that predecessor then count as its own, so no key changes. Any other Secret that its TelemetryTLS no longer asks
//! for is handed over in stages, as if it had `gridtls.dev/adopt`.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use serde_json::json;
use shared_api::names::{self, annotation};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::{IssuerChoice, TelemetryTLS, ca_secret_name};
use shared_api::{DesiredCondition, Event, MetadataExt};
use tls_secrets::{Owner, TlsSecret, is_stub};

use super::adoption::is_handed_to;
use super::asked_for::AskedFor;
use super::leaves::other_owners;
use super::observe::Snapshot;
use super::{ca_secret, spec};
use crate::caches::{Caches, Readers};
use crate::children::{Child, ChildKind, is_child_of};
use crate::owned::reference;
use crate::write::Write;

/// The value of `gridtls.dev/predecessors`, by owner ID. One whose CAs were copied has the digest of their bundle.
#[derive(Default)]
pub struct Predecessors(pub BTreeMap<String, Option<String>>);

/// Another TelemetryTLS, whose owner annotation is on a Secret that this one asks for.
pub struct OtherOwner {
    pub id: String,
    pub object: ObjectRef<TelemetryTLS>,
    pub state: State,
    /// It is in the same namespace as this object, and wrote that very Secret.
    pub is_neighbour: bool,
    /// The Secret with its CAs, if that is in this object's namespace and is whole.
    pub ca: Option<Arc<Secret>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It still asks for the Secret, or may do so, or is not acted on and so keeps all that it has.
    Asks,
    NoLongerAsks,
    Deleted,
}

impl Predecessors {
    pub fn of(ca_secret: Option<&Secret>) -> Self {
        let json = ca_secret.and_then(|it| it.annotation(annotation::PREDECESSORS));
        Self(
            json.and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default(),
        )
    }

    pub fn put_in(&self, ca_secret: &mut Secret) {
        let json = (!self.0.is_empty()).then(|| json!(self.0).to_string());
        ca_secret.set_annotation(annotation::PREDECESSORS, json.as_deref());
    }

    /// The owner IDs of those whose CAs were copied.
    pub fn with_ca(&self) -> impl Iterator<Item = &String> {
        self.0
            .iter()
            .filter(|(_, digest)| digest.is_some())
            .map(|(id, _)| id)
    }

    /// Whether these very CAs were copied. An object of that name may have come and gone since, with others.
    pub fn has_ca_of(&self, id: &str, ca_secret: &Secret) -> bool {
        self.0
            .get(id)
            .is_some_and(|copied| copied.is_some() && *copied == digest(ca_secret))
    }
}

fn digest(ca_secret: &Secret) -> Option<String> {
    let bundle = ca_secret.authorities().ok()?.bundle();
    Some(names::digest(&bundle.sha256()))
}

impl OtherOwner {
    /// `None` unless the Secret is another TelemetryTLS's.
    pub async fn of(
        secret: Option<&Secret>,
        us: &Owner,
        caches: &Caches,
        readers: &Readers<'_>,
    ) -> Result<Option<Self>, ApiError> {
        let Some(secret) = secret.filter(|it| !us.owns(*it)) else {
            return Ok(None);
        };
        let id = secret.annotation(annotation::OWNER).unwrap_or_default();
        let Some(object) = reference::<TelemetryTLS>(id) else {
            return Ok(None);
        };
        let namespace = object.namespace.as_deref().unwrap_or_default();
        let child = Child::of(ChildKind::Secret, &secret.metadata);
        let has_written = is_child_of(
            &Owner::named::<TelemetryTLS>(namespace, &object.name),
            &secret.metadata,
        );
        let is_served = caches.manager.serves(namespace) && caches.telemetry.has_listed(namespace);
        let state = match caches.telemetry.store.get(&object) {
            Some(it) if AskedFor::by(&it, caches).contains(&child) => State::Asks,
            Some(it) if has_written && spec::refusal(&it, &caches.cluster_domain).is_some() => {
                State::Asks
            }
            Some(_) => State::NoLongerAsks,
            None if is_served && caches.is_deleted(&object).await? => State::Deleted,
            None if has_written => State::Asks,
            None => State::NoLongerAsks,
        };
        let (ours, _) = Owner::parse::<TelemetryTLS>(&us.id).unwrap_or_default();
        Ok(Some(Self {
            id: id.into(),
            is_neighbour: has_written && ours == namespace,
            ca: read_ca(readers, ours, id)
                .await?
                .filter(|it| it.authorities().is_ok()),
            object,
            state,
        }))
    }

    /// Whether the Secret is taken over with no annotation.
    pub fn has_let_go(&self) -> bool {
        self.is_neighbour && self.state != State::Asks
    }

    /// Whether this object is to carry on with that one's CA, rather than with any of its own. It is if nothing has come
    /// from its own. It is too when a rename is reverted, since that one may have replaced the CA that it took over.
    fn is_succeeded_by(&self, snapshot: &Snapshot) -> bool {
        let our_ca = snapshot.ca.as_deref().filter(|it| snapshot.owner.owns(*it));
        let theirs = Predecessors::of(self.ca.as_deref());
        let mut entries = snapshot.entries.iter();
        let mut own_orphans = snapshot.orphans.iter().filter(|it| !it.is_predecessors);
        let has_leaves = entries
            .any(|entry| snapshot.existing(entry).is_some_and(|it| !is_stub(it)))
            || own_orphans.any(|it| it.child.kind == ChildKind::Secret);
        let sharing = &snapshot.sharing;
        let may_have_others = !(sharing.users.is_empty()
            && sharing.deleted_users.is_empty()
            && sharing.unreadable.is_empty()
            && snapshot.unreadable.is_empty());
        let is_just_back = snapshot
            .object
            .status
            .iter()
            .all(|it| it.ca_rotation.is_none());
        match our_ca {
            _ if snapshot.is_provided() => false,
            Some(ca) if is_just_back && theirs.has_ca_of(&snapshot.owner.id, ca) => true,
            Some(_) => !has_leaves && !may_have_others,
            None => !has_leaves,
        }
    }

    /// Whose the Secret is and what happens next, as sentences that follow the Secret's name.
    pub fn explain(&self, us: &TelemetryTLS) -> String {
        let namespace = self.object.namespace.as_deref().unwrap_or_default();
        let owner = format!("TelemetryTLS {namespace}/{}", self.object.name);
        match self.state {
            State::Asks if self.is_neighbour => format!(
                "belongs to {owner}, and is left as it is. It is taken over once that object is deleted or no longer asks for it. If that object is to keep it, choose another name here."
            ),
            State::Asks => {
                format!("belongs to {owner}, and is left as it is. Choose another name here.")
            }
            State::NoLongerAsks | State::Deleted => format!(
                "was written for {owner}, and is left as it is. Annotate it {}={}, with any other such Secret here, and they are taken over with no failed handshake. Or choose another name here.",
                annotation::ADOPT,
                us.name_any()
            ),
        }
    }
}

/// The Secret with the CAs of the object with that ID, if it is in this namespace. No key is taken from another.
pub async fn read_ca(
    readers: &Readers<'_>,
    namespace: &str,
    id: &str,
) -> Result<Option<Arc<Secret>>, ApiError> {
    let Some(object) = reference::<TelemetryTLS>(id) else {
        return Ok(None);
    };
    let secret = readers
        .secrets
        .get(namespace, &ca_secret_name(&object.name))
        .await?;
    Ok(secret.filter(|it| it.annotation(annotation::OWNER) == Some(id)))
}

/// The object whose CA this one is to take over now, with the Secret that has it.
fn predecessor(snapshot: &Snapshot) -> Option<(&OtherOwner, &Secret)> {
    let is_handed_over = snapshot
        .ca
        .as_deref()
        .is_some_and(|it| is_handed_to(it, &*snapshot.object));
    // After a move to another namespace, a copy of the predecessor's Secret has the name of ours.
    let of_ca = snapshot.ca_owner.iter();
    let of_ca = of_ca
        .filter(|it| it.state == State::Deleted || (is_handed_over && it.state != State::Asks));
    let of_entries = snapshot
        .entries
        .iter()
        .filter_map(|it| it.other_owner.as_ref());
    let deleted = of_ca.chain(of_entries.filter(|it| it.state == State::Deleted));
    let mut with_ca = deleted.filter_map(|other| Some((other, other.ca.as_deref()?)));
    with_ca
        .find(|(other, _)| other.is_succeeded_by(snapshot))
        .filter(|(other, ca)| !snapshot.predecessors.has_ca_of(&other.id, ca))
}

/// Another object of the namespace that has the predecessor's CA too, or asks for one of its Secrets.
pub fn other_successor(snapshot: &Snapshot, caches: &Caches) -> Option<String> {
    let (predecessor, ca) = predecessor(snapshot)?;
    let ca_set = ca
        .authorities()
        .ok()
        .filter(|it| it.signing.signer.is_some())?;
    let fingerprints = ca_set
        .bundle()
        .iter()
        .map(|it| it.fingerprint().to_owned())
        .collect::<Vec<_>>();
    let children = caches.owned.children(&predecessor.id);
    let other = caches.telemetry.store.find(|it| {
        let rotation = it
            .status
            .as_ref()
            .and_then(|status| status.ca_rotation.as_ref());
        it.namespace_name() == snapshot.object.namespace_name()
            && it.metadata.name != snapshot.object.metadata.name
            && matches!(it.issuer(), IssuerChoice::BuiltIn(_))
            && (rotation.is_some_and(|it| it.trusted_sha256 == fingerprints)
                || !AskedFor::by(it, caches).children.is_disjoint(&children))
    })?;
    Some(other.name_any())
}

/// `Issued`, for an object that is to take over from one that still exists. Pods must get nothing from another CA
/// meanwhile.
pub fn wait(snapshot: &Snapshot) -> Option<DesiredCondition> {
    snapshot.entries.iter().find_map(|entry| {
        let other = entry.other_owner.as_ref()?;
        let is_awaited =
            other.is_neighbour && other.state == State::Asks && other.is_succeeded_by(snapshot);
        is_awaited.then(|| other_owners(&Child::of_leaf(&entry.leaf).to_string(), other, snapshot))
    })
}

/// The write that copies a predecessor's CAs. `is_ca_foreign` is whether the object's own Secret must not be replaced.
pub fn take_over_ca(snapshot: &Snapshot, is_ca_foreign: bool) -> Option<Write> {
    let (OtherOwner { id, object, .. }, theirs) = predecessor(snapshot)?;
    if !snapshot.is_ca_writable || (is_ca_foreign && snapshot.ca.as_deref() != Some(theirs)) {
        return None;
    }
    let mut predecessors = Predecessors::of(Some(theirs));
    predecessors.0.insert(id.clone(), digest(theirs));
    predecessors.0.remove(&snapshot.owner.id);
    let mut secret = ca_secret::claimed(snapshot);
    secret.put_authorities(&theirs.authorities().ok()?);
    predecessors.put_in(&mut secret);
    for key in [
        ca_secret::LOST_CA,
        annotation::SHARED_CA,
        annotation::WAS_USED,
    ] {
        secret.set_annotation(key, theirs.annotation(key));
    }
    secret.set_annotation(annotation::ADOPT, None);
    let message = format!(
        "The CA of TelemetryTLS {} was taken over, with those of its Secrets that this object asks for.",
        object.name
    );
    let event = match &snapshot.other_successor {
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

/// Those on record, and each deleted object whose Secret is being handed over. Its orphans have the same CA.
pub fn updated(snapshot: &Snapshot) -> Predecessors {
    let mut predecessors = snapshot.predecessors.0.clone();
    for entry in snapshot
        .entries
        .iter()
        .filter(|it| it.is_handed_to(&snapshot.object))
    {
        if let Some(other) = entry
            .other_owner
            .as_ref()
            .filter(|it| it.state == State::Deleted)
        {
            predecessors.entry(other.id.clone()).or_default();
        }
    }
    Predecessors(predecessors)
}
