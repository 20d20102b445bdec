//! Which Secrets and ConfigMaps a TelemetryTLS has, where they are, and what their certificates must say.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;

use super::{
    AdditionalCa, BuiltInIssuer, CaSecretRef, CertManagerIssuer, CertificateEntry,
    DEFAULT_BUILT_IN, DeletionPolicy, Formats, KeyAlgorithm, ManagementState, PasswordRef,
    ProvidedIssuer, SecretTemplate, ServiceRef, SharedIssuer, TelemetryTLS, Usage,
};
use crate::names::{MAX_NAME, derived, label};

/// The label by which a namespace takes bundles and certificates from `source_namespace`, with the value `true`.
pub fn trust_label(source_namespace: &str) -> String {
    format!("{}{source_namespace}", label::TRUST_PREFIX)
}

/// Ends the name of each Certificate that is made for a TelemetryTLS, and that of the Secret which it writes.
pub const ISSUED_SUFFIX: &str = "-issued";

/// That name, for the entry with this Secret.
pub fn issued_name(secret: &str) -> String {
    derived(secret, ISSUED_SUFFIX, MAX_NAME)
}

/// The Secret with the CAs of the object of that name.
pub fn ca_secret_name(object: &str) -> String {
    derived(object, "-ca", MAX_NAME)
}

/// The bundle ConfigMap of the object of that name, in its own namespace.
pub fn bundle_name(object: &str) -> String {
    derived(object, "-ca-bundle", MAX_NAME)
}

/// The name of the CAs that gridtls makes for that object, before the digest that each gets.
pub fn ca_name(namespace: &str, object: &str) -> String {
    format!("{namespace}/{object} CA")
}

/// The issuer of an object, with the default filled in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IssuerChoice<'a> {
    /// A CA that we make.
    BuiltIn(&'a BuiltInIssuer),
    /// The user's own CA, in the Secret of that name.
    OwnCa(&'a str),
    Shared(&'a SharedIssuer),
    Grid,
    CertManager(&'a CertManagerIssuer),
    Provided(&'a ProvidedIssuer),
}

impl<'a> IssuerChoice<'a> {
    /// Whether gridtls signs the leaves.
    pub fn is_built_in(self) -> bool {
        matches!(
            self,
            Self::BuiltIn(_) | Self::OwnCa(_) | Self::Shared(_) | Self::Grid
        )
    }

    /// The object whose CA is used, if that is another.
    pub fn shared(self) -> Option<&'a SharedIssuer> {
        match self {
            Self::Shared(issuer) => Some(issuer),
            _ => None,
        }
    }

    /// Whose CA is used, if that serves other objects too.
    pub fn ca_owner(self) -> Option<String> {
        match self {
            Self::Shared(issuer) => Some(issuer.to_string()),
            Self::Grid => Some("the hub".into()),
            _ => None,
        }
    }

    /// The Secret that an outside CA is taken from, if the spec names one.
    pub fn ca_secret_ref(self) -> Option<&'a CaSecretRef> {
        match self {
            Self::BuiltIn(_) | Self::OwnCa(_) | Self::Shared(_) | Self::Grid => None,
            Self::CertManager(issuer) => issuer.ca_secret_ref.as_ref(),
            Self::Provided(issuer) => issuer.ca_secret_ref.as_ref(),
        }
    }
}

impl fmt::Display for IssuerChoice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(_) | Self::OwnCa(_) => f.write_str("builtIn"),
            Self::Shared(issuer) => write!(f, "shared/{}/{}", issuer.namespace, issuer.name),
            Self::CertManager(issuer) => {
                write!(f, "{}/{}", issuer.issuer_ref.kind, issuer.issuer_ref.name)
            }
            Self::Grid => f.write_str("grid"),
            Self::Provided(_) => f.write_str("provided"),
        }
    }
}

/// One entry of `spec.certificates`, worked out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// The entry's name.
    pub name: String,
    /// The Secret's namespace. If it is not the object's, it counts only while that namespace has the trust label.
    pub namespace: String,
    /// The Secret's name.
    pub secret_name: String,
    /// The DNS names, without repeats.
    pub dns_names: Vec<String>,
    /// Under `issuer.grid`: its Service's names, each of which it gets only if the hub has granted it.
    pub optional_dns_names: Vec<String>,
    /// The addresses, without repeats.
    pub ip_addresses: Vec<IpAddr>,
    /// The common name that the entry asks for.
    pub common_name: Option<String>,
    /// The organizations, without repeats.
    pub organizations: Vec<String>,
    /// The URIs, without repeats.
    pub uris: Vec<String>,
    /// The URI that it has whenever it comes from a shared CA.
    pub spiffe_id: String,
    /// The kind of its key.
    pub key_algorithm: KeyAlgorithm,
    /// The Secret's labels and annotations.
    pub secret_template: SecretTemplate,
    /// The Secret's other keys.
    pub formats: Formats,
    /// Whether it may be used by a server.
    pub server: bool,
    /// Whether it must allow client use.
    pub client: bool,
    /// Whether its issuer is asked to allow client use. A public CA won't, and that is a fault only under `client`.
    pub client_if_possible: bool,
    /// `host:port`, for the bundle.
    pub endpoint: Option<String>,
    /// The Service that it is for, in the Secret's namespace.
    pub service: Option<ServiceRef>,
}

impl Leaf {
    /// The password of its keystores, if it has any.
    pub fn password_ref(&self) -> Option<&PasswordRef> {
        Some(&self.formats.pkcs12.as_ref()?.password_secret_ref)
    }

    /// The Secret that cert-manager writes for it, and the name of its Certificate. Both are in the object's namespace.
    pub fn issued_name(&self) -> String {
        issued_name(&self.secret_name)
    }
}

impl TelemetryTLS {
    /// Its namespace.
    pub fn namespace_name(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// When the first of its certificates expires, by its status.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.status.as_ref()?.earliest_expiry
    }

    /// Whether the controllers act on it.
    pub fn is_managed(&self) -> bool {
        self.spec.management_state == ManagementState::Managed
    }

    /// Whether its Secrets are to outlive it. `kubectl delete --cascade=orphan` asks for that with a finalizer.
    pub fn retains(&self) -> bool {
        let mut finalizers = self.metadata.finalizers.iter().flatten();
        self.spec.deletion_policy == DeletionPolicy::Retain || finalizers.any(|it| it == "orphan")
    }

    /// Whether its status shows a workload that uses it, or a target that has its bundle.
    pub fn has_consumers(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            let has_workloads = status
                .verification
                .iter()
                .any(|it| !it.consumers.is_empty());
            has_workloads || status.injection.iter().any(|it| it.since.is_some())
        })
    }

    /// Who issues its certificates.
    pub fn issuer(&self) -> IssuerChoice<'_> {
        let Some(issuer) = &self.spec.issuer else {
            return IssuerChoice::BuiltIn(&DEFAULT_BUILT_IN);
        };
        let built_in = issuer.built_in.as_ref().unwrap_or(&DEFAULT_BUILT_IN);
        if let Some(cert_manager) = &issuer.cert_manager {
            IssuerChoice::CertManager(cert_manager)
        } else if let Some(provided) = &issuer.provided {
            IssuerChoice::Provided(provided)
        } else if let Some(shared) = &issuer.shared {
            IssuerChoice::Shared(shared)
        } else if issuer.grid.is_some() {
            IssuerChoice::Grid
        } else if let Some(secret) = &built_in.ca_secret_ref {
            IssuerChoice::OwnCa(&secret.name)
        } else {
            IssuerChoice::BuiltIn(built_in)
        }
    }

    /// Where the other CAs of its bundle ConfigMap come from.
    pub fn additional_cas(&self) -> &[AdditionalCa] {
        self.spec
            .bundle
            .as_ref()
            .map_or(&[], |bundle| &bundle.additional_cas)
    }

    /// The password of the truststore in its bundle ConfigMap, if that has one.
    pub fn bundle_password_ref(&self) -> Option<&PasswordRef> {
        Some(
            &self
                .spec
                .bundle
                .as_ref()?
                .pkcs12
                .as_ref()?
                .password_secret_ref,
        )
    }

    /// Whether its CA, or the shared one that it uses, is being replaced, by its status.
    pub fn is_rotating(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            let stage = status.ca_rotation.as_ref().map(|rotation| rotation.stage);
            stage.unwrap_or_default() != super::CaStage::Stable || status.shared_ca.is_some()
        })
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
        ca_secret_name(self.own_name())
    }

    /// The name of the CAs that gridtls makes for its leaves, before the digest that each gets.
    pub fn ca_name(&self) -> String {
        match self.issuer() {
            IssuerChoice::Shared(owner) => ca_name(&owner.namespace, &owner.name),
            IssuerChoice::Grid => crate::hub::WORKLOADS_CA_NAME.into(),
            _ => ca_name(self.namespace_name(), self.own_name()),
        }
    }

    /// The Secret with its auth key, if it asks for one.
    pub fn auth_secret_name(&self) -> Option<String> {
        let chosen = self.spec.auth_key.as_ref()?.secret_name.clone();
        Some(chosen.unwrap_or_else(|| derived(self.own_name(), "-auth", MAX_NAME)))
    }

    /// The name of its bundle ConfigMap in that namespace.
    pub fn bundle_name(&self, namespace: &str) -> String {
        bundle_name(&self.stem_in(namespace))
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
        let is_shared = self.issuer().shared().is_some();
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
            // Under a shared CA, `db` would be valid in every namespace, and `example.com` is Service `example` of
            // namespace `com`.
            if !is_shared {
                dns_names.extend([
                    service.name.clone(),
                    format!("{}.{namespace}", service.name),
                ]);
            }
            dns_names.extend([short, long]);
            dns_names.extend(pods.into_iter().flatten());
        }
        let is_grid = self.issuer() == IssuerChoice::Grid;
        let optional_dns_names = if is_grid {
            std::mem::take(&mut dns_names)
        } else {
            Vec::new()
        };
        let dns_names = distinct(dns_names.into_iter().chain(entry.dns_names.iter().cloned()));
        // An address that doesn't parse makes the object not `Accepted`.
        let ip_addresses = distinct(
            entry
                .ip_addresses
                .iter()
                .filter_map(|address| address.parse().ok()),
        );

        // The hub gives every leaf a name.
        let named = !dns_names.is_empty()
            || !ip_addresses.is_empty()
            || (is_grid && (entry.service.is_some() || entry.usages.contains(&Usage::Server)));
        let client = !named || entry.usages.contains(&Usage::Client);
        let spiffe_id = format!(
            "spiffe://{cluster_domain}/ns/{}/{}",
            self.namespace_name(),
            entry.name
        );
        let own_uri = is_shared.then(|| spiffe_id.clone());
        Leaf {
            name: entry.name.clone(),
            common_name: entry.common_name.clone(),
            organizations: distinct(entry.organizations.iter().cloned()),
            uris: distinct(own_uri.into_iter().chain(entry.uris.iter().cloned())),
            spiffe_id,
            key_algorithm: entry.key_algorithm.unwrap_or(self.spec.key_algorithm),
            secret_template: entry
                .secret_template
                .as_deref()
                .cloned()
                .unwrap_or_default(),
            formats: entry.formats.as_deref().cloned().unwrap_or_default(),
            namespace: namespace.to_owned(),
            secret_name,
            dns_names,
            optional_dns_names,
            ip_addresses,
            server: named && (entry.usages.is_empty() || entry.usages.contains(&Usage::Server)),
            client,
            client_if_possible: client || entry.usages.is_empty(),
            endpoint,
            service: entry.service.clone(),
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
