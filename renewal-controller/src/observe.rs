//! The snapshot that a reconcile decides from.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use operator::{ApiError, Reader};
use pki::Bundle;
use shared_api::SecretData;
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;
use shared_api::hub_offer::HubOffer;
use shared_api::telemetry::StageReport;
use tls_secrets::TlsSecret;

pub struct Snapshot {
    pub network: Arc<GridNetwork>,
    /// The config, or the message that says why it is refused.
    pub config: Result<OperatorConfig, String>,
    pub identity: Option<Arc<Secret>>,
    pub grid_ca: Option<Arc<Secret>>,
    /// [`HubOffer::SECRET`].
    pub workload_trust: Option<Arc<Secret>>,
    /// How far the site's objects have followed the CAs in that Secret.
    pub workload_ca: Option<StageReport>,
    /// The CAs of `caBundleRef`. Empty if it is missing or unlabelled.
    pub ca_bundle: Bundle,
    /// Whether `status.workloads` is kept up.
    pub has_rollouts: bool,
}

pub async fn observe(
    secrets: &Reader<'_, Secret>,
    namespace: &str,
    network: Arc<GridNetwork>,
    config: Result<OperatorConfig, String>,
    has_rollouts: bool,
) -> Result<Snapshot, ApiError> {
    let mut ca_bundle = Bundle::default();
    if let Some(reference) = config
        .as_ref()
        .ok()
        .and_then(|config| config.signer()?.ca_bundle.as_ref())
        && let Some(secret) = secrets.get(namespace, &reference.name).await?
        && secret.is_signer_bundle()
    {
        ca_bundle = Bundle::from_pem(secret.bytes(&reference.key)).unwrap_or_default();
    }
    Ok(Snapshot {
        identity: secrets
            .get(namespace, &network.spec.tls.site_secret_ref.name)
            .await?,
        grid_ca: secrets
            .get(namespace, &network.spec.tls.ca_secret_ref.name)
            .await?,
        workload_trust: secrets.get(namespace, HubOffer::SECRET).await?,
        workload_ca: None,
        has_rollouts,
        network,
        config,
        ca_bundle,
    })
}
