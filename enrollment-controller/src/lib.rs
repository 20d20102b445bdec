//! Gets a site its first identity.
//!
//! A site is often a cluster that nobody can reach, and an invite works once. So each reconcile takes one step, and starts
//! from what the pending Secret holds.

mod act;
mod caches;
mod controller;
mod decide;
mod declare;
mod inputs;
mod observe;
mod outcome;
mod pending;
mod placeholder;

use std::sync::Arc;

use clap::{ArgAction, Args};
use operator::Manager;
use shared_api::config::ConfigFlags;
use shared_api::grid::{DEFAULT_TRUST_DOMAIN, PeerTrustMode};

#[derive(Args, Clone, Debug)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,

    /// Whether to create GridNetwork `grid` when the cluster is a site and has none
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    create_grid_network: bool,

    /// The trust domain of that GridNetwork
    #[arg(long, default_value = DEFAULT_TRUST_DOMAIN)]
    trust_domain: String,

    /// How that GridNetwork trusts its peers: spiffe or pin
    #[arg(long, default_value = "spiffe")]
    peer_trust: PeerTrustMode,
}

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, flags: Flags) -> anyhow::Result<()> {
    if let Some(warning) = flags.config.warning() {
        tracing::warn!("{warning}");
    }
    let caches = Arc::new(caches::Caches::start(manager, flags).await);
    tokio::join!(
        controller::run(caches.clone()),
        declare::controller::run(caches)
    );
    Ok(())
}
