//! What this controller keeps of a TelemetryTLS in memory.

use shared_api::Component;
use shared_api::status::keep_own_conditions;
use shared_api::telemetry::{CaStage, TelemetryTLS};

/// Drops the bulk of what the other controllers report. The model test reads its objects through this too.
pub fn trim(mut object: TelemetryTLS) -> Option<TelemetryTLS> {
    if let Some(status) = &mut object.status {
        keep_own_conditions::<TelemetryTLS>(Component::CertRotation, &mut status.conditions);
        status.ca_rotation.take_if(|it| it.stage == CaStage::Stable);
        status.offer = None;
        status.shared_ca = None;
        status.injection = None;
    }
    Some(object)
}
