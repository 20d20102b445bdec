//! The report of what the consumers were seen to serve.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workloads::Policy;

/// How many consuming pods were checked by a handshake, and how many could not be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VerificationStatus {
    /// The pods that were seen to serve the present certificate. If they ask for a client certificate, they were seen
    /// to trust the present CAs too.
    pub verified: i32,
    /// The pods that were seen to serve an older certificate, or to trust an older bundle.
    pub stale: i32,
    /// The pods whose material is inferred, wholly or in part, from their age and annotations.
    pub inferred: i32,
    /// Why they are inferred.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<InferredPods>,
    /// The same for each consumer. Those that are stale come first, and at most 20 are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub consumers: Vec<ConsumerStatus>,
    /// How many more consumers there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_consumers: Option<i32>,
}

/// One workload or other object that uses the certificates or the bundle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerStatus {
    /// The consumer, as `<kind> <namespace>/<name>`.
    pub workload: String,
    /// `Stale` if it has older material. `Verified` if all of it was seen to have the present one. Else `Inferred`.
    pub state: ConsumerState,
    /// Why it is stale, in a few words, or the reason that it is inferred for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// False if it uses only the CAs.
    pub has_certificate: bool,
    /// The policy that brings it a new certificate.
    pub policy: Policy,
    /// The policy that brings it a new CA.
    pub on_trust_change: Policy,
    /// For a consumer that gridtls never restarts: what a stage waits for. Absent if nothing waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

/// What shows that a consumer is current: a TLS handshake, its `caBundle`, or Prometheus Operator's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Evidence {
    Handshake,
    CaBundle,
    OperatorCopy,
}

/// What is known of a workload's material. The worst comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
pub enum ConsumerState {
    Stale,
    Inferred,
    Verified,
}

/// The pods that are inferred for one reason.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InferredPods {
    /// The reason, such as `NoAnswer`.
    pub reason: String,
    /// How many pods it holds for.
    pub pods: i32,
    /// The first of them, as `<namespace>/<name>`.
    pub example: String,
}

/// What a workload's pods were last seen to serve from one Secret. It outlasts a restart of the controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServedRecord {
    /// A digest of the workload's name and the Secret's.
    pub id: String,
    /// A digest of each leaf.
    pub leaves: Vec<String>,
    /// When the newest pod that has served one was created. A stage waits longer for the pods up to then.
    pub newest_pod: Timestamp,
}

/// A workload whose pods were seen to run older material. It outlasts a restart of the controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaleRecord {
    /// The workload, as `<kind> <namespace>/<name>`.
    pub workload: String,
    /// When the first of them was seen.
    pub since: Timestamp,
    /// A digest for each such pod. Empty while a restart has replaced them, and the new ones are not probed yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// What was seen.
    pub seen: Staleness,
    /// When the workload is due to be restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_at: Option<Timestamp>,
    /// Present once it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<StaleRestart>,
}

/// How a pod is behind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Staleness {
    /// The Secret that it uses, as `Secret <namespace>/<name>`.
    pub source: String,
    /// The pod, what it serves or trusts, and what it should.
    pub message: String,
    /// Whether it may not have the present CAs. If so, `minOverlap` starts over once it has moved.
    pub lacks_ca: bool,
    /// When the older certificate that it serves expires. Absent if it serves the present one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// When that certificate has a tenth of its life left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urgent_at: Option<Timestamp>,
}

/// The restart of a workload whose pods were seen to be stale.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StaleRestart {
    /// A digest of the material that it is for.
    pub material: String,
    /// A digest for each pod that the workload had before.
    pub pods: Vec<String>,
    /// Whether a new pod is stale too, so that there will be no other restart.
    pub failed: bool,
}
