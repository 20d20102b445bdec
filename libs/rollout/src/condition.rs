//! `WorkloadsCurrent`: who runs older material, and why.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use shared_api::ConditionType::WorkloadsCurrent;
use shared_api::reasons::validation::Workloads;
use shared_api::verification::StaleRecord;
use shared_api::workloads::{Refusal, WorkloadsStatus};
use shared_api::{DesiredCondition, names};

use crate::action::Blocker;
use crate::checker::Checked;
use crate::model::Name;
use crate::state::RolloutState;
use crate::unmounted::Late;
use crate::window::Closed;

/// The API server's answer when a PodDisruptionBudget has no room.
pub const TOO_MANY_REQUESTS: i32 = 429;
/// How many workloads get a sentence of their own.
const MAX_CAUSES: usize = 5;
/// How many of a workload's stale pods are named.
const MAX_PODS: usize = 3;

/// Where a workload's rollout is.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// It is rolling, or waiting for its turn.
    Progressing,
    Blocked(Blocker),
    AwaitingWindow(Closed),
    /// It gets the new bundle with its next leaf, or else at this time.
    AwaitingRenewal(Timestamp),
    /// Its new pods would get this source, which they can't use.
    Invalid(Name),
    /// It gets no further, for this cause. It is as ready as before, so it holds up no other.
    Delayed(String),
    /// It gets no further, for this cause, and holds up the rest of its namespace.
    Stuck(String),
}

/// What the condition says beyond the status.
#[derive(Default)]
pub struct Findings {
    progress: BTreeMap<String, Progress>,
    /// The names of each workload's first stale pods, as a sentence.
    stale_pods: BTreeMap<String, String>,
    /// What each workload's own status says against its rollout, as a sentence.
    reports: BTreeMap<String, String>,
    /// For each workload that has one, a pod that can't be read.
    unreadable: BTreeMap<String, String>,
    /// The workloads whose annotations name a policy that doesn't exist.
    misannotated: Vec<String>,
    /// The workloads that are not up to date, and have a pod whose container fails.
    failing: BTreeSet<String>,
    left_alone: Vec<String>,
    /// Those that mount nothing, and are waited for.
    late: BTreeMap<String, Late>,
    /// Some pod has neither the new CA nor a leaf of it.
    is_ca_unstaged: bool,
}

impl Findings {
    pub fn add(&mut self, workload: String, state: &RolloutState<'_>, progress: Option<Progress>) {
        self.is_ca_unstaged |= state.lacks_new_ca();
        if state.is_left_alone {
            self.left_alone.push(workload.clone());
        }
        if let Some(pod) = state.unreadable {
            self.unreadable.insert(workload.clone(), pod.name.clone());
        }
        let of_workload = state.consumer.workload.iter().map(|it| it.annotated);
        let of_pods = state.consumer.pods.iter().map(|it| it.annotated);
        if of_workload.chain(of_pods).any(|it| it.is_invalid) {
            self.misannotated.push(workload.clone());
        }
        if let Some(progress @ Progress::AwaitingRenewal(_)) = progress {
            self.progress.insert(workload, progress);
        } else if let Some(progress) = progress {
            if let Some(report) = state.report() {
                self.reports.insert(workload.clone(), report);
            }
            let is_failing = state.consumer.pods.iter().any(|pod| pod.failure.is_some());
            if is_failing && !matches!(progress, Progress::Blocked(_) | Progress::AwaitingWindow(_))
            {
                self.failing.insert(workload.clone());
            }
            self.stale_pods.insert(workload.clone(), stale_pods(state));
            self.progress.insert(workload, progress);
        }
    }

    /// Adds one that is late, or is being probed.
    pub fn add_unmounted(&mut self, name: String, checked: &Checked) {
        match (&checked.late, checked.is_left_alone) {
            (Some(_), true) => self.left_alone.push(name),
            (Some(late), false) => drop(self.late.insert(name, late.clone())),
            (None, true) => {}
            (None, false) => drop(self.progress.insert(name, Progress::Progressing)),
        }
    }

    /// Whether the workload is rolling, or waits for nothing but its turn.
    pub fn is_progressing(&self, workload: &str) -> bool {
        self.progress.get(workload) == Some(&Progress::Progressing)
    }

    pub fn is_awaiting_renewal(&self, workload: &str) -> bool {
        matches!(
            self.progress.get(workload),
            Some(Progress::AwaitingRenewal(_))
        )
    }

    /// Sets `next_window` or `awaiting_renewal`, if the workloads wait for nothing else.
    pub fn note_planned_wait(&self, status: &mut WorkloadsStatus) {
        let mut opening = None;
        let mut awaits_renewal = false;
        for workload in &status.waiting_for {
            match self.progress.get(workload) {
                Some(Progress::AwaitingWindow(Closed::Until(time))) => opening = Some(*time),
                Some(Progress::AwaitingRenewal(_)) => awaits_renewal = true,
                _ => return,
            }
        }
        status.next_window = opening.filter(|_| !awaits_renewal);
        status.awaiting_renewal = awaits_renewal.then_some(true);
    }

    /// What holds the workload up, in a few words. `None` if it is moving, or up to date.
    pub fn hold_up(&self, workload: &str, status: &WorkloadsStatus) -> Option<&'static str> {
        if let Some(late) = self.late.get(workload) {
            return Some(late.summary);
        }
        let rollout = status
            .rollouts
            .binary_search_by(|it| it.workload.as_str().cmp(workload));
        let rollout = rollout.ok().and_then(|index| status.rollouts.get(index));
        if let Some(refusal) = rollout.and_then(|it| it.refusal.as_ref()) {
            return Some(match refusal.code {
                TOO_MANY_REQUESTS => "PodDisruptionBudget",
                _ => "refused by the API server",
            });
        }
        let seen = status
            .stale
            .binary_search_by(|it| it.workload.as_str().cmp(workload));
        let seen = seen
            .ok()
            .and_then(|index| status.stale.get(index))
            .filter(|it| !it.pods.is_empty());
        if self.unreadable.contains_key(workload) {
            return Some("a pod can't be read");
        }
        if self.failing.contains(workload) {
            return Some("crash-looping or unable to start");
        }
        Some(
            match self
                .progress
                .get(workload)
                .unwrap_or(&Progress::Progressing)
            {
                Progress::Progressing if seen?.seen.not_after.is_some() => {
                    "serves an old certificate"
                }
                Progress::Progressing => "trusts an old bundle",
                Progress::AwaitingWindow(_) => "outside its window",
                Progress::AwaitingRenewal(_) => "until its next renewal",
                Progress::Invalid(_) => "invalid material",
                Progress::Delayed(_)
                | Progress::Stuck(_)
                | Progress::Blocked(Blocker::UnreadyPod(_)) => "not ready",
                Progress::Blocked(Blocker::MemberDown(_)) => "a member is down",
                Progress::Blocked(Blocker::Unreadable) => "can't be read",
                Progress::Blocked(Blocker::Paused) => "paused",
                Progress::Blocked(Blocker::RunsToCompletion) => "runs to completion",
                Progress::Blocked(Blocker::OnDelete) => "update strategy OnDelete",
                Progress::Blocked(Blocker::Partition) => "partition",
                Progress::Blocked(Blocker::NodeCache { .. }) => "cached by its node",
            },
        )
    }

    pub fn condition(&self, status: &WorkloadsStatus) -> DesiredCondition {
        let mut notes = Vec::new();
        if !self.left_alone.is_empty() {
            notes.push(format!(
                "Left alone on older material, under the policy None: {}.",
                names::listed(&self.left_alone)
            ));
        } else if status.waiting_for.is_empty() {
            notes.push("No pod runs older material.".into());
        }
        if !self.misannotated.is_empty() {
            notes.push(format!(
                "A rollout annotation of {} is ignored. Make it Restart, Evict, Reload or None.",
                names::listed(&self.misannotated)
            ));
        }
        if status.waiting_for.is_empty() {
            return DesiredCondition::new_true(WorkloadsCurrent, notes.join(" "));
        }

        let records = status.rollouts.iter();
        let refusals: BTreeMap<_, _> = records
            .filter_map(|record| Some((&record.workload, record.refusal.as_ref()?)))
            .collect();
        let mut stale: Vec<_> = status
            .stale
            .iter()
            .filter(|it| !it.pods.is_empty() && !self.late.contains_key(&it.workload))
            .collect();
        stale.sort_by_key(|record| !status.stuck.contains(&record.workload));
        let mut causes: Vec<_> = stale.into_iter().map(stale_cause).collect();
        causes.extend(self.late.values().map(|late| Cause {
            reason: late.reason,
            sentence: late.message.clone(),
        }));
        let mut moving = Vec::new();
        let mut unhurried = BTreeMap::<_, Vec<_>>::new();
        for (workload, progress) in &self.progress {
            if let Progress::AwaitingRenewal(until) = progress {
                unhurried.entry(until).or_default().push(workload.clone());
                continue;
            }
            let refusal = refusals.get(workload).copied();
            let report = self.reports.get(workload);
            let mut cause = match (cause(workload, progress, refusal), report) {
                (Some(cause), _) => cause,
                (None, Some(_)) => Cause {
                    reason: Workloads::RollingOut,
                    sentence: format!("{workload} is moving onto new material."),
                },
                (None, None) => {
                    moving.push(workload.clone());
                    continue;
                }
            };
            if status.stuck.contains(workload) && cause.reason != Workloads::RolloutStuck {
                cause.reason = Workloads::RolloutStuck;
                cause.sentence += " Its certificate is about to expire.";
            }
            cause.sentence.extend(report.map(String::as_str));
            cause
                .sentence
                .extend(self.stale_pods.get(workload).map(String::as_str));
            causes.push(cause);
        }
        if !moving.is_empty() {
            causes.push(Cause {
                reason: Workloads::RollingOut,
                sentence: format!("Moving onto new material: {}.", names::listed(&moving)),
            });
        }
        causes.extend(unhurried.iter().map(|(until, workloads)| Cause {
            reason: Workloads::AwaitingRenewal,
            sentence: format!(
                "The CA rotation is in no hurry. These get the new bundle with their next renewal, or at {until}: {}.",
                names::listed(workloads)
            ),
        }));
        causes.extend(self.unreadable.iter().map(|(workload, pod)| Cause {
            reason: Workloads::PodUnreadable,
            sentence: format!(
                "Pod {pod} of {workload} has a field that can't be read, so what it runs is unknown. Delete it, or give the workload the policy None."
            ),
        }));
        causes.sort_by_key(|cause| severity(cause.reason));

        let reason = causes
            .first()
            .map_or(Workloads::RollingOut, |cause| cause.reason);
        let is_cut_short = causes.len() > MAX_CAUSES;
        let mut sentences: Vec<_> = causes
            .into_iter()
            .take(MAX_CAUSES)
            .map(|cause| cause.sentence)
            .collect();
        if is_cut_short {
            sentences.push("status.workloads.waitingFor lists more.".into());
        }
        if self.is_ca_unstaged {
            sentences.push(
                "The CA has changed in one step, so old and new pods refuse each other meanwhile."
                    .into(),
            );
        }
        sentences.extend(notes);
        let message = sentences.join(" ");
        if reason == Workloads::PodUnreadable {
            return DesiredCondition::new_unknown(WorkloadsCurrent, reason, message);
        }
        DesiredCondition::new_false(WorkloadsCurrent, reason, message)
    }
}

fn stale_pods(state: &RolloutState<'_>) -> String {
    let mut pods: Vec<_> = state.stale.iter().map(|it| it.pod.name.as_str()).collect();
    pods.sort_unstable();
    match pods.split_at(pods.len().min(MAX_PODS)) {
        ([], _) => String::new(),
        (all, []) => format!(" Its stale pods: {}.", all.join(", ")),
        (first, more) => format!(
            " Its stale pods: {} and {} more.",
            first.join(", "),
            more.len()
        ),
    }
}

/// One sentence of the condition's message, and the reason that goes with it.
struct Cause {
    reason: Workloads,
    sentence: String,
}

/// The worst comes first.
fn severity(reason: Workloads) -> u8 {
    match reason {
        Workloads::RolloutStuck => 0,
        Workloads::RolloutRefused => 1,
        Workloads::ServingOldCertificate | Workloads::TrustingOldBundle => 2,
        Workloads::MaterialInvalid => 3,
        Workloads::AwaitingConsumers => 4,
        Workloads::AwaitingWindow => 5,
        Workloads::PodUnreadable => 6,
        Workloads::RollingOut => 7,
        Workloads::AwaitingRenewal => 8,
    }
}

/// What a workload's pods were seen to serve, and what comes next.
fn stale_cause(record: &StaleRecord) -> Cause {
    let next = match (&record.restart, record.restart_at) {
        (Some(restart), _) if restart.failed => {
            "A restart did not help, so there will be no other. Check which files its program reads.".into()
        }
        (Some(_), _) => "It is due for a restart.".into(),
        (None, Some(time)) => format!("Have it reread its files, or it is restarted at {time}."),
        (None, None) => "Have it reread its files, or restart it.".into(),
    };
    Cause {
        reason: match record.seen.not_after {
            Some(_) => Workloads::ServingOldCertificate,
            None => Workloads::TrustingOldBundle,
        },
        sentence: format!(
            "{} is stale. {} {next}",
            record.workload, record.seen.message
        ),
    }
}

/// Why a workload is not moving, unless it is.
fn cause(workload: &str, progress: &Progress, refusal: Option<&Refusal>) -> Option<Cause> {
    if let Some(Refusal { code, message }) = refusal {
        let (reason, sentence) = if matches!(progress, Progress::Stuck(_)) {
            (Workloads::RolloutStuck, format!("{workload} is stuck."))
        } else if *code == TOO_MANY_REQUESTS {
            (
                Workloads::AwaitingConsumers,
                format!("Waiting for {workload}."),
            )
        } else {
            (
                Workloads::RolloutRefused,
                format!("{workload} is not rolled."),
            )
        };
        return Some(Cause {
            reason,
            sentence: format!("{sentence} {message}"),
        });
    }
    Some(match progress {
        Progress::Progressing | Progress::AwaitingRenewal(_) => return None,
        Progress::Stuck(delay) => Cause {
            reason: Workloads::RolloutStuck,
            sentence: format!(
                "{workload} did not become ready on new material: {delay}. Repair it, or give it the policy None."
            ),
        },
        Progress::Delayed(delay) => Cause {
            reason: Workloads::AwaitingConsumers,
            sentence: format!(
                "Waiting for {workload}, whose old pod is not ready, and {delay}. Repair it, or delete that pod."
            ),
        },
        Progress::Invalid(source) => Cause {
            reason: Workloads::MaterialInvalid,
            sentence: format!(
                "{workload} is not rolled while {source} is missing, fails its checks or lacks a key that the pods need. Repair that."
            ),
        },
        Progress::AwaitingWindow(closed) => Cause {
            reason: Workloads::AwaitingWindow,
            sentence: match closed {
                Closed::Until(time) => {
                    format!("{workload} waits for the window that opens at {time}.")
                }
                Closed::Invalid(error) => {
                    format!("{workload} waits for a window, but {error}. Correct rollout.windows.")
                }
            },
        },
        Progress::Blocked(blocker) => Cause {
            reason: Workloads::AwaitingConsumers,
            sentence: format!("Waiting for {workload}, {}", why(blocker)),
        },
    })
}

fn why(blocker: &Blocker) -> String {
    match blocker {
        Blocker::RunsToCompletion => {
            "whose pods gridtls never ends. Let it finish, or restart it.".into()
        }
        Blocker::Paused => "which is paused. Resume it.".into(),
        Blocker::OnDelete => "whose update strategy is OnDelete. Delete its pods.".into(),
        Blocker::Partition => {
            "whose partition keeps some pods as they are. Lower it, or delete those pods.".into()
        }
        Blocker::UnreadyPod(pod) => {
            format!(
                "which updates no pod while its old pod {pod} is not ready. Repair or delete that pod."
            )
        }
        Blocker::MemberDown(Some(pod)) => format!(
            "whose pod {pod} is not ready, so that a restart would take a second member down. It goes on once that pod is ready."
        ),
        Blocker::MemberDown(None) => {
            "which lacks a pod or is still updating, so that a restart could take a second member down."
                .into()
        }
        Blocker::Unreadable => "which has a field that can't be read. Restart it.".into(),
        Blocker::NodeCache { source, nodes } => {
            let nodes = if nodes.is_empty() {
                "each node".into()
            } else {
                names::listed(nodes)
            };
            format!(
                "whose pods may have the old {source}: that was immutable, and a node keeps it while any pod there uses it. \
                 A rolling restart doesn't help. Stop all its users on {nodes} at once, by a drain or a scale to zero, or give it a new name."
            )
        }
    }
}
