//! The TelemetryTLS objects, deleted or not, that the clean-up has to look at again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use kube::runtime::reflector::ObjectRef;
use operator::{AnyRef, Manager, Singleton, Triggers, lock};
use shared_api::telemetry::TelemetryTLS;

/// Cheap to clone.
#[derive(Clone)]
pub struct CleanupQueue {
    owners: Arc<Mutex<HashSet<ObjectRef<TelemetryTLS>>>>,
    triggers: Triggers,
    singleton: AnyRef,
}

impl CleanupQueue {
    pub fn new(manager: &Manager) -> Self {
        Self {
            owners: Arc::default(),
            triggers: manager.triggers().clone(),
            singleton: ObjectRef::<Singleton>::new(manager.namespace())
                .erase()
                .into(),
        }
    }

    pub fn add(&self, mut owner: ObjectRef<TelemetryTLS>) {
        owner.extra = Default::default();
        if lock(&self.owners).insert(owner) {
            self.wake();
        }
    }

    /// Has the clean-up run, though nothing was added.
    pub fn wake(&self) {
        self.triggers.send(&self.singleton);
    }

    pub fn take(&self) -> HashSet<ObjectRef<TelemetryTLS>> {
        std::mem::take(&mut lock(&self.owners))
    }
}
