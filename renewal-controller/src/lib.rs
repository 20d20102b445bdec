//! Replaces the site's identity before it expires, and follows the CAs that the grid trusts.

mod act;
mod context;
mod controller;
mod decide;
mod grid_ca;
mod observe;
mod outcome;
mod trust_check;
pub mod workloads;

pub use controller::run;
