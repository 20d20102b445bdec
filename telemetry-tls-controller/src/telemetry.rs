//! TelemetryTLS: a CA, leaves, a bundle and an auth key for each object.

mod adoption;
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
mod references;
mod renewal;
mod rsa_keys;
mod sharing;
mod spec;
mod stages;
#[cfg(test)]
mod tests;

pub use controller::run;
pub use new_leaf::NewLeaf;
