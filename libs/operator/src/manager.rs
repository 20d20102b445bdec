//! What a running program has at hand.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::Stream;
use kube::Client;
use kube::api::{PatchParams, PostParams};
use kube::client::Body;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::registry::{Metric, Registry};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tower::{BoxError, ServiceBuilder};

use crate::metrics::Metrics;
use crate::renew_deadline::RenewDeadline;
use crate::{Gauges, Program, Recorder, Slots, Triggers, changes_of, large_reads, lock};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The process, or one period of its leadership. Cheap to clone.
#[derive(Clone)]
pub struct Manager {
    pub(crate) process: Arc<Process>,
    scope: Arc<Scope>,
    client: Client,
}

pub(crate) struct Process {
    pub program: Program,
    /// This replica's name in the Lease.
    pub identity: String,
    /// The namespaces that the install is confined to, its own among them. Empty for all.
    pub namespaces: BTreeSet<String>,
    pub metrics: Metrics,
    pub unready: Mutex<Option<String>>,
    /// The kind and namespace of each watch that the API server forbids.
    pub forbidden: watch::Sender<BTreeSet<(String, String)>>,
    /// Fires when etcd has been restored from a backup.
    pub restored: watch::Sender<()>,
    pub stopping: watch::Sender<bool>,
    pub large_reads: Slots,
    scopes: Mutex<Vec<Weak<Scope>>>,
}

/// What ends with the leadership, so that a standby neither watches nor exports stale figures.
#[derive(Default)]
struct Scope {
    tasks: Mutex<JoinSet<()>>,
    has_ended: AtomicBool,
    registry: Mutex<Registry>,
    triggers: Triggers,
    deadline: Option<RenewDeadline>,
}

impl Manager {
    pub(crate) fn new(
        program: Program,
        client: Client,
        identity: String,
        watched: Vec<String>,
    ) -> Self {
        let mut namespaces: BTreeSet<_> = watched.into_iter().filter(|it| !it.is_empty()).collect();
        if !namespaces.is_empty() {
            namespaces.insert(client.default_namespace().into());
        }
        let scope = Arc::new(Scope::default());
        let process = Arc::new(Process {
            program,
            identity,
            namespaces,
            metrics: Metrics::register(&mut lock(&scope.registry), program.name),
            unready: Mutex::new(Some("starting".into())),
            forbidden: watch::Sender::default(),
            restored: watch::Sender::new(()),
            stopping: watch::Sender::new(false),
            large_reads: large_reads::slots(),
            scopes: Mutex::new(vec![Arc::downgrade(&scope)]),
        });
        Self {
            process,
            scope,
            client: fenced(client, None),
        }
    }

    /// The namespace of this install.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Whether `--watch-namespaces` confines this install.
    pub fn is_confined(&self) -> bool {
        !self.process.namespaces.is_empty()
    }

    /// Whether this install serves that namespace.
    pub fn serves(&self, namespace: &str) -> bool {
        !self.is_confined() || self.process.namespaces.contains(namespace)
    }

    /// Whether the API server forbids any of our watches in that namespace, or in all of them.
    pub fn is_forbidden(&self, namespace: &str) -> bool {
        let forbidden = self.process.forbidden.borrow();
        forbidden
            .iter()
            .any(|(_, it)| it.is_empty() || it == namespace)
    }

    /// Whether it forbids any of them anywhere.
    pub fn has_forbidden_watch(&self) -> bool {
        !self.process.forbidden.borrow().is_empty()
    }

    /// Fires when that may have changed, for `reconcile_all_on`.
    pub fn forbidden_changes(&self) -> impl Stream<Item = ()> + use<> {
        changes_of(self.process.forbidden.subscribe())
    }

    /// The cluster's client. A leader's writes nothing once its Lease may have lapsed.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Puts the same limits on the client of another cluster.
    pub fn fence(&self, client: Client) -> Client {
        fenced(client, self.scope.deadline.clone())
    }

    /// For a create or a replace under this program's field manager.
    pub fn post_params(&self) -> PostParams {
        PostParams {
            dry_run: false,
            field_manager: Some(self.process.program.field_manager.into()),
        }
    }

    /// For a merge patch under this program's field manager.
    pub fn patch_params(&self) -> PatchParams {
        PatchParams::apply(self.process.program.field_manager)
    }

    /// Writes Events.
    pub fn recorder(&self) -> Recorder {
        Recorder {
            client: self.client(),
            reporter: self.process.program.field_manager,
        }
    }

    /// Asks the `Controller`s of this manager for reconciles.
    pub fn triggers(&self) -> &Triggers {
        &self.scope.triggers
    }

    /// Runs a task until it ends, or the leadership does.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let mut tasks = lock(&self.scope.tasks);
        while tasks.try_join_next().is_some() {}
        let handle = tasks.spawn(task);
        // A reconcile that was computing at the end goes on until its next wait.
        if self.scope.has_ended.load(Ordering::SeqCst) {
            handle.abort();
        }
        handle
    }

    /// Exports a metric until the leadership ends, and returns it. A counter's name gains `_total`.
    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        lock(&self.scope.registry).register(name, help, metric.clone());
        metric
    }

    /// The same, for a gauge with labels.
    pub fn gauges(&self, name: &str, help: &str) -> Gauges {
        self.metric(name, help, Gauges::default())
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

    /// The manager of one period of leadership. [`Self::end`] it afterwards.
    pub(crate) fn leader(&self, deadline: RenewDeadline) -> Self {
        let scope = Arc::new(Scope {
            deadline: Some(deadline.clone()),
            ..Scope::default()
        });
        let mut scopes = lock(&self.process.scopes);
        scopes.retain(|scope| scope.strong_count() > 0);
        scopes.push(Arc::downgrade(&scope));
        Self {
            process: self.process.clone(),
            scope,
            client: fenced(self.client(), Some(deadline)),
        }
    }

    pub(crate) fn end(&self) {
        self.scope.has_ended.store(true, Ordering::SeqCst);
        lock(&self.scope.tasks).abort_all();
        *lock(&self.scope.registry) = Registry::default();
    }

    pub(crate) fn encode_metrics(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        for scope in lock(&self.process.scopes).iter().filter_map(Weak::upgrade) {
            encode_registry(&mut text, &lock(&scope.registry))?;
        }
        encode_eof(&mut text)?;
        Ok(text)
    }
}

/// The client behind two tower layers: a timeout, and the refusal of writes after the deadline.
fn fenced(client: Client, deadline: Option<RenewDeadline>) -> Client {
    let namespace = client.default_namespace().to_owned();
    // A leader that was frozen learns here, before any timer fires, that its time is up.
    let fence = move |request: http::Request<Body>| {
        let is_late = deadline.as_ref().is_some_and(RenewDeadline::has_passed);
        if is_late && request.method() != http::Method::GET {
            return Err(BoxError::from("this replica no longer holds the Lease"));
        }
        Ok(request)
    };
    let send = move |request| {
        let client = client.clone();
        async move { client.send(request).await }
    };
    let service = ServiceBuilder::new()
        .filter(fence)
        .timeout(REQUEST_TIMEOUT)
        .service_fn(send);
    Client::new(service, namespace)
}
