//! The command line.

use std::sync::Arc;

use clap::{ArgAction, Args};
use shared_api::GoDuration;
use shared_api::config::ConfigName;
use shared_api::windows::{Window, next_opening};

#[derive(Args, Clone, Debug)]
pub struct Flags {
    #[command(flatten)]
    pub(crate) config: ConfigName,

    /// The cluster's DNS domain
    #[arg(long, default_value = "cluster.local")]
    pub(crate) cluster_domain: String,

    /// Whether workloads are found and moved onto new certificates
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub(crate) rollouts: bool,

    /// Whether the pods behind a certificate's Service, Ingresses and Gateways are checked by a TLS handshake
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub(crate) verify: bool,

    /// When restarts may begin, for an object that names no windows: a JSON list like `rollout.windows`
    #[arg(long, default_value = "[]", value_parser = parse_windows)]
    pub(crate) windows: Arc<[Window]>,

    /// Whether the gateways of GridSites are probed
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub(crate) peers: bool,

    /// How often each gateway is probed
    #[arg(long, default_value = "30s")]
    pub(crate) probe_interval: GoDuration,
}

fn parse_windows(text: &str) -> anyhow::Result<Arc<[Window]>> {
    let windows: Vec<Window> = serde_json::from_str(text)?;
    next_opening(&windows, jiff::Timestamp::now())?;
    Ok(windows.into())
}
