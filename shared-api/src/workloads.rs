//! How workloads move onto new certificates, and the report of what they run.

mod consumers;
mod policy;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::consumers::{ConsumerService, ConsumerWorkload, DeclaredConsumer, Protocol};
pub use self::policy::Policy;
use crate::GoDuration;
use crate::verification::{ServedRecord, StaleRecord};
use crate::windows::{self, Window};

/// How the pods that use the certificates are moved onto new ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// What happens to a workload whose pods run older material. `Restart` rolls it through its pod template.
    /// `Evict` evicts its pods one at a time. `Reload` refreshes the mounted files, for programs that reread them.
    /// `None` does nothing, and nothing waits for the workload.
    pub policy: Policy,
    /// What happens to a workload under `Reload` when the CA bundle changes, or its leaf comes from another CA. Many
    /// programs reread a leaf but not a CA file.
    pub on_trust_change: Policy,
    /// How many workloads may roll at once in each namespace.
    #[schemars(range(min = 1, max = 2147483647))]
    pub max_concurrent: i32,
    /// Policies for single workloads. They take precedence over a workload's annotations `gridtls.dev/rollout` and
    /// `gridtls.dev/rollout-on-trust-change`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub overrides: Vec<Override>,
    /// The consumers that read a Secret through the API, and that gridtls can't find by itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub consumers: Vec<DeclaredConsumer>,
    /// Whether servers are checked by a TLS handshake: the pods behind a `service`, Ingresses and Gateways. A GridNetwork
    /// has none.
    pub verify: bool,
    /// How long a stage of a CA rotation waits for a pod under `Reload` that is seen to be stale, before it is
    /// restarted.
    pub reload_timeout: GoDuration,
    /// When restarts and evictions may begin. A revocation overrides them, and so does a certificate that would expire
    /// first. The default is the chart's `certRotation.windows`, and an empty list is any time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20))]
    pub windows: Option<Vec<Window>>,
}

impl Rollout {
    /// What the API server can't see to be wrong, as the message of `Accepted`.
    pub fn mistake(&self, now: Timestamp) -> Option<String> {
        let error = windows::next_opening(self.windows.as_deref()?, now).err()?;
        Some(format!(
            "In rollout.windows, {error}. Correct it. Until then certificates are still renewed, and a workload is restarted only when its certificate is about to expire."
        ))
    }
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            policy: Policy::Restart,
            on_trust_change: Policy::Restart,
            max_concurrent: 1,
            overrides: Vec::new(),
            consumers: Vec::new(),
            verify: true,
            reload_timeout: GoDuration::from_hours(2),
            windows: None,
        }
    }
}

/// The policies of one workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.policy) || has(self.onTrustChange)",
    "message": "an override takes policy, onTrustChange or both",
}]))]
pub struct Override {
    /// The workload's kind, such as `Deployment`, `CronJob` or `Rollout`, or that of the object that controls it. For a
    /// consumer of another kind, such as `Ingress`, only the policy `None` has an effect.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The workload's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The workload's namespace. The default is the object's, or for a GridNetwork the controllers'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The policy for this workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    /// The `onTrustChange` for this workload. It applies while the workload's policy is `Reload`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_trust_change: Option<Policy>,
}

/// The certificate that a Secret really holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    /// The Secret's name.
    pub secret_name: String,
    /// The Secret's namespace, if it is not the object's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// When the certificate expires, or a CA of its chain if that is sooner.
    pub not_after: Timestamp,
    /// When the certificate is due to be replaced.
    pub due_at: Timestamp,
    /// The certificate's SHA-256 fingerprint.
    pub sha256: String,
}

/// What the consumers run, and who is being waited for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadsStatus {
    /// The digest of the last CA bundle that every consumer ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle_sha256: Option<String>,
    /// Since when every consumer has run that bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle_since: Option<Timestamp>,
    /// The digest of the last leaves that every consumer ran. With one certificate it is its fingerprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaf_sha256: Option<String>,
    /// Since when every consumer has run both that bundle and those leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_since: Option<Timestamp>,
    /// The consumers that still have older material, each as `<kind> <namespace>/<name>`. At most 100 are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<String>,
    /// How many more there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_waiting: Option<i32>,
    /// The first of those that is held up, and by what, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_up: Option<String>,
    /// The workloads that were rolled and did not become ready. They hold up the others in their namespace. Also those
    /// that can't be rolled and whose certificate is about to expire, and those that are stale after a restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stuck: Vec<String>,
    /// The consumers that want pods and have none ready, other than during a healthy restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unavailable: Vec<String>,
    /// Internal: what each Secret and bundle last held and when that changed. Pods are compared with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub material: Vec<MaterialRecord>,
    /// Internal: the workloads that are rolling, were refused, or have an earlier deadline than `material` gives.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<RolloutRecord>,
    /// Internal: the workloads with pods that were seen to serve or trust older material.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<StaleRecord>,
    /// Internal: the leaves that each workload's pods were last seen to serve.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<ServedRecord>,
    /// When the next window opens. Present while that is all that the workloads wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Timestamp>,
    /// True while some workloads wait for the next renewal of their certificate, and the rest only for a window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaiting_renewal: Option<bool>,
    /// Internal: the digest of the bundle, while the consumers have all of it but a scheduled change of the object's own CAs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_bundle_sha256: Option<String>,
    /// Internal: the fingerprints of the object's CAs that some `caBundle` lacks. An abort brings back no leaf of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_cas: Vec<String>,
}

impl WorkloadsStatus {
    /// Whether the workloads wait for nothing but windows and routine renewals.
    pub fn is_wait_planned(&self) -> bool {
        self.next_window.is_some() || self.awaiting_renewal.is_some()
    }

    /// How many workloads are waited for, and are not in `waiting_for`.
    pub fn unlisted(&self) -> usize {
        usize::try_from(self.more_waiting.unwrap_or_default()).unwrap_or_default()
    }

    /// Whether any pod was seen to serve or trust older material.
    pub fn has_stale_pods(&self) -> bool {
        self.stale.iter().any(|record| !record.pods.is_empty())
    }

    /// Since when every consumer has run the bundle with this digest, if they all do.
    pub fn runs_bundle_since(&self, bundle_sha256: &str) -> Option<Timestamp> {
        self.bundle_since
            .filter(|_| self.bundle_sha256.as_deref() == Some(bundle_sha256))
    }

    /// Since when every consumer has run both this bundle and the leaves with this [`leaf_digest`], if they all do.
    pub fn runs_since(&self, bundle_sha256: &str, leaf_sha256: &str) -> Option<Timestamp> {
        self.runs_bundle_since(bundle_sha256)?;
        self.current_since
            .filter(|_| self.leaf_sha256.as_deref() == Some(leaf_sha256))
    }
}

/// The digest of an object's leaves, from their fingerprints in any order. One leaf's digest is its fingerprint.
pub fn leaf_digest<S: AsRef<str>>(fingerprints: impl IntoIterator<Item = S>) -> String {
    let sorted: BTreeSet<String> = fingerprints
        .into_iter()
        .map(|each| each.as_ref().to_owned())
        .collect();
    match Vec::from_iter(sorted).as_slice() {
        [only] => only.clone(),
        all => hex::encode(Sha256::digest(all.join("\n"))),
    }
}

/// What one Secret or ConfigMap last held.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaterialRecord {
    /// The Secret or ConfigMap, as `<kind> <namespace>/<name>`.
    pub source: String,
    /// Its certificate and key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf: Option<Box<Version>>,
    /// Its CA bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Version>,
    /// For one of `bundle.targets`: the keys that hold the bundle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bundle_keys: Vec<String>,
    /// Its other keys. `*` stands for all of them, where there are many.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>", extend("additionalProperties" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub keys: BTreeMap<String, Version>,
    /// A digest of its UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// True if it is immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub immutable: Option<bool>,
    /// Present while a kubelet may hold an immutable one that had this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_cache: Option<NodeCache>,
}

/// A kubelet keeps an immutable Secret or ConfigMap for as long as any pod on its node uses that name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCache {
    /// When the immutable one was replaced.
    pub since: Timestamp,
    /// The node of each pod that may have the old one, by the pod's UID.
    pub pods: BTreeMap<String, String>,
}

/// The last material that passed its checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// Its SHA-256 digest. Empty if none has passed yet.
    pub sha256: String,
    /// When it replaced other material. Absent after a first issuance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Timestamp>,
    /// When a leaf has a tenth of its life left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urgent_at: Option<Timestamp>,
    /// When the leaf that it replaced has a tenth of its life left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_urgent_at: Option<Timestamp>,
    /// When the leaf that it replaced expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_not_after: Option<Timestamp>,
    /// When a leaf expires, or a CA of its chain if that is sooner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// Digests of the last leaves before it, which tell an old certificate of ours from someone else's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<String>,
    /// The serial numbers of a leaf that has a CRL, and of the leaf that it replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serials: Vec<String>,
    /// The latest revocation in a CRL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked_at: Option<Timestamp>,
    /// When a CRL last changed so as to list another certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extended_at: Option<Timestamp>,
    /// True while something else is in its place, which is not rolled out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub displaced: Option<bool>,
    /// When it first appeared. A pod for which it is optional may have started without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_at: Option<Timestamp>,
    /// When it was issued, if a pod was running before that and no earlier material is on record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued_at: Option<Timestamp>,
    /// Stands for it in a pod's hash, once it has changed. The same material has another one each time that it returns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// A digest of the certificates after a leaf.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    /// A digest of the key of a leaf's root CA, or of a bundle's `additionalCAs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// When `ca` last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_changed_at: Option<Timestamp>,
    /// The latest times when it was missing or damaged. A pod that started then didn't get it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
}

/// A time when material was missing or damaged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// When it began.
    pub from: Timestamp,
    /// When it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Whether the object was missing throughout, so that only a pod for which it is optional could start.
    pub missing: bool,
}

/// A workload on its way to new material.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutRecord {
    /// The workload, as `<kind> <namespace>/<name>`.
    pub workload: String,
    /// When it stops waiting for its turn, because its leaf has a tenth of its life left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urgent_at: Option<Timestamp>,
    /// When that leaf expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// Absent while it waits for its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<RolloutStart>,
    /// Why the API server refused the last restart, eviction or reload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

/// The API server's answer to a restart, an eviction or a reload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// The HTTP status. 429 is a PodDisruptionBudget that has no room.
    pub code: i32,
    /// The cause and the fix.
    pub message: String,
}

/// How a workload's rollout began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStart {
    /// When it began.
    pub at: Timestamp,
    /// The `gridtls.dev/tls-hash` that the workload is moving to.
    pub hash: String,
    /// How many pods it had.
    pub pods: i32,
    /// Whether any of them was ready.
    pub was_ready: bool,
    /// How many of them were ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<i32>,
    /// The UID of the pod that was evicted last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted: Option<String>,
}
