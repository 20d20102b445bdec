//! What renewal-controller has learned of the hub's workload certificates, for telemetry-tls-controller.

use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

use crate::SecretData;

const KEY: &str = "hub.json";

/// How to ask the hub. It is kept in [`Self::SECRET`], beside the hub's workload CAs and their CRLs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HubOffer {
    pub url: String,
    pub site: String,
    pub trust_domain: String,
    /// The Secrets to call the signer with.
    pub identity_secret: String,
    pub ca_secret: String,
    pub allowed_names: Vec<String>,
    /// A granted SPIFFE ID takes the place of a leaf's own. A hub that doesn't say so gives a leaf both.
    #[serde(default)]
    pub replaces_spiffe_id: bool,
    /// A rotation has ended, and the hub waits to hear that the site's pods have dropped the old CA.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_report: bool,
    /// The SHA-256 of the token that the site had last enrolled with when it took these CAs. Empty if it had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_sha256: Option<String>,
    /// Why the hub issues nothing now, as a sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl HubOffer {
    /// The Secret, in the controllers' namespace. It holds no key.
    pub const SECRET: &str = "grid-workloads-trust";

    /// The offer in that Secret.
    pub fn read(secret: &Secret) -> Option<Self> {
        serde_json::from_slice(secret.bytes(KEY)).ok()
    }

    /// Stores it there.
    pub fn write(&self, secret: &mut Secret) {
        secret.put(KEY, serde_json::json!(self).to_string());
    }
}
