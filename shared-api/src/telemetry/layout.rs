//! Which Secrets and ConfigMaps a TelemetryTLS has, where they are, and what their certificates must say.

use std::fmt;
use std::net::IpAddr;

use super::{
    BuiltInIssuer, CaSecretRef, CertManagerIssuer, CertificateEntry, ManagementState,
    ProvidedIssuer, TelemetryTLS, Usage,
};
use crate::names::{MAX_NAME, derived, label};

/// The label by which a namespace takes bundles and certificates from `source_namespace`, with the value `true`.
pub fn trust_label(source_namespace: &str) -> String {
    format!("{}{source_namespace}", label::TRUST_PREFIX)
}

/// The issuer of an object, with the default filled in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IssuerChoice<'a> {
    BuiltIn(BuiltInIssuer),
    CertManager(&'a CertManagerIssuer),
    Provided(&'a ProvidedIssuer),
}

impl<'a> IssuerChoice<'a> {
    /// The Secret that an outside CA is taken from, if the spec names one.
    pub fn ca_secret_ref(self) -> Option<&'a CaSecretRef> {
        match self {
            Self::BuiltIn(_) => None,
            Self::CertManager(issuer) => issuer.ca_secret_ref.as_ref(),
            Self::Provided(issuer) => issuer.ca_secret_ref.as_ref(),
        }
    }
}

impl fmt::Display for IssuerChoice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(_) => f.write_str("builtIn"),
            Self::CertManager(issuer) => {
                write!(f, "{}/{}", issuer.issuer_ref.kind, issuer.issuer_ref.name)
            }
            Self::Provided(_) => f.write_str("provided"),
        }
    }
}

/// One entry of `spec.certificates`, worked out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// The entry's name, which is also the common name of a built-in or client certificate.
    pub name: String,
    /// The Secret's namespace. If it is not the object's, it counts only while that namespace has the trust label.
    pub namespace: String,
    /// The Secret's name.
    pub secret_name: String,
    /// The DNS names, without repeats.
    pub dns_names: Vec<String>,
    /// The addresses, without repeats.
    pub ip_addresses: Vec<IpAddr>,
    /// Whether it may be used by a server.
    pub server: bool,
    /// Whether it must allow client use.
    pub client: bool,
    /// Whether its issuer is asked to allow client use. A public CA won't, and that is a fault only under `client`.
    pub client_if_possible: bool,
    /// `host:port`, for the bundle.
    pub endpoint: Option<String>,
}

impl Leaf {
    /// The Secret that cert-manager writes for it, and the name of its Certificate. Both are in the object's namespace.
    pub fn issued_name(&self) -> String {
        derived(&self.secret_name, "-issued", MAX_NAME)
    }
}

impl TelemetryTLS {
    /// Its namespace.
    pub fn namespace_name(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Whether the controllers act on it.
    pub fn is_managed(&self) -> bool {
        self.spec.management_state == ManagementState::Managed
    }

    /// Who issues its certificates.
    pub fn issuer(&self) -> IssuerChoice<'_> {
        let Some(issuer) = &self.spec.issuer else {
            return IssuerChoice::BuiltIn(BuiltInIssuer::default());
        };
        match (&issuer.cert_manager, &issuer.provided) {
            (Some(cert_manager), _) => IssuerChoice::CertManager(cert_manager),
            (None, Some(provided)) => IssuerChoice::Provided(provided),
            (None, None) => IssuerChoice::BuiltIn(issuer.built_in.unwrap_or_default()),
        }
    }

    /// Its certificates, in the order of the spec.
    pub fn leaves(&self, cluster_domain: &str) -> Vec<Leaf> {
        self.spec
            .certificates
            .iter()
            .map(|entry| self.leaf(entry, cluster_domain))
            .collect()
    }

    /// The Secret with its CAs and the stage of their rotation, whatever the issuer.
    pub fn ca_secret_name(&self) -> String {
        derived(self.own_name(), "-ca", MAX_NAME)
    }

    /// The Secret with its auth key, if it asks for one.
    pub fn auth_secret_name(&self) -> Option<String> {
        let chosen = self.spec.auth_key.as_ref()?.secret_name.clone();
        Some(chosen.unwrap_or_else(|| derived(self.own_name(), "-auth", MAX_NAME)))
    }

    /// The name of its bundle ConfigMap in that namespace.
    pub fn bundle_name(&self, namespace: &str) -> String {
        derived(&self.stem_in(namespace), "-ca-bundle", MAX_NAME)
    }

    fn leaf(&self, entry: &CertificateEntry, cluster_domain: &str) -> Leaf {
        let namespace = entry.namespace.as_deref().unwrap_or(self.namespace_name());
        let secret_name = match &entry.secret_name {
            Some(name) if namespace == self.namespace_name() => name.clone(),
            _ => derived(
                &format!("{}-{}", self.stem_in(namespace), entry.name),
                "-tls",
                MAX_NAME,
            ),
        };

        let public =
            matches!(self.issuer(), IssuerChoice::CertManager(issuer) if !issuer.internal_names);
        let mut dns_names = Vec::new();
        let mut endpoint = None;
        if public {
            let port = entry.service.as_ref().map_or(443, |service| service.port);
            endpoint = entry
                .dns_names
                .iter()
                .find(|name| !name.starts_with('*'))
                .map(|host| format!("{host}:{port}"));
        } else if let Some(service) = &entry.service {
            let short = format!("{}.{namespace}.svc", service.name);
            let long = format!("{short}.{cluster_domain}");
            endpoint = Some(format!("{short}:{}", service.port));
            let pods = service
                .headless
                .then(|| [format!("*.{short}"), format!("*.{long}")]);
            dns_names.extend([
                service.name.clone(),
                format!("{}.{namespace}", service.name),
                short,
                long,
            ]);
            dns_names.extend(pods.into_iter().flatten());
        }
        let dns_names = distinct(dns_names.into_iter().chain(entry.dns_names.iter().cloned()));
        // An address that doesn't parse makes the object not `Accepted`.
        let ip_addresses = distinct(
            entry
                .ip_addresses
                .iter()
                .filter_map(|address| address.parse().ok()),
        );

        let named = !dns_names.is_empty() || !ip_addresses.is_empty();
        let client = !named || entry.usages.contains(&Usage::Client);
        Leaf {
            name: entry.name.clone(),
            namespace: namespace.to_owned(),
            secret_name,
            dns_names,
            ip_addresses,
            server: named && (entry.usages.is_empty() || entry.usages.contains(&Usage::Server)),
            client,
            client_if_possible: client || entry.usages.is_empty(),
            endpoint,
        }
    }

    /// Outside its own namespace, a name starts with where it came from.
    fn stem_in(&self, namespace: &str) -> String {
        if namespace == self.namespace_name() {
            self.own_name().into()
        } else {
            format!("{}.{}", self.namespace_name(), self.own_name())
        }
    }

    fn own_name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
