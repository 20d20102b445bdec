//! Validates certificates, annotates what is due, rolls workloads onto new ones, and probes peers. It writes no Secret.

mod act;
mod consumers;
mod decide;
mod observe;
mod peers;
mod watch;

use clap::{ArgAction, Args};
use scaffold::{ConfigName, Context};
use shared_api::GoDuration;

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

    /// Whether the gateways of GridSites are probed
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    peers: bool,

    /// How often each gateway is probed
    #[arg(long, default_value = "30s")]
    probe_interval: GoDuration,
}

/// Runs for as long as this replica leads.
pub async fn run(ctx: Context, flags: Flags) -> anyhow::Result<()> {
    anyhow::ensure!(
        flags.probe_interval >= GoDuration::from_secs(1),
        "--probe-interval must be at least 1s"
    );
    act::run(&ctx, &flags, &watch::Watches::start(&ctx, &flags).await).await
}
