//! The snapshot that a reconcile decides from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use issuer::cert_manager::Certificate;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use operator::{ApiError, ApiExt};
use pki::{Bundle, PrivateKey};
use shared_api::ConditionType::{BundlePublished, Issued};
use shared_api::names::{self, annotation, key};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::telemetry::{DeletionPolicy, IssuerChoice, Leaf, TelemetryTLS};
use shared_api::{
    Condition, ConditionType, DesiredCondition, EnabledControllers, Event, MetadataExt, SecretData,
};
use tls_secrets::{Owner, grants, namespaces};

use super::adoption::is_handed_to;
use super::offers::{self, Sharing};
use super::references::{self, References};
use super::renewal::leaf_spec;
use crate::caches::{Caches, Readers};
use crate::owned::{Child, ChildKind};

pub struct Snapshot {
    pub object: Arc<TelemetryTLS>,
    pub owner: Owner,
    pub enabled: EnabledControllers,
    pub has_cert_manager: bool,
    /// False once a write of `ca` has failed. The CAs that it holds are then used as they are.
    pub is_ca_writable: bool,
    pub ca: Option<Arc<Secret>>,
    pub references: References,
    pub sharing: Sharing,
    pub auth: Option<Arc<Secret>>,
    pub entries: Vec<Entry>,
    /// The entries that are meant for a namespace that has not opted in.
    pub not_opted_in: Vec<Leaf>,
    /// The bundle, in each namespace that takes it.
    pub bundles: BTreeMap<String, Option<Arc<ConfigMap>>>,
    /// The namespaces that take it and can't be read. They are in neither `entries` nor `bundles`.
    pub unreadable: BTreeSet<String>,
    /// What has the object's owner annotation, and is none of the above.
    pub leftovers: Vec<(ChildKind, ObjectMeta)>,
}

pub struct Entry {
    pub leaf: Leaf,
    pub secret: Option<Arc<Secret>>,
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
            certificate: None,
            issued: None,
            written_by: None,
            refused_name: None,
            rsa_key: None,
        }
    }
}

pub async fn observe(
    caches: &Caches,
    readers: &Readers<'_>,
    object: Arc<TelemetryTLS>,
    cluster_domain: &str,
) -> Result<Snapshot, ApiError> {
    let namespace = object.namespace_name();
    let owner = Owner::of(&*object);
    let targets = namespaces::targets(&caches.namespaces.store, namespace);
    let (leaves, not_opted_in): (Vec<_>, _) = object
        .leaves(cluster_domain)
        .into_iter()
        .partition(|leaf| targets.contains(&leaf.namespace));
    // What is still in here at the end is no longer asked for.
    let mut children = caches.owned.children(&owner);
    let is_new = object
        .status
        .as_ref()
        .is_none_or(|status| status.conditions.is_empty());
    if is_new && children.is_empty() && object.issuer().is_built_in() {
        assume_missing(readers, &object, &leaves, &targets);
    }
    let secret = |name: &str| Child::new(ChildKind::Secret, namespace, name);
    let mut unreadable = Unreadable {
        own: namespace,
        found: BTreeSet::new(),
    };

    children.remove(&secret(&object.ca_secret_name()));
    let ca = readers
        .secrets
        .get(namespace, &object.ca_secret_name())
        .await?;
    let named = references::named_by(&object);
    children.retain(|child| !named.contains(child));
    let references = References::read(readers, named).await?;
    let sharing = offers::observe(caches, readers, &object).await?;
    let mut auth = None;
    if let Some(name) = object.auth_secret_name() {
        children.remove(&secret(&name));
        auth = readers.secrets.get(namespace, &name).await?;
    }

    let mut entries = Vec::new();
    for leaf in leaves {
        let issued_name = leaf.issued_name();
        let had_secret = children.remove(&secret(&issued_name));
        let had_certificate =
            children.remove(&Child::new(ChildKind::Certificate, namespace, &issued_name));
        children.remove(&Child::new(
            ChildKind::Secret,
            &leaf.namespace,
            &leaf.secret_name,
        ));
        let read = readers
            .secrets
            .get(&leaf.namespace, &leaf.secret_name)
            .await;
        let Some(secret) = unreadable.check(&leaf.namespace, read)? else {
            continue;
        };
        let mut entry = Entry::new(leaf, secret);
        if let Some(terms) = sharing
            .offer
            .as_ref()
            .and_then(|offer| offer.terms.as_ref())
        {
            entry.refused_name =
                grants::first_refused(&entry.leaf, namespace, cluster_domain, terms);
        } else if let Some(hub) = &sharing.hub {
            let spec = leaf_spec(&object, Some(hub), &entry.leaf);
            entry.refused_name = hub
                .workload(&object, &entry.leaf)
                .first_refused(&spec, &hub.offer.allowed_names);
        }
        if let Some(secret) = entry
            .secret
            .as_deref()
            .filter(|it| is_handed_to(it, &*object))
        {
            entry.written_by = certificate_that_writes(caches, readers, secret).await?;
        }
        if had_secret || had_certificate || matches!(object.issuer(), IssuerChoice::CertManager(_))
        {
            entry.issued = readers.secrets.get(namespace, &issued_name).await?;
            entry.certificate = readers.certificates.get(namespace, &issued_name).await?;
        }
        entries.push(entry);
    }

    let mut bundles = BTreeMap::new();
    for target in &targets {
        let name = object.bundle_name(target);
        children.remove(&Child::new(ChildKind::ConfigMap, target, &name));
        if let Some(bundle) =
            unreadable.check(target, readers.config_maps.get(target, &name).await)?
        {
            bundles.insert(target.clone(), bundle);
        }
    }

    let mut leftovers = Vec::new();
    for child in children {
        match readers.metadata(&child).await {
            Ok(meta) => leftovers.extend(meta.map(|meta| (child.kind, meta))),
            Err(error) if error.is_forbidden() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Snapshot {
        enabled: caches.enabled(),
        has_cert_manager: caches.has_cert_manager(),
        is_ca_writable: true,
        unreadable: unreadable.found,
        object,
        owner,
        ca,
        references,
        sharing,
        auth,
        entries,
        not_opted_in,
        bundles,
        leftovers,
    })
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

    /// Whether the Secrets are to outlive the object.
    pub fn retains(&self) -> bool {
        self.object.spec.deletion_policy == DeletionPolicy::Retain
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
