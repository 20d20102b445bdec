//! The few fields of a pod or workload that a rollout needs.

mod metadata;
mod pod;
mod pod_spec;
mod status;
mod usage;
mod workload;

pub use self::metadata::controller;
pub use self::pod::pod;
pub use self::usage::{Usage, usage};
pub use self::workload::workload;
