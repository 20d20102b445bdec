//! kube's `Store`, filled by the watchers of several namespaces and by our own writes.

mod state;

use std::sync::{Arc, Mutex};

use futures::channel::mpsc::unbounded;
use futures::future::ready;
use futures::{Stream, StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::Controller;
use kube::runtime::events::{Event, EventType};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Resource, ResourceExt};
use serde_json::Value;

pub use self::state::Change;
use self::state::State;
use crate::kind::api;
use crate::watch::{PAGE_SIZE, Update};
use crate::{ApiError, Guard, Kind, Manager, Watch, clock_jumps, lock};

/// How long no object of a kind must have changed at least, for [`Reflector::debounce_new`].
const QUIET_PERIOD: SignedDuration = SignedDuration::from_secs(1);
/// How long after its creation an object can be put off that way.
const LONGEST_DEBOUNCE: SignedDuration = SignedDuration::from_mins(5);

/// The watched objects of one kind. Cheap to clone.
#[derive(Clone)]
pub struct Reflector<K: Kind> {
    /// It has each of our writes at once, so a reconcile never repeats one while the watch is behind.
    pub store: Store<K>,
    state: Arc<Mutex<State<K>>>,
    manager: Manager,
}

impl<K: Kind> Reflector<K> {
    /// Starts the watch, and returns once it has listed.
    pub async fn start(watch: Watch<K>) -> Self {
        Self::start_with(watch, Some).await
    }

    /// The same, but it keeps what `transform` makes of each object, if anything. Neither keeps
    /// `managedFields` or kubectl's last-applied annotation.
    pub async fn start_with(
        watch: Watch<K>,
        transform: impl Fn(K) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let state = State::new(Box::new(transform));
        let reflector = Self {
            store: state.store.clone(),
            state: Arc::new(Mutex::new(state)),
            manager: watch.manager.clone(),
        };
        let writer = reflector.clone();
        watch
            .start(move |namespace, update| writer.handle(namespace, update))
            .await;
        reflector
    }

    fn handle(&self, namespace: Option<&str>, update: Update<Guard<K>>) {
        match update {
            Update::Event(event) => {
                self.warn_if_invalid(&event);
                lock(&self.state).apply(namespace, event);
            }
            Update::Forbidden => drop(lock(&self.state).listed.remove(&namespace.map(Into::into))),
            Update::KindMissing => {}
        }
    }

    /// The same reflector, with its patches sent by the client of that manager.
    pub fn writing_as(&self, manager: &Manager) -> Self {
        Self {
            manager: manager.clone(),
            ..self.clone()
        }
    }

    /// A `Controller` of these objects. It reconciles each at the start, after each change that
    /// meets the predicate, and after a jump of the clock. A deletion is an `ObjectNotFound`.
    pub fn controller(
        &self,
        predicate: impl Fn(&Change<K>) -> bool + Send + 'static,
    ) -> Controller<K> {
        let changes = self
            .changes()
            .filter(move |change| ready(predicate(change)));
        let objects = changes.filter_map(|change| ready(change.new.or(change.old)));
        Controller::for_shared_stream(objects, self.store.clone()).reconcile_all_on(clock_jumps())
    }

    /// Each object as it is now, and then each change.
    pub fn changes(&self) -> impl Stream<Item = Change<K>> + use<K> {
        let (sender, receiver) = unbounded();
        self.on_change(move |change| sender.unbounded_send(change.clone()).is_ok());
        receiver
    }

    /// The same changes, each as its old and its new object, for `watches_shared_stream`.
    pub fn touched_objects(&self) -> impl Stream<Item = Arc<K>> + use<K> {
        self.changes()
            .flat_map(|change| stream::iter(change.old.into_iter().chain(change.new)))
    }

    /// The same changes with no content, for `reconcile_all_on`.
    pub fn any_change(&self) -> impl Stream<Item = ()> + use<K> {
        self.changes().ready_chunks(1024).map(drop)
    }

    /// Calls `listener` with the same changes, each before any reconcile can follow from it, until
    /// it returns false. It must not call this reflector, other than its store.
    pub fn on_change(&self, listener: impl FnMut(&Change<K>) -> bool + Send + 'static) {
        lock(&self.state).subscribe(Box::new(listener));
    }

    /// The object of that name in the install's own namespace, or the cluster-scoped one.
    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.store
            .get(&ObjectRef::new(name).within(self.manager.namespace()))
    }

    /// Whether an object that the store lacks in that namespace is known not to exist.
    pub fn has_listed(&self, namespace: &str) -> bool {
        let listed = &lock(&self.state).listed;
        listed.contains(&None) || listed.contains(&Some(namespace.into()))
    }

    /// When to look again at a new object that other controllers have yet to report on. While
    /// objects of its kind keep changing they are at work, and to say so would be a needless write.
    pub fn debounce_new(&self, object: &K) -> Option<Timestamp> {
        let created = object.creation_timestamp()?.0;
        let last_change = lock(&self.state).last_change;
        // The older it is, the less often it is looked at, or a thousand new objects would keep the controller busy.
        let quiet_period = QUIET_PERIOD.max(last_change.duration_since(created) / 2);
        let quiet_at = last_change.checked_add(quiet_period).ok()?;
        let limit = created.checked_add(LONGEST_DEBOUNCE).ok()?;
        Some(quiet_at.min(limit)).filter(|until| Timestamp::now() < *until)
    }

    /// Takes in what a create or a replace returned. The watch must select that object.
    pub fn record_write(&self, written: K) {
        lock(&self.state).record_write(written);
    }

    /// Sends a JSON merge patch, which a `metadata.uid` or `resourceVersion` in it makes conditional.
    pub async fn merge(&self, object: &ObjectRef<K>, patch: &Value) -> Result<(), ApiError> {
        let params = self.manager.patch_params();
        self.patch(object, false, &params, &Patch::Merge(patch))
            .await
    }

    /// Applies patches to the status, and returns whether there were any. `patches` gets the latest
    /// version of the object, and gives the field manager and the body of each.
    pub async fn apply_status(
        &self,
        object: &K,
        patches: impl FnOnce(&K) -> Vec<(&'static str, Value)>,
    ) -> Result<bool, ApiError> {
        let reference = ObjectRef::from_obj(object);
        let Some(latest) = self
            .store
            .get(&reference)
            .filter(|it| it.uid() == object.uid())
        else {
            return Ok(false);
        };
        let patches = patches(&latest);
        for (field_manager, patch) in &patches {
            // To warn of unknown fields, the API server would parse each patch a second time.
            let params = PatchParams::apply(field_manager)
                .force()
                .validation_ignore();
            match self
                .patch(&reference, true, &params, &Patch::Apply(patch))
                .await
            {
                Err(error) if error.is_not_found() => return Ok(false),
                result => result?,
            }
        }
        Ok(!patches.is_empty())
    }

    /// Lists one namespace again, for objects that `transform` dropped before and would keep now.
    /// One call at a time for each namespace.
    pub async fn relist(&self, namespace: &str) -> Result<(), ApiError> {
        let api = api::<Guard<K>>(self.manager.client(), Some(namespace));
        let mut params = ListParams::default().limit(PAGE_SIZE);
        lock(&self.state)
            .changed_during_relist
            .insert(namespace.into(), Default::default());
        let result = loop {
            let page = match api.list(&params).await {
                Ok(page) => page,
                Err(error) => break Err(ApiError::new::<K>("list", Some(namespace), "*", error)),
            };
            for object in page.items.into_iter().filter_map(|object| object.0.ok()) {
                lock(&self.state).add_relisted(object);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break Ok(());
            }
        };
        lock(&self.state).changed_during_relist.remove(namespace);
        result
    }

    async fn patch(
        &self,
        object: &ObjectRef<K>,
        is_status: bool,
        params: &PatchParams,
        patch: &Patch<&Value>,
    ) -> Result<(), ApiError> {
        let namespace = object.namespace.as_deref();
        let api = api::<Guard<K>>(self.manager.client(), namespace);
        // The watch may show this write before its answer arrives.
        lock(&self.state).patching.insert(object.clone());
        let result = match is_status {
            true => api.patch_status(&object.name, params, patch).await,
            false => api.patch(&object.name, params, patch).await,
        };
        let mut state = lock(&self.state);
        let result = result.map(|written| {
            if let Ok(written) = written.0 {
                state.record_write(written);
            }
        });
        state.patching.remove(object);
        result.map_err(|error| ApiError::new::<K>("update", namespace, &object.name, error))
    }

    /// An object that doesn't fit its Rust type is left out of the store, and gets an Event.
    fn warn_if_invalid(&self, event: &kube::runtime::watcher::Event<Guard<K>>) {
        use kube::runtime::watcher::Event::{Apply, InitApply};
        let (Apply(object) | InitApply(object)) = event else {
            return;
        };
        let Err(invalid) = &object.0 else { return };
        let event = Event {
            type_: EventType::Warning,
            reason: "ObjectUnreadable".into(),
            note: Some(format!(
                "It is skipped, as it can't be read: {invalid}. Correct it."
            )),
            action: "Read".into(),
            secondary: None,
        };
        let recorder = self.manager.recorder();
        let reference = object.object_ref(&());
        self.manager
            .spawn(async move { recorder.publish_once(event, reference).await });
    }
}
