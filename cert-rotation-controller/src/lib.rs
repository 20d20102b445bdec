//! Validates certificates, annotates what is due, rolls workloads onto new ones, and probes peers. It writes no Secret.

mod ca_bundles;
mod caches;
mod consumers;
mod controller;
pub mod decide;
mod declared;
mod flags;
mod metrics;
pub mod observe;
mod peers;
mod prober;
mod referrers;
mod roll;
mod rollouts;
mod tls_assets;
pub mod trim;
mod verifier;

use std::sync::Arc;

use operator::Manager;
use shared_api::GoDuration;

pub use crate::flags::Flags;

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, flags: Flags) -> anyhow::Result<()> {
    anyhow::ensure!(
        flags.probe_interval >= GoDuration::from_secs(1),
        "--probe-interval must be at least 1s"
    );
    let caches = Arc::new(caches::Caches::start(manager, &flags).await);
    let (credentials, for_peers) = tokio::sync::watch::channel(peers::Identity::NotOurs);
    tokio::join!(
        controller::identity::run(caches.clone(), credentials),
        controller::telemetry::run(caches.clone(), flags.cluster_domain),
        controller::ingress::run(caches.clone()),
        peers::run(caches, for_peers, flags.probe_interval.get()),
    );
    Ok(())
}
