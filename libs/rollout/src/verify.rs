//! What a consumer's pods were seen to serve, which of them to probe next, and when to restart those that are stale.

mod compare;
mod endpoint;
mod history;
mod probes;
mod restart;
mod served;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use shared_api::Reason;
use shared_api::names;
use shared_api::reasons::validation::Inferred;
use shared_api::verification::{InferredPods, StaleRecord, Staleness, VerificationStatus};
use shared_api::workloads::{MaterialRecord, Policy};

pub(crate) use self::compare::Verdict;
pub use self::endpoint::{Endpoint, Service};
use self::history::History;
pub(crate) use self::probes::Urgency;
pub use self::probes::{Address, ProbeRecord, ProbeRecords, ProbeRequest};
use self::restart::StaleEndpoint;
pub use self::served::Served;
use crate::model::{Name, Pod};
use crate::part::PartKind;
use crate::snapshot::Snapshot;
use crate::state::RolloutState;

/// How long a new pod that is not ready yet may take to answer, before it is no longer waited for.
const START_WAIT: SignedDuration = SignedDuration::from_mins(1);

/// What was seen of one consumer.
#[derive(Default)]
pub struct Seen {
    pub record: Option<StaleRecord>,
    /// Some pod has yet to answer its first probe.
    pub is_probing: bool,
    /// Some pod that can be verified waits for its rollout, so the rest of its material is not confirmed either.
    pub is_unconfirmed: bool,
    /// Why some pod was not verified.
    pub inferred: Option<Inferred>,
}

impl Seen {
    /// How its pods are stale, if any is.
    pub fn staleness(&self) -> Option<&Staleness> {
        let record = self.record.as_ref().filter(|it| !it.pods.is_empty())?;
        Some(&record.seen)
    }
}

/// Goes through the consumers of one object.
pub struct Verifier<'a> {
    snapshot: &'a Snapshot<'a>,
    records: &'a BTreeMap<Name, &'a MaterialRecord>,
    now: Timestamp,
    counts: VerificationStatus,
    reasons: BTreeMap<Inferred, InferredPods>,
    pub history: History<'a>,
    /// Some pod that has served a leaf of ours doesn't answer now.
    pub has_lost_pod: bool,
    pub probes: Vec<ProbeRequest>,
    /// For each Secret, when the oldest of its certificates that is really served expires.
    pub served_expiry: BTreeMap<Name, Timestamp>,
    pub requeue_times: Vec<Timestamp>,
}

/// One pod on one endpoint, and what is known of it.
struct Target<'a> {
    pod: &'a Pod,
    endpoint: &'a Endpoint,
    /// Its [`ProbeRequest::key`].
    key: String,
    record: Option<&'a ProbeRecord>,
    /// Its last answer, if that was a leaf which the Secret holds or once did.
    served: Option<&'a Served>,
    /// Whether it has ever been seen to serve such a leaf.
    has_served: bool,
    /// Its workload's record, if that has it as stale.
    known: Option<&'a StaleRecord>,
}

impl Target<'_> {
    fn is_still_awaited(&self) -> bool {
        self.record.is_none_or(|record| {
            // Only a probe can tell whether a reload has worked, and what the pod answered before may not be on record.
            let is_reloaded = !self.pod.parts.is_empty();
            record.is_still_awaited(self.has_served || (is_reloaded && !record.is_long_silent()))
        })
    }
}

impl<'a> Verifier<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        records: &'a BTreeMap<Name, &'a MaterialRecord>,
        now: Timestamp,
    ) -> Self {
        Self {
            snapshot,
            records,
            now,
            counts: VerificationStatus::default(),
            reasons: BTreeMap::new(),
            history: History::new(snapshot),
            has_lost_pod: false,
            probes: Vec::new(),
            served_expiry: BTreeMap::new(),
            requeue_times: Vec::new(),
        }
    }

    /// `status.verification`.
    pub fn status(&self) -> VerificationStatus {
        VerificationStatus {
            reasons: self.reasons.values().cloned().collect(),
            ..self.counts.clone()
        }
    }

    /// Corrects `state`, which is inferred, by what was seen.
    pub fn verify(&mut self, state: &mut RolloutState<'a>) -> Seen {
        let consumer = state.consumer;
        let workload = consumer.name.to_string();
        let mut stale_records = self.snapshot.existing.stale.iter();
        let before = stale_records.find(|record| record.workload == workload);
        let Some(verification) = self.snapshot.verification else {
            for pod in &consumer.pods {
                self.count(pod, &Verdict::Inferred(Inferred::VerificationOff));
            }
            return Seen {
                inferred: Some(Inferred::VerificationOff),
                ..Seen::default()
            };
        };

        let mut stale = Vec::new();
        let mut is_probing = false;
        let mut is_unconfirmed = false;
        let is_running = consumer.pods.iter().any(|pod| !pod.is_terminating);
        let mut inferred = (!is_running).then_some(Inferred::NotRunning);
        for pod in &consumer.pods {
            let mut worst = None;
            for endpoint in verification
                .endpoints
                .iter()
                .filter(|it| it.is_used_by(pod))
            {
                let target = self.target(&consumer.name, pod, endpoint, before);
                let verdict = match self.check(state, &target) {
                    Verdict::Stale(staleness) if is_awaiting_renewal(state, pod, &staleness) => {
                        Verdict::Inferred(Inferred::AwaitingRollout)
                    }
                    verdict => verdict,
                };
                match &verdict {
                    Verdict::Stale(staleness) if is_left_alone(state, staleness) => {
                        state.is_left_alone = true;
                    }
                    Verdict::Stale(staleness) => stale.push(StaleEndpoint {
                        pod,
                        key: target.key,
                        staleness: staleness.clone(),
                    }),
                    Verdict::Inferred(Inferred::Probing) => {
                        is_probing |= state.policies.usual != Policy::None;
                    }
                    Verdict::Inferred(Inferred::AwaitingRollout) if state.is_outdated(pod) => {
                        is_unconfirmed |= target.served.is_some() || target.is_still_awaited();
                    }
                    _ if verdict.has_present_leaf() => rule_out_node_cache(state, pod, endpoint),
                    _ => {}
                }
                worst = worst.into_iter().chain([verdict]).min_by_key(Verdict::rank);
            }
            let verdict = worst.unwrap_or(Verdict::Inferred(Inferred::NotServing));
            if let (Verdict::Inferred(reason), false) = (&verdict, pod.is_terminating) {
                inferred = inferred.into_iter().chain([*reason]).min();
            }
            self.count(pod, &verdict);
        }

        let mut record = restart::record(
            self.snapshot,
            workload,
            before,
            &stale,
            is_probing,
            self.now,
        );
        if let Some(record) = &mut record {
            restart::plan(self.snapshot, self.records, state, record, &stale, self.now);
            self.requeue_times.extend(record.restart_at);
        }
        Seen {
            record,
            is_probing,
            is_unconfirmed,
            inferred,
        }
    }

    /// Gathers what is known of the pod, and keeps that on record. `stale` is the record of its workload.
    fn target(
        &mut self,
        workload: &Name,
        pod: &'a Pod,
        endpoint: &'a Endpoint,
        stale: Option<&'a StaleRecord>,
    ) -> Target<'a> {
        let key = names::digest(&format!("{} {}", pod.uid, endpoint.source));
        let id = history::id(workload, endpoint);
        let verification = self.snapshot.verification;
        let record = verification.and_then(|it| it.records.get(&key));
        let answer = record.and_then(|it| it.served.as_deref());
        let material = self.material(&endpoint.source);
        let served = answer.filter(|it| self.history.has_held(&id, endpoint, material, it));
        if let Some(served) = served {
            self.history.add_served(&id, pod, served);
            self.note_expiry(&endpoint.source, served.not_after);
        } else if answer.is_none() {
            self.history.add_unseen(&id, pod);
        }
        let has_served = served.is_some() || self.history.has_served(&id, pod);
        self.has_lost_pod |= has_served && record.is_some_and(|it| it.has_failed());
        Target {
            pod,
            endpoint,
            record,
            served,
            has_served,
            known: stale.filter(|it| it.pods.binary_search(&key).is_ok()),
            key,
        }
    }

    fn check(&mut self, state: &RolloutState<'_>, target: &Target<'_>) -> Verdict {
        let Target { pod, endpoint, .. } = *target;
        let material = self.material(&endpoint.source);
        let verdict = match self.probe(state, target) {
            Ok(verdict) => return verdict,
            Err(Inferred::NotRunning | Inferred::NoAnswer) if self.is_starting(pod) => {
                self.requeue_times
                    .extend(pod.created.checked_add(START_WAIT));
                Inferred::Probing
            }
            Err(reason) => reason,
        };
        let Some(known) = target.known else {
            return Verdict::Inferred(verdict);
        };
        if let (Some(source), Some(end)) = (Name::parse(&known.seen.source), known.seen.not_after) {
            self.note_expiry(&source, end);
        }
        // It has not been seen with a bundle that came after it fell behind.
        let bundle_changed = material.and_then(|it| it.bundle.as_ref()?.changed_at);
        Verdict::Stale(Staleness {
            lacks_ca: known.seen.lacks_ca || bundle_changed > Some(known.since),
            ..known.seen.clone()
        })
    }

    /// Asks for the pod's next probe, and compares its last answer. An error is why there is nothing to compare.
    fn probe(
        &mut self,
        state: &RolloutState<'_>,
        target: &Target<'_>,
    ) -> Result<Verdict, Inferred> {
        let Target {
            pod,
            endpoint,
            record,
            ..
        } = *target;
        let address = endpoint.address_of(pod)?;
        let expected = endpoint.expected.as_ref();
        let is_outdated = state.is_outdated(pod);
        let mut request = endpoint.probe(&state.consumer.name, Address::Pod(address), Some(pod));
        // Status has this key, and a pod has it before it has an address.
        request.key.clone_from(&target.key);
        request.input_hash += if is_outdated { " outdated" } else { "" };
        let current = record.filter(|record| record.input_hash == request.input_hash);
        let result = match (expected, current) {
            (None, _) => Err(Inferred::SecretInvalid),
            _ if is_outdated => Err(Inferred::AwaitingRollout),
            (_, None) => Err(Inferred::Probing),
            _ if target.is_still_awaited() => Err(Inferred::Probing),
            (Some(expected), Some(current)) => {
                let material = self.material(&endpoint.source);
                let verdict = match target.served {
                    Some(served) => {
                        served.compare(expected, &format!("pod {}", pod.name), endpoint, material)
                    }
                    None => Verdict::Inferred(Inferred::OtherCertificate),
                };
                // Silence ends what was verified, and cures nothing.
                let stands = !current.has_failed() || matches!(verdict, Verdict::Stale(_));
                stands.then_some(verdict).ok_or(Inferred::NoAnswer)
            }
        };
        let urgency = match &result {
            Ok(Verdict::Stale(staleness)) if is_awaiting_renewal(state, pod, staleness) => {
                Urgency::Settled
            }
            Ok(Verdict::Stale(_)) | Err(Inferred::Probing) => Urgency::Awaited,
            Err(Inferred::AwaitingRollout) if target.is_still_awaited() => Urgency::Awaited,
            Err(Inferred::NoAnswer) if target.known.is_some() => Urgency::Awaited,
            Err(Inferred::NoAnswer) => Urgency::Silent,
            _ => Urgency::Settled,
        };
        request.schedule(record, urgency, self.now);
        self.probes.push(request);
        result
    }

    fn is_starting(&self, pod: &Pod) -> bool {
        !pod.is_ready && !pod.is_terminating && self.now.duration_since(pod.created) < START_WAIT
    }

    pub fn material(&self, source: &Name) -> Option<&'a MaterialRecord> {
        self.records.get(source).copied()
    }

    pub fn note_expiry(&mut self, source: &Name, end: Timestamp) {
        let earliest = self.served_expiry.entry(source.clone()).or_insert(end);
        *earliest = end.min(*earliest);
    }

    pub fn count(&mut self, pod: &Pod, verdict: &Verdict) {
        match verdict {
            Verdict::Stale(_) => self.counts.stale += 1,
            _ if pod.is_terminating => {}
            Verdict::Verified => self.counts.verified += 1,
            Verdict::Inferred(reason) => {
                self.counts.inferred += 1;
                let first = || InferredPods {
                    reason: reason.as_str().into(),
                    pods: 0,
                    example: format!("{}/{}", pod.workload.namespace, pod.name),
                };
                self.reasons.entry(*reason).or_insert_with(first).pods += 1;
            }
        }
    }
}

/// Whether the pod was seen to lack only the bundle that its next leaf will bring.
fn is_awaiting_renewal(state: &RolloutState<'_>, pod: &Pod, staleness: &Staleness) -> bool {
    staleness.not_after.is_none() && state.awaiting_renewal.contains(&*pod.uid)
}

fn is_left_alone(state: &RolloutState<'_>, staleness: &Staleness) -> bool {
    match state.policies.usual {
        Policy::None => true,
        Policy::Reload => {
            staleness.not_after.is_none() && state.policies.on_trust_change == Policy::None
        }
        _ => false,
    }
}

/// A pod that serves the new leaf did not get the immutable Secret that its node was thought to hold.
fn rule_out_node_cache(state: &mut RolloutState<'_>, pod: &Pod, endpoint: &Endpoint) {
    let Some(stale) = state.stale_pod(pod) else {
        return;
    };
    let missed = || stale.missed.iter();
    if missed().all(|it| it.is_only_node_cached && it.part.used.source == endpoint.source)
        && missed().any(|it| it.part.kind == PartKind::Leaf)
    {
        state.stale.retain(|stale| stale.pod.uid != pod.uid);
    }
}
