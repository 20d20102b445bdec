//! Deletes the orphans of TelemetryTLS objects: the Secrets, bundles and Certificates that no object asks for.
//!
//! An orphan goes once nothing uses it. The CA of a deleted object goes last, `minOverlap` after its last use. Nothing
//! else deletes them, since they have no owner reference. What must survive a restart is in their annotations.

mod act;
mod controller;
pub mod decide;
mod kinds;
mod known;
mod metrics;
pub mod observe;
#[cfg(test)]
mod tests;
mod users;

pub use controller::run;
