//! The gauges about a CA and its rotation, which telemetry-tls-controller and the signer both export.

use jiff::Timestamp;
use kube::Resource;
use kube::runtime::reflector::ObjectRef;
use shared_api::telemetry::CaRotationStatus;

use crate::{Gauges, Manager, object_labels};

pub struct CaMetrics {
    stage_since: Gauges,
    expiry: Gauges,
    next_rotation: Gauges,
}

impl CaMetrics {
    pub fn register(manager: &Manager) -> Self {
        Self {
            stage_since: manager.gauges(
                "gridtls_ca_rotation_stage_since_timestamp_seconds",
                "Since when a CA rotation has been in its stage, or has waited in it",
            ),
            expiry: manager.gauges(
                "gridtls_ca_expiry_timestamp_seconds",
                "When the CA that signs expires, or one above it if that is sooner",
            ),
            next_rotation: manager.gauges(
                "gridtls_ca_next_rotation_timestamp_seconds",
                "When the scheduled rotation of the CA that signs starts, or started",
            ),
        }
    }

    /// Replaces the object's series.
    pub fn export<K: Resource<DynamicType = ()>>(
        &self,
        object: &ObjectRef<K>,
        status: Option<&CaRotationStatus>,
    ) {
        let owner = object.to_string();
        let series = |time: Timestamp| (object_labels(object), time.as_second());
        self.expiry
            .set(&owner, status.and_then(|it| it.not_after).map(series));
        let due = status.and_then(|it| it.next_rotation_at.or(it.due_at));
        self.next_rotation.set(&owner, due.map(series));
        let stage = status.map(|it| {
            let (mut labels, since) = series(it.waiting_since.or(it.since).unwrap_or_default());
            labels.push(("stage", it.stage.to_string()));
            labels.push(("waiting", it.waiting_since.is_some().to_string()));
            (labels, since)
        });
        self.stage_since.set(&owner, stage);
    }
}
