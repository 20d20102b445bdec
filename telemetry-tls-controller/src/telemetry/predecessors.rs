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
use shared_api::telemetry::{TelemetryTLS, ca_secret_name};
use shared_api::{Event, MetadataExt};
use tls_secrets::{Owner, TlsSecret, is_stub};

use super::adoption::is_handed_to;
use super::asked_for::AskedFor;
use super::ca_secret;
use super::observe::Snapshot;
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
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It still asks for the Secret, or may do so.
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
    (!bundle.is_empty()).then(|| names::digest(&bundle.sha256()))
}

impl OtherOwner {
    /// `None` unless the Secret is another TelemetryTLS's.
    pub async fn of(
        secret: Option<&Secret>,
        us: &Owner,
        caches: &Caches,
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
            Some(_) => State::NoLongerAsks,
            None if is_served && caches.is_deleted(&object).await? => State::Deleted,
            None if has_written => State::Asks,
            None => State::NoLongerAsks,
        };
        let ours = Owner::parse::<TelemetryTLS>(&us.id).map(|(namespace, _)| namespace);
        Ok(Some(Self {
            id: id.into(),
            is_neighbour: has_written && ours == Some(namespace),
            object,
            state,
        }))
    }

    /// Whether the Secret is taken over with no annotation.
    pub fn has_let_go(&self) -> bool {
        self.is_neighbour && self.state != State::Asks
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

/// The first CA that the object could take over: that of a deleted object whose Secret it asks for.
pub async fn find_ca(
    readers: &Readers<'_>,
    snapshot: &Snapshot,
) -> Result<Option<Arc<Secret>>, ApiError> {
    let object = &*snapshot.object;
    let is_handed_over = snapshot
        .ca
        .as_deref()
        .is_some_and(|it| is_handed_to(it, object));
    let of_ca = snapshot.ca_owner.iter();
    let of_ca = of_ca
        .filter(|it| it.state == State::Deleted || (is_handed_over && it.state != State::Asks));
    let of_entries = snapshot
        .entries
        .iter()
        .filter_map(|it| it.other_owner.as_ref());
    for other in of_ca.chain(of_entries.filter(|it| it.state == State::Deleted)) {
        let secret = read_ca(readers, object.namespace_name(), &other.id).await?;
        if let Some(secret) = secret.filter(|it| digest(it).is_some()) {
            return Ok(Some(secret));
        }
    }
    Ok(None)
}

/// The write that copies a predecessor's CAs, if nothing has come from the object's own.
pub fn take_over_ca(snapshot: &Snapshot) -> Option<Write> {
    let theirs = snapshot.predecessors_ca.as_deref()?;
    let id = theirs.annotation(annotation::OWNER)?;
    let mut entries = snapshot.entries.iter();
    let has_leaves = entries.any(|entry| snapshot.existing(entry).is_some_and(|it| !is_stub(it)))
        || snapshot
            .orphans
            .iter()
            .any(|it| !it.is_predecessors && it.child.kind == ChildKind::Secret)
        || !snapshot.sharing.users.is_empty();
    if has_leaves
        || !snapshot.is_ca_writable
        || snapshot.is_provided()
        || snapshot.predecessors.has_ca_of(id, theirs)
    {
        return None;
    }

    let mut predecessors = Predecessors::of(Some(theirs));
    predecessors.0.insert(id.into(), digest(theirs));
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
        "The CA of {id} was taken over, with those of its Secrets that this object asks for."
    );
    let event = Event::normal(IssuingEvent::Adopted, message);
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
