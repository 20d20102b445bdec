//! All that one reconcile has read. `decide` looks at nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use issuer::cert_manager::Certificate;
use issuer::{Found, Issuer, Offer};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use pki::{Authorities, Bundle, PrivateKey};
use shared_api::ConditionType::{BundlePublished, Issued};
use shared_api::names::{self, annotation};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::telemetry::{CaRotationStatus, Leaf, TelemetryTLS};
use shared_api::{
    Condition, ConditionType, DesiredCondition, EnabledControllers, Event, MetadataExt,
};
use tls_secrets::{Owner, TlsSecret};
use trust::group::Member;

use super::orphans::Orphan;
use super::other_owner::OtherOwner;
use super::references::References;
use crate::children::Child;

pub struct Snapshot {
    pub object: Arc<TelemetryTLS>,
    /// Tells which Secrets and ConfigMaps are the object's, and marks them so.
    pub owner: Owner,
    pub enabled: EnabledControllers,
    pub has_cert_manager: bool,
    /// Secret `<object>-ca`.
    pub ca: Option<Arc<Secret>>,
    /// The CAs in `ca`, unless it is damaged.
    pub stored: Option<Authorities>,
    /// False once a write of `ca` has failed. The CAs that it holds are then used as they are.
    pub is_ca_writable: bool,
    /// Set if the owner annotation of `ca` names another TelemetryTLS. This is not the owner of a shared CA.
    pub ca_secret_owner: Option<OtherOwner>,
    /// Maps the owner ID of a deleted object to the name of another object in this namespace that also takes over its
    /// CA.
    pub other_successors: BTreeMap<String, String>,
    pub references: References,
    /// The shared CA or the hub's, if the object uses one.
    pub offer: Offer,
    pub group: Group,
    pub importers: Vec<Importer>,
    /// Other Secrets that still come from the cert-manager issuer which this object's adopted Secrets came from.
    pub on_old_issuer: Vec<Child>,
    pub auth: Option<Arc<Secret>>,
    /// Set if `auth` is another TelemetryTLS's.
    pub auth_owner: Option<OtherOwner>,
    pub entries: Vec<Entry>,
    /// The entries that are meant for a namespace that has not opted in.
    pub not_opted_in: Vec<Leaf>,
    /// The bundle ConfigMap, in each namespace that takes it.
    pub bundles: BTreeMap<String, Option<Arc<ConfigMap>>>,
    pub target_config_maps: Vec<Target<ConfigMap>>,
    pub target_secrets: Vec<Target<Secret>>,
    /// The namespaces that have opted in and can't be read. What can't be read is left out of `entries` and `bundles`.
    pub unreadable: BTreeSet<String>,
    pub orphans: Vec<Orphan>,
}

/// One entry of `spec.certificates`, with its Secret.
pub struct Entry {
    pub leaf: Leaf,
    pub secret: Option<Arc<Secret>>,
    /// Set if `secret` is another TelemetryTLS's.
    pub other_owner: Option<OtherOwner>,
    /// Our cert-manager Certificate. It is also read while the object is moving away from cert-manager.
    pub certificate: Option<Arc<Certificate>>,
    /// The Secret that `certificate` writes.
    pub issued: Option<Arc<Secret>>,
    /// For a Secret that is handed to the object: someone else's cert-manager Certificate that still writes it.
    pub written_by: Option<String>,
    /// The key of its next leaf, if that is RSA and has been made.
    pub rsa_key: Option<PrivateKey>,
    /// The port of its endpoint. Absent if that must come from its Service, and can't.
    pub port: Option<i32>,
}

/// One of `bundle.targets`, in one namespace.
pub struct Target<K> {
    pub child: Child,
    /// Those that the spec names.
    pub keys: BTreeSet<String>,
    pub existing: Option<Arc<K>>,
    /// Set if `existing` has the owner annotation of another object.
    pub other_owner: Option<TargetOwner>,
}

pub struct TargetOwner {
    /// The value of the owner annotation.
    pub id: String,
    /// It still asks for the target, or that is not known.
    pub asks: bool,
    /// It is in this object's namespace, so what it has let go of needs no `gridtls.dev/adopt`.
    pub is_neighbour: bool,
}

/// The members of the object's group, if it shares its CA. While it moves to a shared CA or the hub's, the other
/// members of that group.
#[derive(Default)]
pub struct Group {
    pub members: Vec<Member>,
    /// The deleted members whose Secrets may still be in use, each with its name and its CAs.
    pub deleted: Vec<(String, Bundle)>,
    /// The namespaces that the CA is offered to, and whose objects can't be listed.
    pub unreadable: Vec<String>,
    /// For an owner that has lost its CAs: those of them that the members have a copy of.
    pub cas: Bundle,
}

/// An object that takes this one's CAs in `bundle.additionalCAs`.
pub struct Importer {
    pub object: Arc<TelemetryTLS>,
    /// Every CA of its bundle ConfigMap.
    pub cas: Bundle,
}

impl Group {
    /// How many objects use the CA: those that may, and those that no longer may but have it.
    pub fn count(&self) -> i32 {
        let users = self
            .members
            .iter()
            .filter(|it| !it.is_withdrawn || it.offer.is_some());
        users.count().try_into().unwrap_or(i32::MAX)
    }

    /// Whether the group is known to have no members.
    pub fn is_empty(&self) -> bool {
        self.count() == 0 && self.deleted.is_empty() && self.unreadable.is_empty()
    }
}

/// Whether someone has annotated the Secret, to hand it to that object.
pub fn has_adopt_annotation(secret: &Secret, object: &TelemetryTLS) -> bool {
    secret.annotation(annotation::ADOPT) == Some(&object.name_any())
}

impl Entry {
    /// Whether its Secret is to be taken over: it has `gridtls.dev/adopt`, or its TelemetryTLS has let go of it.
    pub fn is_handed_to(&self, object: &TelemetryTLS) -> bool {
        let secret = self.secret.as_deref();
        self.other_owner
            .as_ref()
            .is_some_and(OtherOwner::has_let_go)
            || secret.is_some_and(|it| has_adopt_annotation(it, object))
    }
}

impl Snapshot {
    pub fn issuer(&self) -> Box<dyn Issuer + '_> {
        issuer::of(&self.object)
    }

    /// What the issuer needs of this snapshot.
    pub fn found(&self, now: Timestamp) -> Found<'_> {
        let entries = || self.entries.iter();
        let issuer = self.issuer();
        let ca_secret = issuer.ca_secret();
        Found {
            object: &self.object,
            leaves: entries().map(|entry| &entry.leaf).collect(),
            ca_secret: ca_secret.and_then(|name| self.references.secret(name)),
            secrets: entries().filter_map(|it| it.secret.as_deref()).collect(),
            issued: entries().filter_map(|it| self.issued(it)).collect(),
            offer: &self.offer,
            stored: self.stored.as_ref(),
            now,
        }
    }

    /// An entry's Secret, unless it is someone else's. Under `issuer.provided` every entry's Secret counts as the
    /// object's.
    pub fn existing<'a>(&self, entry: &'a Entry) -> Option<&'a Secret> {
        let secret = entry.secret.as_deref();
        secret.filter(|it| self.owner.may_write(it) || !self.issuer().writes_secrets())
    }

    /// The Secrets of all the entries, but for those that are someone else's.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.entries.iter().filter_map(|it| self.existing(it))
    }

    /// What cert-manager wrote for the entry, if the Certificate is ours.
    pub fn issued<'a>(&self, entry: &'a Entry) -> Option<&'a Secret> {
        entry
            .issued
            .as_deref()
            .filter(|secret| match &entry.certificate {
                Some(certificate) => self.owner.owns(&**certificate),
                None => self.owner.owns(*secret),
            })
    }

    /// The names that an entry asks for, and that the shared CA or the hub may not give it.
    pub fn refused_names(&self, entry: &Entry) -> Vec<String> {
        self.issuer()
            .refused_names(&self.object, &entry.leaf, &self.offer)
    }

    /// The CAs of `bundle.additionalCAs`, as they were last stored.
    pub fn additional_cas(&self) -> Bundle {
        self.ca
            .as_ref()
            .map(|it| it.additional_cas())
            .unwrap_or_default()
    }

    /// `status.caRotation`, as the last reconcile wrote it.
    pub fn ca_rotation(&self) -> Option<&CaRotationStatus> {
        self.object.status.as_ref()?.ca_rotation.as_ref()
    }

    /// A condition, as the last reconcile wrote it.
    pub fn condition(&self, type_: ConditionType) -> Option<&Condition> {
        Condition::find(&self.object.status.as_ref()?.conditions, type_)
    }

    /// The condition of that type, if a namespace that takes something can't be read.
    pub fn unreadable_condition(&self, type_: ConditionType) -> Option<DesiredCondition> {
        if self.unreadable.is_empty() {
            return None;
        }
        let names = names::listed(&Vec::from_iter(self.unreadable.iter().cloned()));
        let message = format!(
            "Namespace {names} can't be read, so what it holds is unknown. Restore the controller's roles there."
        );
        Some(DesiredCondition::new_unknown(
            type_,
            Issuing::NamespaceUnreadable,
            message,
        ))
    }

    /// The `Healed` Event, if only damage can explain a write: status says that all was done for this spec and these
    /// CAs.
    pub fn healed(&self, name: impl std::fmt::Display, trust: &Bundle) -> Option<Event> {
        let is_done = |type_| {
            self.condition(type_).is_some_and(|it| {
                it.is_true() && it.observed_generation == self.object.metadata.generation
            })
        };
        let fingerprints = trust.iter().map(|ca| ca.fingerprint());
        let is_same = fingerprints.eq(&self.ca_rotation()?.trusted_sha256);
        let message = format!("{name} was deleted or damaged, and has been put right.");
        (is_same && is_done(Issued) && is_done(BundlePublished))
            .then(|| Event::normal(IssuingEvent::Healed, message))
    }
}
