//! Keeps the Secrets and bundles of TelemetryTLS, and the certificate of IngressTLS.

mod cert_manager;
mod ingress;
mod telemetry;
mod watch;
mod write;

use clap::{ArgAction, Args};
use scaffold::Context;

pub use telemetry::stages::gate;

/// How many objects of one kind are worked on at once.
const WORKERS: usize = 8;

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
pub async fn run(ctx: Context, flags: Flags) -> anyhow::Result<()> {
    let watches = watch::Watches::start(&ctx, &flags).await;
    tokio::try_join!(
        telemetry::run(&ctx, &flags, &watches),
        ingress::run(&ctx, &watches)
    )
    .map(drop)
}
