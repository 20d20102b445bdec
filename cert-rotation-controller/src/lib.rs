//! Validates certificates, annotates what is due, rolls workloads onto new ones, and probes peers. It writes no Secret.

mod caches;
mod consumers;
mod controller;
pub mod decide;
mod metrics;
pub mod observe;
mod peers;
mod prober;
mod rollouts;
mod verifier;

use std::sync::Arc;

use clap::{ArgAction, Args};
use operator::Manager;
use shared_api::GoDuration;
use shared_api::config::ConfigName;
use shared_api::windows::{Window, next_opening};

#[derive(Args, Clone, Debug)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigName,

    /// The cluster's DNS domain
    #[arg(long, default_value = "cluster.local")]
    cluster_domain: String,

    /// Whether workloads are found and moved onto new certificates
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    rollouts: bool,

    /// Whether the pods behind a certificate's Service are checked by a TLS handshake
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    verify: bool,

    /// When restarts may begin, for an object that names no windows: a JSON list like `rollout.windows`
    #[arg(long, default_value = "[]", value_parser = parse_windows)]
    windows: Arc<[Window]>,

    /// Whether the gateways of GridSites are probed
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    peers: bool,

    /// How often each gateway is probed
    #[arg(long, default_value = "30s")]
    probe_interval: GoDuration,
}

fn parse_windows(text: &str) -> anyhow::Result<Arc<[Window]>> {
    let windows: Vec<Window> = serde_json::from_str(text)?;
    next_opening(&windows, jiff::Timestamp::now())?;
    Ok(windows.into())
}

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
