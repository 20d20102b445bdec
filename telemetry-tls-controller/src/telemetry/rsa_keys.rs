//! Makes RSA keys outside of any reconcile, since one can take seconds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use operator::{AnyRef, Manager, Slots, lock};
use pki::{KeyAlgorithm, PrivateKey};
use tls_secrets::TlsSecret;

use super::snapshot::Entry;

/// The keys that are made, or being made, for each object.
pub struct RsaKeys {
    manager: Manager,
    /// One for each namespace, and two in all.
    threads: Arc<Slots>,
    keys: Mutex<HashMap<AnyRef, HashMap<KeyRequest, Slot>>>,
}

/// A key for one entry.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KeyRequest {
    pub entry: String,
    pub algorithm: KeyAlgorithm,
}

type Slot = Arc<OnceLock<Result<PrivateKey, pki::Error>>>;

impl RsaKeys {
    pub fn new(manager: &Manager) -> Self {
        Self {
            manager: manager.clone(),
            threads: Arc::new(Slots::new(1, 2)),
            keys: Mutex::default(),
        }
    }

    /// Gives each entry its key, if that is ready. A key is kept until it is in its Secret, so that a failed write can
    /// use it again.
    pub fn hand_out(&self, object: &AnyRef, entries: &mut [Entry]) -> Result<(), pki::Error> {
        let mut keys = lock(&self.keys);
        let Some(slots) = keys.get_mut(object) else {
            return Ok(());
        };
        for entry in entries {
            let request = KeyRequest::of(entry);
            let Some(made) = slots.get(&request).and_then(|slot| slot.get()).cloned() else {
                continue;
            };
            let leaf = entry.secret.as_ref().and_then(|secret| secret.leaf().ok());
            match made {
                Ok(key) if leaf.is_none_or(|leaf| !leaf.matches_key(&key)) => {
                    entry.rsa_key = Some(key)
                }
                used_or_failed => {
                    slots.remove(&request);
                    used_or_failed?;
                }
            }
        }
        Ok(())
    }

    /// Drops the object's other keys, and makes the first of these that it lacks. The object is then triggered, so
    /// objects take turns.
    pub fn want(&self, object: &AnyRef, requests: Vec<KeyRequest>) {
        let mut keys = lock(&self.keys);
        if requests.is_empty() {
            keys.remove(object);
            return;
        }
        let slots = keys.entry(object.clone()).or_default();
        slots.retain(|request, _| requests.contains(request));
        if slots.values().any(|slot| slot.get().is_none()) {
            return;
        }
        let Some(request) = requests.into_iter().find(|it| !slots.contains_key(it)) else {
            return;
        };
        let algorithm = request.algorithm;
        let slot = Arc::downgrade(slots.entry(request).or_default());
        let threads = self.threads.clone();
        let triggers = self.manager.triggers().clone();
        let object = object.clone();
        self.manager.spawn(async move {
            let _thread = threads
                .acquire(object.namespace.as_deref().unwrap_or_default())
                .await;
            let Some(slot) = slot.upgrade() else { return };
            let made = tokio::task::spawn_blocking(move || PrivateKey::generate(algorithm)).await;
            slot.get_or_init(|| made.unwrap_or(Err(pki::Error::Crypto)));
            triggers.send(&object);
        });
    }
}

impl KeyRequest {
    pub fn of(entry: &Entry) -> Self {
        Self {
            entry: entry.leaf.name.clone(),
            algorithm: issuer::key_algorithm(entry.leaf.key_algorithm),
        }
    }
}
