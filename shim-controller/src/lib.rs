//! Keeps a TelemetryTLS for each Service, Ingress and Gateway that has `gridtls.dev/issuer`. It can read no Secret.

mod controller;
mod decide;
mod kinds;

pub use controller::run;
