//! The annotated objects of one kind, and writing to them. Only their metadata is watched, so no schema is kept.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, ClusterResourceScope};
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Resource, ResourceExt};
use operator::{ApiError, ApiExt, Manager, Reflector, Watch, lock};
use shared_api::names::annotation::INJECT_CA_FROM;
use shared_api::reasons::issuing::Injection;
use shared_api::{Event, MetadataExt};

use crate::decide::{Desired, Failure};
use crate::kinds::Injectable;
use crate::view::TelemetryView;

/// kubectl keeps a copy of a whole CRD in an annotation.
const PAGE_SIZE: u32 = 5;

/// cert-manager's cainjector writes a target with one of these, or with another that begins the same.
const CERT_MANAGER_PREFIXES: [&str; 2] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-apiserver-ca",
];

/// After this many writes of the same bundle, each soon after the last, the next waits for `PAUSE`.
const FREE_WRITES: u32 = 3;
const PAUSE: SignedDuration = SignedDuration::from_secs(10);

pub struct Targets<K: Injectable> {
    manager: Manager,
    annotated: Store<PartialObjectMeta<K>>,
    known: Arc<Mutex<HashMap<String, Known>>>,
}

/// What was last found in a target, so that it is read again only after a change.
#[derive(Default)]
struct Known {
    desired: Desired,
    /// The version that had it.
    resource_version: Option<String>,
    writes: u32,
    written_at: Timestamp,
}

/// How the targets of one object stand.
#[derive(Default)]
pub struct Outcome {
    pub targets: Vec<String>,
    pub failures: Vec<Failure>,
    pub retry_at: Option<Timestamp>,
}

impl<K: Injectable + Resource<Scope = ClusterResourceScope>> Targets<K> {
    /// Starts the watch. A change of a target triggers the object that it names, or named.
    pub async fn start(manager: &Manager, objects: &Reflector<TelemetryView>) -> Self {
        let reflector = Reflector::start_with(Watch::all(manager).page_size(PAGE_SIZE), trim).await;
        let targets = Self {
            manager: manager.clone(),
            annotated: reflector.store.clone(),
            known: Arc::default(),
        };
        let (manager, known, objects) = (
            manager.clone(),
            targets.known.clone(),
            objects.store.clone(),
        );
        reflector.on_change(move |change| {
            for source in change
                .old
                .iter()
                .chain(&change.new)
                .filter_map(|it| source(&**it))
            {
                manager.triggers().send(&source.erase().into());
            }
            match (&change.old, &change.new) {
                (Some(old), None) => drop(lock(&known).remove(&old.name_any())),
                (_, Some(new)) => warn_if_sourceless(&manager, &objects, new),
                (None, None) => {}
            }
            true
        });
        targets
    }

    /// Brings the targets that name the object up to date.
    pub async fn keep(&self, object: &TelemetryView, desired: &Desired, outcome: &mut Outcome) {
        let mut targets = self.naming(&ObjectRef::from_obj(object));
        targets.sort_by_key(|target| target.name_any());
        for meta in targets {
            let target = format!("{} {}", K::kind(&()), meta.name_any());
            if let Err((reason, cause)) = self.keep_one(object, &meta, desired).await {
                let message = format!("{target} doesn't have the bundle. {cause}");
                outcome.failures.push(Failure {
                    target: target.clone(),
                    reason,
                    message,
                });
                if matches!(reason, Injection::WriteRefused | Injection::WriterConflict) {
                    outcome.retry_at = Timestamp::now().checked_add(PAUSE).ok();
                }
            }
            outcome.targets.push(target);
        }
    }

    pub fn naming(&self, object: &ObjectRef<TelemetryView>) -> Vec<Arc<PartialObjectMeta<K>>> {
        self.annotated
            .state_filter(|target| source(target).as_ref() == Some(object))
    }

    /// Tells the targets of an object that is gone.
    pub fn warn(&self, deleted: &ObjectRef<TelemetryView>, objects: &Store<TelemetryView>) {
        for target in self.naming(deleted) {
            warn_if_sourceless(&self.manager, objects, &target);
        }
    }

    async fn keep_one(
        &self,
        object: &TelemetryView,
        meta: &PartialObjectMeta<K>,
        desired: &Desired,
    ) -> Result<(), (Injection, String)> {
        let name = meta.name_any();
        if let Some(other) = meta.annotations().keys().find(|key| *key != INJECT_CA_FROM) {
            let cause =
                format!("cert-manager's cainjector writes it too. Remove its annotation {other}.");
            return Err((Injection::WriterConflict, cause));
        }
        if self.known(&name, desired, |known| {
            known.resource_version == meta.metadata.resource_version
        }) {
            return Ok(());
        }
        let api = Api::<K>::all(self.manager.client());
        let refused = |error: ApiError| (Injection::WriteRefused, error.summary());
        let mut conflicts = 0;
        let target = loop {
            let Some(target) = api.read(&name).await.map_err(refused)? else {
                return Ok(());
            };
            let existing = target.bundles().map_err(|cause| {
                (
                    Injection::TargetUnusable,
                    format!(
                        "It has no place for one: {cause}. Mend that, or remove its annotation."
                    ),
                )
            })?;
            let wanted: Vec<_> = existing
                .iter()
                .map(|it| ByteString(desired.merged_with(it)))
                .collect();
            if wanted.iter().map(|it| it.0.as_slice()).eq(existing) {
                break target;
            }
            if self.known(&name, desired, Known::is_backing_off) {
                let cause = "Another program keeps undoing our writes to caBundle. Have it leave that field alone.";
                return Err((Injection::WriterConflict, cause.into()));
            }
            let patched = api
                .patch(&name, &self.manager.patch_params(), &target.patch(&wanted))
                .await;
            match patched.map_err(|error| ApiError::new::<K>("update", None, &name, error)) {
                Ok(target) => {
                    self.known(&name, desired, Known::record_write);
                    let event = Event::normal(
                        Injection::Injected,
                        format!("{} {name} has the bundle.", K::kind(&())),
                    );
                    self.manager
                        .recorder()
                        .publish(event, object.object_ref(&()))
                        .await;
                    break target;
                }
                Err(error) if error.is_conflict() && conflicts < FREE_WRITES => conflicts += 1,
                Err(error) => return Err(refused(error)),
            }
        };
        if !target
            .bundles()
            .is_ok_and(|all| all.into_iter().all(|it| desired.is_met_by(it)))
        {
            let cause = "The bundle ConfigMap lacks a CA, or admission has changed the write. See BundlePublished.";
            return Err((Injection::AwaitingBundle, cause.into()));
        }
        self.known(&name, desired, |known| {
            known.resource_version = target.resource_version()
        });
        Ok(())
    }

    fn known<T>(&self, name: &str, desired: &Desired, use_it: impl FnOnce(&mut Known) -> T) -> T {
        let mut all = lock(&self.known);
        let known = all.entry(name.into()).or_default();
        if known.desired != *desired {
            *known = Known {
                desired: desired.clone(),
                ..Known::default()
            };
        }
        use_it(known)
    }
}

impl Known {
    fn is_backing_off(&mut self) -> bool {
        self.writes >= FREE_WRITES && Timestamp::now().duration_since(self.written_at) < PAUSE
    }

    fn record_write(&mut self) {
        let now = Timestamp::now();
        let is_soon = now.duration_since(self.written_at) < PAUSE * 3;
        self.writes = if is_soon {
            self.writes.saturating_add(1)
        } else {
            1
        };
        self.written_at = now;
    }
}

fn source(target: &impl Resource) -> Option<ObjectRef<TelemetryView>> {
    let (namespace, name) = target.annotation(INJECT_CA_FROM)?.split_once('/')?;
    Some(ObjectRef::new(name).within(namespace))
}

/// There is no object to report on, so the target gets an Event.
fn warn_if_sourceless<K: Injectable>(
    manager: &Manager,
    objects: &Store<TelemetryView>,
    target: &PartialObjectMeta<K>,
) {
    if let Some(source) = source(target) {
        let is_served = manager.serves(source.namespace.as_deref().unwrap_or_default());
        if !is_served || objects.get(&source).is_some() {
            return;
        }
    }
    let value = target.annotation(INJECT_CA_FROM).unwrap_or_default();
    let message = format!(
        "{INJECT_CA_FROM} is {value:?}, and no TelemetryTLS has that <namespace>/<name>. caBundle is left as it is."
    );
    let (recorder, reference) = (manager.recorder(), target.object_ref(&()));
    manager.spawn(async move {
        recorder
            .publish_once(
                Event::warning(Injection::SourceNotFound, message),
                reference,
            )
            .await
    });
}

fn trim<K: Injectable>(mut target: PartialObjectMeta<K>) -> Option<PartialObjectMeta<K>> {
    let ObjectMeta {
        name,
        uid,
        resource_version,
        annotations,
        ..
    } = target.metadata;
    let mut annotations = annotations.filter(|it| it.contains_key(INJECT_CA_FROM))?;
    annotations.retain(|key, _| {
        key == INJECT_CA_FROM || CERT_MANAGER_PREFIXES.iter().any(|it| key.starts_with(it))
    });
    target.metadata = ObjectMeta {
        name,
        uid,
        resource_version,
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    Some(target)
}
