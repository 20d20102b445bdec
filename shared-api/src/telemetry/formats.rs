//! What a consumer may ask of its Secret and of the bundle, beyond PEM under the usual keys.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{DATA_KEY_PATTERN, DNS_NAME_PATTERN};

/// Other formats of a Secret's material.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Formats {
    /// Adds `tls-combined.pem`: the key, then the chain.
    #[serde(default)]
    pub combined_pem: bool,
    /// Adds `keystore.p12`, with the pair, and `truststore.p12`, with each CA of `ca.crt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pkcs12: Option<Pkcs12Keystore>,
}

/// How a keystore and its truststore are made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pkcs12Keystore {
    /// The password, in a Secret of the object's namespace. It must be printable ASCII, with no line break at its end.
    pub password_secret_ref: PasswordRef,
    /// The alias of the pair, in printable ASCII. By default it is `certificate`, or the alias that the Secret's
    /// keystore had when it was handed over. cert-manager's is `"1"`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[ -~]+$"))]
    pub alias: Option<String>,
}

/// How a truststore is protected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pkcs12 {
    /// The password, in a Secret of the object's namespace. It must be printable ASCII, with no line break at its end.
    /// Without one the file has no password, and can be mounted over the JVM's `cacerts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<PasswordRef>,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PasswordRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
    /// The key that holds the password.
    #[schemars(length(max = 253), regex(pattern = DATA_KEY_PATTERN))]
    pub key: String,
}

/// Metadata for a Secret. What is taken out of it is removed from the Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretTemplate {
    /// Labels. None may be of `gridtls.dev`, `grid.praxis.fast` or `cert-manager.io`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations, with the same exceptions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// More for the bundle ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BundleOptions {
    /// Other CAs for its `ca.crt`. They don't go into the Secrets.
    #[serde(
        default,
        rename = "additionalCAs",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = 20))]
    pub additional_cas: Vec<AdditionalCa>,
    /// Adds `truststore.p12`, with each CA of its `ca.crt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pkcs12: Option<Pkcs12>,
    /// Also writes its `ca.crt` under these names, here and in each namespace that has opted in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub targets: Vec<BundleTarget>,
}

/// Where the bundle is written too: one of the two. One that exists needs the annotation `gridtls.dev/adopt`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.configMap) != has(self.secret)",
    "message": "each of targets takes either configMap or secret",
}]))]
pub struct BundleTarget {
    /// A ConfigMap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<CaSecretRef>,
    /// A Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<CaSecretRef>,
}

/// Where other CAs come from: one of the two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.configMapRef) != has(self.secretRef)",
    "message": "each of additionalCAs takes either configMapRef or secretRef",
}]))]
pub struct AdditionalCa {
    /// A ConfigMap of this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<CaSecretRef>,
    /// A Secret of this namespace. Only certificates are taken from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<CaSecretRef>,
}

/// CA certificates in a Secret or ConfigMap of this namespace. Only certificates are taken from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CaSecretRef {
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
    /// The key that holds the PEM.
    #[serde(default = "default_ca_key")]
    #[schemars(length(max = 253), regex(pattern = DATA_KEY_PATTERN))]
    pub key: String,
}

fn default_ca_key() -> String {
    crate::names::key::CA_CRT.into()
}
