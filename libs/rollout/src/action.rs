//! The next action for one workload, or what keeps it from moving.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use shared_api::reasons::validation::RotationEvent;
use shared_api::workloads::{Policy, RolloutStart};
use shared_api::{Event, names, whole_second};

use crate::model::{Consumer, Members, Name, Pod, Strategy, Workload};
use crate::part::{hash, short_revisions};
use crate::state::RolloutState;

/// How long a workload may go without a new pod before it counts as stuck, unless its own deadline is shorter.
const MAX_PROGRESS_DEADLINE: SignedDuration = SignedDuration::from_mins(5);

/// A write that brings new material to pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// Puts the hash on the template.
    Restart { hash: String },
    /// Evicts one pod.
    Evict { pod: String, uid: String },
    /// Annotates the pods, which makes the kubelet refresh their mounted files.
    Reload { pods: Vec<ReloadedPod> },
}

/// A pod, and the values of the two annotations that it is to get.
#[derive(Clone, Debug, PartialEq)]
pub struct ReloadedPod {
    pub name: String,
    pub uid: String,
    pub hash: String,
    pub parts: String,
}

/// An operation on one workload.
#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub workload: Name,
    pub operation: Operation,
    /// What changed, for the Event. Absent for a later action of the same rollout.
    pub cause: Option<String>,
    /// To be published beside that Event.
    pub warnings: Vec<Event>,
    /// It would begin a rollout that was refused before. One free slot lets all of those try, until one succeeds.
    pub is_retry: bool,
}

/// Why gridtls takes no action on a workload that has stale pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    /// Its pods would not come back, or would lose their work.
    RunsToCompletion,
    Paused,
    OnDelete,
    Partition,
    /// A StatefulSet waits for this pod.
    UnreadyPod(String),
    /// A StatefulSet would have two members down. This is the first, unless it is missing or an update is under way.
    MemberDown(Option<String>),
    /// Its object has a field that can't be read.
    Unreadable,
    /// New pods get the old material too, on these nodes.
    NodeCache {
        source: Name,
        nodes: Vec<String>,
    },
}

impl RolloutState<'_> {
    pub fn blocker(&self) -> Option<Blocker> {
        if self.policy == Policy::Reload || self.stale.is_empty() {
            return None;
        }
        if self.replaceable().next().is_none() {
            let is_left_to_finish = self
                .stale
                .iter()
                .any(|stale| !self.is_restartable(stale.pod));
            return self
                .node_cache()
                .or(is_left_to_finish.then_some(Blocker::RunsToCompletion));
        }
        if self.consumer.workload.iter().any(|it| it.is_unreadable) {
            return Some(Blocker::Unreadable);
        }
        let workload = self.template_owner()?;
        let has_hash = workload.template_hash.as_ref() == Some(&self.hash);
        match workload.strategy {
            _ if workload.is_paused => Some(Blocker::Paused),
            Strategy::OnDelete => Some(Blocker::OnDelete),
            Strategy::Partition(first) if has_hash || first >= workload.wanted => {
                Some(Blocker::Partition)
            }
            _ if workload.members == Some(Members::Ordered) => self
                .replaceable()
                .find(|pod| !pod.is_ready)
                .map(|pod| Blocker::UnreadyPod(pod.name.clone())),
            _ => None,
        }
    }

    pub fn node_cache(&self) -> Option<Blocker> {
        let mut source = None;
        let mut nodes = BTreeSet::new();
        for stale in &self.stale {
            if let Some(missed) = stale.missed.iter().find(|missed| missed.is_node_cached) {
                source = Some(missed.part.used.source.clone());
                nodes.insert(stale.pod.node.clone());
            }
        }
        Some(Blocker::NodeCache {
            source: source?,
            nodes: nodes.into_iter().filter(|node| !node.is_empty()).collect(),
        })
    }

    pub fn wants_pods(&self) -> bool {
        match &self.consumer.workload {
            Some(workload) => workload.wanted > 0,
            None => self
                .consumer
                .pods
                .iter()
                .any(|pod| self.is_restartable(pod)),
        }
    }

    pub fn is_available(&self) -> bool {
        self.consumer
            .workload
            .as_ref()
            .is_some_and(|workload| workload.ready > 0)
            || self.ready_pods() > 0
    }

    /// Whether every pod is new, and as many are ready as before.
    pub fn is_done(&self, start: &RolloutStart) -> bool {
        self.stale.is_empty() && self.is_as_ready(start)
    }

    /// Whether the rollout counts against `maxConcurrent`. One that can do no more harm doesn't.
    pub fn holds_slot(&self, start: &RolloutStart) -> bool {
        match self.blocker() {
            Some(Blocker::Paused | Blocker::OnDelete | Blocker::Partition) => false,
            Some(_) => !self.is_as_ready(start),
            None => !self.is_as_ready(start) || self.stale.iter().any(|stale| stale.pod.is_ready),
        }
    }

    /// When a rollout that gets no further counts as stuck.
    pub fn stuck_at(&self, start: &RolloutStart) -> Timestamp {
        let is_failing = |pod: &Pod| pod.failure.is_some() && !pod.is_ready;
        let unready_before = start.pods - start.ready.unwrap_or(start.pods);
        if self.new_pods().any(is_failing) && self.count(is_failing) > unready_before {
            return start.at;
        }
        let deadline = self
            .consumer
            .workload
            .as_ref()
            .and_then(|workload| workload.progress_deadline);
        // A pod that this rollout has made shows progress, even if its material has changed again since.
        let created = self.consumer.pods.iter().map(|pod| pod.created);
        let progress = created.fold(start.at, Timestamp::max);
        progress
            .checked_add(
                deadline
                    .unwrap_or(MAX_PROGRESS_DEADLINE)
                    .min(MAX_PROGRESS_DEADLINE),
            )
            .unwrap_or(progress)
    }

    /// What a rollout that gets no further is waiting for, as a clause.
    pub fn delay(&self) -> String {
        for pod in self.new_pods() {
            if let Some(failure) = &pod.failure {
                return format!("its new pod {} is in {failure}", pod.name);
            }
        }
        if let Some(pod) = self
            .new_pods()
            .find(|pod| !pod.is_ready && !pod.is_terminating)
        {
            return format!("its new pod {} is not ready", pod.name);
        }
        match self.consumer.pods.iter().find(|pod| pod.is_terminating) {
            Some(pod) => format!("its pod {} has not terminated", pod.name),
            None => "no new pod has been created".into(),
        }
    }

    /// Why it doesn't move by its own status, or else by a pod's, as a sentence.
    pub fn report(&self) -> Option<String> {
        let Consumer { workload, pods, .. } = self.consumer;
        if let Some(report) = workload.as_ref().and_then(|it| it.report.as_ref()) {
            return Some(format!(" Its status says {report}."));
        }
        pods.iter().find_map(|pod| {
            let report = pod.report.as_ref()?;
            Some(format!(" The status of pod {} says {report}.", pod.name))
        })
    }

    /// We can't see how many pods a workload of another kind wants. If no more come, it has scaled down.
    pub fn resized(&self, start: RolloutStart, now: Timestamp) -> RolloutStart {
        let is_settled = self
            .consumer
            .pods
            .iter()
            .all(|pod| pod.is_ready && !pod.is_terminating);
        if self.consumer.workload.is_none() && is_settled && now >= self.stuck_at(&start) {
            return RolloutStart {
                pods: self.count(|_| true),
                ..start
            };
        }
        start
    }

    pub fn reload(&self) -> Option<Action> {
        let mut pods = Vec::new();
        for stale in self.stale.iter().filter(|stale| !stale.pod.is_terminating) {
            pods.push(ReloadedPod {
                name: stale.pod.name.clone(),
                uid: stale.pod.uid.clone(),
                hash: hash(&stale.parts),
                parts: short_revisions(&stale.parts),
            });
        }
        (!pods.is_empty()).then(|| self.action(Operation::Reload { pods }, true))
    }

    /// Replaces its pods, or goes on with that. `before` is the rollout so far.
    pub fn replace(
        &self,
        before: Option<&RolloutStart>,
        now: Timestamp,
    ) -> (RolloutStart, Option<Action>) {
        let same = before.filter(|start| start.hash == self.hash);
        let mut start = same.cloned().unwrap_or_else(|| self.begin(before, now));
        if self.replaceable().next().is_none() {
            return (start, None);
        }
        if let Some(workload) = self.template_owner() {
            if workload.template_hash.as_ref() == Some(&self.hash) {
                return (start, None);
            }
            if same.is_none() {
                let restart = Operation::Restart {
                    hash: self.hash.clone(),
                };
                return (start, Some(self.action(restart, true)));
            }
            // Someone has taken our hash off the template. Putting it back would be a fight, so its pods are evicted,
            // unless a partition keeps them as they are.
            if workload.strategy != Strategy::All {
                return (start, None);
            }
        }
        let Some(pod) = self.next_to_evict(&start) else {
            return (start, None);
        };
        let is_first = start.evicted.replace(pod.uid.clone()).is_none();
        let evict = Operation::Evict {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
        };
        (start, Some(self.action(evict, is_first)))
    }

    fn begin(&self, before: Option<&RolloutStart>, now: Timestamp) -> RolloutStart {
        let Some(before) = before else {
            return RolloutStart {
                at: whole_second(now),
                hash: self.hash.clone(),
                pods: self.count(|_| true),
                was_ready: self.is_available(),
                ready: Some(self.ready_pods()),
                evicted: None,
            };
        };
        // The last eviction is waited for until its pod has gone, and another has come.
        let is_short = self.count(|_| true) < self.wanted(before);
        let evicted = before
            .evicted
            .clone()
            .filter(|uid| is_short || self.consumer.pods.iter().any(|pod| pod.uid == *uid));
        RolloutStart {
            at: whole_second(now),
            hash: self.hash.clone(),
            evicted,
            ..before.clone()
        }
    }

    fn next_to_evict(&self, start: &RolloutStart) -> Option<&Pod> {
        let is_leaving = |pod: &Pod| {
            if pod.is_terminating {
                !pod.is_pending
            } else {
                Some(&pod.uid) == start.evicted.as_ref()
            }
        };
        let is_short = start.evicted.is_some() && self.count(|_| true) < self.wanted(start);
        if is_short || self.consumer.pods.iter().any(|pod| is_leaving(pod)) {
            return None;
        }
        let pod = self
            .replaceable()
            .min_by_key(|pod| (pod.is_ready, &pod.name))?;
        let is_starting = self
            .new_pods()
            .any(|pod| !pod.is_ready && !pod.is_terminating);
        let is_last_ready = pod.is_ready && self.ready_pods() == 1;
        (!is_starting || (self.is_as_ready(start) && !is_last_ready)).then_some(pod)
    }

    /// The workload, if its template is the way to replace its pods. An operator that has switched rolling updates off
    /// would never act on ours.
    fn template_owner(&self) -> Option<&Workload> {
        let workload = self
            .consumer
            .workload
            .as_deref()
            .filter(|_| self.policy == Policy::Restart)?;
        (workload.controller.is_none() || workload.strategy == Strategy::All).then_some(workload)
    }

    fn is_restartable(&self, pod: &Pod) -> bool {
        !pod.runs_to_completion && !matches!(self.consumer.name.kind.as_str(), "Pod" | "Job")
    }

    /// The stale pods that may be ended, and whose successors would be better.
    fn replaceable(&self) -> impl Iterator<Item = &Pod> {
        let stale = self
            .stale
            .iter()
            .filter(|stale| !stale.missed.iter().all(|missed| missed.is_only_node_cached));
        stale
            .map(|stale| stale.pod)
            .filter(|pod| !pod.is_terminating && self.is_restartable(pod))
    }

    fn new_pods(&self) -> impl Iterator<Item = &Pod> {
        let stale: BTreeSet<_> = self.stale.iter().map(|stale| &stale.pod.uid).collect();
        self.consumer
            .pods
            .iter()
            .map(|pod| &**pod)
            .filter(move |pod| !stale.contains(&pod.uid))
    }

    fn is_as_ready(&self, start: &RolloutStart) -> bool {
        self.ready_pods() >= self.wanted(start).min(start.ready.unwrap_or(i32::MAX))
    }

    fn wanted(&self, start: &RolloutStart) -> i32 {
        self.consumer
            .workload
            .as_ref()
            .map_or(start.pods, |workload| workload.wanted)
    }

    fn ready_pods(&self) -> i32 {
        self.count(|pod| pod.is_ready)
    }

    fn count(&self, is_counted: impl Fn(&Pod) -> bool) -> i32 {
        let counted = self
            .consumer
            .pods
            .iter()
            .filter(|pod| !pod.is_terminating && !pod.runs_to_completion && is_counted(pod));
        counted.count().try_into().unwrap_or(i32::MAX)
    }

    fn action(&self, operation: Operation, is_first: bool) -> Action {
        let sources: BTreeSet<_> = self
            .missed()
            .map(|part| part.used.source.to_string())
            .collect();
        let cause = is_first.then(|| names::listed(&Vec::from_iter(sources)));
        let workload = &self.consumer.name;
        let warning = self.seen_stale.as_ref().map(|seen| {
            let message = format!("{workload} did not take up its new material. {seen}");
            Event::warning(RotationEvent::RestartingStalePod, message)
        });
        Action {
            workload: workload.clone(),
            warnings: Vec::from_iter(warning),
            operation,
            cause,
            is_retry: false,
        }
    }
}
