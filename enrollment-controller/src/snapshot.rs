//! What a reconcile decides from.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;

pub struct Snapshot {
    pub namespace: String,
    pub network: Arc<GridNetwork>,
    /// The config, or the message that says why it is refused.
    pub config: Result<OperatorConfig, String>,
    pub identity: Option<Arc<Secret>>,
    pub grid_ca: Option<Arc<Secret>>,
    pub pending: Option<Arc<Secret>>,
    pub invite: Option<Arc<Secret>>,
    pub ca_bundle: Option<Arc<Secret>>,
    pub pinned_bundle: Option<Arc<Secret>>,
}
