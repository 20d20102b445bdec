//! The TelemetryTLS objects, deleted or not, that the clean-up has to look at again.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use kube::runtime::Controller;
use kube::runtime::reflector::ObjectRef;
use operator::{Singleton, Singletons, lock};
use shared_api::telemetry::TelemetryTLS;

type Owners = HashSet<ObjectRef<TelemetryTLS>>;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct CleanupQueue {
    /// For each namespace that has been woken since its last clean-up began.
    owners: Arc<Mutex<HashMap<String, Owners>>>,
    namespaces: Singletons,
}

impl CleanupQueue {
    pub fn add(&self, mut owner: ObjectRef<TelemetryTLS>) {
        owner.extra = Default::default();
        let namespace = owner.namespace.clone().unwrap_or_default();
        self.wake_with(&namespace, Some(owner));
    }

    /// Has the namespace's clean-up run, though nothing was added.
    pub fn wake(&self, namespace: &str) {
        self.wake_with(namespace, None);
    }

    fn wake_with(&self, namespace: &str, owner: Option<ObjectRef<TelemetryTLS>>) {
        let mut owners = lock(&self.owners);
        if !owners.contains_key(namespace) {
            self.namespaces.trigger(namespace);
        }
        owners.entry(namespace.into()).or_default().extend(owner);
    }

    pub fn take(&self, namespace: &str) -> Owners {
        lock(&self.owners).remove(namespace).unwrap_or_default()
    }

    /// Forgets a namespace that has nothing left to clean up, unless it has been woken since.
    pub fn finish(&self, namespace: &str) {
        let owners = lock(&self.owners);
        if !owners.contains_key(namespace) {
            self.namespaces.remove(namespace);
        }
    }

    pub fn controller(&self) -> Controller<Singleton> {
        self.namespaces.controller()
    }
}
