//! Watches the webhooks, Ingresses, Gateways and monitors. A kind that comes from a CRD is watched only while that is
//! installed.
//!
//! The kinds that name what is in their own namespace are kept only if someone follows that. Of the others there are
//! few, and all that use a certificate or a CA are kept.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::Stream;
use kube::api::{ApiResource, ListParams};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};
use operator::{ApiError, DynamicWatch, Manager, Reflector, any_ref, changes_of, lock};
use rollout::Name;
use rollout::referrers::{DEFINITION, KINDS, Kind, Object, Referrer, Scope};
use shared_api::telemetry::TelemetryTLS;
use tokio::sync::watch;

use super::filter::Filter;

/// A kind, and the namespace of one of its watchers. `None` is all of them.
type Watcher = (&'static str, Option<String>);

/// Cheap to clone.
#[derive(Clone)]
pub struct Referrers(Arc<Shared>);

struct Shared {
    manager: Manager,
    /// It is locked after `state`.
    filter: Arc<Mutex<Filter>>,
    objects: Store<TelemetryTLS>,
    state: Mutex<State>,
    /// The version in which each kind is served.
    installed: watch::Sender<BTreeMap<&'static str, ApiResource>>,
    /// Tells of a change that may concern any TelemetryTLS.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    kept: BTreeMap<Name, Arc<Referrer>>,
    /// While a watcher lists: those that it hasn't shown yet.
    unseen: HashSet<Name>,
    listed: HashSet<Watcher>,
    /// A reconcile has found that some watcher has yet to list.
    is_list_awaited: bool,
    /// The kinds and namespaces of which an object was dropped, since nobody followed what it names.
    dropped: HashSet<(&'static str, String)>,
    /// For each namespace that is being listed again: those of which the watcher knows better.
    changed_during_relist: HashMap<String, HashSet<Name>>,
}

impl Shared {
    /// A `caBundle` that names an object is another's concern only while there is no such object.
    fn note_coming_or_going(&self, object: &TelemetryTLS) {
        let name = Name::new("TelemetryTLS", object.namespace_name(), &object.name_any());
        let state = lock(&self.state);
        let mut bundles = state.kept.values().flat_map(|it| it.ca_bundles());
        if bundles.any(|it| it.inject_from.as_ref() == Some(&name)) {
            self.changed.send_replace(());
        }
    }
}

impl Referrers {
    /// Starts the watches, and returns once each has listed or failed.
    pub async fn start(
        manager: &Manager,
        filter: Arc<Mutex<Filter>>,
        objects: &Reflector<TelemetryTLS>,
    ) -> Self {
        let built_in = KINDS.iter().filter(|it| !it.is_optional);
        let installed = built_in.filter_map(|it| Some((it.kind, it.resources().next()?)));
        let referrers = Self(Arc::new(Shared {
            manager: manager.clone(),
            filter,
            objects: objects.store.clone(),
            state: Mutex::default(),
            installed: watch::Sender::new(installed.collect()),
            changed: watch::Sender::new(()),
        }));
        let shared = Arc::downgrade(&referrers.0);
        objects.on_change(move |change| {
            let shared = shared.upgrade();
            if let (Some(object), None) | (None, Some(object)) = (&change.old, &change.new) {
                shared.iter().for_each(|it| it.note_coming_or_going(object));
            }
            shared.is_some()
        });
        let mut installed = referrers.0.installed.subscribe();
        let mut watches = BTreeMap::new();
        // The CRDs come before the kinds that they define.
        referrers.update_watches(&mut watches).await;
        let follower = referrers.clone();
        manager.spawn(async move {
            while installed.changed().await.is_ok() {
                follower.update_watches(&mut watches).await;
            }
        });
        referrers
    }

    /// Has each kind that is installed watched, and no other.
    async fn update_watches(&self, watches: &mut BTreeMap<&str, (ApiResource, DynamicWatch)>) {
        for kind in &KINDS {
            let resource = self.0.installed.borrow().get(kind.kind).cloned();
            if watches.get(kind.kind).map(|(watched, _)| watched) == resource.as_ref() {
                continue;
            }
            watches.remove(kind.kind);
            let Some(resource) = resource else {
                self.handle(kind, None, Event::Init);
                self.handle(kind, None, Event::InitDone);
                lock(&self.0.state)
                    .listed
                    .retain(|(it, _)| *it != kind.kind);
                continue;
            };
            let referrers = self.clone();
            let handle =
                move |namespace: Option<&str>, event| referrers.handle(kind, namespace, event);
            let is_namespaced = kind.scope != Scope::Cluster;
            let watch = DynamicWatch::start(
                &self.0.manager,
                &resource,
                is_namespaced,
                kind.page_size(),
                handle,
            )
            .await;
            watches.insert(kind.kind, (resource, watch));
        }
    }

    fn handle(&self, kind: &'static Kind, namespace: Option<&str>, event: Event<Object>) {
        let state = &mut *lock(&self.0.state);
        let is_watched =
            |it: &Name| it.kind == kind.kind && namespace.is_none_or(|own| own == it.namespace);
        let (object, is_deleted) = match event {
            Event::Init => {
                let kept = state.kept.keys().filter(|it| is_watched(it));
                return state.unseen.extend(kept.cloned());
            }
            Event::InitDone => {
                for gone in Vec::from_iter(state.unseen.extract_if(is_watched)) {
                    self.set(state, kind, gone, None);
                }
                state.listed.insert((kind.kind, namespace.map(Into::into)));
                if std::mem::take(&mut state.is_list_awaited) {
                    self.0.changed.send_replace(());
                }
                return;
            }
            Event::InitApply(object) | Event::Apply(object) => (object, false),
            Event::Delete(object) => (object, true),
        };
        let name = kind.name_of(&object);
        let object = Some(&object).filter(|_| !is_deleted);
        if kind.kind == DEFINITION {
            self.note_definition(&name.name, object);
        }
        state.unseen.remove(&name);
        if let Some(changed) = state.changed_during_relist.get_mut(&name.namespace) {
            changed.insert(name.clone());
        }
        self.set(state, kind, name, object.and_then(|it| kind.read(it)));
    }

    /// Notes whether one of our kinds is installed, if the CRD of that name is its own.
    fn note_definition(&self, name: &str, definition: Option<&Object>) {
        let is_defined =
            |it: &&Kind| it.is_optional && name.split_once('.') == Some((it.plural, it.group));
        let Some(kind) = KINDS.iter().find(is_defined) else {
            return;
        };
        let served = kind
            .resources()
            .find(|it| definition.is_some_and(|crd| crd.serves(&it.version)));
        self.0.installed.send_modify(|installed| {
            installed.remove(kind.kind);
            installed.extend(served.map(|it| (kind.kind, it)));
        });
    }

    /// Keeps or drops one object, and triggers those that it concerns.
    fn set(&self, state: &mut State, kind: &'static Kind, name: Name, new: Option<Referrer>) {
        let mut filter = lock(&self.0.filter);
        let is_kept = |it: &Referrer| {
            let is_kept =
                kind.scope != Scope::Namespace || filter.keeps(&name.namespace, it.sources());
            state
                .dropped
                .extend((!is_kept).then(|| (kind.kind, name.namespace.clone())));
            is_kept
        };
        let new = new.filter(is_kept).map(Arc::new);
        let old = match &new {
            Some(new) => state.kept.insert(name, new.clone()),
            None => state.kept.remove(&name),
        };
        if old == new {
            return;
        }
        let triggers = self.0.manager.triggers();
        for referrer in old.iter().chain(&new) {
            let followers = referrer.sources().flat_map(|it| filter.followers(it));
            followers.for_each(|owner| triggers.send(owner));
            for bundle in referrer.ca_bundles() {
                match bundle.inject_from.as_ref().and_then(|it| self.named(it)) {
                    Some(object) => triggers.send(&any_ref(&*object)),
                    None => self.0.changed.send_replace(()),
                }
            }
        }
    }

    /// The TelemetryTLS that the annotation of a `caBundle` names.
    pub fn named(&self, name: &Name) -> Option<Arc<TelemetryTLS>> {
        self.0
            .objects
            .get(&ObjectRef::new(&name.name).within(&name.namespace))
    }

    /// Fires when any object may have gained or lost a consumer, for `reconcile_all_on`.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        changes_of(self.0.changed.subscribe())
    }

    /// Those that name one of `sources`, and those that have a `caBundle`.
    pub fn of(&self, sources: &BTreeSet<Name>) -> Vec<Arc<Referrer>> {
        let is_wanted = |it: &&Arc<Referrer>| {
            it.name.namespace.is_empty() || it.sources().any(|it| sources.contains(it))
        };
        lock(&self.0.state)
            .kept
            .values()
            .filter(is_wanted)
            .cloned()
            .collect()
    }

    /// The kinds that have never been listed in some of these namespaces.
    pub fn unlisted(&self, namespaces: &BTreeSet<&String>) -> Vec<&'static str> {
        let mut state = lock(&self.0.state);
        let mut kinds = Vec::from_iter(self.0.installed.borrow().keys().copied());
        kinds.retain(|kind| {
            let is_listed =
                |namespace: Option<&String>| state.listed.contains(&(*kind, namespace.cloned()));
            !is_listed(None) && !namespaces.iter().all(|it| is_listed(Some(it)))
        });
        state.is_list_awaited |= !kinds.is_empty();
        kinds
    }

    /// Lists one namespace again, for objects that were dropped and would be kept now. One call at a time for each
    /// namespace.
    pub async fn relist(&self, namespace: &str) -> Result<(), ApiError> {
        lock(&self.0.state)
            .changed_during_relist
            .insert(namespace.into(), HashSet::new());
        let mut result = Ok(());
        for kind in &KINDS {
            let resource = self.0.installed.borrow().get(kind.kind).cloned();
            let has_dropped = lock(&self.0.state)
                .dropped
                .contains(&(kind.kind, namespace.into()));
            if let Some(resource) = resource.filter(|_| has_dropped) {
                result = result.and(self.relist_kind(kind, &resource, namespace).await);
            }
        }
        lock(&self.0.state).changed_during_relist.remove(namespace);
        result
    }

    async fn relist_kind(
        &self,
        kind: &'static Kind,
        resource: &ApiResource,
        namespace: &str,
    ) -> Result<(), ApiError> {
        let api = Api::<Object>::namespaced_with(self.0.manager.client(), namespace, resource);
        let mut params = ListParams::default().limit(kind.page_size());
        loop {
            let page = match api.list(&params).await {
                Ok(page) => page,
                // Its CRD has just been deleted.
                Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
                Err(error) => {
                    return Err(ApiError::of_kind(
                        kind.kind,
                        "list",
                        Some(namespace),
                        "*",
                        error,
                    ));
                }
            };
            let state = &mut *lock(&self.0.state);
            for referrer in page.items.iter().filter_map(|it| kind.read(it)) {
                let name = referrer.name.clone();
                let has_changed = state
                    .changed_during_relist
                    .get(namespace)
                    .is_some_and(|it| it.contains(&name));
                if !has_changed && !state.kept.contains_key(&name) {
                    self.set(state, kind, name, Some(referrer));
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}
