//! TelemetryTLS: a CA, leaves, a bundle and an auth key for each object.

mod act;
mod bundle;
mod ca_secret;
mod decide;
mod leaves;
mod observe;
pub mod stages;
#[cfg(test)]
mod tests;

pub use act::run;
