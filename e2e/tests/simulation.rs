//! A CA rotation under every schedule that a seed can make.
//!
//! The decisions are the real ones: the stages of `pki`, the issuer's gate, and cert-rotation's revisions and plan. Only
//! the world is simulated, and a CA in it is a number. Each tick does one write or one read, so a crash or a stale read
//! can fall between any two.

#![allow(clippy::indexing_slicing, reason = "every index is below SECRETS")]

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use pki::rotation::{CaSet, Facts, Gate, Stage};
use rollout::{Consumer, Content, ContentState, Name, Operation, Pod, Source, Use, Workload};
use shared_api::workloads::{Policy, Rollout, WorkloadsStatus};

const SECRETS: usize = 2;

/// What a Secret holds, or a pod has loaded.
#[derive(Clone, Debug, PartialEq)]
struct Files {
    issuer: u32,
    serial: u32,
    trust: BTreeSet<u32>,
}

struct Running {
    /// Of its workload, and of the Secret that it mounts.
    index: usize,
    /// The hash on the template that it was made from.
    template: Option<String>,
    pod: Arc<Pod>,
    loaded: Files,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    /// The gate of this stage is always open.
    NoGate(Stage),
}

struct World {
    rng: Rng,
    flaw: Flaw,
    now: Timestamp,
    rollout: Rollout,
    rereads_leaf: bool,
    /// Secret `<object>-ca`, and how many CAs, leaves and pods have been made.
    ca_set: CaSet<u32>,
    made: u32,
    request: Option<String>,
    secrets: [(Files, Timestamp); SECRETS],
    templates: [Option<String>; SECRETS],
    pods: Vec<Running>,
    /// Every status so far. The issuer may see any that is no older than the last that it saw.
    statuses: Vec<WorkloadsStatus>,
    seen: usize,
    /// When cert-rotation-controller last started.
    started: Timestamp,
}

fn digest(trust: &BTreeSet<u32>) -> String {
    format!("{:<16}", format!("{trust:?}").replace(',', ""))
}

fn leaf_digest(files: &Files) -> String {
    format!("{:016}", files.serial)
}

fn name(kind: &str, index: usize) -> Name {
    Name::new(kind, "n", ["a", "b"][index])
}

impl World {
    fn new(seed: u64, flaw: Flaw) -> Self {
        let mut rng = Rng::with_seed(seed);
        let now = Timestamp::UNIX_EPOCH;
        let policy = [Policy::Restart, Policy::Evict, Policy::Reload][rng.usize(..3)];
        let rollout = Rollout {
            policy,
            max_concurrent: rng.i32(1..=2),
            ..Rollout::default()
        };
        let secrets = [1, 2].map(|serial| {
            (
                Files {
                    issuer: 0,
                    serial,
                    trust: [0].into(),
                },
                now,
            )
        });
        let ca_set = CaSet::first(0, now, None, None);
        let statuses = vec![WorkloadsStatus::default()];
        let mut world = Self {
            rereads_leaf: rng.bool(),
            rng,
            flaw,
            now,
            rollout,
            ca_set,
            made: 2,
            request: None,
            secrets,
            templates: Default::default(),
            pods: Vec::new(),
            statuses,
            seen: 0,
            started: now,
        };
        for index in 0..SECRETS {
            world.start_pod(index);
        }
        world.reconcile_rollouts(false);
        world
    }

    fn start_pod(&mut self, index: usize) {
        self.made += 1;
        let pod = Pod {
            name: self.made.to_string(),
            uid: self.made.to_string(),
            uses: vec![Use {
                source: name("Secret", index),
                is_refreshed: true,
                ..Use::default()
            }],
            created: Timestamp::from_second(self.now.as_second()).unwrap_or(self.now),
            hash: self.templates[index].clone(),
            is_ready: true,
            ..Pod::default()
        };
        self.pods.push(Running {
            index,
            template: pod.hash.clone(),
            pod: pod.into(),
            loaded: self.secrets[index].0.clone(),
        });
    }

    /// One step of a workload's own controller: a new pod first, and the old one later.
    fn run_workload(&mut self, index: usize) {
        let is_wanted =
            |it: &Running| !it.pod.is_terminating && it.template == self.templates[index];
        if !self
            .pods
            .iter()
            .any(|it| it.index == index && is_wanted(it))
        {
            self.start_pod(index);
        } else if let Some(place) = self
            .pods
            .iter()
            .position(|it| it.index == index && !is_wanted(it))
        {
            self.pods.remove(place);
        }
    }

    fn trust(&self) -> BTreeSet<u32> {
        self.ca_set.trusted().copied().collect()
    }

    fn leaves(&self) -> String {
        self.secrets
            .iter()
            .map(|(files, _)| leaf_digest(files))
            .collect()
    }

    /// One write of the issuer. It keeps nothing between two, as if it crashed after each.
    fn issue(&mut self) {
        self.seen = self.rng.usize(self.seen..self.statuses.len());
        let trust = self.trust();
        let stage = self.ca_set.state.stage;
        let is_reissued = self
            .secrets
            .iter()
            .all(|(files, _)| files.issuer == self.ca_set.signing);
        let gate = match self.flaw {
            Flaw::NoGate(flawed) if flawed == stage => Gate::OpenSince(self.ca_set.state.since),
            _ => telemetry_tls_controller::gate(
                stage,
                &digest(&trust),
                is_reissued.then(|| self.leaves()).as_deref(),
                &self.statuses[self.seen],
            ),
        };
        let request = self.request.as_deref();
        let before = self.ca_set.clone();
        let facts = Facts {
            now: self.now,
            min_overlap: SignedDuration::ZERO,
            request,
            advance: None,
            due: None,
            gate,
            trusting_deadline: None,
            reissuing_deadline: None,
        };
        self.made += 1;
        let Ok(_) = self
            .ca_set
            .advance(&facts, |_| true, || Ok::<_, Infallible>(self.made));
        let (files, written) = &mut self.secrets[self.rng.usize(..SECRETS)];
        if self.ca_set == before && (files.trust != trust || files.issuer != self.ca_set.signing) {
            let serial = if files.issuer == self.ca_set.signing {
                files.serial
            } else {
                self.made
            };
            (*files, *written) = (
                Files {
                    issuer: self.ca_set.signing,
                    serial,
                    trust,
                },
                self.now,
            );
        }
    }

    /// One reconcile of cert-rotation-controller, which may crash after any of its writes.
    fn reconcile_rollouts(&mut self, may_crash: bool) {
        let existing = self.statuses.last().cloned().unwrap_or_default();
        let trust = self.trust();
        let source = |index: usize| {
            let (files, written) = &self.secrets[index];
            let content = Content {
                sha256: digest(&files.trust),
                ..Content::default()
            };
            let bundle = if files.trust == trust {
                ContentState::Valid(content)
            } else {
                ContentState::Invalid(content)
            };
            let ca = Some(files.issuer.to_string());
            let leaf = ContentState::Valid(Content {
                sha256: leaf_digest(files),
                ca,
                ..Content::default()
            });
            let uid = Some("uid".into());
            Source {
                name: name("Secret", index),
                uid,
                leaf,
                bundle,
                written_at: Some(*written),
                ..Source::default()
            }
        };
        let sources = [0, 1].map(source);
        let consumers = [0, 1].map(|index| Consumer {
            name: name("Deployment", index),
            workload: Some(
                Workload {
                    template_hash: self.templates[index].clone(),
                    wanted: 1,
                    ..Workload::default()
                }
                .into(),
            ),
            pods: self
                .pods
                .iter()
                .filter(|it| it.index == index)
                .map(|it| it.pod.clone())
                .collect(),
        });
        let snapshot = rollout::Snapshot {
            rollout: &self.rollout,
            default_namespace: "n",
            sources: &sources,
            material: rollout::record(&existing.material, &sources, &consumers, self.now),
            foreign_sources: BTreeMap::new(),
            consumers: &consumers,
            existing: &existing,
            bundle_sha256: Some(digest(&trust)),
            leaf_sha256: Some(self.leaves()),
            started: self.started,
        };
        let plan = rollout::plan(&snapshot, self.now);
        for action in plan.actions {
            let index = usize::from(action.workload.name == "b");
            for Running { pod, loaded, .. } in self.pods.iter_mut().filter(|it| it.index == index) {
                match &action.operation {
                    Operation::Restart { hash } => self.templates[index] = Some(hash.clone()),
                    Operation::Evict { uid, .. } if pod.uid == *uid => {
                        Arc::make_mut(pod).is_terminating = true
                    }
                    Operation::Evict { .. } => {}
                    Operation::Reload { pods } => {
                        let Some(reloaded) = pods.iter().find(|it| it.name == pod.name) else {
                            continue;
                        };
                        Arc::make_mut(pod).hash = Some(reloaded.hash.clone());
                        Arc::make_mut(pod).parts.clone_from(&reloaded.parts);
                        // It never rereads its CA file, and may not reread its leaf either.
                        if self.rereads_leaf {
                            *loaded = Files {
                                trust: loaded.trust.clone(),
                                ..self.secrets[index].0.clone()
                            };
                        }
                    }
                }
            }
            if may_crash && self.rng.u8(..6) == 0 {
                return self.started = self.now;
            }
        }
        self.statuses
            .extend((plan.status != existing).then_some(plan.status));
    }

    fn check(&self) -> Result<(), String> {
        let refused = self.pods.iter().find(|client| {
            self.pods
                .iter()
                .any(|server| !client.loaded.trust.contains(&server.loaded.issuer))
        });
        refused.map_or(Ok(()), |client| {
            Err(format!(
                "in {:?}, {:?} refuses a server",
                self.ca_set, client.loaded
            ))
        })
    }

    fn is_done(&self) -> bool {
        let is_current =
            |files: &Files| files.issuer == self.ca_set.signing && files.trust == self.trust();
        self.ca_set.state.stage == Stage::Stable
            && !self.ca_set.state.is_pending(self.request.as_deref())
            && self.pods.iter().all(|it| is_current(&it.loaded))
    }
}

/// A stretch of chaos, in which one workload may never restart, and then calm. Returns whether it had gone beyond
/// `Trusting` before the calm.
fn run(seed: u64, flaw: Flaw) -> Result<bool, String> {
    let mut world = World::new(seed, flaw);
    let never = world.rng.usize(..SECRETS * 3);
    let chaos = world.rng.u32(20..110);
    let mut requests = world.rng.u8(..2);
    let mut is_far = false;
    world.request = Some("first".into());
    for tick in 0..2_000 {
        let is_chaos = tick < chaos;
        let index = world.rng.usize(..SECRETS);
        let longest = if world.rng.bool() { 100 } else { 4_000 };
        world.now += SignedDuration::from_millis(world.rng.i64(1..longest));
        match world.rng.u8(..if is_chaos { 19 } else { 16 }) {
            0..6 => world.issue(),
            6..9 => world.reconcile_rollouts(is_chaos),
            9..16 if is_chaos && index == never => {}
            9..16 => world.run_workload(index),
            16 if requests > 0 => {
                world.request = Some(format!("tick {tick}"));
                requests -= 1;
            }
            // A pod that is lost with its node, and a routine renewal.
            17 if world.rng.u8(..4) == 0 && index != never => {
                world.pods.retain(|it| it.index != index)
            }
            18 if world.rng.u8(..4) == 0 => {
                world.made += 1;
                world.secrets[index] = (
                    Files {
                        issuer: world.ca_set.signing,
                        serial: world.made,
                        trust: world.trust(),
                    },
                    world.now,
                );
            }
            _ => {}
        }
        world
            .check()
            .map_err(|failure| format!("seed {seed}, tick {tick}: {failure}"))?;
        is_far |= is_chaos && world.ca_set.signing != 0;
        if !is_chaos && world.is_done() {
            return if world.ca_set.signing == 0 {
                Err(format!("seed {seed} kept its first CA"))
            } else {
                Ok(is_far)
            };
        }
    }
    Err(format!(
        "seed {seed} never finished: {:?} {:?}",
        world.ca_set,
        world.statuses.last()
    ))
}

#[test]
fn every_client_trusts_every_server_at_every_step_of_ten_thousand_schedules() -> Result<(), String>
{
    let far = (0..10_000)
        .map(|seed| run(seed, Flaw::None).map(usize::from))
        .sum::<Result<usize, _>>()?;
    assert!(far > 1_000, "chaos reached only {far} later stages");
    Ok(())
}

#[test]
fn without_either_gate_a_client_refuses_a_server() {
    for stage in [Stage::Trusting, Stage::Reissuing] {
        let is_caught = (0..200).any(|seed| {
            run(seed, Flaw::NoGate(stage)).is_err_and(|failure| failure.contains("refuses"))
        });
        assert!(is_caught, "the gate of {stage} makes no difference");
    }
}
