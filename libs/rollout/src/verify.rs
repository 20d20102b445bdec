//! What a consumer's pods were seen to serve, which of them to probe next, and when to restart those that are stale.

mod compare;
mod endpoint;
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

use self::compare::Verdict;
pub use self::endpoint::{Endpoint, Service};
use self::probes::Urgency;
pub use self::probes::{ProbeRecord, ProbeRecords, ProbeRequest};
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
    pub probes: Vec<ProbeRequest>,
    /// For each Secret, when the oldest of its certificates that is really served expires.
    pub served_expiry: BTreeMap<Name, Timestamp>,
    pub requeue_times: Vec<Timestamp>,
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
                let key = names::digest(&format!("{} {}", pod.uid, endpoint.source));
                let known = before.filter(|record| record.pods.binary_search(&key).is_ok());
                let record = verification.records.get(&key);
                let verdict = self.check(state, pod, endpoint, &key, record, known);
                match &verdict {
                    Verdict::Stale(staleness) if is_left_alone(state, staleness) => {
                        state.is_left_alone = true;
                    }
                    Verdict::Stale(staleness) => stale.push(StaleEndpoint {
                        pod,
                        key,
                        staleness: staleness.clone(),
                    }),
                    Verdict::Inferred(Inferred::Probing) => {
                        is_probing |= state.policies.usual != Policy::None;
                    }
                    Verdict::Inferred(Inferred::AwaitingRollout) => {
                        is_unconfirmed |= self.can_be_verified(endpoint, record);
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

    /// One pod on one endpoint. `known` is its workload's record, if that has it as stale.
    fn check(
        &mut self,
        state: &RolloutState<'_>,
        pod: &Pod,
        endpoint: &Endpoint,
        key: &str,
        record: Option<&ProbeRecord>,
        known: Option<&StaleRecord>,
    ) -> Verdict {
        let material = self.records.get(&endpoint.source).copied();
        if let Some(served) = record.and_then(|record| record.served.as_deref())
            && endpoint.has_held(served, material)
        {
            self.note_expiry(&endpoint.source, served.not_after);
        }
        let verdict = match self.probe(state, pod, endpoint, key, record, known.is_some()) {
            Ok(verdict) => return verdict,
            Err(Inferred::NotRunning | Inferred::NoAnswer) if self.is_starting(pod) => {
                self.requeue_times
                    .extend(pod.created.checked_add(START_WAIT));
                Inferred::Probing
            }
            Err(reason) => reason,
        };
        let Some(known) = known else {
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
        pod: &Pod,
        endpoint: &Endpoint,
        key: &str,
        record: Option<&ProbeRecord>,
        is_known_stale: bool,
    ) -> Result<Verdict, Inferred> {
        let address = endpoint.address_of(pod)?;
        let expected = endpoint.expected.as_ref();
        let is_outdated = state.is_outdated(pod);
        let input_hash = probes::input_hash(pod, address, endpoint, is_outdated);
        let current = record.filter(|record| record.input_hash == input_hash);
        let result = match (expected, current) {
            (None, _) => Err(Inferred::SecretInvalid),
            _ if is_outdated => Err(Inferred::AwaitingRollout),
            (_, None) => Err(Inferred::Probing),
            (Some(expected), Some(current)) => match &current.served {
                Some(served) => {
                    let material = self.records.get(&endpoint.source).copied();
                    Ok(served.compare(expected, pod, endpoint, material))
                }
                None if current.is_still_awaited() => Err(Inferred::Probing),
                None => Err(Inferred::NoAnswer),
            },
        };
        let urgency = match result {
            Ok(Verdict::Stale(_)) | Err(Inferred::Probing) => Urgency::Awaited,
            Err(Inferred::AwaitingRollout)
                if record.is_some_and(|it| it.served.is_none() && it.is_still_awaited()) =>
            {
                Urgency::Awaited
            }
            Err(Inferred::NoAnswer) if is_known_stale => Urgency::Awaited,
            Err(Inferred::NoAnswer) => Urgency::Silent,
            _ => Urgency::Settled,
        };
        self.probes.push(ProbeRequest {
            key: key.into(),
            pod: Name::new("Pod", &endpoint.source.namespace, &pod.name),
            uid: pod.uid.clone(),
            address,
            server_name: endpoint.server_name.clone(),
            protocol: endpoint.protocol,
            at: probes::next_time(record, current.is_some(), urgency, self.now),
            follows: record.map(|record| record.ended),
            input_hash,
        });
        result
    }

    /// Whether the pod answers with a certificate of ours, or may yet.
    fn can_be_verified(&self, endpoint: &Endpoint, record: Option<&ProbeRecord>) -> bool {
        record.is_none_or(|record| match &record.served {
            Some(served) => endpoint.has_held(served, self.records.get(&endpoint.source).copied()),
            None => record.is_still_awaited(),
        })
    }

    fn is_starting(&self, pod: &Pod) -> bool {
        !pod.is_ready && !pod.is_terminating && self.now.duration_since(pod.created) < START_WAIT
    }

    fn note_expiry(&mut self, source: &Name, end: Timestamp) {
        let earliest = self.served_expiry.entry(source.clone()).or_insert(end);
        *earliest = end.min(*earliest);
    }

    fn count(&mut self, pod: &Pod, verdict: &Verdict) {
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
