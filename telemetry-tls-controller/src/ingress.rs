//! IngressTLS: a wildcard certificate that is issued here and delivered to a guest cluster.

mod access;
mod act;
mod decide;
mod guest;
mod kubeconfig;
mod leftovers;
mod observe;
mod router;

pub use act::run;
