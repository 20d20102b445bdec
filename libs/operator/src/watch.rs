//! kube's `watcher`, once for each watched namespace. It resumes after an error as kube's does.
//! What it adds: a kind whose CRD is missing, a forbidden namespace, and an etcd restore.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::api::ApiResource;
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, DefaultBackoff, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::kind::{Scope, api};
use crate::{Kind, Manager};

/// The API server ends each watch after this long, so one that stays silent for longer is dead.
const WATCH_SECONDS: u32 = 50;
/// The read timeout of a client that watches.
pub const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// A page is held in memory whole, so it is small.
pub(crate) const PAGE_SIZE: u32 = 100;
/// The wait for a missing CRD, and the longest for an API server that is away.
const POLL_PERIOD: Duration = Duration::from_secs(5);

/// The longest wait before a forbidden watch is tried again.
const FORBIDDEN_PERIOD: Duration = Duration::from_secs(20);

/// What to watch.
pub struct Watch<K> {
    pub(crate) manager: Manager,
    /// `None` is all of them.
    namespaces: Vec<Option<String>>,
    pub(crate) config: watcher::Config,
    is_needed: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    kind: PhantomData<fn() -> K>,
}

/// What one namespace's watcher says.
pub(crate) enum Update<T> {
    Event(Event<T>),
    /// The CRD is not installed. An empty list follows.
    KindMissing,
    /// Nothing is known of the namespace until its next `Event::InitDone`.
    Forbidden,
}

impl<K: Kind> Watch<K> {
    /// Every object of the kind, in every namespace that the install serves.
    pub fn all(manager: &Manager) -> Self {
        Self {
            manager: manager.clone(),
            namespaces: namespaces(manager, K::Scope::IS_NAMESPACED),
            config: config(PAGE_SIZE),
            is_needed: None,
            kind: PhantomData,
        }
    }

    /// Every object of the kind in the install's own namespace.
    pub fn own_namespace(manager: &Manager) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self {
            namespaces: vec![Some(manager.namespace().into())],
            ..Self::all(manager)
        }
    }

    /// Only the object of that name, which a role can allow by `resourceNames`.
    pub fn named(self, name: &str) -> Self {
        Self {
            config: self.config.fields(&format!("metadata.name={name}")),
            ..self
        }
    }

    /// For a kind whose objects are large.
    pub fn page_size(self, objects: u32) -> Self {
        Self {
            config: self.config.page_size(objects),
            ..self
        }
    }

    /// For a kind whose CRD may be missing, which then has no objects. The API server is asked
    /// again only while `is_needed`.
    pub fn optional(self, is_needed: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_needed: Some(Arc::new(is_needed)),
            ..self
        }
    }

    /// Starts the watchers, which read each object as `T`. Returns once each has listed, except for
    /// those of other namespaces that are forbidden: they must not hold up the rest.
    pub(crate) async fn start<T: Kind>(
        &self,
        handle: impl Fn(Option<&str>, Update<T>) + Clone + Send + Sync + 'static,
    ) {
        let mut listed = Vec::new();
        for namespace in self.namespaces.clone() {
            let (sender, receiver) = oneshot::channel();
            let task = Task {
                manager: self.manager.clone(),
                kind: K::kind(&()).into(),
                namespace,
                is_needed: self.is_needed.clone(),
                listed: Some(sender),
            };
            let api = api::<T>(self.manager.client(), task.namespace.as_deref());
            self.manager
                .spawn(task.run(api, self.config.clone(), handle.clone()));
            listed.push(receiver);
        }
        futures::future::join_all(listed).await;
    }
}

/// The watchers of a kind that is known only at run time. They stop when this is dropped.
pub struct DynamicWatch(Vec<AbortHandle>);

impl DynamicWatch {
    /// Watches the kind in every namespace that the install serves. Returns once each watcher has listed or failed.
    pub async fn start<T>(
        manager: &Manager,
        resource: &ApiResource,
        is_namespaced: bool,
        page_size: u32,
        handle: impl Fn(Option<&str>, Event<T>) + Clone + Send + Sync + 'static,
    ) -> Self
    where
        T: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope> + Watchable,
    {
        let handle = move |namespace: Option<&str>, update| {
            if let Update::Event(event) = update {
                handle(namespace, event);
            }
        };
        let mut watch = Self(Vec::new());
        let mut listed = Vec::new();
        for namespace in namespaces(manager, is_namespaced) {
            let api = match &namespace {
                Some(namespace) => Api::namespaced_with(manager.client(), namespace, resource),
                None => Api::all_with(manager.client(), resource),
            };
            let (sender, receiver) = oneshot::channel();
            let task = Task {
                manager: manager.clone(),
                kind: resource.kind.clone(),
                namespace,
                is_needed: Some(Arc::new(|| true)),
                listed: Some(sender),
            };
            watch
                .0
                .push(manager.spawn(task.run(api, config(page_size), handle.clone())));
            listed.push(receiver);
        }
        futures::future::join_all(listed).await;
        watch
    }
}

impl Drop for DynamicWatch {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

/// What kube's `watcher` needs of an object.
pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}

impl<T: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watchable for T {}

/// The namespaces that have a watcher each. `None` is all of them.
pub fn namespaces(manager: &Manager, is_namespaced: bool) -> Vec<Option<String>> {
    match is_namespaced && manager.is_confined() {
        true => manager
            .process
            .namespaces
            .iter()
            .cloned()
            .map(Some)
            .collect(),
        false => vec![None],
    }
}

fn config(page_size: u32) -> watcher::Config {
    watcher::Config::default()
        .timeout(WATCH_SECONDS)
        .page_size(page_size)
}

struct Task {
    manager: Manager,
    kind: String,
    namespace: Option<String>,
    is_needed: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    listed: Option<oneshot::Sender<()>>,
}

impl Task {
    async fn run<T: Watchable>(
        mut self,
        api: Api<T>,
        config: watcher::Config,
        handle: impl Fn(Option<&str>, Update<T>),
    ) {
        let namespace = self.namespace.clone();
        let handle = |update| handle(namespace.as_deref(), update);
        let list_and_watch = || watcher(api.clone(), config.clone()).boxed();
        let mut events = list_and_watch();
        let mut restored = self.manager.process.restored.subscribe();
        // Not `.default_backoff()`, since it must outlast each new watcher.
        let mut backoff = DefaultBackoff::default();
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                _ = restored.changed() => {
                    events = list_and_watch();
                    continue;
                }
            };
            let error = match event {
                Ok(event) => {
                    let is_done = matches!(event, Event::InitDone);
                    handle(Update::Event(event));
                    if is_done {
                        self.set_forbidden(false);
                        self.listed = None;
                    }
                    continue;
                }
                Err(error) => error,
            };
            // An optional kind holds up nothing.
            self.listed.take_if(|_| self.is_needed.is_some());
            let mut pause = backoff.next().unwrap_or(POLL_PERIOD);
            match (recovery(&error), self.is_needed.clone()) {
                (Recovery::Missing, Some(is_needed)) => {
                    handle(Update::KindMissing);
                    handle(Update::Event(Event::Init));
                    handle(Update::Event(Event::InitDone));
                    self.set_forbidden(false);
                    sleep(POLL_PERIOD).await;
                    while !is_needed() {
                        sleep(POLL_PERIOD / 5).await;
                    }
                    events = list_and_watch();
                    continue;
                }
                (Recovery::Expired, _) => {
                    sleep(POLL_PERIOD / 20).await;
                    continue;
                }
                (Recovery::Resume, _) => {}
                (Recovery::Forbidden, _) => {
                    handle(Update::Forbidden);
                    self.set_forbidden(true);
                    pause = pause.min(FORBIDDEN_PERIOD);
                    let is_own = namespace
                        .as_ref()
                        .is_none_or(|it| it == self.manager.namespace());
                    self.listed.take_if(|_| !is_own);
                    events = list_and_watch();
                }
                (Recovery::Relist | Recovery::Missing, _) => {
                    pause = pause.min(POLL_PERIOD);
                    events = list_and_watch();
                }
            }
            tracing::warn!(kind = self.kind, namespace, "{error}");
            sleep(pause).await;
        }
    }

    fn set_forbidden(&self, is_forbidden: bool) {
        let process = &self.manager.process;
        let namespace = self.namespace.clone().unwrap_or_default();
        let labels = vec![
            ("kind", self.kind.clone()),
            ("watched_namespace", namespace.clone()),
        ];
        let owner = format!("{} {namespace}", self.kind);
        process
            .metrics
            .forbidden
            .set(&owner, is_forbidden.then_some((labels, 1)));
        let watch = (self.kind.clone(), namespace);
        process
            .forbidden
            .send_if_modified(|forbidden| match is_forbidden {
                true => forbidden.insert(watch),
                false => forbidden.remove(&watch),
            });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.set_forbidden(false);
    }
}

#[derive(Debug, PartialEq)]
enum Recovery {
    /// kube goes on from the last resourceVersion.
    Resume,
    /// kube lists again by itself.
    Expired,
    /// The API server was away, and etcd may be back at a resourceVersion before ours. A watch from
    /// there would be silent for ever. After a mere restart, it would have to list again anyway.
    Relist,
    Forbidden,
    Missing,
}

fn recovery(error: &watcher::Error) -> Recovery {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let status = match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status,
        InitialListFailed(_) | WatchStartFailed(_) => return Recovery::Relist,
        _ => return Recovery::Resume,
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match status.code {
        403 => Recovery::Forbidden,
        404 => Recovery::Missing,
        410 if matches!(error, WatchError(_)) => Recovery::Expired,
        410 => Recovery::Relist,
        _ if causes.any(|cause| cause.reason == "ResourceVersionTooLarge") => Recovery::Relist,
        _ => Recovery::Resume,
    }
}
