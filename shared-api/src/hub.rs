//! The kinds of a hub: SiteInvite, SiteEnrollment and GridCA.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::rule_on;
use crate::telemetry::CaRotationStatus;
use crate::{Condition, GoDuration};

/// The name of the GridCA of the sites' identities.
pub const GRID_CA: &str = "grid";

/// The name of the GridCA of workload certificates.
pub const WORKLOADS_CA: &str = "workloads";

/// The Secret with the CAs of GridCA `grid`, where the signer makes them.
pub const CA_SECRET: &str = "grid-signer-ca";

/// The signer's copy of `--existing-ca-secret`. The old key must go on signing after its owner has replaced it.
pub const CA_IN_USE_SECRET: &str = "grid-signer-ca-in-use";
/// In either Secret: the certificates above its CAs, up to their roots.
pub const PARENTS_KEY: &str = "parents.crt";

/// The Secret with the CAs of GridCA `workloads`, the stage of their rotation, and their CRLs.
pub const WORKLOADS_CA_SECRET: &str = "grid-signer-workloads-ca";

/// The Secret with an invite's token, on the hub and on the site.
pub fn invite_secret_name(site: &str) -> String {
    format!("grid-invite-{site}")
}

/// How the common name of each CA that the signer makes for GridCA `grid` begins.
pub const GRID_CA_NAME: &str = "gridtls grid CA";

/// How the common name of each CA of GridCA `workloads` begins.
pub const WORKLOADS_CA_NAME: &str = "gridtls workloads CA";

/// How long the invite can be used, and for what. It can't be edited.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "SiteInvite",
    namespaced,
    category = "gridtls",
    status = "SiteInviteStatus",
    doc = "Lets the site of this name enroll, once. Secret `grid-invite-<site>` gets its `join.yaml`. Delete the invite to revoke it.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.expiresAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "an invite can't be edited: delete it and make another"},
    {
        "rule": rule_on(&["lifetime"], "duration(self.lifetime) >= duration('1s') && duration(self.lifetime) <= duration('2160h')"),
        "fieldPath": ".lifetime",
        "message": "lifetime must be from 1s to 2160h",
    },
]))]
pub struct SiteInviteSpec {
    /// How long the token can be used. At most `2160h`.
    pub lifetime: GoDuration,
    /// Lets the site enroll although its name is enrolled, frozen or revoked. Its earlier identity can't renew again.
    pub replace: bool,
    /// Becomes the `allowedNames` of the site's SiteEnrollment. With none, a site that enrolls again keeps those it has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 255)))]
    pub allowed_names: Vec<String>,
}

impl Default for SiteInviteSpec {
    fn default() -> Self {
        Self {
            lifetime: GoDuration::from_hours(24),
            replace: false,
            allowed_names: Vec::new(),
        }
    }
}

/// Whether the invite can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SiteInviteStatus {
    /// `Ready` is true while the token can be used, and `Redeemed` once it has been.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
    /// The SHA-256 of the token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_sha256: Option<String>,
    /// When the token stops being usable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// The SHA-256 fingerprint of each CA in its `join.yaml`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ca_sha256: Vec<String>,
}

/// The signer's record of one site. It is all in the spec, so that a backup restores it.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "SiteEnrollment",
    namespaced,
    category = "gridtls",
    status = "SiteEnrollmentStatus",
    derive = "PartialEq",
    doc = "The signer's record of the site of this name. Set `spec.state` to `Revoked` to revoke its certificates.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".spec.state"}"#,
    printcolumn = r#"{"name":"On schedule","type":"string","jsonPath":".status.conditions[?(@.type==\"RotationOnSchedule\")].status"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.notAfter"}"#,
    printcolumn = r#"{"name":"Trust","type":"string","jsonPath":".status.conditions[?(@.type==\"TrustCurrent\")].reason"}"#,
    printcolumn = r#"{"name":"Last contact","type":"date","jsonPath":".spec.lastContactAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SiteEnrollmentSpec {
    /// Only an `Active` site renews. The signer sets `Frozen` when a copy of an old key is in use. You set `Revoked`.
    pub state: SiteState,
    /// For a site that is `Revoked`: also replace the CAs of its certificates, with no `minOverlap`, so that servers
    /// which read no CRL refuse it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock_out: Option<bool>,
    /// The SHA-256 of the token that it enrolled with.
    pub token_sha256: String,
    /// The SHA-256 of its current public key.
    pub key_sha256: String,
    /// The SHA-256 of the key before that, which may only ask again for the current one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_key_sha256: Option<String>,
    /// When it last enrolled.
    pub enrolled_at: Timestamp,
    /// When its latest identity was issued.
    pub issued_at: Timestamp,
    /// When that identity expires.
    pub not_after: Timestamp,
    /// The fingerprint of the CA that issued it.
    pub issuer_sha256: String,
    /// What the site last said that its workloads run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<SiteReport>,
    /// Names that the site's workload certificates may have beside their own: DNS names, addresses, URIs, common names
    /// and organizations. `*.example.com` stands for itself, and for each name with one label in place of the `*`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 255)))]
    pub allowed_names: Vec<String>,
    /// When it last called the signer. To spare writes, this may be an hour old while it goes on calling.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_contact_at: Option<Timestamp>,
    /// Internal: the serial numbers of its identities, for revoking them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serials: Vec<Serials>,
    /// Internal: the same for its workloads' certificates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workload_serials: Vec<Serials>,
    /// Internal: the stage of GridCA `workloads` that all of its workloads have reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_report: Option<WorkloadReport>,
    /// Internal: what the site last said that its workloads will run once their rollout windows have opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaiting_window: Option<AwaitingWindow>,
    /// Internal: when this record was restored from a backup. The site may have certificates from before then whose
    /// serial numbers are lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Timestamp>,
    /// Internal: true if a CRL has shown that the site was revoked before then. That CRL lists those certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked_before_restore: Option<bool>,
    /// Internal: when the site first showed that its CRLs list nothing that the hub's lack. It is set again after a
    /// restore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crls_compared_at: Option<Timestamp>,
    /// Internal: the GridCAs whose CAs the site refuses, because it has moved past them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hub_behind: Vec<String>,
}

/// Certificates of one site from one CA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Serials {
    /// The fingerprint of the CA.
    pub issuer_sha256: String,
    /// The first serial number, in hex. Absent for certificates whose numbers are not on record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<String>,
    /// How many numbers in a row, of which some may not have been used.
    pub count: u16,
    /// When the last of them has expired.
    pub not_after: Timestamp,
    /// True if the site was revoked, and has enrolled again since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<bool>,
}

/// A stage that a site has reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    /// When that stage began.
    pub stage_since: Timestamp,
    /// When the site said so.
    pub at: Timestamp,
}

/// What waits for nothing but a rollout window or a routine renewal on a site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwaitingWindow {
    /// The SHA-256 of the CA bundle that the consumers of its identity will run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle_sha256: Option<String>,
    /// When the stage of GridCA `workloads` began that its workloads will reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_stage_since: Option<Timestamp>,
}

/// Whether a site may renew.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum SiteState {
    #[default]
    Active,
    Frozen,
    Revoked,
}

/// What a site's workloads run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SiteReport {
    /// The SHA-256 of their CA bundle.
    pub held_sha256: String,
    /// The fingerprint of the CA that issued their leaf. Empty while they move from one CA to another.
    pub issuer_sha256: String,
    /// When either last changed.
    pub at: Timestamp,
}

/// How a site stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SiteEnrollmentStatus {
    /// `Ready` is true while the site is active and its identity current. `RotationOnSchedule` shows one that is late to
    /// renew, `TrustCurrent` one that is behind or silent, and `RevocationPublished` whether a revoked one is on the CRLs.
    /// With `spec.lockOut`, `LockedOut` is true once the other sites have dropped its CAs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
    /// Until when a server that reads no CRL accepts a revoked certificate of the site. Absent if none does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_until: Option<Timestamp>,
}

/// It has no fields: the signer's chart configures the CA.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "GridCA",
    plural = "gridcas",
    namespaced,
    category = "gridtls",
    status = "GridCAStatus",
    doc = "Shows a CA of the hub, and takes the annotations that rotate it. The signer makes `grid` for identities, and `workloads` if it issues workload certificates.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Stage","type":"string","jsonPath":".status.caRotation.stage"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.notAfter"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.caRotation.waitingFor"}"#,
    printcolumn = r#"{"name":"Next rotation","type":"string","priority":1,"jsonPath":".status.caRotation.nextRotationAt"}"#
)]
pub struct GridCASpec {}

/// The CA that signs, and how far its replacement has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GridCAStatus {
    /// `Ready` is true while the signer can sign and no CA is at fault, and `Progressing` during a rotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
    /// The SHA-256 fingerprint of the CA that signs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// When it expires, or a CA above it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// The CAs that the grid trusts, and the stage of their rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_rotation: Option<CaRotationStatus>,
}
