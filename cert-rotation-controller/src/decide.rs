//! Validates what is in each Secret, and works out what is due. There is no I/O, and time is an argument.

pub mod identity;
pub mod ingress;
pub mod server;
pub mod source;
pub mod telemetry;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use pki::{Authorities, Bundle, Certificate, Chain, ValidationError, ValidationErrorKind};
use rollout::{CaStage, Name, Source};
use shared_api::reasons::validation::{Schedule, Validity};
use shared_api::workloads::CertificateStatus;
use shared_api::{ConditionType, DesiredCondition};

/// The status to write for one object, and the rotations to ask for.
#[derive(Default)]
pub struct Decision {
    pub conditions: Vec<DesiredCondition>,
    pub certificates: Vec<CertificateStatus>,
    pub requests: Vec<RotationRequest>,
    /// What consumers may use.
    pub sources: Vec<Source>,
    /// One for each entry.
    pub servers: Vec<server::Server>,
    /// The CAs of a TelemetryTLS.
    pub ca_set: Option<Authorities>,
    pub ca_stage: Option<CaStage>,
    /// Until when a new bundle may wait for a routine renewal.
    pub unhurried_until: Option<Timestamp>,
    /// The digest of the CAs that they are to trust, if that is known.
    pub bundle_sha256: Option<String>,
    /// The decision may differ at each of these times, even if nothing else changes. Some may be in the past.
    pub requeue_times: Vec<Timestamp>,
}

/// An annotation to set on the object, which asks its issuer for a rotation.
pub struct RotationRequest {
    pub annotation: &'static str,
    /// The annotation's value. It is not the present time, so a repeated reconcile asks for nothing new.
    pub due: Timestamp,
    /// What is due, for the Event.
    pub what: String,
}

impl Decision {
    pub fn earliest_expiry(&self) -> Option<Timestamp> {
        self.certificates
            .iter()
            .map(|certificate| certificate.not_after)
            .min()
    }

    /// Lists a certificate whose leaf is due at `leaf_due`, and requeues at each date of its chain. It expires with the
    /// first certificate of that chain to do so, and is due as long before that as its leaf would be.
    fn add_certificate(
        &mut self,
        observed: ObservedChain<'_>,
        leaf_due: Timestamp,
        now: Timestamp,
    ) -> Due {
        let ObservedChain {
            name,
            default_namespace,
            chain,
            trust,
        } = observed;
        let leaf = chain.leaf();
        let first = chain.first_to_expire(trust, now);
        let end = first.not_after().min(leaf.not_after());
        let at = brought_forward(leaf_due, leaf, end);
        self.requeue_times.push(at);
        for certificate in chain.iter().chain(trust.iter()) {
            self.requeue_times.push(certificate.not_before());
            self.requeue_times.push(certificate.not_after());
        }
        self.certificates.push(CertificateStatus {
            secret_name: name.name.clone(),
            namespace: Some(name.namespace.clone())
                .filter(|namespace| namespace != default_namespace),
            not_after: end,
            due_at: at,
            sha256: leaf.fingerprint().into(),
        });
        let what = if end < leaf.not_after() {
            let ca = first.common_name().unwrap_or_default();
            format!("CA {ca:?} in the chain of {name}, which expires at {end},")
        } else {
            name.to_string()
        };
        Due { what, at, end }
    }

    /// `RotationOnSchedule`. What is due counts as late after `grace`, and `fix` says what to do then.
    fn add_schedule_condition(
        &mut self,
        all: &[Due],
        grace: SignedDuration,
        fix: &str,
        now: Timestamp,
    ) {
        const TYPE: ConditionType = ConditionType::RotationOnSchedule;
        let late_at = |due: &Due| late(due.at, due.end, grace);
        self.requeue_times.extend(all.iter().map(late_at));
        let condition = match all.iter().find(|due| now >= late_at(due)) {
            Some(Due { what, at, end }) => DesiredCondition::new_false(
                TYPE,
                Schedule::RotationOverdue,
                format!(
                    "{what} was due at {at}, and has not been replaced. It is good until {end}. {fix}"
                ),
            ),
            None if all.is_empty() => DesiredCondition::new_unknown(
                TYPE,
                Schedule::NotEvaluated,
                "There is no certificate to validate yet.",
            ),
            None => DesiredCondition::new_true(TYPE, "No certificate is overdue."),
        };
        self.conditions.push(condition);
    }
}

/// The chain in a Secret, and the CAs that it may lead to.
struct ObservedChain<'a> {
    name: &'a Name,
    /// The namespace that status leaves out.
    default_namespace: &'a str,
    chain: &'a Chain,
    trust: &'a Bundle,
}

/// Something that must be replaced.
struct Due {
    what: String,
    at: Timestamp,
    /// When it expires.
    end: Timestamp,
}

/// A time in a leaf's life, moved so that it is as long before the `end` of its chain as it was before the leaf's own.
fn brought_forward(time: Timestamp, leaf: &Certificate, end: Timestamp) -> Timestamp {
    let lost = leaf
        .not_after()
        .duration_since(end)
        .max(SignedDuration::ZERO);
    time.checked_sub(lost)
        .unwrap_or(end)
        .max(Timestamp::UNIX_EPOCH)
}

/// When something that is due counts as late: after `grace`, or a third of the time that it has left.
fn late(due: Timestamp, end: Timestamp, grace: SignedDuration) -> Timestamp {
    due.checked_add(grace.min(end.duration_since(due) / 3))
        .unwrap_or(due)
}

fn invalid_condition(
    type_: ConditionType,
    name: &Name,
    error: &ValidationError,
    fix: &str,
) -> DesiredCondition {
    let reason = match error.kind {
        ValidationErrorKind::Unreadable => Validity::CertificateUnreadable,
        ValidationErrorKind::Expired => Validity::CertificateExpired,
        ValidationErrorKind::Revoked => Validity::CertificateRevoked,
        ValidationErrorKind::Untrusted => Validity::CertificateUntrusted,
        ValidationErrorKind::NameMismatch => Validity::CertificateNameMismatch,
        ValidationErrorKind::DnsNameMissing => Validity::CertificateDnsNameMissing,
        ValidationErrorKind::OrganizationMismatch => Validity::CertificateOrganizationMismatch,
        ValidationErrorKind::KeyMismatch => Validity::CertificateKeyMismatch,
        ValidationErrorKind::Unusable => Validity::CertificateUnusable,
    };
    DesiredCondition::new_false(type_, reason, format!("In {name}, {error}. {fix}"))
}

/// The error of a `ca.crt` that has something in it and can't be read.
fn damaged_bundle(pem: &[u8]) -> Option<ValidationError> {
    let error = Bundle::from_pem(pem)
        .err()
        .filter(|_| !pem.trim_ascii().is_empty())?;
    Some(ValidationError {
        kind: ValidationErrorKind::Unreadable,
        message: format!("ca.crt can't be read: {error}"),
    })
}
