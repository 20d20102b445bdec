//! Which Secrets and ConfigMaps a TelemetryTLS has, where they are, and what their certificates must say.

use std::net::IpAddr;

use jiff::Timestamp;
use kube::runtime::reflector::ObjectRef;

use super::{
    AdditionalCa, BundleTarget, CaOwner, CertificateEntry, DeletionPolicy, Formats, KeyAlgorithm,
    ManagementState, PasswordRef, Pkcs12, SecretTemplate, ServiceRef, SharedIssuer, TelemetryTLS,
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
    /// The URI that a shared CA gives it with no grant.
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
    /// The host of its endpoint in the bundle.
    pub host: Option<String>,
    /// The Service that it is for, in the Secret's namespace.
    pub service: Option<ServiceRef>,
}

impl Leaf {
    /// The password of its keystores, if it has any.
    pub fn password_ref(&self) -> Option<&PasswordRef> {
        Some(&self.formats.pkcs12.as_ref()?.password_secret_ref)
    }

    /// The alias that the entry asks for in its keystore.
    pub fn alias(&self) -> Option<&str> {
        self.formats.pkcs12.as_ref()?.alias.as_deref()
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

    /// The fingerprints of the CAs in its bundle, by its status.
    pub fn trusted_sha256(&self) -> &[String] {
        let rotation = self.status.as_ref().and_then(|it| it.ca_rotation.as_ref());
        rotation.map_or(&[], |it| &it.trusted_sha256)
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

    /// Where the other CAs of its bundle ConfigMap come from.
    pub fn additional_cas(&self) -> &[AdditionalCa] {
        self.spec
            .bundle
            .as_ref()
            .map_or(&[], |bundle| &bundle.additional_cas)
    }

    /// Where else its bundle is written.
    pub fn bundle_targets(&self) -> &[BundleTarget] {
        self.spec.bundle.as_ref().map_or(&[], |it| &it.targets)
    }

    /// The truststore in its bundle ConfigMap, if that has one.
    pub fn bundle_truststore(&self) -> Option<&Pkcs12> {
        self.spec.bundle.as_ref()?.pkcs12.as_ref()
    }

    /// The password of that truststore, if it has one.
    pub fn bundle_password_ref(&self) -> Option<&PasswordRef> {
        self.bundle_truststore()?.password_secret_ref.as_ref()
    }

    /// Whether its CA, or the shared one that it uses, is being replaced, by its status.
    pub fn is_rotating(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            let mut rotation = status.ca_rotation.iter();
            rotation.any(|it| it.stage != super::CaStage::Stable || it.left_behind.is_some())
                || status.shared_ca.is_some()
        })
    }

    /// Whether it is rotating, other than in a stage of the shared CA or the hub's.
    pub fn has_own_stage(&self) -> bool {
        let mut rotation = self.status.iter().flat_map(|it| &it.ca_rotation);
        self.is_rotating() && rotation.all(|it| it.owner.is_none())
    }

    /// The Secret with its CAs and the stage of their rotation, whatever the issuer.
    pub fn ca_secret_name(&self) -> String {
        ca_secret_name(self.own_name())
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

    /// The namespace and the name of an entry's Secret.
    pub fn secret_of<'a>(&'a self, entry: &'a CertificateEntry) -> (&'a str, String) {
        let namespace = entry.namespace.as_deref().unwrap_or(self.namespace_name());
        let name = match &entry.secret_name {
            Some(name) if namespace == self.namespace_name() => name.clone(),
            _ => derived(
                &format!("{}-{}", self.stem_in(namespace), entry.name),
                "-tls",
                MAX_NAME,
            ),
        };
        (namespace, name)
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

impl CaOwner {
    /// That object, as its users name it.
    pub fn of(object: &TelemetryTLS) -> Self {
        Self::named(&ObjectRef::from_obj(object))
    }

    /// The same, for an object that may not exist.
    pub fn named(object: &ObjectRef<TelemetryTLS>) -> Self {
        Self::Object(SharedIssuer {
            namespace: object.namespace.clone().unwrap_or_default(),
            name: object.name.clone(),
        })
    }
}

impl SharedIssuer {
    /// The object that it names.
    pub fn object_ref(&self) -> ObjectRef<TelemetryTLS> {
        ObjectRef::new(&self.name).within(&self.namespace)
    }

    /// That object's [`TelemetryTLS::ca_secret_name`].
    pub fn ca_secret_name(&self) -> String {
        ca_secret_name(&self.name)
    }
}
