//! The signer's settings.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;

use anyhow::ensure;
use clap::{ArgAction, Args};
use shared_api::GoDuration;
use shared_api::config::SignerUrl;
use shared_api::grid::DEFAULT_TRUST_DOMAIN;
use shared_api::hub::{CA_IN_USE_SECRET, CA_SECRET};

#[derive(Args, Clone, Debug)]
pub struct Flags {
    /// The URL that sites reach this signer at
    #[arg(long)]
    pub url: SignerUrl,

    /// Where the protocol is served, over TLS. `[::]` is every IPv4 and IPv6 address
    #[arg(long, default_value = "[::]:8443")]
    pub listen_addr: SocketAddr,

    /// More names for the serving certificate, such as the Service's, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub server_names: Vec<String>,

    /// The domain in the names of every site
    #[arg(long, default_value = DEFAULT_TRUST_DOMAIN)]
    pub trust_domain: String,

    /// How long an identity is valid
    #[arg(long, default_value = "4320h")]
    pub identity_validity: GoDuration,

    /// How long a CA that the signer makes is valid
    #[arg(long, default_value = "87600h")]
    pub ca_validity: GoDuration,

    /// How long each stage of a CA rotation goes on after every site has caught up
    #[arg(long, default_value = "24h")]
    pub min_overlap: GoDuration,

    /// How long after its expiry an identity can still be renewed
    #[arg(long, default_value = "336h")]
    pub renewal_grace: GoDuration,

    /// How often sites ask which CAs to trust
    #[arg(long, default_value = "5m")]
    pub trust_check_interval: GoDuration,

    /// Whether identities are renewed
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub rotation: bool,

    /// A Secret with the CA to sign with, in `tls.crt` and `tls.key` [default: the signer makes one]
    #[arg(long)]
    pub existing_ca_secret: Option<String>,

    /// Whether sites can have their workloads' certificates signed
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub workload_certificates: bool,

    /// The longest that a workload's certificate is valid, whatever its site asks for
    #[arg(long, default_value = "2160h")]
    pub workload_max_validity: GoDuration,

    /// How many of them one site may ask one replica for at once
    #[arg(long, default_value = "2000")]
    pub workload_burst: NonZeroU32,

    /// And how many in a minute after that
    #[arg(long, default_value = "600")]
    pub workload_per_minute: NonZeroU32,
}

impl Flags {
    /// Refuses settings that no site could work with.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        for (flag, lifetime) in [
            ("--identity-validity", self.identity_validity),
            ("--ca-validity", self.ca_validity),
            ("--workload-max-validity", self.workload_max_validity),
        ] {
            ensure!(
                lifetime >= GoDuration::SHORTEST_LIFETIME,
                "{flag} must be at least 10s"
            );
        }
        ensure!(
            self.trust_check_interval >= GoDuration::from_secs(1),
            "--trust-check-interval must be at least 1s"
        );
        ensure!(
            self.trust_domain.split('.').all(pki::Site::is_name),
            "--trust-domain must be a lower-case DNS name"
        );
        ensure!(
            self.existing_ca_secret.as_deref() != Some(CA_IN_USE_SECRET),
            "{CA_IN_USE_SECRET} is the name of the signer's copy"
        );
        for name in &self.server_names {
            ensure!(
                pki::is_dns_name(name) || name.parse::<IpAddr>().is_ok(),
                "--server-names: {name:?} is no DNS name and no address"
            );
        }
        self.url
            .confine(&self.trust_domain, &[])
            .map_err(|problem| anyhow::anyhow!("--url: {problem}"))
    }

    /// The Secret with the CAs and the stage of their rotation.
    pub(crate) fn ca_secret(&self) -> &'static str {
        if self.existing_ca_secret.is_some() {
            CA_IN_USE_SECRET
        } else {
            CA_SECRET
        }
    }

    pub(crate) fn trust_check_seconds(&self) -> u32 {
        self.trust_check_interval
            .get()
            .as_secs()
            .try_into()
            .unwrap_or(u32::MAX)
    }
}

#[cfg(test)]
impl Flags {
    /// With those arguments, and a URL.
    pub(crate) fn of(arguments: &[&str]) -> Self {
        use clap::FromArgMatches;
        let command = Self::augment_args(clap::Command::new("signer"));
        let all = ["signer", "--url=https://hub"].iter().chain(arguments);
        Self::from_arg_matches(&command.get_matches_from(all)).unwrap()
    }
}
