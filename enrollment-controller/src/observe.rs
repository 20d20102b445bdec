//! Reads the Secrets that a reconcile needs.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use operator::{ApiError, Reader};
use shared_api::config::{OperatorConfig, SecretKeyRef};
use shared_api::grid::GridNetwork;

use crate::pending;
use crate::snapshot::Snapshot;

pub async fn observe(
    secrets: &Reader<'_, Secret>,
    namespace: &str,
    network: Arc<GridNetwork>,
    config: Result<OperatorConfig, String>,
) -> Result<Snapshot, ApiError> {
    let tls = &network.spec.tls;
    let site = config.as_ref().ok().and_then(|config| config.site.as_ref());
    let signer = site.and_then(|site| site.signer.as_ref());
    let named = async |reference: Option<&SecretKeyRef>| match reference {
        Some(reference) => secrets.get(namespace, &reference.name).await,
        None => Ok(None),
    };
    Ok(Snapshot {
        identity: secrets.get(namespace, &tls.site_secret_ref.name).await?,
        grid_ca: secrets.get(namespace, &tls.ca_secret_ref.name).await?,
        pending: secrets.get(namespace, &pending::name(&network)).await?,
        invite: named(site.and_then(|site| site.invite.as_ref())).await?,
        ca_bundle: named(signer.and_then(|signer| signer.ca_bundle.as_ref())).await?,
        pinned_bundle: named(signer.and_then(|signer| signer.grid_ca_bundle.as_ref())).await?,
        namespace: namespace.into(),
        network,
        config,
    })
}
