//! Makes the checks of one consumer that mounts nothing, and asks for the probes that they need.

use jiff::Timestamp;
use shared_api::reasons::validation::{Inferred, Workloads};
use shared_api::verification::{ConsumerState, ConsumerStatus, Evidence, StaleRecord, Staleness};
use shared_api::workloads::{MaterialRecord, Policy};
use shared_api::{Reason, whole_second};

use crate::model::Pod;
use crate::policy;
use crate::snapshot::Snapshot;
use crate::unmounted::{Check, Late, Unmounted};
use crate::verify::{Address, Endpoint, Served, Urgency, Verdict, Verifier};

/// What the checks have shown.
#[derive(Default)]
pub struct Checked {
    pub late: Option<Late>,
    /// Present if a handshake has shown older material.
    pub record: Option<StaleRecord>,
    pub is_probing: bool,
    /// It has the policy `None`, so nothing waits for it.
    pub is_left_alone: bool,
    inferred: Option<Inferred>,
    evidence: Option<Evidence>,
    awaits_injector: bool,
    /// By the key of each probe.
    stale: Vec<(String, Staleness)>,
}

/// One address to make a handshake with.
struct Target<'a> {
    endpoint: &'a Endpoint,
    address: Address,
    /// Absent for a listener.
    pod: Option<&'a Pod>,
}

pub struct Checker<'a, 'b> {
    pub snapshot: &'a Snapshot<'a>,
    pub verifier: &'b mut Verifier<'a>,
    pub consumer: &'a Unmounted,
    pub now: Timestamp,
}

impl<'a> Checker<'a, '_> {
    pub fn check(mut self) -> Checked {
        let Unmounted { name, checks, .. } = self.consumer;
        let mut checked = Checked {
            is_left_alone: self.consumer.is_left_alone
                || policy::is_left_alone(self.snapshot, name),
            ..Checked::default()
        };
        for check in checks {
            match check {
                Check::Listener(..) | Check::Pods(..) if self.snapshot.verification.is_none() => {
                    checked.infer(Inferred::VerificationOff)
                }
                Check::Listener(endpoint, addresses) => {
                    self.listener(endpoint, addresses, &mut checked)
                }
                Check::Pods(endpoint, pods) => {
                    checked.evidence = Some(Evidence::Handshake);
                    let probes = pods
                        .iter()
                        .filter(|pod| self.pod(endpoint, pod, &mut checked));
                    if probes.count() == 0 {
                        checked.infer(Inferred::NotRunning);
                    }
                }
                Check::Compared(evidence, late) => {
                    checked.evidence = Some(*evidence);
                    late.iter().for_each(|it| checked.hold(it.clone()));
                }
                Check::AwaitsInjector => {
                    checked.evidence = Some(Evidence::CaBundle);
                    checked.awaits_injector = true;
                }
                Check::Inferred(reason) => checked.infer(*reason),
                Check::Unknown(message) => checked.hold(Late::unknown(message.clone())),
            }
        }
        self.record_stale(&mut checked);
        checked
    }

    fn listener(
        &mut self,
        endpoint: &Endpoint,
        addresses: &[(String, u16)],
        checked: &mut Checked,
    ) {
        if addresses.is_empty() {
            checked.infer(Inferred::NoAddress);
        }
        for (host, port) in addresses {
            let target = Target {
                endpoint,
                address: Address::Listener(host.clone(), *port),
                pod: None,
            };
            if self.handshake(target, checked) != Verdict::Inferred(Inferred::NoAnswer) {
                checked.evidence = Some(Evidence::Handshake);
            }
        }
    }

    /// Returns whether the pod runs, and is one of the Service's.
    fn pod(&mut self, endpoint: &Endpoint, pod: &Pod, checked: &mut Checked) -> bool {
        let verdict = match endpoint.address_of(pod) {
            Ok(address) => {
                let target = Target {
                    endpoint,
                    address: Address::Pod(address),
                    pod: Some(pod),
                };
                self.handshake(target, checked)
            }
            Err(Inferred::NoServicePort) => Verdict::Inferred(Inferred::NoAnswer),
            // One that has yet to start will read the Secret as it is then.
            Err(_) => return false,
        };
        self.verifier.count(pod, &verdict);
        if verdict == Verdict::Inferred(Inferred::NoAnswer) {
            checked.hold(Late::unknown(format!(
                "Pod {} of {} answers no handshake on that port. Repair it, or correct rollout.consumers.",
                pod.name, self.consumer.name
            )));
        }
        true
    }

    /// Compares the target's last answer, and asks for its next probe.
    fn handshake(&mut self, target: Target<'_>, checked: &mut Checked) -> Verdict {
        let Target {
            endpoint,
            address,
            pod,
        } = &target;
        let Some(expected) = &endpoint.expected else {
            checked.infer(Inferred::SecretInvalid);
            return Verdict::Inferred(Inferred::SecretInvalid);
        };
        let mut request = endpoint.probe(&self.consumer.name, address.clone(), *pod);
        let record = self
            .snapshot
            .verification
            .and_then(|it| it.records.get(&request.key));
        let current =
            record.filter(|it| it.input_hash == request.input_hash && !it.is_still_awaited(false));
        let answer = current.and_then(|it| it.served.as_deref());
        let known = self.before().filter(|it| it.pods.contains(&request.key));
        let verdict = match (answer.map(|it| self.compare(&target, it, expected)), known) {
            // Silence ends what was verified, and cures nothing.
            (Some(stale @ Verdict::Stale(_)), _) => stale,
            (None, Some(known)) => Verdict::Stale(known.seen.clone()),
            _ if current.is_none() => Verdict::Inferred(Inferred::Probing),
            (Some(verdict), _) if current.is_some_and(|it| !it.has_failed()) => verdict,
            _ => Verdict::Inferred(Inferred::NoAnswer),
        };
        let urgency = match &verdict {
            Verdict::Stale(_) | Verdict::Inferred(Inferred::NoAnswer) if checked.is_left_alone => {
                Urgency::Settled
            }
            Verdict::Stale(_) | Verdict::Inferred(Inferred::Probing) => Urgency::Awaited,
            Verdict::Inferred(Inferred::NoAnswer) if pod.is_some() => Urgency::Awaited,
            Verdict::Inferred(Inferred::NoAnswer) => Urgency::Silent,
            Verdict::Inferred(_) | Verdict::Verified => Urgency::Settled,
        };
        match &verdict {
            Verdict::Stale(staleness) => {
                checked.stale.push((request.key.clone(), staleness.clone()))
            }
            Verdict::Inferred(reason) => checked.infer(*reason),
            Verdict::Verified => {}
        }
        checked.is_probing |= verdict == Verdict::Inferred(Inferred::Probing);
        request.schedule(record, urgency, self.now);
        self.verifier.probes.push(request);
        verdict
    }

    fn compare(&mut self, target: &Target<'_>, served: &Served, expected: &Served) -> Verdict {
        let source = &target.endpoint.source;
        let is_served = |it: &MaterialRecord| it.leaf.iter().any(|it| it.sha256 == served.sha256);
        // Two of our Secrets may be for one host.
        if served.sha256 != expected.sha256 && self.snapshot.material.iter().any(is_served) {
            return Verdict::Inferred(Inferred::OtherCertificate);
        }
        let material = self.verifier.material(source);
        if self
            .verifier
            .history
            .has_held("", target.endpoint, material, served)
        {
            self.verifier.note_expiry(source, served.not_after);
        }
        let Some(pod) = target.pod else {
            // The CAs that a listener names for clients don't come from its Secret.
            let served = Served {
                ca_names: None,
                ..served.clone()
            };
            let who = format!("address {}", target.address);
            return match served.compare(expected, &who, target.endpoint, material) {
                Verdict::Stale(staleness) => Verdict::Stale(Staleness {
                    lacks_ca: false,
                    ..staleness
                }),
                verdict => verdict,
            };
        };
        served.compare(
            expected,
            &format!("pod {}", pod.name),
            target.endpoint,
            material,
        )
    }

    /// What status has of its stale handshakes.
    fn before(&self) -> Option<&'a StaleRecord> {
        let name = self.consumer.name.to_string();
        self.snapshot
            .existing
            .stale
            .iter()
            .find(|it| it.workload == name)
    }

    fn record_stale(&self, checked: &mut Checked) {
        let all = checked.stale.iter().map(|(_, staleness)| staleness);
        let Some(worst) = all
            .clone()
            .min_by_key(|it| it.not_after.unwrap_or(Timestamp::MAX))
        else {
            return;
        };
        let seen = Staleness {
            lacks_ca: all.clone().any(|it| it.lacks_ca),
            ..worst.clone()
        };
        let name = &self.consumer.name;
        let (reason, summary) = match seen.not_after {
            Some(_) => (
                Workloads::ServingOldCertificate,
                "serves an old certificate",
            ),
            None => (Workloads::TrustingOldBundle, "trusts an old bundle"),
        };
        let earlier = checked.late.take();
        checked.hold(Late {
            reason,
            summary,
            message: format!(
                "{name} is stale. {} Check that its controller can read that Secret. If something else ends TLS there, give it the policy None.",
                seen.message
            ),
            lacks_ca: seen.lacks_ca,
            lacks_leaf: seen.not_after.is_some(),
        });
        earlier.into_iter().for_each(|it| checked.hold(it));
        let mut pods = Vec::from_iter(checked.stale.iter().map(|(key, _)| key.clone()));
        pods.sort();
        checked.record = Some(StaleRecord {
            workload: name.to_string(),
            since: self.before().map_or(whole_second(self.now), |it| it.since),
            pods,
            seen,
            ..StaleRecord::default()
        });
    }
}

impl Checked {
    fn infer(&mut self, reason: Inferred) {
        self.inferred = self.inferred.into_iter().chain([reason]).min();
    }

    /// The first cause is the one that is told.
    fn hold(&mut self, late: Late) {
        let (lacks_ca, lacks_leaf) = (late.lacks_ca, late.lacks_leaf);
        let first = self.late.get_or_insert(late);
        first.lacks_ca |= lacks_ca;
        first.lacks_leaf |= lacks_leaf;
    }

    /// Its item of `status.verification.consumers`.
    pub fn status(&self, consumer: &Unmounted) -> ConsumerStatus {
        let (state, reason) = match (&self.late, self.inferred) {
            (Some(_), _) if self.is_left_alone => (ConsumerState::Stale, Some("left alone")),
            (Some(late), _) => (ConsumerState::Stale, Some(late.summary)),
            _ if self.awaits_injector => (ConsumerState::Stale, Some("awaits the injector")),
            (None, Some(reason)) => (ConsumerState::Inferred, Some(reason.as_str())),
            (None, None) => (ConsumerState::Verified, None),
        };
        ConsumerStatus {
            workload: consumer.name.to_string(),
            state,
            reason: reason.map(Into::into),
            has_certificate: consumer.has_certificate,
            policy: Policy::None,
            on_trust_change: Policy::None,
            evidence: self.evidence.filter(|_| !self.is_left_alone),
        }
    }
}
