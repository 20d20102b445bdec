//! The TelemetryTLS objects that use one shared CA, or the hub's.
//!
//! Each member reports on its own consumers in `status.sharedCa`. The CA's owner, or the site for the hub, reads those
//! reports. So a member can delay the group's stage, and has no way to end it.

use jiff::Timestamp;
use kube::ResourceExt;
use pki::Authorities;
use pki::rotation::State;
use shared_api::names;
use shared_api::telemetry::{StageReport, TelemetryTLS};

use crate::gate::{Cause, Gate};

/// What the group needs to know of one object, from its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    /// As `TelemetryTLS <namespace>/<name>`.
    pub name: String,
    pub report: Option<StageReport>,
}

impl Member {
    pub fn of(object: &TelemetryTLS) -> Self {
        let status = object.status.as_ref();
        Self {
            name: format!(
                "TelemetryTLS {}/{}",
                object.namespace_name(),
                object.name_any()
            ),
            report: status.and_then(|it| it.shared_ca.as_deref().cloned()),
        }
    }

    fn gate(&self, digest: &str) -> Gate {
        let Some(report) = self.report.as_ref().filter(|it| it.digest == digest) else {
            return Gate::closed_by(&self.name, Cause::Outdated);
        };
        let cause = match (report.since, &report.waiting_for) {
            (Some(since), _) => return Gate::open_since(since),
            (None, None) => Cause::Outdated,
            (None, Some(waiting_for)) => Cause::Reported {
                waiting_for: waiting_for.clone(),
                is_awaiting_window: report.awaiting_window.is_some(),
            },
        };
        Gate::closed_by(&self.name, cause)
    }
}

/// Stands for the CAs and their stage in a report, so that an old report opens no gate.
pub fn digest(ca_set: &Authorities) -> String {
    let State { stage, since, .. } = &ca_set.state;
    names::digest(&format!("{stage} {since} {}", ca_set.bundle().sha256()))
}

/// Whether an object has ever had a CA. If not, it has given its pods nothing, and nobody need wait for it.
pub fn has_cas(object: &TelemetryTLS) -> bool {
    let status = object.status.as_ref();
    let rotation = status.and_then(|status| status.ca_rotation.as_ref());
    rotation.is_some_and(|rotation| !rotation.trusted_sha256.is_empty())
}

/// Whether the consumers of every member have caught up with the stage of `ca_set`.
pub fn gate(members: &[Member], ca_set: &Authorities, _now: Timestamp) -> Gate {
    let digest = digest(ca_set);
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|it| &it.name);
    members.iter().map(|it| it.gate(&digest)).collect()
}
