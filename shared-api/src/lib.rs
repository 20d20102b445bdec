//! What the programs of gridtls agree on: the kinds, their conditions and reasons, labels, Secret keys and the
//! operator config. It does no I/O.

mod claim;
mod component;
mod condition;
pub mod config;
pub mod crds;
mod duration;
mod event;
pub mod grid;
pub mod hosted_cluster;
pub mod hub;
pub mod hub_offer;
pub mod ingress;
mod key_algorithm;
mod name;
pub mod names;
mod object;
pub mod ownership;
mod port;
pub mod reasons;
pub mod release;
pub mod shim;
pub mod status;
pub mod telemetry;
pub mod verification;
pub mod windows;
pub mod workloads;

pub use component::{Component, EnabledControllers};
pub use condition::{Condition, ConditionStatus, ConditionType, DesiredCondition};
pub use duration::{GoDuration, InvalidDuration, earliest_after, whole_second};
pub use event::Event;
pub use name::Name;
pub use object::{MetadataExt, SecretData, controller_of, new_secret};
pub use port::{Port, tcp_ports};
pub use reasons::Reason;

/// The default of `status.observedGeneration`, so that Flux doesn't take an object without status for ready.
fn unobserved() -> i64 {
    -1
}
