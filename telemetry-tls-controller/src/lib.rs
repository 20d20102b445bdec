//! Keeps the Secrets and bundles of TelemetryTLS, and the certificate of IngressTLS.

mod caches;
mod children;
mod cleanup;
mod conflicts;
mod ingress;
mod owned;
mod queue;
mod telemetry;
mod write;

use std::sync::Arc;

use clap::{ArgAction, Args};
use operator::Manager;

pub use telemetry::gate::{gate, restart_overlap};

/// How many objects of one kind are reconciled at once.
const CONCURRENCY: u16 = 8;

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
