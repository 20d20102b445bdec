//! The next move for one workload.

use jiff::{SignedDuration, Timestamp};
use shared_api::whole_second;
use shared_api::workloads::{Policy, RolloutStart};

use super::Name;
use super::currency::{Standing, hash, shorts};

/// How long a workload may go without a new pod before it counts as stuck, unless its own deadline is shorter.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    /// Puts the hash on the template.
    Restart {
        hash: String,
    },
    Evict {
        pod: String,
        uid: String,
    },
    /// Annotates each pod, given by name and UID, with its hash and parts.
    Reload {
        pods: Vec<[String; 4]>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub workload: Name,
    pub move_: Move,
    /// What changed, for the Event. Absent for a later move of the same rollout.
    pub cause: Option<String>,
}

impl Standing<'_> {
    /// Whether its pods are ones that are never killed.
    pub fn is_untouchable(&self) -> bool {
        self.policy != Policy::Reload && matches!(self.consumer.name.kind.as_str(), "Pod" | "Job")
    }

    /// Whether a restart of it waits for a person.
    pub fn is_held(&self) -> bool {
        self.policy == Policy::Restart
            && self.consumer.workload.as_ref().is_some_and(|workload| workload.is_held && !workload.is_controlled)
    }

    pub fn is_available(&self) -> bool {
        let workload = self.consumer.workload.as_ref();
        workload.is_some_and(|workload| workload.ready > 0)
            || self.consumer.pods.iter().any(|pod| pod.is_ready && !pod.is_terminating)
    }

    /// Whether every pod that it wants is new and ready.
    pub fn is_done(&self, start: &RolloutStart) -> bool {
        self.stale.is_empty() && self.count(|is_ready| is_ready) >= self.wanted(start)
    }

    /// When a rollout that gets no further counts as stuck.
    pub fn stuck_at(&self, start: &RolloutStart) -> Timestamp {
        let fresh = || self.consumer.pods.iter().filter(|pod| !self.stale.iter().any(|stale| stale.pod.uid == pod.uid));
        if fresh().any(|pod| pod.is_failing && !pod.is_ready) {
            return start.at;
        }
        let deadline = self.consumer.workload.as_ref().and_then(|workload| workload.progress_deadline);
        let progress = fresh().map(|pod| pod.created).fold(start.at, Timestamp::max);
        progress.checked_add(deadline.unwrap_or(PATIENCE).min(PATIENCE)).unwrap_or(progress)
    }

    /// We can't see how many pods a workload of another kind wants. If no more come, it has scaled down.
    pub fn resized(&self, start: RolloutStart, now: Timestamp) -> RolloutStart {
        let is_calm = self.consumer.pods.iter().all(|pod| pod.is_ready && !pod.is_terminating);
        match self.consumer.workload.is_none() && is_calm && now >= self.stuck_at(&start) {
            true => RolloutStart { pods: self.count(|_| true), ..start },
            false => start,
        }
    }

    pub fn reload(&self) -> Option<Action> {
        let live = self.stale.iter().filter(|stale| !stale.pod.is_terminating);
        let pods: Vec<_> =
            live.map(|it| [it.pod.name.clone(), it.pod.uid.clone(), hash(&it.parts), shorts(&it.parts)]).collect();
        (!pods.is_empty()).then(|| self.action(Move::Reload { pods }, true))
    }

    /// Replaces its pods, or goes on with that. `before` is the rollout so far.
    pub fn replace(&self, before: Option<&RolloutStart>, now: Timestamp) -> (RolloutStart, Option<Action>) {
        let same = before.filter(|start| start.hash == self.hash);
        let mut start = same.cloned().unwrap_or_else(|| RolloutStart {
            at: whole_second(now),
            hash: self.hash.clone(),
            pods: before.map_or_else(|| self.count(|_| true), |start| start.pods),
            was_ready: before.map_or(self.is_available(), |start| start.was_ready),
            evicted: before
                .and_then(|start| start.evicted.clone())
                .filter(|uid| self.consumer.pods.iter().any(|pod| pod.uid == *uid)),
        });
        let live = || self.stale.iter().map(|stale| stale.pod).filter(|pod| !pod.is_terminating);
        let template = self
            .consumer
            .workload
            .as_ref()
            .filter(|workload| self.policy == Policy::Restart && !workload.is_controlled);
        match template.map(|workload| workload.template_hash.as_ref() == Some(&self.hash)) {
            _ if live().next().is_none() => return (start, None),
            Some(true) => return (start, None),
            Some(false) if same.is_none() => {
                return (start, Some(self.action(Move::Restart { hash: self.hash.clone() }, true)));
            }
            // Someone has taken our hash off the template. Putting it back would be a fight, so its pods are evicted.
            Some(false) if self.is_held() => return (start, None),
            Some(false) | None => {}
        }

        let pods = &self.consumer.pods;
        let is_leaving = pods.iter().any(|pod| pod.is_terminating || Some(&pod.uid) == start.evicted.as_ref());
        let is_starting = pods.iter().any(|pod| !pod.is_ready && !live().any(|stale| stale.uid == pod.uid));
        let is_short = start.evicted.is_some() && self.count(|_| true) < self.wanted(&start);
        let Some(pod) =
            live().min_by_key(|pod| (pod.is_ready, &pod.name)).filter(|_| !is_leaving && !is_starting && !is_short)
        else {
            return (start, None);
        };
        let is_first = start.evicted.replace(pod.uid.clone()).is_none();
        let action = self.action(Move::Evict { pod: pod.name.clone(), uid: pod.uid.clone() }, is_first);
        (start, Some(action))
    }

    fn wanted(&self, start: &RolloutStart) -> i32 {
        self.consumer.workload.as_ref().map_or(start.pods, |workload| workload.wanted)
    }

    fn count(&self, by_readiness: impl Fn(bool) -> bool) -> i32 {
        let counted = self.consumer.pods.iter().filter(|pod| !pod.is_terminating && by_readiness(pod.is_ready));
        counted.count().try_into().unwrap_or(i32::MAX)
    }

    fn action(&self, move_: Move, is_first: bool) -> Action {
        let sources: std::collections::BTreeSet<_> = self.missed().map(|part| part.source.to_string()).collect();
        let cause = is_first.then(|| shared_api::names::listed(&Vec::from_iter(sources)));
        Action { workload: self.consumer.name.clone(), move_, cause }
    }
}
