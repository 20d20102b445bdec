//! Two replicas and an API server with one Lease, on a paused clock.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{Method, Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::json;
use tokio::task::{LocalSet, spawn_local};

use super::*;
use crate::Program;

#[derive(Clone, Default)]
struct Server(Arc<Mutex<Option<Lease>>>);

struct Replica {
    manager: Manager,
    is_cut_off: Arc<AtomicBool>,
    /// The manager of its last period of leadership.
    leader: Arc<Mutex<Option<Manager>>>,
}

impl Server {
    fn answer(&self, method: &Method, body: &[u8]) -> (u16, serde_json::Value) {
        let mut stored = lock(&self.0);
        if method == Method::GET {
            return stored
                .as_ref()
                .map_or((404, json!({"code": 404})), |it| (200, json!(it)));
        }
        let mut lease: Lease = serde_json::from_slice(body).unwrap();
        let current = stored.as_ref().map_or(0, |it| version(&it.metadata));
        if version(&lease.metadata) != current {
            return (409, json!({"code": 409}));
        }
        lease.metadata.resource_version = Some((current + 1).to_string());
        (200, json!(stored.insert(lease)))
    }

    fn start(&self, identity: &str) -> Replica {
        let is_cut_off = Arc::new(AtomicBool::new(false));
        let (server, cut_off) = (self.clone(), is_cut_off.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (server, is_cut_off) = (server.clone(), cut_off.load(Ordering::Relaxed));
            async move {
                let (head, body) = request.into_parts();
                let (status, body) = match is_cut_off {
                    true => (503, json!({"code": 503})),
                    false => server.answer(&head.method, &body.collect_bytes().await.unwrap()),
                };
                let body = Body::from(body.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap())
            }
        });
        let manager = Manager::new(
            Program::TEST,
            Client::new(service, "n"),
            identity.into(),
            Vec::new(),
        );
        let replica = Replica {
            manager: manager.clone(),
            is_cut_off,
            leader: Arc::default(),
        };
        let slot = replica.leader.clone();
        let work = async move |leader| {
            *lock(&slot) = Some(leader);
            std::future::pending().await
        };
        spawn_local(async move { manager.lead(|| {}, work).await });
        replica
    }
}

impl Replica {
    fn leads(&self) -> bool {
        self.manager.process.metrics.leader.get() == 1
    }
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

/// Runs a test with a first replica that leads, and a second that stands by.
async fn with_two(test: impl AsyncFnOnce(Server, Replica, Replica)) {
    let run = async {
        let server = Server::default();
        let first = server.start("first");
        seconds(1).await;
        let second = server.start("second");
        seconds(60).await;
        assert!(first.leads() && !second.leads());
        test(server, first, second).await;
    };
    LocalSet::new().run_until(run).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_the_standby_starts_and_can_write_no_more() {
    with_two(async |_, first, second| {
        first.is_cut_off.store(true, Ordering::Relaxed);
        for _ in 0..20 {
            seconds(1).await;
            assert!(!(first.leads() && second.leads()));
        }
        assert!(second.leads());

        first.is_cut_off.store(false, Ordering::Relaxed);
        let old_leader = lock(&first.leader).take().unwrap();
        let leases = Api::<Lease>::default_namespaced(old_leader.client());
        let lease = leases.read("test").await.unwrap().unwrap();
        let error = leases
            .save(&old_leader.post_params(), &lease)
            .await
            .unwrap_err();
        assert!(
            error.detail().contains("no longer holds the Lease"),
            "{error}"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_told_to_stop_hands_over_at_once() {
    with_two(async |_, first, second| {
        first.manager.process.stopping.send_replace(true);
        seconds(2).await;
        assert!(second.leads() && !first.leads());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_goes_back_tells_every_replica_of_a_restore() {
    with_two(async |server, first, second| {
        let restored = [&first, &second].map(|it| it.manager.process.restored.subscribe());
        let backup = lock(&server.0).clone();
        seconds(10).await;
        assert!(restored.iter().all(|it| !it.has_changed().unwrap()));
        *lock(&server.0) = backup;
        seconds(4).await;
        assert!(restored.iter().all(|it| it.has_changed().unwrap()));
        assert!(first.leads() && !second.leads());
    })
    .await;
}
