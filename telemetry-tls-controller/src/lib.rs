//! Reconciles the Secrets and bundles of each TelemetryTLS, and the certificate of each IngressTLS.

mod caches;
pub mod children;
pub mod cleanup;
pub mod cluster;
mod conflicts;
mod hub;
pub mod index;
mod ingress;
mod new_leaf;
mod owned;
mod queue;
pub mod telemetry;
pub mod trim;
pub mod write;

use std::sync::Arc;

use clap::{ArgAction, Args};
use operator::Manager;

#[derive(Args, Clone, Debug)]
pub struct Flags {
    /// The cluster's DNS domain
    #[arg(long, default_value = "cluster.local")]
    cluster_domain: String,

    /// Whether IngressTLS objects are served
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    ingress: bool,
}

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, flags: Flags) -> anyhow::Result<()> {
    let caches =
        Arc::new(caches::Caches::start(manager, flags.ingress, flags.cluster_domain).await);
    tokio::join!(
        telemetry::run(caches.clone()),
        ingress::run(caches.clone()),
        cleanup::run(caches),
    );
    Ok(())
}
