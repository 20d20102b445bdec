//! Conditions as they are stored, and as a controller decides them.

use compact_str::CompactString;
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::reasons::Reason;

/// One aspect of an object's state. Each is written by one controller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub type_: CompactString,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// The cause, as one word for programs.
    #[schemars(with = "String")]
    pub reason: CompactString,
    /// The cause and the fix, for people.
    #[serde(default)]
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Timestamp,
    /// The `metadata.generation` that it was worked out for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// The condition of that type, if the list has it.
    pub fn find(conditions: &[Self], type_: ConditionType) -> Option<&Self> {
        conditions
            .iter()
            .find(|condition| condition.type_ == type_.as_str())
    }

    /// Whether its status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    /// Whether its status is `False`.
    pub fn is_false(&self) -> bool {
        self.status == ConditionStatus::False
    }

    /// Whether it gives that reason.
    pub fn is_because(&self, reason: impl Reason) -> bool {
        self.reason == reason.as_str()
    }

    /// The schema of a `conditions` field: keyed by type, so that each field manager owns only its own entries.
    pub fn list_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Vec::<Self>::json_schema(generator);
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), ["type"].into());
        schema
    }
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// Every condition that gridtls writes. [`crate::ownership`] says who writes which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
pub enum ConditionType {
    Accepted,
    ResolvedRefs,
    Enrolled,
    IdentityValid,
    RotationOnSchedule,
    Issued,
    BundlePublished,
    Delivered,
    CaInjected,
    CertificatesValid,
    WorkloadsCurrent,
    Connected,
    Ready,
    Available,
    Progressing,
    Degraded,
    WorkloadsReady,
    #[strum(serialize = "AWSManagedDNSAvailable")]
    AwsManagedDnsAvailable,
    HostedClusterAvailable,
    HostedClusterDegraded,
    Redeemed,
    TrustCurrent,
    RevocationPublished,
    LockedOut,
}

impl ConditionType {
    /// The name in `type`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A condition before it is written: it has no time and no generation, so a pure function can return it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DesiredCondition {
    pub type_: ConditionType,
    pub status: ConditionStatus,
    pub reason: CompactString,
    pub message: String,
}

impl DesiredCondition {
    /// True, with the type as its reason.
    pub fn new_true(type_: ConditionType, message: impl Into<String>) -> Self {
        Self {
            type_,
            status: ConditionStatus::True,
            reason: type_.as_str().into(),
            message: message.into(),
        }
    }

    /// False. The message names the object, the cause and the fix.
    pub fn new_false(
        type_: ConditionType,
        reason: impl Reason,
        message: impl Into<String>,
    ) -> Self {
        Self::new(type_, ConditionStatus::False, reason, message)
    }

    /// Unknown.
    pub fn new_unknown(
        type_: ConditionType,
        reason: impl Reason,
        message: impl Into<String>,
    ) -> Self {
        Self::new(type_, ConditionStatus::Unknown, reason, message)
    }

    /// Any status with one of our reasons.
    pub fn new(
        type_: ConditionType,
        status: ConditionStatus,
        reason: impl Reason,
        message: impl Into<String>,
    ) -> Self {
        Self {
            type_,
            status,
            reason: reason.as_str().into(),
            message: message.into(),
        }
    }

    /// This one, beside those of `types` that are in `existing` for that generation.
    pub fn with_existing(
        self,
        existing: &[Condition],
        generation: Option<i64>,
        types: &[ConditionType],
    ) -> Vec<Self> {
        let kept = types.iter().filter_map(|type_| {
            let condition = Condition::find(existing, *type_)?;
            (condition.observed_generation == generation).then(|| Self::copied(*type_, condition))
        });
        kept.chain([self]).collect()
    }

    /// What another condition says, under this type.
    pub fn copied(type_: ConditionType, from: &Condition) -> Self {
        Self {
            type_,
            status: from.status,
            reason: from.reason.clone(),
            message: from.message.clone(),
        }
    }
}
