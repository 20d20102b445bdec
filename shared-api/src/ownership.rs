//! Who writes which part of which status.

use crate::Component::{self, *};
use crate::ConditionType::{self, *};

/// The part of one kind's status that one field manager writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnedFields {
    /// These conditions, and these fields beside them.
    Part(&'static [ConditionType], &'static [&'static str]),
    /// The whole status.
    Whole,
}

impl OwnedFields {
    /// What `component` writes on objects of `kind`.
    pub fn of(component: Component, kind: &str) -> Self {
        match (component, kind) {
            (Signer, _) => Self::Whole,
            (Enrollment, "GridNetwork") => Self::Part(&[Accepted, ResolvedRefs, Enrolled], &[]),
            (Renewal, "GridNetwork") => Self::Part(&[RotationOnSchedule], &["workloadCa"]),
            (TelemetryTls, "TelemetryTLS" | "IngressTLS") => Self::Part(
                &[Accepted, ResolvedRefs, Issued, BundlePublished, Delivered],
                &[
                    "bundleCopies",
                    "caRotation",
                    "domain",
                    "foreignSecrets",
                    "issuer",
                    "offer",
                    "orphans",
                    "sharedCa",
                    "users",
                ],
            ),
            (CaInjector, "TelemetryTLS") => Self::Part(&[CaInjected], &["injection"]),
            (CertRotation, "GridNetwork") => Self::Part(
                &[IdentityValid, WorkloadsCurrent],
                &["identity", "workloads"],
            ),
            (CertRotation, "GridSite") => Self::Part(&[Connected], &["peer"]),
            (CertRotation, "TelemetryTLS" | "IngressTLS") => Self::Part(
                &[CertificatesValid, RotationOnSchedule, WorkloadsCurrent],
                &[
                    "certificates",
                    "earliestExpiry",
                    "workloads",
                    "verification",
                ],
            ),
            (Rollup, _) => Self::Part(
                &[
                    Ready,
                    Available,
                    Progressing,
                    Degraded,
                    WorkloadsReady,
                    AwsManagedDnsAvailable,
                    HostedClusterAvailable,
                    HostedClusterDegraded,
                ],
                &["observedGeneration", "waitingFor", "dnsZones"],
            ),
            _ => Self::Part(&[], &[]),
        }
    }

    /// Whether it includes the condition of that type.
    pub fn has_condition(self, type_: &str) -> bool {
        match self {
            Self::Part(conditions, _) => conditions.iter().any(|owned| owned.as_str() == type_),
            Self::Whole => true,
        }
    }

    /// Whether it includes that field of `status`.
    pub fn has_field(self, field: &str) -> bool {
        match self {
            Self::Part(_, fields) => fields.contains(&field),
            Self::Whole => field != "conditions",
        }
    }
}

/// The controller that writes that condition on objects of `kind`.
pub fn writer(kind: &str, type_: ConditionType) -> Option<Component> {
    Component::CONTROLLERS
        .into_iter()
        .find(|&component| OwnedFields::of(component, kind).has_condition(type_.as_str()))
}
