//! The operator config: which site this cluster is, and where its signer is.

mod file;
mod flags;
mod url;

pub use self::url::SignerUrl;
pub use flags::{ConfigFlags, ConfigName};

/// The ConfigMap that holds the config, unless a flag names another.
pub const DEFAULT_CONFIG_MAP: &str = "grid-operator-config";

/// The key that holds it.
pub const KEY: &str = "config.yaml";

const URL: &str = "site.signerEndpoint.url";

/// A config that was accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperatorConfig {
    /// Without one, enrollment is off.
    pub site: Option<Site>,
    /// Top-level keys that a newer release may know.
    pub ignored_sections: Vec<String>,
}

/// This cluster, as a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// A DNS label.
    pub name: String,
    /// Without one, something else issues the identity.
    pub signer: Option<SignerEndpoint>,
    /// The token. If there is a signer too, that has a `ca_bundle`.
    pub invite: Option<SecretKeyRef>,
}

/// The signer, and how it is trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignerEndpoint {
    pub url: SignerUrl,
    /// Trusts the signer's serving certificate.
    pub ca_bundle: Option<SecretKeyRef>,
    /// Pins the CA that enrollment returns. It is `ca_bundle` unless the config names another.
    pub grid_ca_bundle: Option<SecretKeyRef>,
    /// False under `rotation: Disabled`.
    pub renews: bool,
}

/// One key of a Secret in the controllers' namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretKeyRef {
    pub name: String,
    pub key: String,
}

/// Why a config is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Refusal {
    /// The path of the field, or the file's name where no one field is at fault.
    pub field: String,
    pub problem: String,
}

impl OperatorConfig {
    /// Refuses a signer that a token must not go to. An empty `signer_hosts` allows any host.
    pub fn confined(self, trust_domain: &str, signer_hosts: &[String]) -> Result<Self, Refusal> {
        if let Some(signer) = self.signer() {
            signer
                .url
                .confine(trust_domain, signer_hosts)
                .map_err(|problem| Refusal::new(URL, problem))?;
        }
        Ok(self)
    }

    /// The site's signer, if it has one.
    pub fn signer(&self) -> Option<&SignerEndpoint> {
        self.site.as_ref()?.signer.as_ref()
    }
}

impl Refusal {
    /// Both parts can quote the file, so both are kept short and on one line.
    fn new(field: impl AsRef<str>, problem: impl AsRef<str>) -> Self {
        let brief = |text: &str| {
            text.chars()
                .map(|c| if c.is_control() { ' ' } else { c })
                .take(300)
                .collect()
        };
        Self {
            field: brief(field.as_ref()),
            problem: brief(problem.as_ref()),
        }
    }
}
