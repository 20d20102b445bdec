//! Prometheus Operator's copies. A Prometheus mounts what its monitors name from Secrets that the operator keeps beside
//! it, called `prometheus-<name>-tls-assets-<number>`, or `prom-agent-…` for an agent.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Secret;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Event;
use operator::{AnyRef, ApiError, Reader, Triggers, lock};
use rollout::Name;
use shared_api::SecretData;

/// How many such Secrets one reconcile reads.
const MAX_SECRETS: usize = 200;

/// The names of those Secrets. Cheap to clone.
#[derive(Clone, Default)]
pub struct TlsAssets(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    names: BTreeSet<(String, String)>,
    /// The objects that have a monitor.
    readers: HashSet<AnyRef>,
}

/// One key of a Secret or ConfigMap, as one of those Secrets has it.
pub struct Asset {
    pub source: Name,
    pub key: String,
    /// The operator's Secret.
    pub copy: Name,
    pub sha256: String,
}

impl TlsAssets {
    /// Takes in an event of the watch on all Secrets.
    pub fn inspect(&self, event: &Event<PartialObjectMeta<Secret>>, triggers: &Triggers) {
        let (Event::InitApply(secret) | Event::Apply(secret) | Event::Delete(secret)) = event
        else {
            return;
        };
        let name = secret.metadata.name.as_deref().unwrap_or_default();
        if !is_operators(name) {
            return;
        }
        let name = (
            secret.metadata.namespace.clone().unwrap_or_default(),
            name.into(),
        );
        let mut state = lock(&self.0);
        if matches!(event, Event::Delete(_)) {
            state.names.remove(&name);
        } else if state.names.insert(name) {
            state.readers.iter().for_each(|owner| triggers.send(owner));
        }
    }

    /// The copies of these keys. From now on `owner` is triggered when one changes or appears.
    pub async fn read(
        &self,
        owner: &AnyRef,
        keys: &BTreeSet<(&Name, &String)>,
        secrets: &Reader<'_, Secret>,
    ) -> Result<Vec<Asset>, ApiError> {
        if keys.is_empty() {
            self.forget(owner);
            return Ok(Vec::new());
        }
        lock(&self.0).readers.insert(owner.clone());
        let names = Vec::from_iter(lock(&self.0).names.iter().take(MAX_SECRETS + 1).cloned());
        if names.len() > MAX_SECRETS {
            let detail = format!("there are more than {MAX_SECRETS} of them");
            return Err(ApiError::over_limit(
                "read Prometheus Operator's tls-assets Secrets",
                detail,
            ));
        }
        let mut assets = Vec::new();
        for (namespace, name) in names {
            let Some(secret) = secrets.get(&namespace, &name).await? else {
                continue;
            };
            for &(source, key) in keys {
                let mut values = data_keys(source, key)
                    .into_iter()
                    .map(|it| secret.bytes(&it));
                assets.extend(values.find(|it| !it.is_empty()).map(|value| Asset {
                    source: source.clone(),
                    key: key.clone(),
                    copy: Name::new("Secret", &namespace, &name),
                    sha256: pki::sha256_hex(value),
                }));
            }
        }
        Ok(assets)
    }

    pub fn forget(&self, owner: &AnyRef) {
        lock(&self.0).readers.remove(owner);
    }
}

fn is_operators(name: &str) -> bool {
    name.rsplit_once("-tls-assets-")
        .is_some_and(|(prometheus, number)| {
            (prometheus.starts_with("prometheus-") || prometheus.starts_with("prom-agent-"))
                && number.parse::<u32>().is_ok()
        })
}

/// What the operator calls its copy: since its release 0.75, and before.
fn data_keys(source: &Name, key: &str) -> [String; 2] {
    let prefixes = match source.kind.as_str() {
        "Secret" => ["0", "secret"],
        _ => ["1", "configmap"],
    };
    prefixes.map(|prefix| format!("{prefix}_{}_{}_{key}", source.namespace, source.name))
}
