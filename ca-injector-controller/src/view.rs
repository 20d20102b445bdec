//! What this controller keeps of a TelemetryTLS.

use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::object::HasStatus;
use serde::{Deserialize, Serialize};
use shared_api::Condition;
use shared_api::ConditionType::{CaInjected, Issued};
use shared_api::telemetry::{StageReport, TelemetryTLS};

/// A TelemetryTLS, reduced as it is read from the API server.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = TelemetryTLS)]
#[serde(from = "TelemetryTLS")]
pub struct TelemetryView {
    pub metadata: ObjectMeta,
    pub is_managed: bool,
    pub is_issued: bool,
    pub is_rotating: bool,
    /// The bundle ConfigMap in its own namespace.
    pub bundle_name: String,
    /// The fingerprints of its CAs.
    pub trusted_sha256: Vec<String>,
    pub expiry: Option<Timestamp>,
    pub status: Option<WrittenStatus>,
}

/// The part of the status that a patch is compared with.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WrittenStatus {
    pub injection: Option<Box<StageReport>>,
    /// Only `CaInjected`.
    conditions: Vec<Condition>,
    /// These two are the roll-up's. They show that there is something to remove once it is disabled.
    observed_generation: i64,
    waiting_for: Option<String>,
}

impl From<TelemetryTLS> for TelemetryView {
    fn from(object: TelemetryTLS) -> Self {
        let status = object.status.as_ref();
        let issued = status.and_then(|it| Condition::find(&it.conditions, Issued));
        let rotation = status.and_then(|it| it.ca_rotation.as_ref());
        Self {
            is_managed: object.is_managed(),
            is_issued: issued.is_some_and(Condition::is_true),
            is_rotating: object.is_rotating(),
            bundle_name: object.bundle_name(object.namespace_name()),
            trusted_sha256: rotation
                .map(|it| it.trusted_sha256.clone())
                .unwrap_or_default(),
            expiry: object.expiry(),
            status: object.status.map(|status| WrittenStatus {
                injection: status.injection,
                conditions: Condition::find(&status.conditions, CaInjected)
                    .into_iter()
                    .cloned()
                    .collect(),
                observed_generation: status.observed_generation,
                waiting_for: status.waiting_for,
            }),
            metadata: object.metadata,
        }
    }
}

impl HasStatus for TelemetryView {
    type Status = WrittenStatus;

    fn status(&self) -> Option<&WrittenStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<WrittenStatus> {
        &mut self.status
    }
}
