//! The pending Secret, which holds an enrollment's progress.

use k8s_openapi::api::core::v1::Secret;
use pki::{Csr, KeyAlgorithm, PrivateKey};
use protocol::wire::Issued;
use serde::{Deserialize, Serialize};
use shared_api::grid::GridNetwork;
use shared_api::names::{self, PENDING_ENROLLMENT_SECRET_TYPE};
use shared_api::{SecretData, new_secret};
use tls_secrets::{Owner, Ownership};

use crate::snapshot::Snapshot;

const KEY: &str = "tls.key";
const CSR: &str = "tls.csr";
const PROGRESS: &str = "progress.json";

/// An enrollment that has begun.
#[derive(Clone, Debug)]
pub struct Pending {
    pub key: PrivateKey,
    pub csr: Csr,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub site: String,
    pub pinned_sha256: String,
    pub token_sha256: String,
    /// A request went out and the signer has not said what became of it. The token may admit only this key.
    pub unanswered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Refused>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Issued>,
    /// The signer's URL, if the CAs of its answer verify its serving certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified_url: Option<String>,
}

/// A refusal, kept so that a restart doesn't send the token again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refused {
    /// The [`crate::inputs::Inputs::input_hash`] that was refused.
    #[serde(rename = "edition")]
    pub input_hash: String,
    pub reason: String,
    pub message: String,
}

pub fn name(network: &GridNetwork) -> String {
    names::derived(
        &network.spec.tls.site_secret_ref.name,
        "-pending",
        names::MAX_NAME,
    )
}

/// Only enrollment makes a Secret of this type.
pub fn is_ours(secret: &Secret, network: &GridNetwork) -> bool {
    secret.type_.as_deref() == Some(PENDING_ENROLLMENT_SECRET_TYPE)
        && Owner::of(network).ownership(secret) != Ownership::Foreign
}

impl Pending {
    pub fn new(progress: Progress) -> Result<Self, pki::Error> {
        let key = PrivateKey::generate(KeyAlgorithm::P256)?;
        Ok(Self {
            csr: Csr::new(&key, &progress.site)?,
            key,
            progress,
        })
    }

    /// Nothing, if the Secret is empty or beyond use. A key is worth keeping even if its request is damaged.
    pub fn read(secret: &Secret) -> Option<Self> {
        let key = PrivateKey::from_pem(secret.bytes(KEY)).ok()?;
        let progress: Progress = serde_json::from_slice(secret.bytes(PROGRESS)).ok()?;
        let csr = Csr::from_pem(secret.bytes(CSR))
            .ok()
            .filter(|csr| csr.public_key() == key.public_key());
        Some(Self {
            csr: csr.or_else(|| Csr::new(&key, &progress.site).ok())?,
            key,
            progress,
        })
    }

    /// Whether the signer may have admitted this key.
    pub fn is_committed(&self) -> bool {
        self.progress.unanswered || self.progress.answer.is_some()
    }

    /// `secret`, holding this.
    pub fn stored_in(&self, mut secret: Secret) -> Secret {
        secret.put(KEY, self.key.to_pem());
        secret.put(CSR, self.csr.to_pem());
        secret.put(PROGRESS, serde_json::json!(self.progress).to_string());
        secret
    }
}

/// The pending Secret as it was read, or a new one, with nothing of ours in it.
pub fn emptied(snapshot: &Snapshot) -> Secret {
    let new = || {
        new_secret(
            &snapshot.namespace,
            &name(&snapshot.network),
            PENDING_ENROLLMENT_SECRET_TYPE,
        )
    };
    let mut secret = snapshot.pending.as_deref().cloned().unwrap_or_else(new);
    Owner::of(&*snapshot.network).claim(&mut secret);
    for key in [KEY, CSR, PROGRESS] {
        secret.remove(key);
    }
    secret
}
