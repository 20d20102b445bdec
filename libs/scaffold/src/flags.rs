//! The flags that several binaries share.

use std::net::SocketAddr;

use clap::{Args, ValueEnum};
use k8s_openapi::api::core::v1::ConfigMap;
use shared_api::config::{DEFAULT_CONFIG_MAP, OperatorConfig, Refusal};
use tracing::level_filters::LevelFilter;

/// For a binary with no flags of its own.
#[derive(Args, Clone, Debug)]
pub struct NoFlags {}

/// Where the operator config is.
#[derive(Args, Clone, Debug)]
pub struct ConfigName {
    /// The ConfigMap with the operator config
    #[arg(long, env = "GRID_OPERATOR_CONFIG", default_value = DEFAULT_CONFIG_MAP)]
    pub(crate) operator_config: String,
}

/// That, and what the config may say.
#[derive(Args, Clone, Debug)]
pub struct ConfigFlags {
    #[command(flatten)]
    pub name: ConfigName,

    /// The hosts that the config may name as its signer, separated by commas [default: any]
    #[arg(long, env = "GRID_SIGNER_HOSTS", value_delimiter = ',')]
    signer_hosts: Vec<String>,
}

impl ConfigFlags {
    /// Reads the config, and refuses a signer that these flags or the trust domain rule out.
    pub fn read(
        &self,
        config_map: Option<&ConfigMap>,
        trust_domain: &str,
    ) -> Result<OperatorConfig, Refusal> {
        OperatorConfig::read(config_map)?.confined(trust_domain, &self.hosts())
    }

    /// The message of a condition that tells of a refused config.
    pub fn explain(&self, refusal: &Refusal) -> String {
        format!(
            "ConfigMap {} is refused, at {refusal}. Edit it, or the chart's values.",
            self.name.operator_config
        )
    }

    /// For a controller that calls the signer: says at its start if any host will do.
    pub fn warn_if_unconfined(&self) {
        if self.hosts().is_empty() {
            tracing::warn!(
                "--signer-hosts is not set: whoever can edit the operator config chooses the signer"
            );
        }
    }

    fn hosts(&self) -> Vec<String> {
        self.signer_hosts
            .iter()
            .filter(|host| !host.trim().is_empty())
            .cloned()
            .collect()
    }
}

#[derive(Args, Debug)]
pub(crate) struct CommonFlags {
    /// The namespace of this install [default: the pod's, or the kubeconfig's]
    #[arg(long)]
    pub namespace: Option<String>,

    /// The namespaces to serve beside that one, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub watch_namespaces: Vec<String>,

    /// Where /healthz, /readyz and /metrics are served. `[::]` is every IPv4 and IPv6 address
    #[arg(long, default_value = "[::]:8080")]
    pub http_addr: SocketAddr,

    /// The form of log lines
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,

    /// The least that is logged: error, warn, info or debug
    #[arg(long, default_value = "info")]
    pub log_level: LevelFilter,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
