//! The snapshot that a pass decides from.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use pki::Bundle;
use scaffold::{Context, Event, Key, StoreError};
use shared_api::ConditionType::{BundlePublished, Issued};
use shared_api::names::key;
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::telemetry::{IssuerChoice, Leaf, TelemetryTLS};
use shared_api::{Condition, EnabledControllers, SecretData};

use crate::cert_manager::Certificate;
use crate::watch::Watches;
use crate::write::{Kind, Owner, Readers};

pub struct Snapshot {
    pub object: Arc<TelemetryTLS>,
    pub owner: Owner,
    pub roster: EnabledControllers,
    pub has_cert_manager: bool,
    pub ca: Option<Arc<Secret>>,
    /// The Secret in `caSecretRef`.
    pub outside_ca: Option<Arc<Secret>>,
    pub auth: Option<Arc<Secret>>,
    pub entries: Vec<Entry>,
    /// The entries that are meant for a namespace that has not opted in.
    pub unwelcome: Vec<Leaf>,
    /// The bundle, in each namespace that takes it.
    pub bundles: BTreeMap<String, Option<Arc<ConfigMap>>>,
    /// What is marked as the object's, and is none of the above.
    pub leftovers: Vec<(Kind, ObjectMeta)>,
}

pub struct Entry {
    pub leaf: Leaf,
    pub secret: Option<Arc<Secret>>,
    /// These two are also read while the object is moving away from cert-manager.
    pub certificate: Option<Arc<Certificate>>,
    pub issued: Option<Arc<Secret>>,
}

pub async fn observe(
    ctx: &Context,
    watches: &Watches,
    readers: &Readers<'_>,
    object: Arc<TelemetryTLS>,
    cluster_domain: &str,
) -> Result<Snapshot, StoreError> {
    let (home, owner) = (object.namespace_name(), Owner::of(&*object, object.owner()));
    let (reach, owned) = (watches.trusting.reach(home), watches.owned(&owner.mark));
    let mut named = Vec::new();
    let mut secret = async |namespace: &str, name: Option<String>| {
        let Some(name) = name else { return Ok(None) };
        named.push((Kind::Secret, Key::new(namespace, &name)));
        readers.secrets.get(namespace, &name).await
    };
    let ca = secret(home, Some(object.ca_secret_name())).await?;
    let outside_ca = secret(
        home,
        object
            .issuer()
            .ca_secret_ref()
            .map(|reference| reference.name.clone()),
    )
    .await?;
    let auth = secret(home, object.auth_secret_name()).await?;

    let (welcome, unwelcome): (Vec<_>, _) = object
        .leaves(cluster_domain)
        .into_iter()
        .partition(|leaf| reach.contains(&leaf.namespace));
    let (mut entries, mut orders) = (Vec::new(), Vec::new());
    for leaf in welcome {
        let key = Key::new(home, &leaf.issued_name());
        let is_ordered = matches!(object.issuer(), IssuerChoice::CertManager(_))
            || [Kind::Certificate, Kind::Secret]
                .into_iter()
                .any(|kind| owned.binary_search(&(kind, key.clone())).is_ok());
        entries.push(Entry {
            secret: secret(&leaf.namespace, Some(leaf.secret_name.clone())).await?,
            issued: if is_ordered {
                readers.secrets.get_surely(home, key.name()).await?
            } else {
                None
            },
            certificate: if is_ordered {
                readers.certificates.get(home, key.name()).await?
            } else {
                None
            },
            leaf,
        });
        orders.extend([(Kind::Secret, key.clone()), (Kind::Certificate, key)]);
    }
    named.extend(orders);
    let mut bundles = BTreeMap::new();
    for namespace in reach {
        let name = object.bundle_name(&namespace);
        named.push((Kind::ConfigMap, Key::new(&namespace, &name)));
        bundles.insert(
            namespace.clone(),
            readers.config_maps.get(&namespace, &name).await?,
        );
    }
    named.sort();
    let mut leftovers = Vec::new();
    for (kind, key) in owned
        .into_iter()
        .filter(|thing| named.binary_search(thing).is_err())
    {
        leftovers.extend(readers.metadata(kind, &key).await?.map(|meta| (kind, meta)));
    }
    let (roster, has_cert_manager) = (ctx.roster(), watches.has_cert_manager());
    Ok(Snapshot {
        object,
        owner,
        roster,
        has_cert_manager,
        ca,
        outside_ca,
        auth,
        entries,
        unwelcome,
        bundles,
        leftovers,
    })
}

impl Snapshot {
    pub fn is_provided(&self) -> bool {
        matches!(self.object.issuer(), IssuerChoice::Provided(_))
    }

    /// An entry's Secret, unless it is someone else's.
    pub fn held<'a>(&self, entry: &'a Entry) -> Option<&'a Secret> {
        entry
            .secret
            .as_deref()
            .filter(|secret| self.is_provided() || self.may_write(secret))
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

    /// Whether a Secret is ours, or is an empty one for us to fill.
    pub fn may_write(&self, secret: &Secret) -> bool {
        self.owner.owns(secret) || secret.is_stub()
    }

    /// The Event for a write that nothing but damage explains: status says that all was done, for this very spec and
    /// these very CAs.
    pub fn healed(&self, name: &str, trust: &Bundle) -> Option<Event> {
        let (status, generation) = (
            self.object.status.as_ref()?,
            self.object.metadata.generation,
        );
        let is_done = |type_| {
            Condition::find(&status.conditions, type_)
                .is_some_and(|said| said.is_true() && said.observed_generation == generation)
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
        "Key ca.crt of Secret {} can't be read: {error}.",
        Key::of(&secret.metadata)
    ))
}
