//! What is copied from a HostedCluster.

use kube::api::DynamicObject;
use serde_json::Value;
use shared_api::{ConditionType, DesiredCondition};

const COPIED: [(&str, ConditionType); 3] = [
    (
        "AWSManagedDNSAvailable",
        ConditionType::AwsManagedDnsAvailable,
    ),
    ("Available", ConditionType::HostedClusterAvailable),
    ("Degraded", ConditionType::HostedClusterDegraded),
];

#[derive(Default)]
pub struct HostedCluster {
    pub verdicts: Vec<DesiredCondition>,
    pub dns_zones: Vec<Value>,
}

impl HostedCluster {
    pub fn read(object: DynamicObject) -> Option<Self> {
        let list = |path| {
            object
                .data
                .pointer(path)
                .and_then(Value::as_array)
                .cloned()
                .unwrap_or_default()
        };
        let conditions = list("/status/conditions");
        let copy = |(source, type_): (&str, ConditionType)| {
            let found = conditions
                .iter()
                .find(|condition| condition.get("type").is_some_and(|it| it == source))?;
            let text = |field| {
                found
                    .get(field)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned()
            };
            let status = serde_json::from_value(found.get("status")?.clone()).ok()?;
            Some(DesiredCondition {
                type_,
                status,
                reason: text("reason").into(),
                message: text("message"),
            })
        };
        let dns_zones = list("/status/platform/aws/dnsZones")
            .into_iter()
            .filter(Value::is_object)
            .collect();
        Some(Self {
            verdicts: COPIED.into_iter().filter_map(copy).collect(),
            dns_zones,
        })
    }
}
