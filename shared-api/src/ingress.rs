//! IngressTLS: the wildcard certificate of a hosted cluster's ingress.

use jiff::Timestamp;
use kube::CustomResource;
use kube::runtime::reflector::ObjectRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Condition;
use crate::hosted_cluster::HostedCluster;
use crate::names::{DATA_KEY_PATTERN, DNS_LABEL_PATTERN, DNS_NAME_PATTERN, MAX_NAME, derived};
use crate::telemetry::IssuerRef;
use crate::workloads::CertificateStatus;

/// A DNS name whose labels have at most 63 characters.
const DOMAIN_PATTERN: &str =
    r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$";

/// The domain, who issues its wildcard certificate, and where that is delivered.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "gridtls.dev",
    version = "v1alpha1",
    kind = "IngressTLS",
    plural = "ingresstlses",
    namespaced,
    category = "gridtls",
    status = "IngressTLSStatus",
    doc = "The wildcard certificate of a hosted cluster's ingress, issued here by cert-manager and delivered to the guest.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Domain","type":"string","jsonPath":".status.domain"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.earliestExpiry"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"Degraded\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.cluster) != has(self.domain)",
    "message": "set exactly one of cluster and domain",
}]))]
pub struct IngressTLSSpec {
    /// The hosted cluster. It gives the domain `apps.in.<name>.<first four characters of id>.<baseDomain>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
    /// The ingress domain, in place of `cluster`. The certificate is for `*.<domain>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 251), regex(pattern = DOMAIN_PATTERN))]
    pub domain: Option<String>,
    /// The cert-manager issuer to ask. An ACME issuer needs a DNS01 solver for a wildcard.
    pub issuer_ref: IssuerRef,
    /// The Secret that cert-manager writes in this namespace. By default `<object>-ingress-tls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub secret_name: Option<String>,
    /// Where the certificate goes in the guest cluster.
    pub deliver_to: DeliverTo,
    /// The HyperShift HostedCluster, in this namespace. Its availability and DNS zones are copied to the status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted_cluster_ref: Option<HostedClusterRef>,
}

/// The parts of a hosted cluster's ingress domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// The cluster's name.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub name: String,
    /// The cluster's ID. Its first four characters must make a DNS label.
    #[schemars(
        length(max = 253),
        regex(pattern = r"^[a-z0-9][-a-z0-9]{2}[a-z0-9][-a-z0-9]*$")
    )]
    pub id: String,
    /// The domain that the platform's clusters are under.
    #[schemars(length(max = 174), regex(pattern = DOMAIN_PATTERN))]
    pub base_domain: String,
}

/// A Secret in a guest cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliverTo {
    /// The guest's kubeconfig. It may have only an https server and inline credentials.
    pub kubeconfig_secret_ref: KubeconfigRef,
    /// The namespace in the guest. It is waited for, not created.
    #[serde(default = "default_guest_namespace")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub namespace: String,
    /// The Secret's name in the guest.
    #[serde(default = "default_guest_secret")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub secret_name: String,
    /// An OpenShift IngressController of the guest. Its `spec.defaultCertificate.name` is set to the Secret's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub ingress_controller: Option<String>,
}

/// A kubeconfig in a Secret of this namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KubeconfigRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
    /// The key that holds the kubeconfig.
    #[serde(default = "default_kubeconfig_key")]
    #[schemars(length(max = 253), regex(pattern = DATA_KEY_PATTERN))]
    pub key: String,
}

/// A HostedCluster of `hypershift.openshift.io/v1beta1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostedClusterRef {
    /// The HostedCluster's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
    /// Sets its `spec.configuration.ingress.domain` to the domain, and no other field.
    #[serde(default)]
    pub set_ingress_domain: bool,
}

/// How the certificate and its delivery stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressTLSStatus {
    /// `Ready` is the summary, and copies the first of the others that is not true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "Condition::list_schema")]
    pub conditions: Vec<Condition>,
    /// The generation that `Ready` is about, or -1 before there is one.
    #[serde(default = "crate::unobserved")]
    pub observed_generation: i64,
    /// The ingress domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The certificate in the Secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<CertificateStatus>,
    /// When it expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earliest_expiry: Option<Timestamp>,
    /// The HostedCluster's `status.platform.aws.dnsZones`, as they are there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub dns_zones: Vec<serde_json::Value>,
}

impl IngressTLS {
    /// When the first of its certificates expires, by its status.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.status.as_ref()?.earliest_expiry
    }

    /// Its namespace.
    pub fn namespace_name(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The ingress domain.
    pub fn domain(&self) -> String {
        match &self.spec.cluster {
            Some(Cluster {
                name,
                id,
                base_domain,
            }) => format!("apps.in.{name}.{id:.4}.{base_domain}"),
            None => self.spec.domain.clone().unwrap_or_default(),
        }
    }

    /// Whether `hostedClusterRef` names that one.
    pub fn names_hosted_cluster(&self, hosted: &HostedCluster) -> bool {
        self.hosted_cluster() == Some(ObjectRef::from_obj(hosted))
    }

    /// The one that `hostedClusterRef` names.
    pub fn hosted_cluster(&self) -> Option<ObjectRef<HostedCluster>> {
        let name = &self.spec.hosted_cluster_ref.as_ref()?.name;
        Some(ObjectRef::new(name).within(self.namespace_name()))
    }

    /// The name that the certificate must have.
    pub fn wildcard(&self) -> String {
        format!("*.{}", self.domain())
    }

    /// The Secret that cert-manager writes, and the name of its Certificate.
    pub fn secret_name(&self) -> String {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        self.spec
            .secret_name
            .clone()
            .unwrap_or_else(|| derived(name, "-ingress-tls", MAX_NAME))
    }
}

fn default_guest_namespace() -> String {
    "openshift-ingress".into()
}

fn default_guest_secret() -> String {
    "ingress-serving-cert".into()
}

fn default_kubeconfig_key() -> String {
    "kubeconfig".into()
}
