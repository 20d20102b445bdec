//! Says what is really in each Secret, and what is due. All of it is pure.

pub mod identity;
pub mod ingress;
pub mod telemetry;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use pki::{Bundle, Certificate, Fault, FaultKind, KeyPair, schedule};
use scaffold::material::Material;
use shared_api::names::annotation;
use shared_api::reasons::judging::{Schedule, Validity};
use shared_api::workloads::CertificateStatus;
use shared_api::{ConditionType, Marks, Verdict};

use crate::observe::Seen;
use crate::rollout::{Name, Reading, Source};

/// What is to be said of one object, and asked for it.
#[derive(Default)]
pub struct Judgement {
    pub verdicts: Vec<Verdict>,
    pub certificates: Vec<CertificateStatus>,
    /// Annotations to set, each with its value and what is due.
    pub requests: Vec<(&'static str, Timestamp, String)>,
    /// What consumers may use.
    pub sources: Vec<Source>,
    /// The digest of the CAs that they are to trust, if that is known.
    pub bundle_sha256: Option<String>,
    pub wakes: Vec<Timestamp>,
}

impl Judgement {
    pub fn earliest_expiry(&self) -> Option<Timestamp> {
        self.certificates.iter().map(|certificate| certificate.not_after).min()
    }

    /// Lists a certificate, and wakes at each of its dates.
    fn list(&mut self, name: &Name, home: &str, leaf: &Certificate, due_at: Timestamp) {
        self.wakes.extend([leaf.not_before(), due_at, leaf.not_after()]);
        self.certificates.push(CertificateStatus {
            secret_name: name.name.clone(),
            namespace: Some(name.namespace.clone()).filter(|namespace| namespace != home),
            not_after: leaf.not_after(),
            due_at,
            sha256: leaf.fingerprint().into(),
        });
    }

    /// `RotationOnSchedule`, from each thing that has a due time, when it counts as late, and what to do then.
    fn schedule(&mut self, all: Vec<(String, Timestamp, Timestamp, &str)>, now: Timestamp) {
        const TYPE: ConditionType = ConditionType::RotationOnSchedule;
        self.wakes.extend(all.iter().map(|(_, _, late, _)| *late));
        self.verdicts.push(match all.iter().find(|(_, _, late, _)| now >= *late) {
            Some((what, due, _, fix)) => Verdict::fails(
                TYPE,
                Schedule::RotationOverdue,
                format!("{what} was due at {due}, and has not been replaced. {fix}"),
            ),
            None if all.is_empty() => {
                Verdict::unknown(TYPE, Schedule::NotEvaluated, "There is no certificate to judge yet.")
            }
            None => Verdict::holds(TYPE, "No certificate is overdue."),
        });
    }
}

/// When something that is due counts as late: after `grace`, or a third of the time that it has left.
fn late(due: Timestamp, end: Timestamp, grace: SignedDuration) -> Timestamp {
    due.checked_add(grace.min(end.duration_since(due) / 3)).unwrap_or(due)
}

fn faulty(type_: ConditionType, name: &Name, fault: &Fault, fix: &str) -> Verdict {
    let reason = match fault.kind {
        FaultKind::Unreadable => Validity::CertificateUnreadable,
        FaultKind::Expired => Validity::CertificateExpired,
        FaultKind::Untrusted => Validity::CertificateUntrusted,
        FaultKind::NameMismatch => Validity::CertificateNameMismatch,
        FaultKind::DnsNameMissing => Validity::CertificateDnsNameMissing,
        FaultKind::OrganizationMismatch => Validity::CertificateOrganizationMismatch,
        FaultKind::KeyMismatch => Validity::CertificateKeyMismatch,
        FaultKind::Unusable => Validity::CertificateUnusable,
    };
    Verdict::fails(type_, reason, format!("In {name}, {fault}. {fix}"))
}

fn source<K: Resource>(seen: &Seen<K>, leaf: Reading, bundle: Reading) -> Source {
    let stamp =
        seen.object.as_ref().and_then(|object| object.annotation(annotation::MATERIAL_CHANGED_AT)?.parse().ok());
    Source { name: seen.name.clone(), leaf, bundle, written_at: seen.written_at, stamp }
}

fn leaf_reading(secret: Option<&Secret>, judged: Option<&Result<KeyPair, Fault>>) -> Reading {
    match (secret, judged) {
        (_, Some(Ok(pair))) => Reading::Good {
            sha256: pair.leaf().fingerprint().into(),
            urgent_at: Some(schedule::tenth_left(pair.leaf())),
        },
        (Some(secret), Some(Err(_))) => {
            Reading::Bad { sha256: secret.pair().map(|pair| pair.leaf().fingerprint().into()).unwrap_or_default() }
        }
        _ => Reading::Missing,
    }
}

fn bundle_reading(bundle: &Bundle, is_good: bool) -> Reading {
    match bundle.sha256() {
        _ if bundle.is_empty() => Reading::Missing,
        sha256 if is_good => Reading::Good { sha256, urgent_at: None },
        sha256 => Reading::Bad { sha256 },
    }
}
