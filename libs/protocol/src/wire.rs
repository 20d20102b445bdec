//! Routes, bodies and limits. Unknown fields are ignored, so the protocol can grow.

use std::net::IpAddr;

use jiff::Timestamp;
use pki::rotation::State;
use serde::{Deserialize, Serialize};

pub const ENROLLMENTS: &str = "/v1alpha1/enrollments";
pub const ROTATIONS: &str = "/v1alpha1/rotations";
pub const TRUST: &str = "/v1alpha1/trust";
pub const CRLS: &str = "/v1alpha1/crls";
pub const CERTIFICATES: &str = "/v1alpha1/certificates";

pub const MAX_REQUEST: usize = 32 * 1024;
pub const MAX_CSR: usize = 16 * 1024;
pub const MAX_ANSWER: usize = 64 * 1024;
/// For a request or an answer that may have CRLs.
pub const MAX_WITH_CRLS: usize = 2 * 1024 * 1024;

/// The values of [`Problem::error`].
pub mod code {
    pub const INVALID_CSR: &str = "invalid_csr";
    pub const INVALID_TOKEN: &str = "invalid_token";
    pub const IDENTITY_REQUIRED: &str = "identity_required";
    pub const IDENTITY_REFUSED: &str = "identity_refused";
    pub const TIMEOUT: &str = "timeout";
    pub const NAME_TAKEN: &str = "name_taken";
    pub const NAME_DELETED: &str = "name_deleted";
    pub const KEY_REUSED: &str = "key_reused";
    pub const INTERNAL: &str = "internal";
    pub const ROTATION_DISABLED: &str = "rotation_disabled";
    pub const INVALID_REQUEST: &str = "invalid_request";
    pub const NAME_NOT_ALLOWED: &str = "name_not_allowed";
    pub const NOT_OFFERED: &str = "not_offered";
    pub const RATE_LIMITED: &str = "rate_limited";
    pub const BUSY: &str = "busy";
}

/// Asks for an identity.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub csr: String,
}

/// An identity, as the signer sends it. [`Issued::check`] makes it fit for use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    #[serde(default)]
    pub id: String,
    /// The leaf, then any intermediate CAs.
    pub certificate: String,
    /// Exactly one CA: the issuer.
    pub ca_certificate: String,
    #[serde(default)]
    pub spiffe_id: String,
    #[serde(default)]
    pub public_key_sha256: String,
    /// Every CA to trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<String>,
    /// Present if the signer has [`TRUST`], which it wants called this often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust_check_seconds: Option<u32>,
}

/// What a site's workloads run. A digest that is not known yet is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrustReport {
    /// The SHA-256 of the bundle's PEM, as the signer sent it.
    pub held_sha256: String,
    /// The leaf's fingerprint.
    pub leaf_sha256: String,
    /// The [`WorkloadTrust::stage_since`] of the stage that all of them have reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_stage_since: Option<Timestamp>,
    /// Present if some of them wait for nothing but a rollout window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaiting_window: Option<AwaitingWindow>,
    /// The GridCAs whose CAs the site refused in the last answer, because it has moved past them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hub_behind: Vec<String>,
}

/// What a site's workloads will run once their rollout windows have opened. It explains a wait, and ends none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AwaitingWindow {
    /// The SHA-256 of the bundle that the consumers of the identity will run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle_sha256: Option<String>,
    /// The [`WorkloadTrust::stage_since`] of the stage that the consumers of workload certificates will reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_stage_since: Option<Timestamp>,
}

/// A trust check.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrustRequest {
    #[serde(flatten)]
    pub report: TrustReport,
    /// Asks for [`Trust::crl`], unless it has this SHA-256.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crl_sha256: Option<String>,
    /// Asks for [`Trust::workloads`], and for its CRLs unless they have this SHA-256.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_crl_sha256: Option<String>,
    /// The site calls [`CRLS`] if it has more than the answer, and reports while [`WorkloadTrust::awaits_report`] is set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compares_crls: bool,
}

/// The CRLs of both GridCAs, as PEM. A site sends those that it has, and the answer has the hub's, which then list
/// all that the site's do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Crls {
    pub crl: String,
    pub workload_crl: String,
}

/// What a site can't tell of a rotation from the CAs alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rotation {
    /// Until this time, no certificate is renewed and no workload restarted only to follow the stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhurried_until: Option<Timestamp>,
    /// The fingerprint of a CA whose rotation was aborted after it had begun to sign, until the next `Reissuing`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aborted_sha256: Option<String>,
}

impl From<&State> for Rotation {
    fn from(state: &State) -> Self {
        Self {
            unhurried_until: state.unhurried_until,
            aborted_sha256: state.aborted_ca.clone(),
        }
    }
}

/// The CAs to trust, and the one that signs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trust {
    pub ca_bundle: String,
    pub issuer_sha256: String,
    pub trust_check_seconds: u32,
    #[serde(flatten)]
    pub rotation: Rotation,
    /// The CRLs of those CAs, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crl: Option<String>,
    /// Present if the signer has [`CERTIFICATES`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workloads: Option<WorkloadTrust>,
}

/// The CAs of workload certificates, and the names that this site may ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadTrust {
    pub ca_bundle: String,
    pub issuer_sha256: String,
    /// The CA that is being brought in. Any third one is on its way out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_sha256: Option<String>,
    pub stage_since: Timestamp,
    #[serde(flatten)]
    pub rotation: Rotation,
    /// A stage ended while some site was late. Sites go on reporting while this is set, even after the rotation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_behind: bool,
    /// A rotation has ended that locks a site out. Sites go on reporting while this is set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_report: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crl: Option<String>,
    #[serde(default)]
    pub allowed_names: Vec<String>,
    /// A granted SPIFFE ID takes the place of a leaf's own. A hub that doesn't say so gives a leaf both.
    #[serde(default)]
    pub replaces_spiffe_id: bool,
}

/// Asks for a workload's certificate. Its own DNS name comes first, whether or not it is listed. So does its own URI,
/// unless another SPIFFE ID is listed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadRequest {
    pub csr: String,
    pub namespace: String,
    pub name: String,
    /// Takes the place of `name` in its DNS name.
    pub service: Option<String>,
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
    pub uris: Vec<String>,
    pub common_name: Option<String>,
    pub organizations: Vec<String>,
    pub server: bool,
    pub client: bool,
    pub validity_seconds: u32,
}

/// A workload's certificate, as PEM.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkloadCertificate {
    pub certificate: String,
}

/// The body of every error.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub error: String,
    pub message: String,
}
