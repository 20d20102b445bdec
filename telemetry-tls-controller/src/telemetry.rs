//! TelemetryTLS: a CA, leaves, a bundle and an auth key for each object.
//!
//! A reconcile reads a snapshot in `observe`, turns that into writes and conditions in `decide`, and makes the writes.
//! It repeats that until there is nothing to write. Start with `decide.rs`.

mod adoption;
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
mod predecessors;
mod references;
mod rsa_keys;
mod snapshot;
pub mod spec;
mod status;
mod stored;
#[cfg(test)]
mod tests;
pub mod triggers;

pub use controller::run;
pub use decide::{Plan, decide};
pub use observe::observe;
pub use snapshot::Snapshot;
