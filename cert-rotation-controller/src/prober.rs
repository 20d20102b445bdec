//! Probes pods and listeners at the times that the plans ask for, and keeps the answers for the next plan.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use operator::{AnyRef, Manager, Slots, lock};
use rollout::{Address, ProbeRecord, ProbeRecords, ProbeRequest, Served};
use shared_api::telemetry::Protocol;
use tokio::net::lookup_host;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

/// How many probes run at once. One namespace or object can take only a part, so that its silent pods delay no other.
const CONCURRENCY: usize = 512;
const CONCURRENCY_OF_NAMESPACE: usize = 128;
const CONCURRENCY_OF_OBJECT: usize = 64;
/// Answers this close together are one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(250);

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// How many addresses of one name are tried.
const MAX_ADDRESSES: usize = 4;

/// Cheap to clone.
#[derive(Clone)]
pub struct Prober(Arc<Shared>);

struct Shared {
    manager: Manager,
    /// Whether the pod still has that address.
    is_current: Box<dyn Fn(&ProbeRequest) -> bool + Send + Sync>,
    slots: Slots,
    objects: Mutex<HashMap<AnyRef, Probes>>,
}

/// Those of one object.
struct Probes {
    records: ProbeRecords,
    /// By key.
    tasks: HashMap<String, Task>,
    slots: Arc<Semaphore>,
    is_trigger_due: bool,
}

/// A probe that waits or runs. It ends when this is dropped.
struct Task {
    input_hash: String,
    at: Timestamp,
    handle: AbortHandle,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl Prober {
    pub fn new(
        manager: &Manager,
        is_current: impl Fn(&ProbeRequest) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            manager: manager.clone(),
            is_current: Box::new(is_current),
            slots: Slots::new(CONCURRENCY_OF_NAMESPACE, CONCURRENCY),
            objects: Mutex::default(),
        }))
    }

    /// The probes of an object's pods so far.
    pub fn records(&self, owner: &AnyRef) -> ProbeRecords {
        let objects = lock(&self.0.objects);
        objects
            .get(owner)
            .map(|it| it.records.clone())
            .unwrap_or_default()
    }

    /// Makes these probes for `owner` and no others, and triggers it after each.
    pub fn schedule(&self, owner: &AnyRef, requests: Vec<ProbeRequest>) {
        let mut objects = lock(&self.0.objects);
        if requests.is_empty() {
            objects.remove(owner);
            return;
        }
        let probes = objects.entry(owner.clone()).or_insert_with(|| Probes {
            records: ProbeRecords::new(),
            tasks: HashMap::new(),
            slots: Arc::new(Semaphore::new(CONCURRENCY_OF_OBJECT)),
            is_trigger_due: false,
        });
        let mut records = std::mem::take(&mut probes.records);
        let mut tasks = std::mem::take(&mut probes.tasks);
        for request in requests {
            let key = request.key.clone();
            let record = records.remove(&key);
            let is_superseded = record.as_ref().map(|it| it.ended) != request.follows;
            probes.records.extend(record.map(|it| (key.clone(), it)));
            if is_superseded {
                continue;
            }
            let is_same = |task: &Task| {
                task.input_hash == request.input_hash
                    && task.at.duration_since(request.at) < SignedDuration::from_secs(1)
                    && !task.handle.is_finished()
            };
            let task = tasks.remove(&key).filter(is_same).unwrap_or_else(|| Task {
                input_hash: request.input_hash.clone(),
                at: request.at,
                handle: self.0.manager.spawn(self.clone().run(
                    owner.clone(),
                    probes.slots.clone(),
                    request,
                )),
            });
            probes.tasks.insert(key, task);
        }
    }

    async fn run(self, owner: AnyRef, slots: Arc<Semaphore>, request: ProbeRequest) {
        let wait = request.at.duration_since(Timestamp::now());
        sleep(wait.try_into().unwrap_or_default()).await;
        let namespace = owner.namespace.as_deref().unwrap_or_default();
        let _permits = (slots.acquire().await, self.0.slots.acquire(namespace).await);
        if !(self.0.is_current)(&request) {
            return;
        }
        let started = Timestamp::now();
        // Boxed, since a handshake's state is large, and most tasks sleep.
        let answer = Box::pin(probe(&request)).await.inspect_err(|error| {
            tracing::debug!("{} did not answer a probe: {error}", request.target)
        });
        let served = answer.ok().map(|it| Served::new(&it.chain, it.ca_names));
        self.finish(owner, request, served, started);
    }

    fn finish(
        &self,
        owner: AnyRef,
        request: ProbeRequest,
        served: Option<Served>,
        started: Timestamp,
    ) {
        let mut objects = lock(&self.0.objects);
        let Some(probes) = objects.get_mut(&owner) else {
            return;
        };
        // The pods of a workload give the same answer, which may name many CAs.
        let served = served.map(|served| {
            let mut known = probes.records.values().filter_map(|it| it.served.as_ref());
            known
                .find(|it| ***it == served)
                .cloned()
                .unwrap_or_else(|| served.into())
        });
        let before = probes.records.get(&request.key);
        let record = ProbeRecord::after(
            before,
            &request.input_hash,
            served,
            started..Timestamp::now(),
        );
        probes.records.insert(request.key, record);
        if !std::mem::replace(&mut probes.is_trigger_due, true) {
            self.0.manager.spawn(self.clone().trigger(owner));
        }
    }

    async fn trigger(self, owner: AnyRef) {
        sleep(DEBOUNCE).await;
        if let Some(probes) = lock(&self.0.objects).get_mut(&owner) {
            probes.is_trigger_due = false;
        }
        self.0.manager.triggers().send(&owner);
    }
}

/// Of the addresses that a name has, the first to answer counts.
async fn probe(request: &ProbeRequest) -> io::Result<probe::pod::Answer> {
    let addresses = match &request.address {
        Address::Pod(address) => vec![*address],
        Address::Listener(host, port) => {
            let found = timeout(LOOKUP_TIMEOUT, lookup_host((host.as_str(), *port))).await??;
            found.take(MAX_ADDRESSES).collect()
        }
    };
    let mut answer = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        answer = probe::pod::probe(probe::pod::Request {
            address,
            server_name: &request.server_name,
            is_postgres: request.protocol == Protocol::Postgres,
            key_algorithm: request.key_algorithm,
        })
        .await;
        if answer.is_ok() {
            break;
        }
    }
    answer
}
