//! TelemetryTLS: a CA, leaves, a bundle and an auth key for each object.

mod adoption;
pub mod asked_for;
mod auth_key;
mod bundle;
mod ca_secret;
mod certificate;
mod controller;
mod decide;
pub mod gate;
pub mod hub;
mod leaves;
mod new_leaf;
mod observe;
mod offers;
mod orphans;
mod predecessors;
mod references;
mod renewal;
mod rsa_keys;
mod sharing;
pub mod spec;
mod stages;
#[cfg(test)]
mod tests;

pub use controller::run;
pub use new_leaf::NewLeaf;
