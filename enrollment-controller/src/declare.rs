//! The GridNetwork and own GridSite that nobody declared.

pub mod controller;

use k8s_openapi::api::core::v1::Secret;
use shared_api::config::OperatorConfig;
use shared_api::grid::{DEFAULT_NETWORK, GridNetwork, GridNetworkSpec, GridSite, GridSiteSpec};
use tls_secrets::{Owner, TlsSecret};

use crate::Flags;

/// The GridNetwork to make for a cluster that has none. A refused config gets one too, or nothing could say why.
pub fn network(
    flags: &Flags,
    config: &Result<OperatorConfig, String>,
    identity: Option<&Secret>,
) -> Option<GridNetwork> {
    let mut network = GridNetwork::new(DEFAULT_NETWORK, GridNetworkSpec::default());
    Owner::of(&network).claim(&mut network);
    apply(flags, &mut network);
    if config.as_ref().is_ok_and(|config| config.site.is_none()) {
        network.spec.trust_domain = site_of(identity)?.trust_domain;
    }
    flags.create_grid_network.then_some(network)
}

/// A GridNetwork that we made, with the chart's values applied, if it has others.
pub fn corrected(
    flags: &Flags,
    config: &Result<OperatorConfig, String>,
    existing: &GridNetwork,
) -> Option<GridNetwork> {
    let mut network = existing.clone();
    apply(flags, &mut network);
    let names_site = config.as_ref().is_ok_and(|config| config.site.is_some());
    (flags.create_grid_network
        && names_site
        && Owner::of(existing).owns(existing)
        && network.spec != existing.spec)
        .then_some(network)
}

/// The GridSite of the site that the identity names.
pub fn own_site(network: &GridNetwork, identity: Option<&Secret>) -> Option<GridSite> {
    let mut site = GridSite::new(&site_of(identity)?.name, GridSiteSpec::default());
    Owner::of(network).claim(&mut site);
    Some(site)
}

fn apply(flags: &Flags, network: &mut GridNetwork) {
    network.spec.trust_domain.clone_from(&flags.trust_domain);
    network.spec.peer_trust.mode = flags.peer_trust;
}

fn site_of(identity: Option<&Secret>) -> Option<pki::Site> {
    pki::Site::of(
        &identity
            .filter(|secret| !secret.is_placeholder())?
            .leaf()
            .ok()?,
    )
}
