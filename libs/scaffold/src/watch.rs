//! Watches that carry on through restarts of the API server, silence, and kinds that come and go.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::api::{ApiResource, ObjectMeta, PartialObjectMeta};
use kube::core::ClusterResourceScope;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource};

use crate::{Context, Unread};

/// The API server ends each watch after this long, so one that stays silent for longer is dead.
const WATCH_SECONDS: u32 = 50;
/// The read timeout of a client that watches.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

/// A page is held in memory whole, so it is small.
pub(crate) const PAGE_SIZE: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What to watch. By default every object of the kind, in every namespace that the install serves.
#[derive(Clone)]
pub struct Watch {
    resource: ApiResource,
    pub(crate) namespace: Option<String>,
    namespaced: bool,
    config: watcher::Config,
    metadata_only: bool,
    on_installed: Option<Arc<dyn Fn(bool) + Send + Sync>>,
    on_failure: Option<Arc<dyn Fn() + Send + Sync>>,
}

/// What an uncached watch saw.
#[derive(Debug)]
pub enum Change<'a> {
    /// The object was listed, created or changed.
    Seen(&'a ObjectMeta),
    /// The object was deleted, or no longer matches the selector.
    Gone(&'a ObjectMeta),
    /// A list is complete. Deletions before it may have been missed, so look at everything again.
    Listed,
}

impl<'a> Change<'a> {
    pub(crate) fn of(event: &'a Event<Unread>) -> Option<Self> {
        match event {
            Event::Init => None,
            Event::InitApply(object) | Event::Apply(object) => Some(Self::Seen(object.meta())),
            Event::Delete(object) => Some(Self::Gone(object.meta())),
            Event::InitDone => Some(Self::Listed),
        }
    }
}

impl Watch {
    /// A namespaced kind that has a Rust type.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::dynamic(ApiResource::erase::<K>(&()))
    }

    /// A cluster-scoped kind.
    pub fn cluster<K: Resource<DynamicType = (), Scope = ClusterResourceScope>>() -> Self {
        Self {
            namespaced: false,
            ..Self::of::<K>()
        }
    }

    /// Any namespaced kind.
    pub fn dynamic(resource: ApiResource) -> Self {
        let config = watcher::Config::default()
            .timeout(WATCH_SECONDS)
            .page_size(PAGE_SIZE);
        Self {
            resource,
            namespace: None,
            namespaced: true,
            config,
            metadata_only: false,
            on_installed: None,
            on_failure: None,
        }
    }

    /// Only in that namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Only objects that match the label selector.
    pub fn labels(self, selector: &str) -> Self {
        Self {
            config: self.config.labels(selector),
            ..self
        }
    }

    /// Only objects that match the field selector.
    pub fn fields(self, selector: &str) -> Self {
        Self {
            config: self.config.fields(selector),
            ..self
        }
    }

    /// Only the object of that name, which a role can allow by `resourceNames`.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    /// Only metadata: the API server sends no data, spec or status.
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    /// For a kind whose CRD may be missing, which then reads as no objects. `on_installed` is told whether it is
    /// there: first before the watch counts as synced, then whenever that changes.
    pub fn optional(self, on_installed: impl Fn(bool) + Send + Sync + 'static) -> Self {
        Self {
            on_installed: Some(Arc::new(on_installed)),
            ..self
        }
    }

    /// Tells of each failure of the watch, which then starts again by itself.
    pub fn on_failure(self, on_failure: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            on_failure: Some(Arc::new(on_failure)),
            ..self
        }
    }

    /// This watch once for each namespace that the install is confined to, or else as it is.
    pub(crate) fn confined(self, ctx: &Context) -> Vec<Self> {
        match ctx.process.watched.as_slice() {
            watched @ [_, ..] if self.namespaced && self.namespace.is_none() => watched
                .iter()
                .map(|namespace| self.clone().in_namespace(namespace))
                .collect(),
            _ => vec![self],
        }
    }

    pub(crate) fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// Passes on every event, for ever.
    pub(crate) async fn run(self, client: Client, mut sink: Box<dyn FnMut(Event<Unread>) + Send>) {
        let mut events = self.open(&client);
        let mut pause = FIRST_PAUSE;
        let mut installed = None;
        let mut set_installed = |now: bool| {
            let changed = installed.replace(now) != Some(now);
            if let Some(tell) = self.on_installed.as_ref().filter(|_| changed) {
                tell(now);
            }
            changed
        };
        while let Some(event) = events.next().await {
            let error = match event {
                Ok(event) => {
                    if !matches!(event, Event::Init) {
                        pause = FIRST_PAUSE;
                        set_installed(true);
                    }
                    sink(event);
                    continue;
                }
                Err(error) => error,
            };
            let code = status_code(&error);
            if code == Some(404) && self.on_installed.is_some() {
                if set_installed(false) {
                    sink(Event::Init);
                    sink(Event::InitDone);
                }
            } else if code != Some(410) {
                tracing::warn!(kind = self.kind(), "{error}");
                self.on_failure.iter().for_each(|tell| tell());
            }
            // kube would resume from a resourceVersion that a restored etcd or a new CRD may never reach.
            if code.is_some_and(|code| code != 429) {
                events = self.open(&client);
            }
            tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn open(&self, client: &Client) -> BoxStream<'static, watcher::Result<Event<Unread>>> {
        if !self.metadata_only {
            return watcher(self.api(client), self.config.clone()).boxed();
        }
        let whole = |partial: PartialObjectMeta<Unread>| Unread::from(partial.metadata);
        let events =
            watcher(self.api(client), self.config.clone()).map_ok(move |event| match event {
                Event::Init => Event::Init,
                Event::InitApply(partial) => Event::InitApply(whole(partial)),
                Event::InitDone => Event::InitDone,
                Event::Apply(partial) => Event::Apply(whole(partial)),
                Event::Delete(partial) => Event::Delete(whole(partial)),
            });
        events.boxed()
    }

    fn api<K>(&self, client: &Client) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    /// Runs an uncached metadata watch on any cluster, until the future is dropped.
    pub async fn follow(self, client: Client, on_change: impl Fn(Change<'_>) + Send + 'static) {
        let sink = move |event| Change::of(&event).into_iter().for_each(&on_change);
        self.metadata_only().run(client, Box::new(sink)).await;
    }
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
