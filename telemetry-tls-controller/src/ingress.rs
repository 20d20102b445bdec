//! IngressTLS: a wildcard certificate that is issued here and delivered to a guest cluster.

mod act;
mod decide;
mod guest;
mod kubeconfig;
mod observe;

pub use act::run;
