//! TelemetryTLS: a CA, leaves, a bundle and an auth key for each object.
//!
//! A reconcile reads a snapshot in `observe`, turns that into writes and conditions in `decide`, and makes the writes.
//! It repeats that until there is nothing to write. Start with `decide.rs`. The `trust` crate explains the stages of a
//! CA rotation, and `trust::group` the owner and the members of a shared CA.
//!
//! An entry is one item of `spec.certificates`. A child is a Secret, ConfigMap or Certificate that is written for an
//! object, and its owner annotation names that object. An orphan is a child that its object no longer asks for, or
//! whose object is deleted. A predecessor is a deleted object whose Secrets this one has taken over, as after a rename.

mod adoption;
mod allowance;
pub mod asked_for;
mod auth_key;
mod bundle;
mod ca;
mod controller;
mod decide;
mod leaf;
mod needs;
mod observe;
mod orphans;
mod other_owner;
pub(crate) mod predecessors;
mod references;
mod rsa_keys;
mod snapshot;
pub mod spec;
mod status;
mod stored;
mod targets;
#[cfg(test)]
mod tests;
pub mod triggers;

pub use controller::run;
pub use decide::{Plan, decide};
pub use observe::observe;
pub use snapshot::Snapshot;
