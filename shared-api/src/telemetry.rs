//! TelemetryTLS: the certificates of a telemetry stack, and the bundle for its clients.

mod cert_manager;
mod formats;
mod layout;
mod service;
mod sharing;
mod status;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::key_algorithm::KeyAlgorithm;
pub use crate::workloads::Protocol;
pub use cert_manager::CertManagerIssuers;
pub use formats::{
    AdditionalCa, BundleOptions, BundleTarget, CaSecretRef, Formats, PasswordRef, Pkcs12,
    Pkcs12Keystore, SecretTemplate,
};
pub use layout::{
    ISSUED_SUFFIX, Leaf, bundle_name, ca_name, ca_secret_name, issued_name, trust_label,
};
pub use service::ServiceRef;
pub use sharing::{CaOwner, Grant, NamespaceSelector, SharedIssuer, SharedWith};
pub use status::{
    CaRotationStatus, CaStage, OfferStatus, OrphanStatus, StageReport, TelemetryTLSStatus,
};

use crate::GoDuration;
use crate::duration::rule_on;
use crate::names::{DNS_LABEL_PATTERN, DNS_NAME_PATTERN};
use crate::workloads::Rollout;

/// A DNS name whose labels have at most 63 characters, and whose first may be `*`.
const SAN_PATTERN: &str =
    r"^(\*\.)?[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$";

/// An absolute URI, in the characters that Go and Java both accept.
const URI_PATTERN: &str = r"^[a-z][-+.a-z0-9]*:(//[a-z0-9]([-_a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-_a-z0-9]*[a-z0-9])?)*(:[0-9]{1,5})?(/[-._~:@/=+,A-Za-z0-9]*)?|[A-Za-z0-9][-._~:@/=+,A-Za-z0-9]*)$";

/// Text with no control character.
const TEXT_PATTERN: &str = r"^[^\x00-\x1f\x7f]+$";

/// The certificates to keep, who issues them, and how workloads are moved onto new ones.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "TelemetryTLS",
    plural = "telemetrytlses",
    namespaced,
    shortname = "ttls",
    category = "gridtls",
    status = "TelemetryTLSStatus",
    doc = "The certificates of a telemetry stack, and a bundle that gives its clients the endpoints and the CA.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Issuer","type":"string","jsonPath":".status.issuer"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.earliestExpiry"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"CA","type":"string","jsonPath":".status.caRotation.stage"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"Degraded\")].status"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.waitingFor"}"#,
    printcolumn = r#"{"name":"CA expires","type":"string","priority":1,"jsonPath":".status.caRotation.notAfter"}"#,
    printcolumn = r#"{"name":"Next CA rotation","type":"string","priority":1,"jsonPath":".status.caRotation.nextRotationAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": rule_on(&["certValidity"], "duration(self.certValidity) >= duration('10s')"),
        "fieldPath": ".certValidity",
        "message": "certValidity must be at least 10s",
    },
    {
        "rule": rule_on(&["certValidity", "certRefresh"], "!has(self.certRefresh) || duration(self.certRefresh) >= duration('1s') && duration(self.certRefresh) < duration(self.certValidity)"),
        "fieldPath": ".certRefresh",
        "message": "certRefresh must be at least 1s, and below certValidity",
    },
    {
        "rule": rule_on(&["minOverlap"], "duration(self.minOverlap) >= duration('0s')"),
        "fieldPath": ".minOverlap",
        "message": "minOverlap must be a duration",
    },
    {
        "rule": "!has(self.issuer) || !has(self.issuer.certManager) || self.issuer.certManager.internalNames || self.certificates.all(c, has(c.dnsNames) && size(c.dnsNames) > 0)",
        "fieldPath": ".certificates",
        "message": "every certificate needs dnsNames when issuer.certManager.internalNames is false",
    },
    {
        "rule": "size(self.certificates) > 0 || has(self.sharedWith) || has(self.bundle) && (has(self.bundle.additionalCAs) && size(self.bundle.additionalCAs) > 0 || has(self.issuer))",
        "fieldPath": ".certificates",
        "message": "certificates must have at least 1 item, unless the object has sharedWith, or a bundle with additionalCAs or an issuer",
    },
    {
        "rule": "!has(self.sharedWith) || !has(self.issuer) || !(has(self.issuer.certManager) || has(self.issuer.provided) || has(self.issuer.shared) || has(self.issuer.grid))",
        "fieldPath": ".sharedWith",
        "message": "only a builtIn CA can be shared",
    },
    {
        "rule": "!has(self.issuer) || !has(self.issuer.provided) || self.certificates.all(c, !has(c.formats) && !has(c.secretTemplate))",
        "fieldPath": ".certificates",
        "message": "a provided Secret is never written to, so it can have no formats or secretTemplate",
    },
]))]
pub struct TelemetryTLSSpec {
    /// The certificates. Each gets a Secret with `tls.crt`, `tls.key` and `ca.crt`. An object with `sharedWith` or
    /// `bundle` may have none.
    #[serde(default)]
    #[schemars(length(max = 100), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
        "x-kubernetes-validations" = [{
            "rule": "self.all(a, !has(a.secretName) || self.exists_one(b, has(b.secretName) && b.secretName == a.secretName))",
            "message": "two certificates have the same secretName",
        }, {
            "rule": "self.map(c, (has(c.dnsNames) ? c.dnsNames.map(n, size(n) + 3).sum() : 0) + (has(c.ipAddresses) ? size(c.ipAddresses) * 48 : 0)).sum() <= 1200000",
            "message": "dnsNames and ipAddresses take more than 1.2 MB in all, which leaves no room for the status: split the object",
        }],
    ))]
    pub certificates: Vec<CertificateEntry>,
    /// Who issues the certificates: at most one of the five. With none, it is `builtIn`. Changing it starts a CA
    /// rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<Issuer>,
    /// Offers the built-in CA to objects in other namespaces, which name it in `issuer.shared`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_with: Option<Box<SharedWith>>,
    /// What the bundle ConfigMap holds beside the object's CAs, and where else it is written. An object with no
    /// `certificates`, `issuer` or `sharedWith` makes no CA, and its bundle has only the `additionalCAs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Box<BundleOptions>>,
    /// How long a certificate is valid. At least `10s`. cert-manager's webhook wants at least `1h`.
    #[serde(default = "default_cert_validity")]
    pub cert_validity: GoDuration,
    /// The age at which a certificate is due to be replaced, less a jitter of up to 5%. By default, 80% of its life.
    /// At least `4s`, or consumers could never be rolled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert_refresh: Option<GoDuration>,
    /// How long each stage of a CA rotation goes on after every consumer has caught up. It is for clients that gridtls
    /// can't see.
    #[serde(default = "default_min_overlap")]
    pub min_overlap: GoDuration,
    /// The kind of new keys. Each reissue has a new key. A CA that gridtls makes has this curve, or P-256 under RSA.
    #[serde(default)]
    pub key_algorithm: KeyAlgorithm,
    /// Asks for an Ed25519 pair to sign tokens with. It is made once, and again only if it is deleted or unreadable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_key: Option<AuthKey>,
    /// How workloads that use the Secrets or the bundle are moved onto new ones.
    #[serde(default)]
    pub rollout: Rollout,
    /// Under `Unmanaged`, every controller leaves this object, its Secrets and their consumers alone.
    #[serde(default)]
    pub management_state: ManagementState,
    /// What becomes of the Secrets of a deleted object or entry. `Delete` removes each once nothing uses it, and the CA
    /// `minOverlap` after its last use. `Retain` keeps them. Under both, an object that asks for them takes them up again.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// One certificate. With only a `name`, it is a client certificate called by that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateEntry {
    /// Names the entry, its Secret and its endpoint in the bundle.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub name: String,
    /// The Service that the certificate is for, in the namespace of its Secret. It gives the Service's four in-cluster
    /// names, and the endpoint in the bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceRef>,
    /// More DNS names, in lower case. The first label may be `*`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 253), regex(pattern = SAN_PATTERN)))]
    pub dns_names: Vec<String>,
    /// IPv4 or IPv6 addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("items" = {
        "type": "string",
        "maxLength": 45,
        "pattern": r"^(((25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])|[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f.]*){2,8})$",
    }))]
    pub ip_addresses: Vec<String>,
    /// Puts the Secret in another namespace, which must have the label `trust.gridtls.dev/<this namespace>=true`. It
    /// is then always called `<this namespace>.<object>-<name>-tls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub namespace: Option<String>,
    /// What the certificate must be good for. With a `service`, `dnsNames` or `ipAddresses` the default is both, and one
    /// that an outside issuer allows only server use is taken too. Otherwise it is `Client`. For both, give some name: a
    /// `commonName` or a URI will do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 2), extend("x-kubernetes-list-type" = "set"))]
    pub usages: Vec<Usage>,
    /// The Secret's name. By default `<object>-<name>-tls`. It has no effect on a Secret in another namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub secret_name: Option<String>,
    /// The subject's common name, such as a PostgreSQL role. By default a built-in or client certificate has the
    /// entry's `name`, and one from a shared CA or the hub has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = TEXT_PATTERN))]
    pub common_name: Option<String>,
    /// The subject's organizations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10), inner(length(max = 64), regex(pattern = TEXT_PATTERN)))]
    pub organizations: Vec<String>,
    /// URIs. On a shared CA or the hub's, a SPIFFE ID takes the place of the one that the entry would get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10), inner(length(max = 255), regex(pattern = URI_PATTERN)))]
    pub uris: Vec<String>,
    /// The kind of key, if it is not the object's `keyAlgorithm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_algorithm: Option<KeyAlgorithm>,
    /// Labels and annotations for the Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_template: Option<Box<SecretTemplate>>,
    /// More keys for the Secret, with the same material in other formats. They change in the same write as the pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub formats: Option<Box<Formats>>,
}

/// An end of a TLS connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Usage {
    Server,
    Client,
}

/// Who issues the certificates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.builtIn), has(self.certManager), has(self.provided), has(self.shared), has(self.grid)].filter(set, set).size() <= 1",
    "message": "issuer takes only one of builtIn, certManager, provided, shared and grid",
}]))]
pub struct Issuer {
    /// A CA of the object's own, kept in Secret `<object>-ca`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_in: Option<BuiltInIssuer>,
    /// cert-manager. It writes to `<secretName>-issued`, and each pair is copied on once it passes its checks and its
    /// CA is trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert_manager: Option<Box<CertManagerIssuer>>,
    /// You write each Secret. gridtls validates them, publishes their CA and rolls their consumers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provided: Option<Box<ProvidedIssuer>>,
    /// The built-in CA of another object, which offers it in `sharedWith`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<SharedIssuer>,
    /// The grid's hub, whose CA every site trusts. The namespace needs the label `issuer.gridtls.dev/grid=true`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grid: Option<GridIssuer>,
}

/// It has no fields: the site's GridNetwork says which hub.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GridIssuer {}

/// A CA of the object's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": rule_on(&["caValidity"], "duration(self.caValidity) >= duration('10s')"),
        "fieldPath": ".caValidity",
        "message": "caValidity must be at least 10s",
    },
    {
        "rule": rule_on(&["caValidity", "caRefresh"], "!has(self.caRefresh) || duration(self.caRefresh) >= duration('1s') && duration(self.caRefresh) < duration(self.caValidity)"),
        "fieldPath": ".caRefresh",
        "message": "caRefresh must be at least 1s, and below caValidity",
    },
]))]
pub struct BuiltInIssuer {
    /// How long a CA is valid. At least `10s`. No certificate outlives its CA.
    pub ca_validity: GoDuration,
    /// The age at which a CA's rotation starts, less a jitter of up to 5%. By default, 80% of its life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_refresh: Option<GoDuration>,
    /// Signs with your own CA, from this Secret's `tls.crt` and `tls.key`. An intermediate needs its chain up to the
    /// root, in `tls.crt` or `ca.crt`. The Secret is never written to, and `caValidity` and `caRefresh` have no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretName>,
}

impl Default for BuiltInIssuer {
    fn default() -> Self {
        Self {
            ca_validity: GoDuration::from_hours(43830),
            ca_refresh: None,
            ca_secret_ref: None,
        }
    }
}

/// A Secret of this namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
}

/// An issuer of cert-manager.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertManagerIssuer {
    /// The issuer to ask.
    pub issuer_ref: IssuerRef,
    /// The CAs to publish. By default, the `ca.crt` that cert-manager writes. ACME issuers write none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<CaSecretRef>,
    /// Set it to false for a public issuer, which refuses in-cluster names. The endpoint is then the first of
    /// `dnsNames`, with the port of `service`, or else 443.
    #[serde(default = "yes")]
    pub internal_names: bool,
}

/// A cert-manager issuer, as a Certificate names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IssuerRef {
    /// The issuer's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
    /// `Issuer`, `ClusterIssuer`, or the kind of an external issuer.
    #[serde(default = "default_issuer_kind")]
    #[schemars(length(min = 1, max = 63), regex(pattern = r"^[A-Za-z][-A-Za-z0-9]*$"))]
    pub kind: String,
    /// The issuer's API group.
    #[serde(default = "default_issuer_group")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub group: String,
}

/// Secrets that someone else writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvidedIssuer {
    /// The CAs to publish. By default, the `ca.crt` of the provided Secrets in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<CaSecretRef>,
}

/// A pair for signing tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuthKey {
    /// The Secret that gets `privateKey` and `publicKey`, as PEM. By default `<object>-auth`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub secret_name: Option<String>,
}

/// Whether the controllers act on an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ManagementState {
    #[default]
    Managed,
    Unmanaged,
}

/// What becomes of the Secrets when their object is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

fn default_cert_validity() -> GoDuration {
    GoDuration::from_hours(2160)
}

/// The `minOverlap` of an object that gives none.
pub fn default_min_overlap() -> GoDuration {
    GoDuration::from_hours(24)
}

fn default_issuer_kind() -> String {
    "Issuer".into()
}

fn default_issuer_group() -> String {
    "cert-manager.io".into()
}

fn yes() -> bool {
    true
}
