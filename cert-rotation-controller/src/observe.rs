//! The snapshots that certificates are validated from.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use rollout::Name;
use scaffold::{Reader, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;
use shared_api::telemetry::{Leaf, TelemetryTLS};

use crate::watch::Watches;

/// A Secret or ConfigMap, which may be missing.
pub struct Observed<K> {
    pub name: Name,
    pub object: Option<Arc<K>>,
    pub written_at: Option<Timestamp>,
}

pub async fn read<K>(
    reader: &Reader<'_, K>,
    namespace: &str,
    name: &str,
) -> Result<Observed<K>, StoreError>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
{
    let object = reader.get(namespace, name).await?;
    let written_at = object.as_ref().and_then(|object| reader.written_at(object));
    Ok(Observed {
        name: Name::new(&K::kind(&()), namespace, name),
        object,
        written_at,
    })
}

pub struct Identity {
    pub network: Arc<GridNetwork>,
    /// The site that the operator config names.
    pub site: Option<String>,
    pub identity: Observed<Secret>,
    pub grid_ca: Observed<Secret>,
}

pub async fn identity(
    watches: &Watches,
    secrets: &Reader<'_, Secret>,
    namespace: &str,
    network: Arc<GridNetwork>,
) -> Result<Identity, StoreError> {
    let config = OperatorConfig::read(watches.site.config.get().as_deref()).unwrap_or_default();
    Ok(Identity {
        site: config.site.map(|site| site.name),
        identity: read(secrets, namespace, &network.spec.tls.site_secret_ref.name).await?,
        grid_ca: read(secrets, namespace, &network.spec.tls.ca_secret_ref.name).await?,
        network,
    })
}

pub struct Telemetry {
    pub object: Arc<TelemetryTLS>,
    /// Those in namespaces that have opted in.
    pub leaves: Vec<(Leaf, Observed<Secret>)>,
    pub ca: Option<Arc<Secret>>,
    /// The Secret in `caSecretRef`.
    pub outside_ca: Option<Arc<Secret>>,
    pub auth: Option<Observed<Secret>>,
    pub bundles: Vec<Observed<ConfigMap>>,
}

pub async fn telemetry(
    watches: &Watches,
    secrets: &Reader<'_, Secret>,
    config_maps: Option<&Reader<'_, ConfigMap>>,
    object: Arc<TelemetryTLS>,
    cluster_domain: &str,
) -> Result<Telemetry, StoreError> {
    let (home, reach) = (
        object.namespace_name(),
        watches.trusting.reach(object.namespace_name()),
    );
    let (mut leaves, mut bundles, mut auth, mut outside_ca) = (Vec::new(), Vec::new(), None, None);
    for leaf in object
        .leaves(cluster_domain)
        .into_iter()
        .filter(|leaf| reach.contains(&leaf.namespace))
    {
        let secret = read(secrets, &leaf.namespace, &leaf.secret_name).await?;
        leaves.push((leaf, secret));
    }
    if let Some(config_maps) = config_maps {
        for namespace in &reach {
            bundles.push(read(config_maps, namespace, &object.bundle_name(namespace)).await?);
        }
        if let Some(name) = object.auth_secret_name() {
            auth = Some(read(secrets, home, &name).await?);
        }
    }
    if let Some(reference) = object.issuer().ca_secret_ref() {
        outside_ca = secrets.get(home, &reference.name).await?;
    }
    // Last, as it is written first: it is then never older than what comes from it.
    let ca = secrets.get(home, &object.ca_secret_name()).await?;
    Ok(Telemetry {
        object,
        leaves,
        ca,
        outside_ca,
        auth,
        bundles,
    })
}
