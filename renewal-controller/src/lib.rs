//! Replaces the site's identity before it expires, and follows the CAs that the grid trusts.

mod act;
mod context;
mod controller;
mod decide;
mod observe;
mod outcome;
mod workloads;

pub use controller::run;
