//! IngressTLS: a wildcard certificate that is issued here and delivered to a guest cluster.

mod access;
mod controller;
mod decide;
mod guest;
mod kubeconfig;
pub mod late_secrets;
mod leftovers;
mod observe;
mod router;
mod sync_task;

pub use controller::run;
