//! The certificate of an IngressTLS.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::Chain;
use scaffold::material::{Material, expected_of_ingress, lifetime};
use shared_api::ConditionType::CertificatesValid;
use shared_api::ingress::IngressTLS;
use shared_api::names::key;
use shared_api::reasons::validation::Validity;
use shared_api::telemetry::{CERT_MANAGER_GRACE, cert_manager_default_due};
use shared_api::{DesiredCondition, SecretData};

use super::{Decision, ObservedChain, invalid_condition};
use crate::observe::Observed;

const FIX: &str = "Describe its cert-manager Certificate.";

pub fn decide(object: &IngressTLS, observed: &Observed<Secret>, now: Timestamp) -> Decision {
    let (mut decision, wildcard) = (Decision::default(), object.wildcard());
    let validated = observed
        .object
        .as_ref()
        .map(|secret| secret.validate(&expected_of_ingress(&wildcard), now));
    let due = observed.object.as_ref().and_then(|secret| {
        let chain = Chain::from_pem(secret.bytes(key::TLS_CRT)).ok()?;
        let observed = ObservedChain {
            name: &observed.name,
            default_namespace: object.namespace_name(),
            chain: &chain,
            trust: &secret.bundle(),
        };
        Some(decision.add_certificate(
            observed,
            cert_manager_default_due(lifetime(chain.leaf())),
            now,
        ))
    });
    decision.conditions.push(match validated {
        None => DesiredCondition::new_false(
            CertificatesValid,
            Validity::SecretMissing,
            format!("{} is missing. See Issued.", observed.name),
        ),
        Some(Err(error)) => invalid_condition(CertificatesValid, &observed.name, &error, FIX),
        Some(Ok(_)) => {
            let end = due.as_ref().map(|due| due.end).unwrap_or_default();
            DesiredCondition::new_true(
                CertificatesValid,
                format!("The certificate is valid until {end}."),
            )
        }
    });
    decision.add_schedule_condition(due.as_slice(), CERT_MANAGER_GRACE, FIX, now);
    decision
}
