//! The four kinds, each as one snapshot.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use operator::{Kind, Manager};
use shared_api::ConditionType::{self, *};
use shared_api::grid::{GridNetwork, GridSite};
use shared_api::hosted_cluster::HostedCluster;
use shared_api::ingress::IngressTLS;
use shared_api::status::WithStatus;
use shared_api::telemetry::{CaRotationStatus, OrphanStatus};
use shared_api::workloads::{CertificateStatus, WorkloadsStatus};
use shared_api::{Component, Condition};

use crate::leases::Leases;
use crate::view::TelemetryView;

/// What a snapshot takes from other objects.
#[derive(Clone)]
pub struct Caches {
    pub manager: Manager,
    pub leases: Leases,
    pub networks: Store<GridNetwork>,
    pub sites: Store<GridSite>,
    pub hosted: Store<HostedCluster>,
}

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
    pub orphans: &'a [OrphanStatus],
    /// Whether `Available` waits for the consumers.
    pub follows_workloads: bool,
    /// The controller that replaces its certificates, if that is one of ours.
    pub renewer: Option<Component>,
    pub disconnected_peers: Vec<String>,
    pub hosted: Option<Arc<HostedCluster>>,
}

/// A kind that is rolled up.
pub trait Observed: Kind + WithStatus {
    const KIND: &str;

    /// What the object says of itself.
    fn snapshot(&self) -> Snapshot<'_>;

    /// That, with what other objects say of it.
    fn observe(&self, _: &Caches) -> Snapshot<'_> {
        self.snapshot()
    }

    /// False if another release looks after it.
    fn is_ours(&self, _: &Caches) -> bool {
        true
    }
}

impl Observed for GridNetwork {
    const KIND: &str = "GridNetwork";

    fn snapshot(&self) -> Snapshot<'_> {
        let status = self.status.as_ref();
        Snapshot {
            kind: Self::KIND,
            generation: self.metadata.generation,
            gates: &[Accepted, ResolvedRefs, Enrolled, IdentityValid],
            conditions: status.map_or(&[], |status| &status.conditions),
            certificates: status.map_or(&[], |status| status.identity.as_slice()),
            workloads: status.and_then(|status| status.workloads.as_ref()),
            renewer: Some(Component::Renewal),
            ..Snapshot::default()
        }
    }

    fn observe(&self, caches: &Caches) -> Snapshot<'_> {
        let mut snapshot = self.snapshot();
        if caches
            .leases
            .controllers()
            .enabled
            .serves(Component::CertRotation, GridSite::KIND)
        {
            let sites = caches.sites.state_filter(is_disconnected);
            snapshot.disconnected_peers = sites.iter().map(|site| site.name_any()).collect();
            snapshot.disconnected_peers.sort();
        }
        snapshot
    }

    fn is_ours(&self, caches: &Caches) -> bool {
        let oldest = GridNetwork::oldest(caches.networks.state());
        let owner = self
            .release_namespace()
            .or(oldest.as_ref().and_then(|it| it.release_namespace()));
        if let Some(owner) = owner {
            return owner == caches.manager.namespace();
        }
        // A confined release may be a tenant's, so it waits for one of these to make the claim.
        let enabled = caches.leases.controllers().enabled;
        let claimants = [
            Component::Enrollment,
            Component::Renewal,
            Component::CertRotation,
        ];
        !caches.manager.is_confined() || !claimants.into_iter().any(|it| enabled.has(it))
    }
}

impl Observed for TelemetryView {
    const KIND: &str = "TelemetryTLS";

    fn snapshot(&self) -> Snapshot<'_> {
        let status = self.status.as_ref();
        let conditions = status.map_or(&[][..], |status| &status.conditions);
        Snapshot {
            kind: Self::KIND,
            generation: self.metadata.generation,
            // Only an object that some target names has `CaInjected`.
            gates: match Condition::find(conditions, CaInjected) {
                Some(_) => &[
                    Accepted,
                    ResolvedRefs,
                    Issued,
                    BundlePublished,
                    CertificatesValid,
                    CaInjected,
                ],
                None => &[
                    Accepted,
                    ResolvedRefs,
                    Issued,
                    BundlePublished,
                    CertificatesValid,
                ],
            },
            conditions,
            certificates: status.map_or(&[], |status| &status.certificates),
            workloads: status.and_then(|status| status.workloads.as_ref()),
            ca_rotation: status.and_then(|status| status.ca_rotation.as_ref()),
            orphans: status.map_or(&[], |status| &status.orphans),
            follows_workloads: true,
            ..Snapshot::default()
        }
    }
}

impl Observed for IngressTLS {
    const KIND: &str = "IngressTLS";

    fn snapshot(&self) -> Snapshot<'_> {
        let status = self.status.as_ref();
        Snapshot {
            kind: Self::KIND,
            generation: self.metadata.generation,
            gates: &[Accepted, ResolvedRefs, Issued, CertificatesValid, Delivered],
            conditions: status.map_or(&[], |status| &status.conditions),
            certificates: status.map_or(&[], |status| &status.certificates),
            ..Snapshot::default()
        }
    }

    fn observe(&self, caches: &Caches) -> Snapshot<'_> {
        let hosted = self.hosted_cluster().and_then(|it| caches.hosted.get(&it));
        Snapshot {
            hosted,
            ..self.snapshot()
        }
    }
}

impl Observed for GridSite {
    const KIND: &str = "GridSite";

    fn snapshot(&self) -> Snapshot<'_> {
        Snapshot {
            kind: Self::KIND,
            generation: self.metadata.generation,
            gates: &[Connected],
            conditions: self
                .status
                .as_ref()
                .map_or(&[], |status| &status.conditions),
            ..Snapshot::default()
        }
    }

    fn is_ours(&self, caches: &Caches) -> bool {
        GridNetwork::oldest(caches.networks.state()).is_none_or(|network| network.is_ours(caches))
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
pub fn is_disconnected(site: &GridSite) -> bool {
    Condition::find(site.snapshot().conditions, Connected).is_some_and(Condition::is_false)
}
