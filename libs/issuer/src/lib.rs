//! Where the CAs and the leaves of a TelemetryTLS come from.
//!
//! [`of`] turns `spec.issuer` into an [`Issuer`], and is the only place that asks which one it is. Each issuer is one
//! module. A controller first plans its writes with the [`Issuer`], and only then awaits a [`Signer`]. So no leaf is
//! signed unless it is to be written. An entry is one item of `spec.certificates`.

mod algorithm;
mod built_in;
pub mod cert_manager;
mod entry;
pub mod grants;
pub mod grid;
mod issuer;
mod no_ca;
mod offer;
mod own_ca;
pub mod policy;
mod provided;
pub mod references;
mod request;
mod shared;
mod signer;

use shared_api::telemetry::{Leaf, TelemetryTLS};

pub use algorithm::key_algorithm;
pub use built_in::generate_ca;
pub use issuer::{Found, Issuer, Wanted};
pub use offer::{Crl, Hub, Offer};
pub use own_ca::read_ca;
pub use request::{HubError, HubSigner, Request};
pub use signer::{SignError, Signer};

/// The object's issuer. The API server allows it no more than one.
pub fn of(object: &TelemetryTLS) -> Box<dyn Issuer + '_> {
    let Some(spec) = &object.spec.issuer else {
        return match object.spec.certificates.is_empty() && object.spec.shared_with.is_none() {
            true => Box::new(no_ca::NoCa),
            false => Box::new(built_in::BuiltIn(Default::default())),
        };
    };
    let built_in = spec.built_in.as_ref();
    if let Some(spec) = &spec.cert_manager {
        Box::new(cert_manager::CertManager(spec))
    } else if let Some(spec) = &spec.provided {
        Box::new(provided::Provided(spec))
    } else if let Some(owner) = &spec.shared {
        Box::new(shared::Shared(owner))
    } else if spec.grid.is_some() {
        Box::new(grid::Grid)
    } else if let Some(secret) = built_in.and_then(|it| it.ca_secret_ref.as_ref()) {
        Box::new(own_ca::OwnCa(&secret.name))
    } else {
        Box::new(built_in::BuiltIn(built_in.cloned().unwrap_or_default()))
    }
}

/// The object's certificates, in the order of its spec, each with the names that its issuer gives it.
pub fn leaves(object: &TelemetryTLS, cluster_domain: &str) -> Vec<Leaf> {
    let issuer = of(object);
    let entries = object.spec.certificates.iter();
    entries
        .map(|it| entry::leaf(object, it, cluster_domain, |own| issuer.names(it, own)))
        .collect()
}
