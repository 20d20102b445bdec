//! The snapshots that certificates are validated from.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use operator::{ApiError, Kind, Reader};
use rollout::Name;
use serde::Serialize;
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;
use shared_api::telemetry::{Leaf, TelemetryTLS};
use tls_secrets::limits;
use tls_secrets::targets::named;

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
    K: Kind + Resource<Scope = NamespaceResourceScope> + Serialize,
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
    pub auth: Option<Observed<Secret>>,
    pub bundles: Vec<Observed<ConfigMap>>,
    /// Those of `bundle.targets`.
    pub target_config_maps: Vec<Observed<ConfigMap>>,
    pub target_secrets: Vec<Observed<Secret>>,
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
) -> Result<Telemetry, ApiError> {
    let namespace = object.namespace_name();
    let mut unreadable = BTreeSet::new();
    let mut skip = |target: &str, error: ApiError| {
        if !error.concerns_one_namespace() || target == namespace {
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
    let found = leaves.iter().filter_map(|(_, it)| it.object.as_deref());
    for target in limits::namespaces_over_limit(found) {
        skip(
            &target,
            ApiError::over_limit(limits::ACTION, limits::DETAIL),
        )?;
        leaves.retain(|(leaf, _)| leaf.namespace != target);
    }
    let mut bundles = Vec::new();
    let mut target_config_maps = Vec::new();
    let mut target_secrets = Vec::new();
    let mut auth = None;
    if let Some(config_maps) = config_maps {
        for target in targets {
            match read(config_maps, target, &object.bundle_name(target)).await {
                Ok(bundle) => bundles.push(bundle),
                Err(error) => skip(target, error)?,
            }
            for name in named::<ConfigMap>(&object).into_keys() {
                match read(config_maps, target, name).await {
                    Ok(it) => target_config_maps.push(it),
                    Err(error) => skip(target, error)?,
                }
            }
            for name in named::<Secret>(&object).into_keys() {
                match read(secrets, target, name).await {
                    Ok(it) => target_secrets.push(it),
                    Err(error) => skip(target, error)?,
                }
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
    Ok(Telemetry {
        object,
        leaves,
        ca,
        outside_ca,
        auth,
        bundles,
        target_config_maps,
        target_secrets,
        unreadable,
    })
}
