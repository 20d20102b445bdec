//! What the controllers read of a Service.

use k8s_openapi::api::core::v1::{self as core, ServiceSpec};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A Service without its status.
#[derive(Clone, Debug, Deserialize, Serialize, kube::Resource)]
#[resource(inherit = core::Service)]
pub struct Service {
    pub metadata: ObjectMeta,
    pub spec: Option<ServiceSpec>,
}
