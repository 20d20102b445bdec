//! Turns every controller's conditions into one answer. It writes only status, and can read no Secret.

mod controller;
pub mod decide;
pub mod leases;
pub mod observe;
pub mod view;

pub use controller::run;
