//! Reads the other side of a shared CA: the offer for a user, and the users for an owner.

use issuer::Offer;
use issuer::references::unresolved;
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::names::label::GRID_ISSUER;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{CaOwner, SharedIssuer, TelemetryTLS};
use tls_secrets::{Owner, TlsSecret};
use trust::group::{self, Member};

use crate::children::Child;
use crate::cluster::Cluster;
use crate::telemetry::snapshot::Users;

pub async fn offer(cluster: &impl Cluster, object: &TelemetryTLS) -> Result<Offer, ApiError> {
    let namespace = object.namespace_name();
    let owner = issuer::of(object).ca_owner();
    match owner {
        Some(CaOwner::Object(owner)) => offer_of_object(cluster, &owner, namespace).await,
        Some(CaOwner::Hub) => offer_of_hub(cluster, namespace).await,
        None => Ok(Offer::default()),
    }
}

fn refused(reason: Input, message: String) -> Offer {
    Offer {
        refusal: Some(unresolved(reason, message)),
        ..Offer::default()
    }
}

async fn offer_of_hub(cluster: &impl Cluster, namespace: &str) -> Result<Offer, ApiError> {
    let hub = cluster.hub().await?;
    let is_allowed = cluster
        .has_labels(namespace, |labels| {
            labels.get(GRID_ISSUER).is_some_and(|it| it == "true")
        })
        .await;
    let offer = match &hub {
        _ if !is_allowed => refused(
            Input::NamespaceNotAllowed,
            format!("Namespace {namespace} may not use the hub's CA. Label it {GRID_ISSUER}=true."),
        ),
        None => refused(
            Input::CaNotOffered,
            "No hub has offered this site workload certificates. The site must be enrolled with gridtls's signer, with rotation enabled, and the hub needs workloadCertificates.enabled. The site learns of that setting at its next trust check. A Praxis signer has none.".into(),
        ),
        Some(hub) if let Some(why) = hub.refusal() => refused(
            Input::CaNotOffered,
            format!("{why} The Secrets stay as they are, and are not renewed."),
        ),
        Some(hub) => Offer {
            ca_set: Some(hub.ca_set.clone()),
            ..Offer::default()
        },
    };
    Ok(Offer { hub, ..offer })
}

async fn offer_of_object(
    cluster: &impl Cluster,
    name: &SharedIssuer,
    namespace: &str,
) -> Result<Offer, ApiError> {
    let owner = cluster.object(&name.object_ref());
    let owner = owner.filter(|it| it.is_managed() && it.metadata.deletion_timestamp.is_none());
    let terms = owner.as_ref().and_then(|it| it.spec.shared_with.as_deref());
    let is_selected = cluster
        .has_labels(namespace, |labels| {
            terms.is_some_and(|it| it.selects(labels))
        })
        .await;
    let (Some(owner), Some(terms), true) = (&owner, terms, is_selected) else {
        // There is one message for all of these, so that it doesn't tell what another namespace holds.
        let message = format!(
            "{name} is missing, or doesn't offer its CA to namespace {namespace}. The Secrets stay as they are, and are not renewed. Ask its owner to select this namespace in sharedWith."
        );
        return Ok(refused(Input::CaNotOffered, message));
    };
    let secret = cluster
        .secret(&name.namespace, &name.ca_secret_name())
        .await?;
    let ca_set = secret
        .filter(|secret| Owner::of(&**owner).owns(&**secret))
        .and_then(|secret| secret.authorities().ok())
        .filter(|ca_set| !ca_set.bundle().is_empty());
    if ca_set.is_none() {
        let message = format!("{name} has no CA yet. See its conditions.");
        return Ok(refused(Input::CaNotOffered, message));
    }
    Ok(Offer {
        ca_set,
        allowed_names: terms.names_for(namespace),
        cluster_domain: cluster.cluster_domain().into(),
        ..Offer::default()
    })
}

pub async fn users(cluster: &impl Cluster, object: &TelemetryTLS) -> Result<Users, ApiError> {
    let mut users = Users::default();
    let Some(terms) = &object.spec.shared_with else {
        return Ok(users);
    };
    let is_selected = async |namespace: &str| {
        cluster
            .has_labels(namespace, |labels| terms.selects(labels))
            .await
    };
    let owner = Some(CaOwner::of(object));
    for user in cluster.objects(|it| issuer::of(it).ca_owner() == owner) {
        if group::has_cas(&user) && is_selected(user.namespace_name()).await {
            users.members.push(Member::of(&user));
        }
    }
    let with_copy = cluster.index().users_of_ca(&ObjectRef::from_obj(object));
    for user in with_copy {
        let copy = Child::ca_of(&user);
        if cluster.object(&user).is_none()
            && cluster.has_listed(&copy.namespace)
            && is_selected(&copy.namespace).await
            && let Some(secret) = cluster.secret(&copy.namespace, &copy.name).await?
            && secret.annotation(annotation::UNUSED_SINCE).is_none()
        {
            users
                .deleted
                .push(format!("TelemetryTLS {}/{}", copy.namespace, user.name));
        }
    }
    users.deleted.sort();
    users.unreadable = cluster.unlisted_namespaces(terms).await;
    Ok(users)
}
