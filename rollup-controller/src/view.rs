//! What this controller keeps of a TelemetryTLS.

use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::object::HasStatus;
use serde::Deserialize;
use shared_api::Component;
use shared_api::ownership::OwnedFields;
use shared_api::telemetry::{TelemetryTLS, TelemetryTLSStatus};

/// It has no spec, and its status lacks the bulk of what a summary doesn't depend on.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = TelemetryTLS)]
#[serde(from = "TelemetryTLS")]
pub struct TelemetryView {
    pub metadata: ObjectMeta,
    pub status: Option<TelemetryTLSStatus>,
}

impl From<TelemetryTLS> for TelemetryView {
    fn from(object: TelemetryTLS) -> Self {
        Self {
            metadata: object.metadata,
            status: object.status.map(trim),
        }
    }
}

fn trim(mut status: TelemetryTLSStatus) -> TelemetryTLSStatus {
    status.verification = None;
    status.offer = None;
    if let Some(workloads) = &mut status.workloads {
        workloads.material.clear();
        workloads.stale.clear();
        workloads.bundle_sha256 = None;
        workloads.leaf_sha256 = None;
    }
    for certificate in &mut status.certificates {
        certificate.sha256.clear();
    }
    if let Some(rotation) = &mut status.ca_rotation {
        rotation.trusted_sha256.clear();
    }
    // A true condition is quoted only where there is no certificate to tell of.
    let own = OwnedFields::of(Component::Rollup, &TelemetryTLS::kind(&()));
    for condition in &mut status.conditions {
        if !status.certificates.is_empty()
            && condition.is_true()
            && !own.has_condition(&condition.type_)
        {
            condition.message.clear();
        }
    }
    status
}

impl HasStatus for TelemetryView {
    type Status = TelemetryTLSStatus;

    fn status(&self) -> Option<&TelemetryTLSStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<TelemetryTLSStatus> {
        &mut self.status
    }
}
