//! Reads what the owner of a shared CA, or the hub, offers an object.

use issuer::Offer;
use issuer::references::unresolved;
use operator::ApiError;
use shared_api::names::label::GRID_ISSUER;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{CaOwner, SharedIssuer, TelemetryTLS};
use shared_api::whole_second;
use tls_secrets::Owner;

use crate::cluster::Cluster;
use crate::telemetry::stored;

pub async fn read(cluster: &impl Cluster, object: &TelemetryTLS) -> Result<Offer, ApiError> {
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
        .and_then(|secret| stored::cas(owner, &secret))
        .filter(|ca_set| !ca_set.bundle().is_empty());
    if ca_set.is_none() {
        let message = format!("{name} has no CA yet. See its conditions.");
        return Ok(refused(Input::CaNotOffered, message));
    }
    let stage = owner.status.as_ref().and_then(|it| it.ca_rotation.as_ref());
    let since = ca_set.as_ref().map(|it| whole_second(it.state.since));
    Ok(Offer {
        is_next_trusted: stage.is_some_and(|it| it.is_next_trusted() && it.since == since),
        ca_set,
        allowed_names: terms.names_for(namespace),
        cluster_domain: cluster.cluster_domain().into(),
        ..Offer::default()
    })
}
