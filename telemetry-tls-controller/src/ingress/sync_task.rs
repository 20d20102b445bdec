//! A task for each guest cluster, so that none can delay another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::Api;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::{self, Event as WatchEvent, watcher};
use operator::{Backoff, Kind, Manager, any_ref, lock};
use shared_api::ingress::IngressTLS;
use shared_api::reasons::issuing::Delivery;
use shared_api::{ConditionStatus, DesiredCondition, Event, Reason};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::guest::{self, DesiredSecret, Guest};
use super::router::{IngressController, OPERATOR_NAMESPACE};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const WATCH_SECONDS: u32 = 50;
const WATCH_RETRY: Duration = Duration::from_secs(4);

pub struct SyncTasks {
    manager: Manager,
    tasks: Mutex<HashMap<ObjectRef<IngressTLS>, SyncTask>>,
}

/// Dropping it ends the task, and leaves the guest as it is.
struct SyncTask {
    desired: DesiredSecret,
    handle: AbortHandle,
    results: Arc<Mutex<Results>>,
}

#[derive(Default)]
struct Results {
    delivered: Option<DesiredCondition>,
    /// Those that are yet to be published.
    events: Vec<Event>,
}

impl Drop for SyncTask {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl SyncTasks {
    pub fn new(manager: Manager) -> Self {
        Self {
            manager,
            tasks: Mutex::default(),
        }
    }

    /// Has the Secret kept in the object's guest, and returns `Delivered` and the Events so far.
    /// Each new result triggers the object.
    pub fn sync(
        &self,
        object: &IngressTLS,
        desired: Result<DesiredSecret, DesiredCondition>,
    ) -> (Option<DesiredCondition>, Vec<Event>) {
        let reference = ObjectRef::from_obj(object);
        let mut tasks = lock(&self.tasks);
        let running = tasks.remove(&reference);
        let task = match (running, desired) {
            (_, Err(delivered)) => return (Some(delivered), Vec::new()),
            (Some(task), Ok(desired)) if task.desired == desired => task,
            (_, Ok(desired)) => self.start(object, desired),
        };
        let results = task.results.clone();
        tasks.insert(reference, task);
        let mut results = lock(&results);
        (
            results.delivered.clone(),
            std::mem::take(&mut results.events),
        )
    }

    pub fn stop(&self, object: &ObjectRef<IngressTLS>) {
        lock(&self.tasks).remove(object);
    }

    fn start(&self, object: &IngressTLS, desired: DesiredSecret) -> SyncTask {
        let results = Arc::<Mutex<Results>>::default();
        let shared = results.clone();
        let triggers = self.manager.triggers().clone();
        let object = any_ref(object);
        let report = move |delivered, events| {
            let mut results = lock(&shared);
            results.delivered = Some(delivered);
            results.events.extend(events);
            triggers.send(&object);
        };
        let handle = self
            .manager
            .spawn(run(self.manager.clone(), desired.clone(), report));
        SyncTask {
            desired,
            handle,
            results,
        }
    }
}

/// Delivers and heals until it is dropped.
async fn run(
    manager: Manager,
    desired: DesiredSecret,
    report: impl Fn(DesiredCondition, Vec<Event>),
) {
    let Ok(client) = desired.access.client() else {
        return report(guest::unreachable(), Vec::new());
    };
    let client = manager.fence(client);
    let to = &desired.to;
    // A failed watch may be the first sign that the guest is away.
    let mut changes = vec![watch::<Secret>(
        Api::namespaced(client.clone(), &to.namespace),
        &to.secret_name,
        |_| true,
    )];
    if let Some(name) = &to.ingress_controller {
        changes.push(watch::<IngressController>(
            Api::namespaced(client.clone(), OPERATOR_NAMESPACE),
            name,
            Result::is_ok,
        ));
    }
    let mut changes = stream::select_all(changes).ready_chunks(64);
    let mut guest = Guest::new(client.clone(), &manager);
    let mut backoff = Backoff::default();
    loop {
        let mut events = Vec::new();
        let delivered = match timeout(DELIVERY_TIMEOUT, guest.deliver(&desired, &mut events)).await
        {
            Ok(Ok(delivered)) => Some(delivered),
            Ok(Err(error)) if error.is_conflict() => None,
            Ok(Err(error)) => Some(guest::failure(&error, to)),
            Err(_) => Some(guest::unreachable()),
        };
        let is_done = delivered
            .as_ref()
            .is_some_and(|it| it.status == ConditionStatus::True);
        let lacks_namespace = delivered
            .as_ref()
            .is_some_and(|it| it.reason == Delivery::GuestNamespaceMissing.as_str());
        if let Some(delivered) = delivered {
            report(delivered, events);
        }
        if is_done {
            backoff = Backoff::default();
            changes.next().await;
            continue;
        }
        // A guest's user may have no right to see namespaces, so one is watched only while it is missing.
        let exists = |event: &watcher::Result<_>| {
            matches!(event, Ok(WatchEvent::Apply(_) | WatchEvent::InitApply(_)))
        };
        let mut namespace = match lacks_namespace {
            true => watch::<Namespace>(Api::all(client.clone()), &to.namespace, exists),
            false => stream::pending().boxed(),
        };
        let now = Timestamp::now();
        let retry_at = guest
            .conflict_until
            .take()
            .unwrap_or_else(|| backoff.next(now, Some(desired.pair.leaf().not_after())));
        tokio::select! {
            _ = changes.next() => {}
            _ = namespace.next() => {}
            () = sleep(retry_at.duration_since(now).unsigned_abs()) => {}
        }
    }
}

/// Fires for those events of one object that `matters`. After an error it lists again, which is
/// cheap for one object, and right after a restore of the guest's etcd too.
fn watch<K: Kind>(
    api: Api<PartialObjectMeta<K>>,
    name: &str,
    matters: fn(&watcher::Result<WatchEvent<PartialObjectMeta<K>>>) -> bool,
) -> BoxStream<'static, ()> {
    let config = watcher::Config::default()
        .fields(&format!("metadata.name={name}"))
        .timeout(WATCH_SECONDS);
    let list_and_watch = move || watcher(api.clone(), config.clone()).boxed();
    let first = (list_and_watch(), list_and_watch);
    let changes = stream::unfold(first, move |(mut events, list_and_watch)| async move {
        loop {
            let event = events.next().await?;
            if event.is_err() {
                events = stream::once(sleep(WATCH_RETRY))
                    .filter_map(async |()| None)
                    .chain(list_and_watch())
                    .boxed();
            }
            if !matches!(event, Ok(WatchEvent::Init)) && matters(&event) {
                return Some(((), (events, list_and_watch)));
            }
        }
    });
    changes.boxed()
}
