//! What a running program has at hand.

use std::sync::{Arc, Mutex, Weak};

use k8s_openapi::api::core::v1::ConfigMap;
use prometheus_client::registry::{Metric, Registry};
use shared_api::Component;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use crate::lease::Tenure;
use crate::metrics::Metrics;
use crate::{Named, Store, lock};

/// The process, or one term of its leadership. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub(crate) process: Arc<Process>,
    scope: Arc<Scope>,
    store: Store,
}

pub(crate) struct Process {
    component: Component,
    namespace: String,
    pub replica: String,
    /// The namespaces that the install is confined to, its own among them. Empty for the whole cluster.
    pub watched: Vec<String>,
    pub metrics: Metrics,
    pub roster: Mutex<Option<Named<ConfigMap>>>,
    pub unready: Mutex<Option<String>>,
    scopes: Mutex<Vec<Weak<Scope>>>,
    stopping: watch::Sender<bool>,
}

impl Process {
    pub fn serves(&self, namespace: &str) -> bool {
        self.watched.is_empty() || self.watched.iter().any(|name| name == namespace)
    }
}

/// Tasks and metrics that end together, so that a standby neither watches nor exports stale figures.
#[derive(Default)]
struct Scope {
    tasks: Mutex<JoinSet<()>>,
    registry: Mutex<Registry>,
}

/// Ends a term's tasks and metrics when it is dropped.
pub(crate) struct Term(pub Context);

impl Context {
    /// Which program this is.
    pub fn component(&self) -> Component {
        self.process.component
    }

    /// The namespace of this install.
    pub fn namespace(&self) -> &str {
        &self.process.namespace
    }

    /// Whether this install serves that namespace.
    pub fn serves(&self, namespace: &str) -> bool {
        self.process.serves(namespace)
    }

    /// Reads and writes objects, under this program's field manager.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Runs a task until it ends, or this term does.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let mut tasks = lock(&self.scope.tasks);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task)
    }

    /// Exports a metric for as long as this term lasts, and returns it. A counter's name gains `_total`.
    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        lock(&self.scope.registry).register(name, help, metric.clone());
        metric
    }

    /// Sets what `/readyz` answers. An error is the cause, which it shows.
    pub fn set_ready(&self, ready: Result<(), String>) {
        *lock(&self.process.unready) = ready.err();
    }

    /// Resolves once the process has been told to stop.
    pub async fn stopping(&self) {
        // The sender lives as long as `self`, so this can't fail.
        let _ = self
            .process
            .stopping
            .subscribe()
            .wait_for(|stopping| *stopping)
            .await;
    }

    pub(crate) fn new(
        component: Component,
        client: kube::Client,
        namespace: String,
        replica: String,
        mut watched: Vec<String>,
    ) -> Self {
        watched.retain(|name| !name.is_empty());
        if !watched.is_empty() {
            watched.push(namespace.clone());
        }
        watched.sort();
        watched.dedup();
        let scope = Arc::new(Scope::default());
        let metrics = Metrics::register(&mut lock(&scope.registry), component);
        let process = Process {
            component,
            namespace,
            replica,
            watched,
            metrics,
            roster: Mutex::default(),
            unready: Mutex::new(Some("starting".into())),
            scopes: Mutex::new(vec![Arc::downgrade(&scope)]),
            stopping: watch::Sender::new(false),
        };
        Self {
            process: Arc::new(process),
            scope,
            store: Store::new(client, component),
        }
    }

    pub(crate) fn term(&self, tenure: Tenure) -> Term {
        let scope = Arc::new(Scope::default());
        let mut scopes = lock(&self.process.scopes);
        scopes.retain(|scope| scope.strong_count() > 0);
        scopes.push(Arc::downgrade(&scope));
        Term(Self {
            process: self.process.clone(),
            scope,
            store: self.store.during(tenure),
        })
    }

    pub(crate) fn stop(&self) {
        self.process.stopping.send_replace(true);
    }

    pub(crate) fn encode_metrics(&self) -> Result<String, std::fmt::Error> {
        use prometheus_client::encoding::text::{encode_eof, encode_registry};
        let mut text = String::new();
        for scope in lock(&self.process.scopes).iter().filter_map(Weak::upgrade) {
            encode_registry(&mut text, &lock(&scope.registry))?;
        }
        encode_eof(&mut text)?;
        Ok(text)
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        lock(&self.0.scope.tasks).abort_all();
        *lock(&self.0.scope.registry) = Registry::default();
    }
}
