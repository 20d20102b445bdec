//! The cache's invariant under random schedules, and what it keeps in memory.

use std::collections::VecDeque;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::PartialObjectMetaExt;
use kube::runtime::reflector::ObjectRef;

use super::state::{CAPACITY, CAPACITY_BYTES, LARGE};
use super::*;
use crate::Triggers;
use crate::kind::version;

fn key(name: &str) -> Name {
    Name::new("n", name)
}

fn owner(name: usize) -> AnyRef {
    Arc::new(ObjectRef::<ConfigMap>::new(&name.to_string()).erase())
}

fn meta(version: u64) -> ObjectMeta {
    ObjectMeta {
        name: Some("s".into()),
        namespace: Some("n".into()),
        resource_version: Some(version.to_string()),
        ..ObjectMeta::default()
    }
}

fn secret(version: u64) -> Cached<Secret> {
    cached(Secret {
        metadata: meta(version),
        ..Secret::default()
    })
}

/// What one owner's reconcile is waiting for. The API server has answered already.
#[derive(Clone, Copy)]
enum Request {
    None,
    Read { events: u64, answer: Option<u64> },
    Write { answer: u64 },
}

/// One Secret, two owners, and a watch that lags.
struct World {
    state: State<Secret>,
    triggers: BoxStream<'static, ObjectRef<ConfigMap>>,
    revision: u64,
    /// The Secret's resourceVersion, if it exists.
    stored: Option<u64>,
    /// The events that are on their way, each with whether it is a deletion.
    watch: VecDeque<(u64, bool)>,
    shown: u64,
    requests: [Request; 2],
    is_triggered: [bool; 2],
    known: [Option<u64>; 2],
}

impl World {
    fn change(&mut self, is_deletion: bool) -> u64 {
        self.revision += 1;
        self.stored = Some(self.revision).filter(|_| !is_deletion);
        self.watch.push_back((self.revision, is_deletion));
        self.revision
    }

    fn deliver(&mut self) {
        let Some((version, is_deletion)) = self.watch.pop_front() else {
            return;
        };
        let object = meta(version).into_response_partial();
        let event = if is_deletion {
            Event::Delete(object)
        } else {
            Event::Apply(object)
        };
        self.state.apply(None, Update::Event(event));
        self.shown = version;
    }

    /// The watch drops what was on its way, and lists.
    fn relist(&mut self) {
        self.watch.clear();
        let listed = self
            .stored
            .map(|it| Event::InitApply(meta(it).into_response_partial()));
        for event in [Some(Event::Init), listed, Some(Event::InitDone)]
            .into_iter()
            .flatten()
        {
            self.state.apply(None, Update::Event(event));
        }
        self.shown = self.revision;
    }

    fn step(&mut self, index: usize, may_write: bool) {
        while let Some(Some(owner)) = self.triggers.next().now_or_never() {
            self.is_triggered[owner.name.parse::<usize>().unwrap()] = true;
        }
        let (owner, key) = (owner(index), key("s"));
        match std::mem::replace(&mut self.requests[index], Request::None) {
            Request::Read { events, answer } => {
                self.state
                    .finish_read(&owner, &key, events, answer.map(secret));
                self.known[index] = answer;
            }
            Request::Write { answer } => {
                self.state.finish_write(&owner, &key, Some(secret(answer)));
                self.known[index] = Some(answer);
            }
            Request::None if std::mem::take(&mut self.is_triggered[index]) => {
                self.state.follow(&owner, &key, false);
                match self.state.get(&key) {
                    Some(cached) => {
                        self.known[index] = cached.map(|it| version(&it.object.metadata))
                    }
                    None => {
                        self.requests[index] = Request::Read {
                            events: self.state.events(&key),
                            answer: self.stored,
                        }
                    }
                }
            }
            Request::None if may_write && self.known[index] == self.stored => {
                self.state.start_write(&owner, &key);
                self.requests[index] = Request::Write {
                    answer: self.change(false),
                };
            }
            Request::None => {}
        }
    }
}

#[test]
fn nothing_cached_is_older_than_the_watch_and_every_owner_ends_up_to_date() {
    for seed in 0..5_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let triggers = Triggers::default();
        let mut world = World {
            triggers: triggers.subscribe().boxed(),
            state: State::new(triggers),
            revision: 0,
            stored: None,
            watch: VecDeque::new(),
            shown: 0,
            requests: [Request::None; 2],
            is_triggered: [true; 2],
            known: [None; 2],
        };
        for _ in 0..rng.u8(..40) {
            match rng.u8(..20) {
                0..3 => drop(world.change(world.stored.is_some() && rng.bool())),
                3..8 => world.deliver(),
                8 => world.relist(),
                _ => world.step(rng.usize(..2), rng.u8(..3) == 0),
            }
            if let Some(Some(cached)) = world.state.get(&key("s")) {
                assert!(
                    version(&cached.object.metadata) >= world.shown,
                    "seed {seed}"
                );
            }
        }
        for tick in 0..100 {
            world.deliver();
            world.step(tick % 2, false);
        }
        assert_eq!(world.known, [world.stored; 2], "seed {seed}");
    }
}

#[test]
fn the_oldest_objects_are_evicted_but_not_those_of_a_large_owner() {
    let mut state = State::new(Triggers::default());
    let mut read = |owner: AnyRef, name: String| {
        state.follow(&owner, &key(&name), false);
        state.finish_read(&owner, &key(&name), 0, Some(secret(1)));
    };
    for index in 0..=LARGE {
        read(owner(0), format!("large-{index}"));
    }
    for index in 0..=CAPACITY {
        read(owner(index + 1), format!("small-{index}"));
    }
    let is_cached = ["large-0", "small-0", "small-1"].map(|name| state.get(&key(name)).is_some());
    assert_eq!(is_cached, [true, false, true]);
    state.retain(&owner(0), |_| false);
    assert!(state.get(&key("large-0")).is_none());
}

#[test]
fn large_objects_take_a_bounded_memory_and_push_out_no_small_one() {
    let mut state = State::new(Triggers::default());
    let mut in_own_namespace = ObjectRef::<ConfigMap>::new("o").erase();
    in_own_namespace.namespace = Some("n".into());
    let tenant = Arc::new(in_own_namespace);
    let names = (0..100).map(|index| format!("large-{index}"));
    let sizes = names.clone().map(|name| (name, 1_000_000));
    for (name, size) in [("small".into(), 1000)].into_iter().chain(sizes) {
        state.follow(&tenant, &key(&name), false);
        state.finish_read(&tenant, &key(&name), 0, Some(Cached { size, ..secret(1) }));
    }
    let kept = names.filter(|name| state.get(&key(name)).is_some()).count();
    assert!((20..=CAPACITY_BYTES / 1_000_000).contains(&kept), "{kept}");
    assert!(state.get(&key("small")).is_some());
}
