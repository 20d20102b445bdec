//! TelemetryTLS: a CA, leaves, a bundle and an auth key for each object.

mod auth_key;
mod bundle;
mod ca_secret;
mod certificate;
mod controller;
mod decide;
mod leaves;
mod new_leaf;
mod observe;
mod spec;
pub mod stages;
#[cfg(test)]
mod tests;

pub use controller::run;
pub use new_leaf::NewLeaf;
