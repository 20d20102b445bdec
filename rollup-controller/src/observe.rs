//! The four kinds, each as one snapshot.

use jiff::Timestamp;
use kube::Resource;
use shared_api::ConditionType::{self, *};
use shared_api::grid::{GridNetwork, GridSite};
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::{CaRotationStatus, TelemetryTLS};
use shared_api::workloads::{CertificateStatus, WorkloadsStatus};
use shared_api::{Component, Condition, EnabledControllers};

/// What the roll-up reads of an object.
#[derive(Default)]
pub struct Snapshot<'a> {
    pub kind: &'static str,
    pub generation: Option<i64>,
    /// What `Ready` waits on, in order.
    pub gates: &'static [ConditionType],
    pub conditions: &'a [Condition],
    pub certificates: &'a [CertificateStatus],
    pub workloads: Option<&'a WorkloadsStatus>,
    pub ca_rotation: Option<&'a CaRotationStatus>,
    /// Whether `Available` waits for the consumers.
    pub follows_workloads: bool,
    /// The controller that replaces its certificates, if that is one of ours.
    pub renewer: Option<Component>,
    pub lost_peers: Vec<String>,
}

/// The rest of the install.
#[derive(Clone, Default, PartialEq)]
pub struct Controllers {
    pub roster: EnabledControllers,
    pub down: Vec<Component>,
}

/// A kind that is rolled up.
pub trait Observed: Resource<DynamicType = ()> {
    fn observe(&self) -> Snapshot<'_>;
}

impl Observed for GridNetwork {
    fn observe(&self) -> Snapshot<'_> {
        let status = self.status.as_ref();
        Snapshot {
            kind: "GridNetwork",
            generation: self.metadata.generation,
            gates: &[Accepted, ResolvedRefs, Enrolled, IdentityValid],
            conditions: status.map_or(&[], |status| &status.conditions),
            certificates: status.map_or(&[], |status| status.identity.as_slice()),
            workloads: status.and_then(|status| status.workloads.as_ref()),
            renewer: Some(Component::Renewal),
            ..Snapshot::default()
        }
    }
}

impl Observed for TelemetryTLS {
    fn observe(&self) -> Snapshot<'_> {
        let status = self.status.as_ref();
        Snapshot {
            kind: "TelemetryTLS",
            generation: self.metadata.generation,
            gates: &[
                Accepted,
                ResolvedRefs,
                Issued,
                BundlePublished,
                CertificatesValid,
            ],
            conditions: status.map_or(&[], |status| &status.conditions),
            certificates: status.map_or(&[], |status| &status.certificates),
            workloads: status.and_then(|status| status.workloads.as_ref()),
            ca_rotation: status.and_then(|status| status.ca_rotation.as_ref()),
            follows_workloads: true,
            ..Snapshot::default()
        }
    }
}

impl Observed for IngressTLS {
    fn observe(&self) -> Snapshot<'_> {
        let status = self.status.as_ref();
        Snapshot {
            kind: "IngressTLS",
            generation: self.metadata.generation,
            gates: &[Accepted, ResolvedRefs, Issued, CertificatesValid, Delivered],
            conditions: status.map_or(&[], |status| &status.conditions),
            certificates: status.map_or(&[], |status| &status.certificates),
            ..Snapshot::default()
        }
    }
}

impl Observed for GridSite {
    fn observe(&self) -> Snapshot<'_> {
        Snapshot {
            kind: "GridSite",
            generation: self.metadata.generation,
            gates: &[Connected],
            conditions: self
                .status
                .as_ref()
                .map_or(&[], |status| &status.conditions),
            ..Snapshot::default()
        }
    }
}

impl Snapshot<'_> {
    /// The earliest expiry in status, and the Secret that has it.
    pub fn expiry(&self) -> Option<(Timestamp, &str)> {
        self.certificates
            .iter()
            .map(|certificate| (certificate.not_after, certificate.secret_name.as_str()))
            .min()
    }
}

/// Whether the site is a peer that can't be connected to.
pub fn is_lost(site: &GridSite) -> bool {
    Condition::find(site.observe().conditions, Connected).is_some_and(Condition::is_false)
}
