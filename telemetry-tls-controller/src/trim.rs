//! What this controller keeps of a TelemetryTLS in memory.

use shared_api::Component;
use shared_api::status::keep_own_conditions;
use shared_api::telemetry::TelemetryTLS;

/// Drops the bulk of what the other controllers report. The model test reads its objects through this too.
pub fn trim(mut object: TelemetryTLS) -> Option<TelemetryTLS> {
    let is_rotating = object.is_rotating();
    if let Some(status) = &mut object.status {
        keep_own_conditions::<TelemetryTLS>(Component::TelemetryTls, &mut status.conditions);
        for certificate in &mut status.certificates {
            certificate.sha256 = String::new();
        }
        if let Some(workloads) = status.workloads.as_mut().filter(|_| !is_rotating) {
            workloads.material = Vec::new();
            workloads.served = Vec::new();
        }
    }
    Some(object)
}
