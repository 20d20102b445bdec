//! The programs, and which of them an install has enabled.

use k8s_openapi::api::core::v1::ConfigMap;

/// One of the programs of gridtls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Enrollment,
    Renewal,
    TelemetryTls,
    CertRotation,
    Rollup,
    CaInjector,
    Shim,
    Signer,
}

impl Component {
    /// Those that write a part of a status on a site.
    pub const CONTROLLERS: [Self; 6] = [
        Self::Enrollment,
        Self::Renewal,
        Self::TelemetryTls,
        Self::CertRotation,
        Self::Rollup,
        Self::CaInjector,
    ];

    /// The crates whose log lines a bare `--log-level` is for, by how their names begin.
    pub const CRATES: &[&str] = &[
        "protocol",
        "probe",
        "signer",
        "enrollment",
        "renewal",
        "telemetry_tls",
        "cert_rotation",
        "rollup",
        "ca_injector",
        "shim",
    ];

    /// The name of its binary.
    pub fn binary(self) -> &'static str {
        match self {
            Self::Enrollment => "enrollment-controller",
            Self::Renewal => "renewal-controller",
            Self::TelemetryTls => "telemetry-tls-controller",
            Self::CertRotation => "cert-rotation-controller",
            Self::Rollup => "rollup-controller",
            Self::CaInjector => "ca-injector-controller",
            Self::Shim => "shim-controller",
            Self::Signer => "signer",
        }
    }

    /// The name of its field manager, and of its Lease.
    pub fn manager(self) -> &'static str {
        match self {
            Self::Enrollment => "gridtls-enrollment",
            Self::Renewal => "gridtls-renewal",
            Self::TelemetryTls => "gridtls-telemetry-tls",
            Self::CertRotation => "gridtls-cert-rotation",
            Self::Rollup => "gridtls-rollup",
            Self::CaInjector => "gridtls-ca-injector",
            Self::Shim => "gridtls-shim",
            Self::Signer => "gridtls-signer",
        }
    }
}

/// What the chart has enabled. Without its ConfigMap, all that is on by default is: nothing is then skipped by mistake.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EnabledControllers {
    listed: Option<Vec<String>>,
}

impl EnabledControllers {
    /// The ConfigMap that holds it.
    pub const CONFIG_MAP: &str = "gridtls-controllers";

    /// Reads the ConfigMap's key `enabled`.
    pub fn read(config_map: Option<&ConfigMap>) -> Self {
        config_map
            .and_then(|map| map.data.as_ref()?.get("enabled"))
            .map(|list| Self::parse(list))
            .unwrap_or_default()
    }

    /// Reads binary names, and the parts `rollouts`, `peers` and `ingress`, separated by white space.
    pub fn parse(list: &str) -> Self {
        Self {
            listed: Some(list.split_whitespace().map(str::to_owned).collect()),
        }
    }

    /// Whether that controller is enabled. It may still be down.
    pub fn has(&self, component: Component) -> bool {
        let is_on_by_default = !matches!(component, Component::CaInjector | Component::Shim);
        (is_on_by_default || self.listed.is_some()) && self.lists(component.binary())
    }

    /// Whether anyone writes `status.workloads`. If not, nothing can wait for consumers.
    pub fn has_rollouts(&self) -> bool {
        self.has(Component::CertRotation) && self.lists("rollouts")
    }

    /// Whether that controller is enabled, and so is the part of it that looks after that kind.
    pub fn serves(&self, component: Component, kind: &str) -> bool {
        self.has(component)
            && match (component, kind) {
                (Component::CertRotation, "GridSite") => self.lists("peers"),
                (Component::TelemetryTls, "IngressTLS") => self.lists("ingress"),
                _ => true,
            }
    }

    fn lists(&self, name: &str) -> bool {
        self.listed
            .as_ref()
            .is_none_or(|listed| listed.iter().any(|entry| entry == name))
    }
}
