//! The snapshot that a reconcile decides from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use issuer::cert_manager::Certificate;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator::{ApiError, ApiExt};
use pki::{Bundle, PrivateKey};
use shared_api::ConditionType::{BundlePublished, Issued};
use shared_api::names::{self, annotation, key};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::telemetry::{IssuerChoice, Leaf, TelemetryTLS};
use shared_api::{
    Condition, ConditionType, DesiredCondition, EnabledControllers, Event, MetadataExt, SecretData,
};
use tls_secrets::{Owner, grants};

use super::adoption::is_handed_to;
use super::asked_for::AskedFor;
use super::offers::{self, Sharing};
use super::orphans::{self, Orphan};
use super::predecessors::{self, OtherOwner, Predecessors};
use super::references::References;
use super::renewal::leaf_spec;
use crate::caches::{Caches, Readers};
use crate::children::{Child, ChildKind};
use crate::owned::reference;

pub struct Snapshot {
    pub object: Arc<TelemetryTLS>,
    pub owner: Owner,
    pub enabled: EnabledControllers,
    pub has_cert_manager: bool,
    /// False once a write of `ca` has failed. The CAs that it holds are then used as they are.
    pub is_ca_writable: bool,
    pub ca: Option<Arc<Secret>>,
    /// Set if `ca` is another TelemetryTLS's.
    pub ca_owner: Option<OtherOwner>,
    pub predecessors: Predecessors,
    /// The name of an object that takes over the same CA as this one is about to.
    pub other_successor: Option<String>,
    pub references: References,
    pub sharing: Sharing,
    pub auth: Option<Arc<Secret>>,
    /// Set if `auth` is another TelemetryTLS's.
    pub auth_owner: Option<OtherOwner>,
    pub entries: Vec<Entry>,
    /// The entries that are meant for a namespace that has not opted in.
    pub not_opted_in: Vec<Leaf>,
    /// The bundle, in each namespace that takes it.
    pub bundles: BTreeMap<String, Option<Arc<ConfigMap>>>,
    /// The namespaces that take it and can't be read. They are in neither `entries` nor `bundles`.
    pub unreadable: BTreeSet<String>,
    pub orphans: Vec<Orphan>,
}

pub struct Entry {
    pub leaf: Leaf,
    pub secret: Option<Arc<Secret>>,
    /// Set if `secret` is another TelemetryTLS's.
    pub other_owner: Option<OtherOwner>,
    /// These two are also read while the object is moving away from cert-manager.
    pub certificate: Option<Arc<Certificate>>,
    pub issued: Option<Arc<Secret>>,
    /// For a Secret that is handed to the object: the cert-manager Certificate that still writes it.
    pub written_by: Option<String>,
    /// What the shared CA or the hub may not give it.
    pub refused_name: Option<String>,
    /// The key of its next leaf, if that is RSA and has been made.
    pub rsa_key: Option<PrivateKey>,
}

impl Entry {
    pub fn new(leaf: Leaf, secret: Option<Arc<Secret>>) -> Self {
        Self {
            leaf,
            secret,
            other_owner: None,
            certificate: None,
            issued: None,
            written_by: None,
            refused_name: None,
            rsa_key: None,
        }
    }

    /// Whether its Secret is to be taken over: it has `gridtls.dev/adopt`, or its TelemetryTLS has let go of it.
    pub fn is_handed_to(&self, object: &TelemetryTLS) -> bool {
        self.other_owner
            .as_ref()
            .is_some_and(OtherOwner::has_let_go)
            || self
                .secret
                .as_deref()
                .is_some_and(|it| is_handed_to(it, object))
    }
}

pub async fn observe(
    caches: &Caches,
    readers: &Readers<'_>,
    object: Arc<TelemetryTLS>,
) -> Result<Snapshot, ApiError> {
    let namespace = object.namespace_name();
    let mut owner = Owner::of(&*object);
    let asked_for = AskedFor::by(&object, caches);
    let is_new = object
        .status
        .as_ref()
        .is_none_or(|status| status.conditions.is_empty());
    let has_no_child = || {
        asked_for
            .children
            .iter()
            .all(|it| caches.owned.get(it).is_none())
    };
    if is_new && object.issuer().is_built_in() && has_no_child() {
        assume_missing(readers, &object, &asked_for.leaves, &asked_for.namespaces);
    }
    let mut unreadable = Unreadable {
        own: namespace,
        found: BTreeSet::new(),
    };

    let ca = readers
        .secrets
        .get(namespace, &object.ca_secret_name())
        .await?;
    let ca_owner = OtherOwner::of(ca.as_deref(), &owner, caches, readers).await?;
    let predecessors = Predecessors::of(ca.as_deref().filter(|it| owner.owns(*it)));
    let mut orphans = orphans::observe(caches, readers, &owner, &owner.id, &asked_for).await?;
    for (id, copied) in &predecessors.0 {
        let is_back = reference(id).is_some_and(|it| caches.telemetry.store.get(&it).is_some());
        if is_back || caches.owned.children(id).is_empty() {
            continue;
        }
        orphans.extend(orphans::observe(caches, readers, &owner, id, &asked_for).await?);
        let theirs = predecessors::read_ca(readers, namespace, id).await?;
        if copied.is_some() && theirs.is_none_or(|it| predecessors.has_ca_of(id, &it)) {
            owner.predecessors.push(id.clone());
        }
    }
    let references = References::read(readers, asked_for.references).await?;
    let sharing = offers::observe(caches, readers, &object).await?;
    let mut auth = None;
    if let Some(name) = object.auth_secret_name() {
        auth = readers.secrets.get(namespace, &name).await?;
    }

    let mut entries = Vec::new();
    for leaf in asked_for.leaves {
        let read = readers
            .secrets
            .get(&leaf.namespace, &leaf.secret_name)
            .await;
        let Some(secret) = unreadable.check(&leaf.namespace, read)? else {
            continue;
        };
        let mut entry = Entry::new(leaf, secret);
        entry.other_owner =
            OtherOwner::of(entry.secret.as_deref(), &owner, caches, readers).await?;
        if let Some(terms) = sharing
            .offer
            .as_ref()
            .and_then(|offer| offer.terms.as_ref())
        {
            entry.refused_name =
                grants::first_refused(&entry.leaf, namespace, &caches.cluster_domain, terms);
        } else if let Some(hub) = &sharing.hub {
            let spec = leaf_spec(&object, Some(hub), &entry.leaf);
            entry.refused_name = hub
                .workload(&object, &entry.leaf)
                .first_refused(&spec, &hub.offer.allowed_names);
        }
        if let Some(secret) = entry
            .secret
            .as_deref()
            .filter(|_| entry.is_handed_to(&object))
        {
            entry.written_by = certificate_that_writes(caches, readers, secret).await?;
        }
        let certificate = Child::new(ChildKind::Certificate, namespace, &entry.leaf.issued_name());
        if asked_for.children.contains(&certificate) {
            entry.issued = readers.secrets.get(namespace, &certificate.name).await?;
            entry.certificate = readers
                .certificates
                .get(namespace, &certificate.name)
                .await?;
        }
        entries.push(entry);
    }

    let mut bundles = BTreeMap::new();
    for target in &asked_for.namespaces {
        let name = object.bundle_name(target);
        if let Some(bundle) =
            unreadable.check(target, readers.config_maps.get(target, &name).await)?
        {
            bundles.insert(target.clone(), bundle);
        }
    }

    let mut snapshot = Snapshot {
        enabled: caches.enabled(),
        has_cert_manager: caches.has_cert_manager(),
        is_ca_writable: true,
        unreadable: unreadable.found,
        auth_owner: OtherOwner::of(auth.as_deref(), &owner, caches, readers).await?,
        not_opted_in: asked_for.not_opted_in,
        other_successor: None,
        object,
        owner,
        ca,
        ca_owner,
        predecessors,
        references,
        sharing,
        auth,
        entries,
        bundles,
        orphans,
    };
    snapshot.other_successor = predecessors::other_successor(&snapshot, caches);
    Ok(snapshot)
}

async fn certificate_that_writes(
    caches: &Caches,
    readers: &Readers<'_>,
    secret: &Secret,
) -> Result<Option<String>, ApiError> {
    let Some(name) = secret.annotation(annotation::CERT_MANAGER_CERTIFICATE) else {
        return Ok(None);
    };
    let namespace = secret.metadata.namespace.as_deref().unwrap_or_default();
    // cert-manager may have been installed since the watch last looked.
    let certificate = match caches.has_cert_manager() {
        true => readers.certificates.get(namespace, name).await?,
        false => readers
            .certificates
            .api(namespace)
            .read(name)
            .await?
            .map(Arc::new),
    };
    let writes_it =
        certificate.is_some_and(|it| it.secret_name() == secret.metadata.name.as_deref());
    Ok(writes_it.then(|| name.into()))
}

/// All of these are about to be created, so to read each first would be a request for nothing.
fn assume_missing(
    readers: &Readers<'_>,
    object: &TelemetryTLS,
    leaves: &[Leaf],
    targets: &BTreeSet<String>,
) {
    readers
        .secrets
        .assume_missing(object.namespace_name(), &object.ca_secret_name());
    for leaf in leaves {
        readers
            .secrets
            .assume_missing(&leaf.namespace, &leaf.secret_name);
    }
    for target in targets {
        readers
            .config_maps
            .assume_missing(target, &object.bundle_name(target));
    }
}

/// Collects the other namespaces that can't be read, since they must not hold up the rest.
struct Unreadable<'a> {
    own: &'a str,
    found: BTreeSet<String>,
}

impl Unreadable<'_> {
    fn check<T>(
        &mut self,
        namespace: &str,
        read: Result<T, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        match read {
            Err(error) if error.is_forbidden() && namespace != self.own => {
                self.found.insert(namespace.into());
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}

impl Snapshot {
    pub fn is_provided(&self) -> bool {
        matches!(self.object.issuer(), IssuerChoice::Provided(_))
    }

    /// The condition of that type, if a namespace that takes something can't be read.
    pub fn unreadable_condition(&self, type_: ConditionType) -> Option<DesiredCondition> {
        let names = names::listed(&Vec::from_iter(self.unreadable.iter().cloned()));
        let message = format!(
            "Namespace {names} can't be read, so what it holds is unknown. Restore the controller's roles there."
        );
        (!self.unreadable.is_empty())
            .then(|| DesiredCondition::new_unknown(type_, Issuing::NamespaceUnreadable, message))
    }

    /// An entry's Secret, unless it is someone else's.
    pub fn existing<'a>(&self, entry: &'a Entry) -> Option<&'a Secret> {
        entry
            .secret
            .as_deref()
            .filter(|secret| self.is_provided() || self.owner.may_write(secret))
    }

    /// Whether status still says that someone else's Secret is in the way.
    pub fn follows_foreign_secret(&self) -> bool {
        let issued = self
            .object
            .status
            .as_ref()
            .and_then(|status| Condition::find(&status.conditions, Issued));
        issued.is_some_and(|issued| issued.is_because(Issuing::SecretForeign))
    }

    /// The Event for a write that nothing but damage explains: status says that all was done, for this very spec and
    /// these very CAs.
    pub fn healed(&self, name: &str, trust: &Bundle) -> Option<Event> {
        let (status, generation) = (
            self.object.status.as_ref()?,
            self.object.metadata.generation,
        );
        let is_done = |type_| {
            Condition::find(&status.conditions, type_).is_some_and(|condition| {
                condition.is_true() && condition.observed_generation == generation
            })
        };
        let is_same = trust
            .iter()
            .map(|ca| ca.fingerprint())
            .eq(&status.ca_rotation.as_ref()?.trusted_sha256);
        let message = format!("{name} was deleted or damaged, and has been put right.");
        (is_same && is_done(Issued) && is_done(BundlePublished))
            .then(|| Event::normal(IssuingEvent::Healed, message))
    }

    /// The first provided `ca.crt` that has something in it and can't be read, as a sentence.
    pub fn damaged_ca(&self) -> Option<String> {
        let mut secrets = self
            .entries
            .iter()
            .filter(|_| self.is_provided())
            .filter_map(|entry| entry.secret.as_deref());
        secrets.find_map(damaged_ca)
    }
}

/// What is wrong with a `ca.crt` that has something in it and can't be read, as a sentence.
pub fn damaged_ca(secret: &Secret) -> Option<String> {
    let pem = secret.bytes(key::CA_CRT);
    let error = Bundle::from_pem(pem)
        .err()
        .filter(|_| !pem.trim_ascii().is_empty())?;
    Some(format!(
        "Key ca.crt of {} can't be read: {error}.",
        Child::of(ChildKind::Secret, &secret.metadata)
    ))
}
