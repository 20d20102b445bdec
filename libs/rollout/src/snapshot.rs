//! The input of a plan.

use std::collections::BTreeMap;

use jiff::Timestamp;
use shared_api::windows::Window;
use shared_api::workloads::{MaterialRecord, Rollout, WorkloadsStatus};

use crate::model::{Consumer, Name};
use crate::source::Source;
use crate::unmounted::Unmounted;
use crate::verify::{Endpoint, ProbeRecords};

/// One object's sources, their consumers, and its existing status.
pub struct Snapshot<'a> {
    pub rollout: &'a Rollout,
    /// The namespace that an override means if it names none.
    pub default_namespace: &'a str,
    pub sources: &'a [Source],
    /// Their records, as [`crate::record`] has just brought them up to date.
    pub material: Vec<MaterialRecord>,
    pub foreign_sources: BTreeMap<Name, ForeignSource>,
    pub consumers: &'a [Consumer],
    pub unmounted: &'a [Unmounted],
    /// The existing status.
    pub existing: &'a WorkloadsStatus,
    /// The digests of what the consumers are to run, as far as they are known.
    pub bundle_sha256: Option<String>,
    pub leaf_sha256: Option<String>,
    /// When this controller began. It gives every object a moment to record what changed while it was away.
    pub started: Timestamp,
    /// The object's windows, or else the chart's.
    pub windows: &'a [Window],
    pub ca_stage: Option<CaStage>,
    /// In a scheduled CA rotation and after it: until when a new bundle may wait for a pod's next leaf.
    pub unhurried_until: Option<Timestamp>,
    /// Absent if verification is off.
    pub verification: Option<Verification<'a>>,
}

/// The entries that have a Service, and the probes of their pods so far.
#[derive(Clone, Copy)]
pub struct Verification<'a> {
    pub endpoints: &'a [Endpoint],
    pub records: &'a ProbeRecords,
}

/// A stage of a CA rotation that is under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CaStage {
    pub since: Timestamp,
    /// When it ends even if consumers are late, because an expiry is near.
    pub deadline: Option<Timestamp>,
}

/// A source of another object, which the same pods also use.
#[derive(Clone, Debug)]
pub struct ForeignSource {
    pub record: MaterialRecord,
    /// That object's `spec.rollout`.
    pub rollout: Rollout,
    /// The namespace that one of its overrides means if it names none.
    pub default_namespace: String,
}
