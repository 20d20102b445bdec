//! Keeps the [`Index`] up to date from the metadata watches, and triggers whoever a change concerns.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use kube::api::PartialObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use operator::{Kind, Triggers, any_ref, lock};
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::Owner;

use crate::children::{Child, ChildKind, reference};
use crate::index::{Entry, Index};
use crate::queue::CleanupQueue;

/// Cheap to clone.
#[derive(Clone)]
pub struct OwnerIndex {
    index: Arc<Mutex<Index>>,
    /// During a list: what it hasn't shown yet.
    unlisted: Arc<Mutex<HashSet<Arc<Child>>>>,
    objects: Store<TelemetryTLS>,
    triggers: Triggers,
    cleanup: CleanupQueue,
}

impl OwnerIndex {
    pub fn new(objects: Store<TelemetryTLS>, triggers: Triggers, cleanup: CleanupQueue) -> Self {
        Self {
            index: Arc::default(),
            unlisted: Arc::default(),
            objects,
            triggers,
            cleanup,
        }
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        lock(&self.index)
    }

    /// Adds what its owner is about to write, so that the watch event triggers no needless reconcile.
    pub fn expect(&self, child: &Child, owner: &Owner) {
        let mut index = self.index();
        let entry = Entry {
            owner: owner.id.as_str().into(),
            ..Entry::default()
        };
        if index.get(child).is_none() {
            index.set(child, Some(entry));
        }
    }

    /// Keeps the index from a metadata watch. An owner is triggered when it gains a child.
    pub fn indexer<K: Kind>(
        &self,
        kind: ChildKind,
    ) -> impl Fn(Option<&str>, &Event<PartialObjectMeta<K>>) + Clone + use<K> {
        let index = self.clone();
        move |namespace, event| match event {
            Event::Init => index.start_list(kind, namespace),
            Event::InitDone => index.end_list(kind, namespace),
            Event::InitApply(object) | Event::Apply(object) => {
                index.set(&Child::of(kind, &object.metadata), Entry::of(object));
            }
            Event::Delete(object) => index.set(&Child::of(kind, &object.metadata), None),
        }
    }

    fn set(&self, child: &Child, new: Option<Entry>) {
        lock(&self.unlisted).remove(child);
        let old = self.index().set(child, new.clone());
        // Any edit of an orphan may change how long it is kept.
        if old != new || new.as_ref().is_some_and(|it| it.is_marked_as_orphan) {
            for entry in old.iter().chain(&new) {
                let shared = entry
                    .shared_ca
                    .as_ref()
                    .and_then(|it| Some(it.object()?.object_ref()));
                for owner in reference(&entry.owner).into_iter().chain(shared) {
                    self.cleanup.add(owner);
                }
            }
        }
        // A stage may have waited for this Secret to leave its issuer, or for the last use of a deleted user's CA.
        let is_awaited = |it: &Entry| it.issuer.is_some() || it.shared_ca.is_some();
        if old != new && old.as_ref().is_some_and(is_awaited) {
            for object in self.objects.state_filter(TelemetryTLS::has_own_stage) {
                self.triggers.send(&any_ref(&*object));
            }
        }
        let Some(Entry { owner: id, .. }) =
            new.filter(|new| old.is_none_or(|old| old.owner != new.owner))
        else {
            return;
        };
        let telemetry = reference::<TelemetryTLS>(&id).map(ObjectRef::erase);
        if let Some(owner) =
            telemetry.or_else(|| reference::<IngressTLS>(&id).map(ObjectRef::erase))
        {
            self.triggers.send(&owner.into());
        }
    }

    fn start_list(&self, kind: ChildKind, namespace: Option<&str>) {
        let index = self.index();
        let listed = index.all().filter(|child| is_in(child, kind, namespace));
        lock(&self.unlisted).extend(listed.cloned());
    }

    fn end_list(&self, kind: ChildKind, namespace: Option<&str>) {
        let gone: Vec<_> = lock(&self.unlisted)
            .extract_if(|child| is_in(child, kind, namespace))
            .collect();
        for child in gone {
            self.set(&child, None);
        }
    }
}

fn is_in(child: &Child, kind: ChildKind, namespace: Option<&str>) -> bool {
    child.kind == kind && namespace.is_none_or(|namespace| namespace == child.namespace)
}
