//! The fields of HyperShift's HostedCluster that we read.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::ConditionStatus;

/// A HostedCluster of `hypershift.openshift.io/v1beta1`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HostedCluster {
    pub metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

/// One of its conditions.
#[derive(Clone, Debug, Deserialize)]
pub struct HostedCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: ConditionStatus,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
}

impl HostedCluster {
    /// `spec.configuration.ingress.domain`. HyperShift allows no change to it once it is set.
    pub fn ingress_domain(&self) -> Option<&str> {
        Some(self.spec.configuration.ingress.domain.as_str()).filter(|domain| !domain.is_empty())
    }

    /// `status.conditions`.
    pub fn conditions(&self) -> &[HostedCondition] {
        &self.status.conditions
    }

    /// `status.platform.aws.dnsZones`.
    pub fn dns_zones(&self) -> Vec<Value> {
        let zones = self.status.platform.aws.dns_zones.iter();
        zones.filter(|zone| zone.is_object()).cloned().collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    configuration: Configuration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Configuration {
    ingress: Ingress,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Ingress {
    domain: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<HostedCondition>,
    platform: Platform,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    aws: Aws,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Aws {
    dns_zones: Vec<Value>,
}

crate::foreign_resource!(
    HostedCluster,
    "hypershift.openshift.io",
    "v1beta1",
    "hostedclusters"
);
