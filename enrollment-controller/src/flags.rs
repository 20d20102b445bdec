//! The command line.

use clap::{ArgAction, Args};
use shared_api::config::ConfigFlags;
use shared_api::grid::{DEFAULT_TRUST_DOMAIN, PeerTrustMode};

#[derive(Args, Clone, Debug)]
pub struct Flags {
    #[command(flatten)]
    pub(crate) config: ConfigFlags,

    /// Whether to create GridNetwork `grid` when the cluster is a site and has none
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub(crate) create_grid_network: bool,

    /// The trust domain of that GridNetwork
    #[arg(long, default_value = DEFAULT_TRUST_DOMAIN)]
    pub(crate) trust_domain: String,

    /// How that GridNetwork trusts its peers: spiffe or pin
    #[arg(long, default_value = "spiffe")]
    pub(crate) peer_trust: PeerTrustMode,
}
