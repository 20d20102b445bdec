//! Turns every controller's conditions into one answer. It writes only status, and can read no Secret.

mod controller;
mod decide;
mod leases;
mod observe;

pub use controller::run;
