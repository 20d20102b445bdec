//! The rollout policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The variants are in order of strength. They have no doc comments, which would turn the schema's enum into a oneOf.
/// A way to move a workload onto new material.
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
    strum::EnumString,
)]
#[strum(ascii_case_insensitive)]
pub enum Policy {
    None,
    Reload,
    Restart,
    Evict,
}
