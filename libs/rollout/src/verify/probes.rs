//! When a pod is probed. Servers log each probe, so there are few.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pki::KeyAlgorithm;
use shared_api::names;
use shared_api::telemetry::Protocol;

use super::{Endpoint, Served};
use crate::model::{Name, Pod};

const SECOND: SignedDuration = SignedDuration::from_secs(1);
const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// How long a pod's probes must fail before it counts as one that can't be seen.
const FIRST_ANSWER_WAIT: SignedDuration = SignedDuration::from_secs(3);
/// The same for a pod that has answered before, whose server may be restarting.
const NEXT_ANSWER_WAIT: SignedDuration = SignedDuration::from_secs(30);

/// By [`ProbeRequest::key`].
pub type ProbeRecords = BTreeMap<String, ProbeRecord>;

/// Where a probe goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Pod(SocketAddr),
    /// The host, from the status of an Ingress or a Gateway, and the port.
    Listener(String, u16),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(address) => address.fmt(f),
            Self::Listener(host, port) => write!(f, "{host:.253}, port {port},"),
        }
    }
}

/// The next probe of one pod or listener on one endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct ProbeRequest {
    /// Stands for the pod and the endpoint.
    pub key: String,
    /// The pod, or the object that has the listener.
    pub target: Name,
    /// Empty for a listener.
    pub uid: String,
    pub address: Address,
    pub server_name: String,
    pub protocol: Protocol,
    /// That of the Secret's leaf. A server may have a leaf of each kind on one port.
    pub key_algorithm: Option<KeyAlgorithm>,
    /// A digest of all that could change the answer.
    pub input_hash: String,
    pub at: Timestamp,
    /// When the last probe that the plan knew of ended. If one has ended since, this request is out of date.
    pub follows: Option<Timestamp>,
}

/// The probes of one pod on one endpoint, since their inputs last changed.
#[derive(Clone, Debug, PartialEq)]
pub struct ProbeRecord {
    pub input_hash: String,
    /// The last answer to them.
    pub served: Option<Arc<Served>>,
    /// Since when no probe has had an answer, whatever its inputs. Absent if the last one had.
    silent_since: Option<Timestamp>,
    /// When the first of them began, or their outcome last changed.
    since: Timestamp,
    /// When the last of them ended.
    pub ended: Timestamp,
}

impl ProbeRecord {
    /// The record after one more probe, which ran during that time.
    pub fn after(
        before: Option<&Self>,
        input_hash: &str,
        answer: Option<Arc<Served>>,
        time: std::ops::Range<Timestamp>,
    ) -> Self {
        let has_failed = answer.is_none();
        let same = before.filter(|before| before.input_hash == input_hash);
        let served = answer.or_else(|| same?.served.clone());
        Self {
            input_hash: input_hash.into(),
            since: same
                .filter(|same| same.served == served && same.has_failed() == has_failed)
                .map_or(time.start, |same| same.since),
            served,
            silent_since: has_failed
                .then(|| before.and_then(|it| it.silent_since).unwrap_or(time.start)),
            ended: time.end,
        }
    }

    /// Whether the last probe got no answer.
    pub fn has_failed(&self) -> bool {
        self.silent_since.is_some()
    }

    /// Whether it has been silent for longer than a server takes to restart.
    pub(super) fn is_long_silent(&self) -> bool {
        let mut since = self.silent_since.iter();
        since.any(|it| self.ended.duration_since(*it) >= NEXT_ANSWER_WAIT)
    }

    /// Whether it has had no answer, for too short a time to give up on.
    pub(crate) fn is_still_awaited(&self, is_expected_to_answer: bool) -> bool {
        let wait = match is_expected_to_answer {
            true => NEXT_ANSWER_WAIT,
            false => FIRST_ANSWER_WAIT,
        };
        self.served.is_none() && self.ended.duration_since(self.since) < wait
    }
}

/// How much depends on a pod's next answer.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// It holds up a rollout until it is seen to be current.
    Awaited,
    /// It doesn't answer, and nothing waits for it.
    Silent,
    /// Its last answer stands, or its next would change nothing.
    Settled,
}

impl Endpoint {
    /// The probe of a pod, or else of a listener of `consumer`. It is yet to be scheduled.
    pub(crate) fn probe(
        &self,
        consumer: &Name,
        address: Address,
        pod: Option<&Pod>,
    ) -> ProbeRequest {
        let expected = self.expected.as_ref();
        let material =
            expected.map(|it| (&it.sha256, &it.intermediates, pod.map(|_| &it.ca_names)));
        let how = (&address, &self.server_name, self.protocol);
        let state = pod.map(|pod| (&pod.hash, pod.started, pod.is_ready));
        let uid = pod.map_or("", |pod| &pod.uid);
        ProbeRequest {
            key: names::digest(&format!("{consumer} {uid} {} {how:?}", self.source)),
            target: pod.map_or_else(
                || consumer.clone(),
                |pod| Name::new("Pod", &self.source.namespace, &pod.name),
            ),
            uid: uid.into(),
            input_hash: names::digest(&format!("{material:?} {how:?} {state:?}")),
            address,
            server_name: self.server_name.clone(),
            protocol: self.protocol,
            key_algorithm: expected.and_then(|it| it.key_algorithm),
            at: Timestamp::MAX,
            follows: None,
        }
    }
}

impl ProbeRequest {
    /// Sets its time. `record` has the probes of the same key so far.
    pub(crate) fn schedule(
        &mut self,
        record: Option<&ProbeRecord>,
        urgency: Urgency,
        now: Timestamp,
    ) {
        let is_current = record.is_some_and(|it| it.input_hash == self.input_hash);
        self.at = next_time(record, is_current, urgency, now);
        self.follows = record.map(|it| it.ended);
    }
}

/// `is_current` if `record` is for the present inputs.
fn next_time(
    record: Option<&ProbeRecord>,
    is_current: bool,
    urgency: Urgency,
    now: Timestamp,
) -> Timestamp {
    let Some(record) = record else { return now };
    // Each wait is as long as all before it, up to a limit.
    let elapsed = record.ended.duration_since(record.since);
    let wait = match urgency {
        Urgency::Settled => {
            // The expiry of what it serves is alerted on, so it is looked at once more before that.
            let urgent_in = record
                .served
                .as_ref()
                .map(|served| served.urgent_at.duration_since(record.ended));
            urgent_in
                .filter(SignedDuration::is_positive)
                .map_or(HOUR, |it| it.min(HOUR))
        }
        // The kubelet and the program need a moment.
        _ if !is_current => return now.checked_add(SECOND).unwrap_or(now),
        Urgency::Awaited => elapsed.clamp(SECOND, (elapsed / 10).clamp(SECOND * 15, HOUR / 12)),
        Urgency::Silent => (elapsed * 3).clamp(SECOND, HOUR),
    };
    record.ended.checked_add(wait).unwrap_or(now)
}
