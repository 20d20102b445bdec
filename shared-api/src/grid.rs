//! The kinds of a site: GridNetwork and GridSite.

use std::sync::Arc;

use jiff::Timestamp;
use kube::CustomResource;
use kube::runtime::reflector::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::DNS_NAME_PATTERN;
use crate::telemetry::StageReport;
use crate::workloads::{CertificateStatus, Rollout, WorkloadsStatus};
use crate::{Condition, ConditionType};

/// The trust domain of a grid that names none.
pub const DEFAULT_TRUST_DOMAIN: &str = "grid.internal";

/// The name of a GridNetwork that enrollment creates.
pub const DEFAULT_NETWORK: &str = "grid";

/// How this cluster holds its identity, and how it trusts its peers.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "GridNetwork",
    category = "gridtls",
    status = "GridNetworkStatus",
    doc = "This cluster's membership of a grid: a set of clusters that trust one CA. A cluster has one.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"Degraded\")].status"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.identity.notAfter"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.waitingFor"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct GridNetworkSpec {
    /// The domain in the names of every site: `spiffe://<trustDomain>/site/<site>` and `<site>.<trustDomain>`.
    #[schemars(length(max = 189), regex(pattern = DNS_NAME_PATTERN))]
    pub trust_domain: String,
    /// How a peer's certificate is checked.
    pub peer_trust: PeerTrust,
    /// Where the identity and the grid CA are kept, in the controllers' namespace.
    pub tls: NetworkTls,
    /// How workloads that use the identity or the grid CA are moved onto new ones.
    pub rollout: Rollout,
}

impl Default for GridNetworkSpec {
    fn default() -> Self {
        Self {
            trust_domain: DEFAULT_TRUST_DOMAIN.into(),
            peer_trust: PeerTrust::default(),
            tls: NetworkTls::default(),
            rollout: Rollout::default(),
        }
    }
}

impl GridNetwork {
    /// The one that counts. It is the oldest, so that one made by mistake doesn't stop the identity
    /// from being renewed.
    pub fn oldest(all: Vec<Arc<Self>>) -> Option<Arc<Self>> {
        all.into_iter().min_by_key(|it| {
            (
                it.metadata.creation_timestamp.clone(),
                it.metadata.name.clone(),
            )
        })
    }

    /// Whether it is that one.
    pub fn is_oldest(&self, all: &Store<Self>) -> bool {
        Self::oldest(all.state()).is_some_and(|oldest| oldest.metadata.uid == self.metadata.uid)
    }

    /// When its identity expires, by its status.
    pub fn expiry(&self) -> Option<Timestamp> {
        Some(self.status.as_ref()?.identity.as_ref()?.not_after)
    }

    /// Its condition of that type.
    pub fn condition(&self, type_: ConditionType) -> Option<&Condition> {
        Condition::find(&self.status.as_ref()?.conditions, type_)
    }
}

/// How a peer's certificate is checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PeerTrust {
    /// `spiffe`: by the grid CA and the site's name. `pin`: by the fingerprints in its GridSite, which rules out renewal.
    pub mode: PeerTrustMode,
}

/// The two ways to trust a peer.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PeerTrustMode {
    #[default]
    Spiffe,
    Pin,
}

/// Where the identity and the grid CA are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkTls {
    /// The Secret with the identity: `tls.crt` and `tls.key`.
    pub site_secret_ref: SecretRef,
    /// The Secret with the grid's CAs and their CRLs: `ca.crt` and `ca.crl`.
    pub ca_secret_ref: SecretRef,
    /// Makes a placeholder CA and identity while the cluster has no identity and its config names no site.
    pub self_signed: bool,
}

impl Default for NetworkTls {
    fn default() -> Self {
        Self {
            site_secret_ref: SecretRef {
                name: "grid-site-identity".into(),
            },
            ca_secret_ref: SecretRef {
                name: "grid-ca".into(),
            },
            self_signed: false,
        }
    }
}

/// A Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
}

/// How the site stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GridNetworkStatus {
    /// `Ready` is the summary, and copies the first of the others that is not true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
    /// The generation that `Ready` is about, or -1 before there is one.
    #[serde(default = "crate::unobserved")]
    pub observed_generation: i64,
    /// What it waits for, in a few words. `Progressing` and `WorkloadsCurrent` say more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// The certificate in the identity Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<CertificateStatus>,
    /// What the workloads that use the identity and the grid CA run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workloads: Option<WorkloadsStatus>,
    /// While the hub replaces the CA of workload certificates, or waits for a site that this left behind: whether this
    /// site's objects have kept up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_ca: Option<StageReport>,
    /// The release of the chart that looks after this object and the GridSites. Annotation
    /// `gridtls.dev/releaseNamespace` chooses another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<crate::release::Release>,
}

/// Where a site is reached, and how it is recognised.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "GridSite",
    category = "gridtls",
    status = "GridSiteStatus",
    doc = "One site of the grid, named after it. One with a gateway is probed over mutual TLS.",
    printcolumn = r#"{"name":"Connected","type":"string","jsonPath":".status.conditions[?(@.type==\"Connected\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Connected\")].reason"}"#,
    printcolumn = r#"{"name":"Gateway","type":"string","jsonPath":".spec.gatewayEndpoint.address"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.peer.notAfter"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GridSiteSpec {
    /// The TLS server that presents the site's identity. A site without one only makes connections.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_endpoint: Option<GatewayEndpoint>,
    /// What its certificate is checked against under `peerTrust.mode: pin`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<SiteTrust>,
}

/// A site's gateway.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewayEndpoint {
    /// `host:port`, with an IPv6 address in brackets.
    #[schemars(
        length(max = 261),
        regex(pattern = r"^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$")
    )]
    pub address: String,
    /// The name to ask for (SNI). By default `<site>.<trustDomain>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub server_name: Option<String>,
}

/// The certificates that a site may present.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteTrust {
    /// SHA-256 fingerprints of its leaf, in hex of either case, with or without colons.
    #[serde(default)]
    #[schemars(
        length(max = 16),
        inner(regex(pattern = r"^[0-9A-Fa-f]{2}(:?[0-9A-Fa-f]{2}){31}$"))
    )]
    pub fingerprints: Vec<String>,
}

/// Whether the site can be reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GridSiteStatus {
    /// `Connected` is the result of the probes, and `Ready` follows it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
    /// The generation that `Ready` is about, or -1 before there is one.
    #[serde(default = "crate::unobserved")]
    pub observed_generation: i64,
    /// The certificate that the gateway last presented.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<PeerStatus>,
}

/// A peer's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerStatus {
    /// When it expires.
    pub not_after: Timestamp,
    /// Its SHA-256 fingerprint.
    pub sha256: String,
}
