//! The kinds of a hub: SiteInvite, SiteEnrollment and GridCA.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::telemetry::CaRotationStatus;
use crate::{Condition, GoDuration};

/// The name of the GridCA.
pub const GRID_CA: &str = "grid";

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
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "an invite can't be edited: delete it and make another"},
    {
        "rule": "duration(self.lifetime) >= duration('1s') && duration(self.lifetime) <= duration('2160h')",
        "fieldPath": ".lifetime",
        "message": "lifetime must be from 1s to 2160h",
    },
]))]
pub struct SiteInviteSpec {
    /// How long the token can be used. At most `2160h`.
    pub lifetime: GoDuration,
    /// Lets the site enroll although its name is enrolled, frozen or revoked. Its earlier identity can't renew again.
    pub replace: bool,
}

impl Default for SiteInviteSpec {
    fn default() -> Self {
        Self {
            lifetime: GoDuration::from_hours(24),
            replace: false,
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
    doc = "The signer's record of the site of this name. Set `spec.state` to `Revoked` to stop its renewals.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".spec.state"}"#,
    printcolumn = r#"{"name":"On schedule","type":"string","jsonPath":".status.conditions[?(@.type==\"RotationOnSchedule\")].status"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.notAfter"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SiteEnrollmentSpec {
    /// Only an `Active` site renews. The signer sets `Frozen` when a copy of an old key is in use. You set `Revoked`.
    pub state: SiteState,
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
    /// The fingerprint of the CA that issued their leaf.
    pub issuer_sha256: String,
    /// When either last changed.
    pub at: Timestamp,
}

/// How a site stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteEnrollmentStatus {
    /// `Ready` is true while the site is active and its identity current. `RotationOnSchedule` shows one that is late.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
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
    doc = "Shows the grid's CA, and takes the annotations that rotate it. The signer makes one, called `grid`.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Stage","type":"string","jsonPath":".status.caRotation.stage"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.notAfter"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.caRotation.waitingFor"}"#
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
