//! Which workloads run outdated certificates, and what to do next about each. There is no I/O, and time is an argument.
//!
//! - A [`Source`] is a Secret or ConfigMap of the object that is being reconciled. Its *parts* are its leaf, its CA
//!   bundle and each of its other keys.
//! - A [`Consumer`] is a workload with those of its [`Pod`]s that use a source. [`parse`] reads both from API objects.
//! - A pod is *stale* if it started before the last change of a part that it uses.
//! - A pod that an [`Endpoint`]'s Service selects is also probed. What it is seen to serve overrules its age.
//! - An [`Unmounted`] consumer has no such pod. It is one of the [`referrers`], or is named in the spec.
//!
//! One reconcile takes three steps:
//!
//! 1. [`record`] compares the sources with `status.workloads.material`, and notes when each part changed.
//! 2. [`plan`] takes a [`Snapshot`], and returns the [`Action`]s to take and the new status.
//! 3. The caller takes the actions, passes those that failed to [`Plan::undo`], and writes [`Plan::condition`].
//!    It makes each of [`Plan::probes`] at its time, and keeps a [`ProbeRecord`] of it for the next plan.
//!
//! While many workloads wait, most plans are of a [`Batch`] of them.

mod action;
mod batch;
mod checker;
mod condition;
mod digests;
mod members;
mod migrations;
mod model;
mod node_cache;
pub mod parse;
mod part;
mod plan;
mod planner;
mod policy;
mod records;
pub mod referrers;
mod revisions;
mod revocation;
mod snapshot;
mod source;
mod state;
#[cfg(test)]
mod tests;
mod unmounted;
mod verify;
mod window;

pub use action::{Action, Operation, ReloadedPod};
pub use batch::Batch;
pub use condition::TOO_MANY_REQUESTS;
pub use model::{Annotated, Consumer, Members, Name, Network, Owner, Pod, Strategy, Use, Workload};
pub use plan::Plan;
pub use planner::plan;
pub use revisions::record;
pub use snapshot::{CaStage, ForeignSource, Snapshot, Verification};
pub use source::{Content, ContentState, OtherKey, Source};
pub use unmounted::{Check, Late, Unmounted};
pub use verify::{Address, Endpoint, ProbeRecord, ProbeRecords, ProbeRequest, Served, Service};
pub use window::Deadline;
