//! What the controllers report on a TelemetryTLS.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Condition;
use crate::verification::VerificationStatus;
use crate::workloads::{CertificateStatus, WorkloadsStatus};

/// How the certificates, the bundle and their consumers stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TelemetryTLSStatus {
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
    /// Who issues: `builtIn`, `provided`, `grid`, `shared/<namespace>/<name>`, or cert-manager's issuer as `<kind>/<name>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// The CAs in the bundle, and how far their replacement has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_rotation: Option<CaRotationStatus>,
    /// While the shared CA that the object uses, or the hub's, is being replaced: whether its consumers have kept up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_ca: Option<Box<StageReport>>,
    /// The CAs that the owner of the shared CA, or the hub, last offered the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Box<OfferStatus>>,
    /// For an object with `sharedWith`: how many objects use its CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<i32>,
    /// How many other namespaces take a copy of the bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle_copies: Option<i32>,
    /// The entries' Secrets that are someone else's, each as `Secret <namespace>/<name>`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_secrets: Vec<String>,
    /// Whether the webhooks, CRDs and APIServices that name the object have its bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub injection: Option<Box<StageReport>>,
    /// The Secrets and bundles that the object no longer asks for, and that are kept because they are in use. Nothing
    /// renews them. At most 10 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<OrphanStatus>,
    /// The certificate in each Secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<CertificateStatus>,
    /// When the first of them expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earliest_expiry: Option<Timestamp>,
    /// What the workloads that use the Secrets and the bundle run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workloads: Option<WorkloadsStatus>,
    /// For how many of their pods that was seen in a handshake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verification: Option<VerificationStatus>,
}

/// The CAs that an object was offered. An owner that has lost its CAs trusts only those that its users list here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OfferStatus {
    /// Who offered them: `TelemetryTLS <namespace>/<name>`, or `the hub`.
    pub from: String,
    /// When the stage that they were in began.
    pub since: Timestamp,
    /// Their SHA-256 fingerprints.
    pub sha256: Vec<String>,
}

/// A Secret or ConfigMap that is kept only because it is in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrphanStatus {
    /// The Secret or ConfigMap, as `<kind> <namespace>/<name>`.
    pub name: String,
    /// Who uses it.
    pub used_by: String,
}

impl OrphanStatus {
    /// What to do about an orphan that is in use.
    pub const FIX: &str = "Bring back the object, the entry or the namespace's label that asked for it, or name it in the secretName of another entry. It can also go once its users have moved off it.";
}

impl fmt::Display for OrphanStatus {
    /// One sentence, for a condition or an Event.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, used_by } = self;
        write!(
            f,
            "{name} is kept for {used_by}, but no object asks for it, so nothing renews it."
        )
    }
}

/// What a stage of a CA rotation waits for, other than the object's own pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageReport {
    /// Internal: stands for the CAs and the stage that this is about.
    pub digest: String,
    /// Since when all have caught up. Absent until they have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Those that have not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// True if all of those wait only for a rollout window or a routine renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaiting_window: Option<bool>,
    /// While the object moves to a shared CA or the hub's: since when all its consumers have trusted that CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusted_since: Option<Timestamp>,
    /// While the object moves to a shared CA or the hub's: since when all its consumers have run leaves of that CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reissued_since: Option<Timestamp>,
    /// True if a stage of that move was ended while some were late.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced: Option<bool>,
}

impl StageReport {
    /// The digest of a report on a bundle, from its fingerprints in order.
    pub fn digest_of<'a>(fingerprints: impl IntoIterator<Item = &'a str>) -> String {
        crate::names::digest(&String::from_iter(fingerprints))
    }
}

/// How far the replacement of a CA has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaRotationStatus {
    /// `Trusting`: the new CA is in every bundle, and the old one still signs. `Reissuing`: the new one signs, and the
    /// old one is still trusted. `Stable`: no rotation is under way.
    pub stage: CaStage,
    /// Whose stage it is, if that is the owner of the shared CA or the hub. It can be advanced or aborted only there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// When the stage began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Who or what the stage waits for. Absent once every consumer has caught up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// Since when it has waited. Absent while it waits only for a rollout window or a routine renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// When the stage will end. Present once every consumer has caught up, while the clients that gridtls can't see get
    /// their time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<Timestamp>,
    /// In `Trusting`: when a CA or a leaf is so near its expiry that it is replaced, even if consumers are late. Rollout
    /// windows give way before then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// Those whose handshakes may fail now, because a CA or a leaf was replaced without waiting for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_behind: Option<String>,
    /// True if another rotation was asked for, and will follow this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued: Option<bool>,
    /// After an abort: no rotation starts before this time, unless it is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<Timestamp>,
    /// When the CA that signs expires, or one above it if that is sooner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// When the next rotation starts by itself. Absent during one, and for a CA that gridtls doesn't replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_rotation_at: Option<Timestamp>,
    /// During a rotation: when the CA that signs was or will be due for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    /// Present if nobody asked for this rotation. Until this time, routine renewals bring the stage to the workloads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unhurried_until: Option<Timestamp>,
    /// True after an abort in `Reissuing`: the old CA signs again, and the new one is on its way out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aborted: Option<bool>,
    /// The SHA-256 fingerprint of each CA in the bundle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trusted_sha256: Vec<String>,
}

impl CaRotationStatus {
    /// Whether `Trusting` waits only for `minOverlap` to pass.
    pub fn is_next_trusted(&self) -> bool {
        self.stage == CaStage::Trusting && self.waiting_for.is_none()
    }
}

/// A stage of a CA rotation.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum CaStage {
    #[default]
    Stable,
    Trusting,
    Reissuing,
}

impl fmt::Display for CaRotationStatus {
    /// One sentence, for a condition.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = self.stage;
        let rotation = match (self.aborted, self.unhurried_until) {
            (Some(_), _) => "aborted CA rotation",
            (None, Some(_)) => "scheduled CA rotation",
            (None, None) => "CA rotation",
        };
        let is_planned = self.unhurried_until.is_some() && self.waiting_since.is_none();
        match (&self.waiting_for, self.ends_at) {
            (Some(late), _) if is_planned => write!(
                f,
                "Stage {stage} of the {rotation} is in no hurry, and waits for {late}."
            ),
            (Some(late), _) => write!(f, "Stage {stage} of the {rotation} waits for {late}."),
            (None, Some(end)) => write!(f, "Stage {stage} of the {rotation} ends at {end}."),
            (None, None) => write!(f, "The {rotation} is in stage {stage}."),
        }
    }
}
