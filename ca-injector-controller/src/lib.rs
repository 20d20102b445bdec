//! Keeps `caBundle` on the webhook configurations, CRDs and APIServices that name a TelemetryTLS. It can read no Secret.

mod controller;
mod decide;
mod kinds;
mod targets;
mod view;

pub use controller::run;
