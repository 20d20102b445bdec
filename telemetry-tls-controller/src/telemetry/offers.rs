//! Observes who offers a CA to whom, and triggers each side when the other changes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use operator::{ApiError, Change, Reflector, Triggers, Watch, any_ref};
use pki::Authorities;
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::names::label::GRID_ISSUER;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{IssuerChoice, SharedIssuer, SharedWith, TelemetryTLS};
use tls_secrets::{Owner, TlsSecret};
use trust::group;

use super::hub::Hub;
use crate::caches::{Caches, Readers};

/// An object's part in a shared CA, or in the hub's. By default it has none.
#[derive(Default)]
pub struct Sharing {
    /// For a user: the CA that it may use, or else why not, for `ResolvedRefs`.
    pub offer: Option<Offer>,
    pub refusal: Option<(Input, String)>,
    /// Under `issuer.grid`, even while it is refused.
    pub hub: Option<Arc<Hub>>,
    /// For an owner: the objects that have taken up its offer.
    pub users: Vec<Arc<TelemetryTLS>>,
    /// For an owner: those that were deleted, and whose Secrets may still be in use.
    pub deleted_users: Vec<String>,
    /// For an owner: the namespaces that it is offered to, whose objects are not known.
    pub unreadable: Vec<String>,
}

pub struct Offer {
    /// Absent for the hub's.
    pub terms: Option<SharedWith>,
    /// The owner's CAs. Those of another object have their keys.
    pub ca_set: Authorities,
}

pub async fn observe(
    caches: &Caches,
    readers: &Readers<'_>,
    object: &TelemetryTLS,
) -> Result<Sharing, ApiError> {
    let mut sharing = Sharing::default();
    if let Some(issuer) = object.issuer().shared() {
        match offer(caches, readers, issuer, object.namespace_name()).await? {
            Ok(offer) => sharing.offer = Some(offer),
            Err(message) => sharing.refusal = Some((Input::CaNotOffered, message)),
        }
    }
    if object.issuer() == IssuerChoice::Grid {
        sharing.hub = caches.hub.read(readers, caches.manager.namespace()).await?;
        let namespace = namespaces(caches)
            .await
            .get(&ObjectRef::new(object.namespace_name()));
        let is_allowed = namespace.is_some_and(|it| it.label(GRID_ISSUER) == Some("true"));
        match hub_offer(sharing.hub.as_deref(), object.namespace_name(), is_allowed) {
            Ok(offer) => sharing.offer = Some(offer),
            Err(refusal) => sharing.refusal = Some(refusal),
        }
    }
    if let Some(terms) = &object.spec.shared_with {
        let namespaces = namespaces(caches).await;
        sharing.users = users(&caches.telemetry.store, object);
        sharing.users.retain(|user| {
            group::has_cas(user) && selects(terms, namespaces, user.namespace_name())
        });
        for (user, ca) in caches.owned.users_of_ca(&ObjectRef::from_obj(object)) {
            if caches.telemetry.store.get(&user).is_some()
                || !caches.telemetry.has_listed(&ca.namespace)
                || !selects(terms, namespaces, &ca.namespace)
            {
                continue;
            }
            let secret = readers.secrets.get(&ca.namespace, &ca.name).await?;
            if secret.is_some_and(|it| it.annotation(annotation::UNUSED_SINCE).is_none()) {
                sharing
                    .deleted_users
                    .push(format!("TelemetryTLS {}/{}", ca.namespace, user.name));
            }
        }
        let offered = namespaces.state_filter(|namespace| terms.selects(namespace.labels()));
        sharing.unreadable = offered
            .iter()
            .map(|namespace| namespace.name_any())
            .collect();
        sharing
            .unreadable
            .retain(|it| caches.manager.serves(it) && !caches.telemetry.has_listed(it));
    }
    Ok(sharing)
}

fn hub_offer(
    hub: Option<&Hub>,
    namespace: &str,
    is_allowed: bool,
) -> Result<Offer, (Input, String)> {
    if !is_allowed {
        let message =
            format!("Namespace {namespace} may not use the hub's CA. Label it {GRID_ISSUER}=true.");
        return Err((Input::NamespaceNotAllowed, message));
    }
    let Some(hub) = hub else {
        let message = "No hub has offered this site workload certificates. The site must be enrolled with gridtls's signer, with rotation enabled, and the hub needs workloadCertificates.enabled. The site learns of that setting at its next trust check. A Praxis signer has none.";
        return Err((Input::CaNotOffered, message.into()));
    };
    match hub.refusal() {
        Some(why) => Err((
            Input::CaNotOffered,
            format!("{why} The Secrets stay as they are, and are not renewed."),
        )),
        None => Ok(Offer {
            terms: None,
            ca_set: hub.ca_set.clone(),
        }),
    }
}

async fn offer(
    caches: &Caches,
    readers: &Readers<'_>,
    issuer: &SharedIssuer,
    namespace: &str,
) -> Result<Result<Offer, String>, ApiError> {
    let namespaces = namespaces(caches).await;
    let owner = caches.telemetry.store.get(&issuer.object_ref());
    let offered = owner
        .as_ref()
        .and_then(|owner| Some((owner, owner.spec.shared_with.as_deref()?)));
    // One message for all of these, so that it doesn't tell what another namespace holds.
    let Some((owner, terms)) = offered.filter(|(owner, terms)| {
        owner.is_managed()
            && owner.metadata.deletion_timestamp.is_none()
            && selects(terms, namespaces, namespace)
    }) else {
        return Ok(Err(format!(
            "{issuer} is missing, or doesn't offer its CA to namespace {namespace}. The Secrets stay as they are, and are not renewed. Ask its owner to select this namespace in sharedWith."
        )));
    };
    let secret = readers
        .secrets
        .get(&issuer.namespace, &issuer.ca_secret_name())
        .await?;
    let ca_set = secret
        .filter(|secret| Owner::of(&**owner).owns(&**secret))
        .and_then(|secret| secret.authorities().ok())
        .filter(|ca_set| !ca_set.bundle().is_empty());
    Ok(match ca_set {
        Some(ca_set) => Ok(Offer {
            terms: Some(terms.clone()),
            ca_set,
        }),
        None => Err(format!("{issuer} has no CA yet. See its conditions.")),
    })
}

fn selects(terms: &SharedWith, namespaces: &Store<Namespace>, name: &str) -> bool {
    namespaces
        .get(&ObjectRef::new(name))
        .is_some_and(|namespace| terms.selects(namespace.labels()))
}

fn users(objects: &Store<TelemetryTLS>, owner: &TelemetryTLS) -> Vec<Arc<TelemetryTLS>> {
    objects.state_filter(|object| {
        object.issuer().shared().is_some_and(|issuer| {
            issuer.namespace == owner.namespace_name()
                && Some(&issuer.name) == owner.metadata.name.as_ref()
        })
    })
}

/// The labels of every namespace. They are watched only once some object shares a CA or uses the hub's.
async fn namespaces(caches: &Caches) -> &Store<Namespace> {
    let start = async || {
        let reflector =
            Reflector::start_with(Watch::all(&caches.manager), |namespace: Namespace| {
                let ObjectMeta {
                    name,
                    resource_version,
                    labels,
                    ..
                } = namespace.metadata;
                let metadata = ObjectMeta {
                    name,
                    resource_version,
                    labels,
                    ..ObjectMeta::default()
                };
                Some(Namespace {
                    metadata,
                    ..Namespace::default()
                })
            })
            .await;
        let objects = caches.telemetry.store.clone();
        let triggers = caches.manager.triggers().clone();
        reflector.on_change(move |change| {
            let name = change
                .new
                .as_ref()
                .or(change.old.as_ref())
                .map(|it| it.name_any());
            for user in objects.state_filter(|it| {
                it.metadata.namespace == name && it.issuer().ca_owner().is_some()
            }) {
                triggers.send(&any_ref(&*user));
                trigger_owner(&objects, &triggers, &user);
            }
            true
        });
        reflector.store
    };
    caches.namespace_labels.get_or_init(start).await
}

/// Triggers the users when an offer changes, and the owner when a user reports on its rotation.
pub fn connect(caches: &Caches) {
    let objects = caches.telemetry.store.clone();
    let triggers = caches.manager.triggers().clone();
    caches.telemetry.on_change(move |Change { old, new, .. }| {
        let version = |it: &Option<Arc<TelemetryTLS>>| {
            it.as_ref().map(|it| (it.uid(), it.metadata.generation))
        };
        let has_new_spec = version(old) != version(new);
        for object in old.iter().chain(new) {
            if has_new_spec && object.spec.shared_with.is_some() {
                for user in users(&objects, object) {
                    triggers.send(&any_ref(&*user));
                }
            }
            trigger_owner(&objects, &triggers, object);
        }
        true
    });
}

fn trigger_owner(objects: &Store<TelemetryTLS>, triggers: &Triggers, user: &TelemetryTLS) {
    let owner = user
        .issuer()
        .shared()
        .and_then(|issuer| objects.get(&issuer.object_ref()));
    if let Some(owner) = owner.filter(|owner| owner.is_rotating()) {
        triggers.send(&any_ref(&*owner));
    }
}
