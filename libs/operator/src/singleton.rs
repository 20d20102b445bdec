//! Stand-in objects, for a `Controller` whose work belongs to a namespace and to no object in it.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use kube::runtime::Controller;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::Event;
use serde::Deserialize;

use crate::{Triggers, any_ref, clock_jumps, lock};

/// Stands for one namespace, whose name it has.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Namespace)]
pub struct Singleton {
    metadata: ObjectMeta,
}

impl Singleton {
    /// A `Controller` that reconciles once at the start, and then on the triggers that you add.
    pub fn controller(namespace: &str) -> Controller<Self> {
        let singletons = Singletons::default();
        singletons.trigger(namespace);
        singletons.controller()
    }

    fn of(namespace: &str) -> Self {
        let metadata = ObjectMeta {
            name: Some(namespace.into()),
            namespace: Some(namespace.into()),
            ..ObjectMeta::default()
        };
        Self { metadata }
    }
}

/// A [`Singleton`] for each namespace that has work. Cheap to clone.
#[derive(Clone)]
pub struct Singletons {
    writer: Arc<Mutex<Writer<Singleton>>>,
    triggers: Triggers,
}

impl Default for Singletons {
    fn default() -> Self {
        let mut writer = Writer::default();
        writer.apply_watcher_event(&Event::InitDone);
        Self {
            writer: Arc::new(Mutex::new(writer)),
            triggers: Triggers::default(),
        }
    }
}

impl Singletons {
    /// Has the namespace reconciled.
    pub fn trigger(&self, namespace: &str) {
        let singleton = Singleton::of(namespace);
        let reference = any_ref(&singleton);
        lock(&self.writer).apply_watcher_event(&Event::Apply(singleton));
        self.triggers.send(&reference);
    }

    /// Forgets a namespace until it is triggered again.
    pub fn remove(&self, namespace: &str) {
        lock(&self.writer).apply_watcher_event(&Event::Delete(Singleton::of(namespace)));
    }

    /// It begins with the namespaces that have been triggered so far.
    pub fn controller(&self) -> Controller<Singleton> {
        let later = self.triggers.subscribe();
        let store = lock(&self.writer).as_reader();
        let first = stream::iter(store.state()).chain(stream::pending());
        Controller::for_shared_stream(first, store)
            .reconcile_on(later)
            .reconcile_all_on(clock_jumps())
    }
}
