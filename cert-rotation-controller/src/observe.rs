//! The snapshots that certificates are validated from.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use operator::{ApiError, Kind, Reader};
use rollout::Name;
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;
use shared_api::hub_offer::HubOffer;
use shared_api::telemetry::{CaOwner, Leaf, TelemetryTLS};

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
) -> Result<Observed<K>, ApiError>
where
    K: Kind + Resource<Scope = NamespaceResourceScope>,
{
    let cached = reader.get_cached(namespace, name).await?;
    Ok(Observed {
        name: Name::new(&K::kind(&()), namespace, name),
        written_at: cached.as_ref().and_then(|cached| cached.written_at),
        object: cached.map(|cached| cached.object),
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
    secrets: &Reader<'_, Secret>,
    namespace: &str,
    network: Arc<GridNetwork>,
    config: OperatorConfig,
) -> Result<Identity, ApiError> {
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
    /// Secret `<object>-ca` of the object whose CA is shared with this one, or that of the hub's CAs.
    pub shared_ca: Option<Arc<Secret>>,
    pub auth: Option<Observed<Secret>>,
    pub bundles: Vec<Observed<ConfigMap>>,
    /// The other namespaces that take something and can't be read. They must not hold up the rest.
    pub unreadable: BTreeSet<String>,
}

/// `targets` are the namespaces that take the object's bundles and certificates.
pub async fn telemetry(
    secrets: &Reader<'_, Secret>,
    config_maps: Option<&Reader<'_, ConfigMap>>,
    object: Arc<TelemetryTLS>,
    targets: &BTreeSet<String>,
    cluster_domain: &str,
    install_namespace: &str,
) -> Result<Telemetry, ApiError> {
    let namespace = object.namespace_name();
    let mut unreadable = BTreeSet::new();
    let mut skip = |target: &str, error: ApiError| {
        if !error.is_forbidden() || target == namespace {
            return Err(error);
        }
        unreadable.insert(target.to_owned());
        Ok(())
    };
    let mut leaves = Vec::new();
    for leaf in issuer::leaves(&object, cluster_domain) {
        if targets.contains(&leaf.namespace) {
            match read(secrets, &leaf.namespace, &leaf.secret_name).await {
                Ok(secret) => leaves.push((leaf, secret)),
                Err(error) => skip(&leaf.namespace, error)?,
            }
        }
    }
    let mut bundles = Vec::new();
    let mut auth = None;
    if let Some(config_maps) = config_maps {
        for target in targets {
            match read(config_maps, target, &object.bundle_name(target)).await {
                Ok(bundle) => bundles.push(bundle),
                Err(error) => skip(target, error)?,
            }
        }
        if let Some(name) = object.auth_secret_name() {
            auth = Some(read(secrets, namespace, &name).await?);
        }
    }
    let mut outside_ca = None;
    let reference = issuer::of(&object).ca_bundle_ref().cloned();
    if let Some(reference) = reference {
        outside_ca = secrets.get(namespace, &reference.name).await?;
    }
    // Last, as it is written first: it is then never older than what comes from it.
    let ca = secrets.get(namespace, &object.ca_secret_name()).await?;
    let mut shared_ca = None;
    let ca_owner = issuer::of(&object).ca_owner();
    if let Some(CaOwner::Object(owner)) = &ca_owner {
        // It only tells how urgent a rollout is, and the spec may name a namespace that we may not read.
        shared_ca = match secrets.get(&owner.namespace, &owner.ca_secret_name()).await {
            Err(error) if error.is_forbidden() => None,
            read => read?,
        };
    }
    if ca_owner == Some(CaOwner::Hub) {
        shared_ca = secrets.get(install_namespace, HubOffer::SECRET).await?;
    }
    Ok(Telemetry {
        shared_ca,
        object,
        leaves,
        ca,
        outside_ca,
        auth,
        bundles,
        unreadable,
    })
}
