//! The flags of the controllers that read the operator config.

use clap::Args;
use k8s_openapi::api::core::v1::ConfigMap;

use super::{DEFAULT_CONFIG_MAP, OperatorConfig, Refusal};

/// Where the operator config is.
#[derive(Args, Clone, Debug)]
pub struct ConfigName {
    /// The ConfigMap with the operator config
    #[arg(long, env = "GRID_OPERATOR_CONFIG", default_value = DEFAULT_CONFIG_MAP)]
    pub operator_config: String,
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

    /// What to log at the start, if any host will do.
    pub fn warning(&self) -> Option<&'static str> {
        let warning =
            "--signer-hosts is not set: whoever can edit the operator config chooses the signer";
        self.hosts().is_empty().then_some(warning)
    }

    fn hosts(&self) -> Vec<String> {
        self.signer_hosts
            .iter()
            .filter(|host| !host.trim().is_empty())
            .cloned()
            .collect()
    }
}
