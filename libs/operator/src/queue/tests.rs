//! The order of turns, and a real `Controller` beside a namespace that never lets go.

use std::collections::VecDeque;
use std::convert::Infallible;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::Body;
use kube::runtime::{reflector, watcher};
use kube::{Client, ResourceExt};

use super::turns::POSTPONED_INTERVAL;
use super::*;
use crate::Program;

fn object(namespace: &str, name: usize) -> ConfigMap {
    let mut object = ConfigMap::default();
    object.metadata.namespace = Some(namespace.into());
    object.metadata.name = Some(name.to_string());
    object
}

fn reference(namespace: &str, name: usize) -> AnyRef {
    any_ref(&object(namespace, name))
}

/// Those of `count` objects that may start at once.
fn start(turns: &mut Turns<()>, namespace: &str, count: usize) -> VecDeque<AnyRef> {
    let all = (0..count).map(|name| reference(namespace, name));
    all.filter(|it| turns.start(it)).collect()
}

#[test]
fn namespaces_whose_reconciles_hang_leave_a_slot_for_each_other() {
    let mut turns = Turns::new(CONCURRENCY, Instant::now());
    let started = ["a", "b", "c", "d"].map(|namespace| start(&mut turns, namespace, 25).len());
    assert_eq!(started, [8, 8, 1, 1]);
}

#[test]
fn namespaces_take_turns_and_each_object_gets_one() {
    let now = Instant::now();
    let concurrency = Concurrency {
        per_namespace: 1,
        shared: 1,
        total: 1,
    };
    let mut turns = Turns::new(concurrency, now);
    let mut running = start(&mut turns, "many", 5);
    running.extend(start(&mut turns, "few", 2));
    running.extend(start(&mut turns, "few", 2));
    let mut order = Vec::new();
    while let Some(object) = running.pop_front() {
        assert!(order.is_empty() || turns.start(&object));
        order.push(format!("{}{}", namespace_of(&object), object.name));
        running.extend(turns.finish(&object, now).into_iter().map(|it| it.0));
    }
    assert_eq!(order.join(" "), "many0 few0 many1 few1 many2 many3 many4");
}

#[test]
fn the_turn_of_a_deleted_object_goes_to_the_next() {
    let now = Instant::now();
    let mut turns = Turns::new(CONCURRENCY, now);
    let running = start(&mut turns, "n", 10);
    assert!(turns.cancel(&running[0], now).is_empty());
    assert_eq!(turns.finish(&running[0], now), [(reference("n", 8), None)]);
    assert_eq!(
        turns.cancel(&reference("n", 8), now),
        [(reference("n", 9), None)]
    );
}

#[test]
fn postponed_work_follows_the_rest_of_its_namespace_and_is_never_starved() {
    let mut now = Instant::now();
    let mut turns = Turns::new(CONCURRENCY, now);
    let started = start(&mut turns, "burst", 100);
    let mut running: VecDeque<_> = started.into_iter().map(|it| (it, None)).collect();
    let single = reference("other", 0);
    assert!(turns.start(&single) && !turns.is_busy(&single));

    let (mut reconciled, mut reported, mut early) = (0, 0, 0);
    while let Some((object, postponed)) = running.pop_front() {
        if postponed.is_none() {
            assert!(reconciled < 8 || turns.start(&object));
            reconciled += 1;
        }
        if postponed.is_none() && turns.is_busy(&object) {
            turns.postpone(&object, ());
        } else {
            reported += 1;
            early += usize::from(postponed.is_some() && reconciled < 100);
        }
        now += POSTPONED_INTERVAL / 20;
        running.extend(turns.finish(&object, now));
    }
    assert_eq!((reconciled, reported, early), (100, 100, 4));
}

#[test]
fn a_trigger_drops_postponed_work_or_else_waits_for_its_end() {
    let now = Instant::now();
    let mut turns = Turns::new(CONCURRENCY, now);
    let running = start(&mut turns, "n", 9);
    let first = &running[0];
    turns.postpone(first, ());
    assert_eq!(turns.finish(first, now), [(reference("n", 8), None)]);
    assert!(!turns.start(first));
    assert_eq!(turns.finish(&running[1], now), [(first.clone(), None)]);

    assert!(turns.start(first));
    turns.postpone(first, ());
    assert_eq!(turns.finish(first, now), [(first.clone(), Some(()))]);
    assert!(!turns.start(first) && turns.finish(&running[2], now).is_empty());
    assert_eq!(turns.finish(first, now), [(first.clone(), None)]);
}

struct Context {
    /// The reconciles of namespace `greedy` keep their thread until this is free.
    blocker: Mutex<()>,
    done: UnboundedSender<String>,
}

#[test]
fn a_reconcile_that_keeps_its_thread_holds_up_neither_another_namespace_nor_the_runtime() {
    async fn reconcile(object: Arc<ConfigMap>, ctx: Arc<Context>) -> Result<Action, Error> {
        let namespace = object.namespace().unwrap();
        if namespace == "greedy" {
            drop(lock(&ctx.blocker));
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
        ctx.done.unbounded_send(namespace).unwrap();
        Ok(Action::await_change())
    }

    let (done, mut results) = unbounded();
    let ctx = Arc::new(Context {
        blocker: Mutex::default(),
        done,
    });
    let (other_done, other) = std::sync::mpsc::channel();
    let held = lock(&ctx.blocker);
    let shared = ctx.clone();
    let run = async move {
        let (store, mut writer) = reflector::store();
        let greedy = (0..300).map(|name| object("greedy", name));
        let objects: Vec<_> = greedy.chain([object("other", 0)]).collect();
        writer.apply_watcher_event(&watcher::Event::InitDone);
        for object in &objects {
            writer.apply_watcher_event(&watcher::Event::Apply(object.clone()));
        }
        let changes = stream::iter(objects).map(Arc::new).chain(stream::pending());
        let nothing = |_| ready(Ok::<_, Infallible>(http::Response::new(Body::empty())));
        let client = Client::new(tower::service_fn(nothing), "n");
        let manager = Manager::new(Program::TEST, client, String::new(), Vec::new());
        let queue = WorkQueue::new(&manager, "test");
        let controller = Controller::for_shared_stream(changes, store)
            .run_on(&queue, reconcile, |_, _, _| Action::await_change(), shared)
            .count();
        let count = async {
            other_done.send(results.next().await).unwrap();
            results.take(300).count().await
        };
        tokio::select! {
            _ = controller => 0,
            count = count => count,
        }
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().unwrap();
    let thread = std::thread::spawn(move || runtime.block_on(run));
    let first = other.recv_timeout(Duration::from_secs(60));
    drop(held);
    assert_eq!(first, Ok(Some("other".into())));
    assert_eq!(thread.join().unwrap(), 300);
}
