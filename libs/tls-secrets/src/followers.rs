//! The objects that follow the rotation of a shared CA or of the hub's, by their `status.sharedCa`.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use pki::Authorities;
use pki::rotation::State;
use shared_api::names;
use shared_api::telemetry::TelemetryTLS;

/// Stands for the CAs and their stage, in a report.
pub fn digest(ca_set: &Authorities) -> String {
    let State { stage, since, .. } = &ca_set.state;
    names::digest(&format!("{stage} {since} {}", ca_set.bundle().sha256()))
}

/// Whether it has ever had a CA. If not, it has given its pods nothing, and nobody need wait for it.
pub fn has_cas(object: &TelemetryTLS) -> bool {
    let rotation = object
        .status
        .as_ref()
        .and_then(|status| status.ca_rotation.as_ref());
    rotation.is_some_and(|rotation| !rotation.trusted_sha256.is_empty())
}

/// Since when all have caught up with the stage of `ca_set`, or else those that have not.
pub fn caught_up(
    followers: &[Arc<TelemetryTLS>],
    ca_set: &Authorities,
) -> Result<Option<Timestamp>, Vec<String>> {
    let mut late = Vec::new();
    let mut latest = None;
    let digest = digest(ca_set);
    for object in followers {
        let report = object
            .status
            .as_ref()
            .and_then(|status| status.shared_ca.as_deref());
        let report = report.filter(|report| report.digest == digest);
        if let Some(since) = report.and_then(|report| report.since) {
            latest = latest.max(Some(since));
            continue;
        }
        let cause = report.and_then(|report| report.waiting_for.as_ref());
        let cause = cause
            .map(|cause| format!(" ({cause:.150})"))
            .unwrap_or_default();
        late.push(format!(
            "TelemetryTLS {}/{}{cause}",
            object.namespace_name(),
            object.name_any()
        ));
    }
    late.sort();
    if late.is_empty() {
        Ok(latest)
    } else {
        Err(late)
    }
}
