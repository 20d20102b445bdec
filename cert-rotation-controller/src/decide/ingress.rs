//! The certificate of an IngressTLS.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::Chain;
use pki::schedule::CERT_MANAGER_GRACE;
use shared_api::ConditionType::CertificatesValid;
use shared_api::ingress::IngressTLS;
use shared_api::names::key;
use shared_api::reasons::validation::Validity;
use shared_api::{DesiredCondition, SecretData};
use tls_secrets::{TlsSecret, expected_of_ingress};

use super::{Decision, ObservedChain, invalid_condition};
use crate::observe::Observed;

const FIX: &str = "Describe its cert-manager Certificate.";

pub fn decide(object: &IngressTLS, observed: &Observed<Secret>, now: Timestamp) -> Decision {
    let mut decision = Decision::default();
    let name = &observed.name;
    let Some(secret) = &observed.object else {
        let message = format!("{name} is missing. See Issued.");
        let condition =
            DesiredCondition::new_false(CertificatesValid, Validity::SecretMissing, message);
        decision.conditions.push(condition);
        decision.add_schedule_condition(&[], CERT_MANAGER_GRACE, FIX, now);
        return decision;
    };

    let mut due = None;
    if let Ok(chain) = Chain::from_pem(secret.bytes(key::TLS_CRT)) {
        let leaf_due = pki::schedule::cert_manager_due(chain.leaf(), None);
        let observed = ObservedChain {
            name,
            default_namespace: object.namespace_name(),
            chain: &chain,
            trust: &secret.bundle(),
        };
        due = Some(decision.add_certificate(observed, leaf_due, now));
    }

    let wildcard = object.wildcard();
    let condition = match secret.validate(&expected_of_ingress(&wildcard), now) {
        Err(error) => invalid_condition(CertificatesValid, name, &error, FIX),
        Ok(_) => {
            let end = decision.earliest_expiry().unwrap_or_default();
            let message = format!("The certificate is valid until {end}.");
            DesiredCondition::new_true(CertificatesValid, message)
        }
    };
    decision.conditions.push(condition);
    decision.add_schedule_condition(due.as_slice(), CERT_MANAGER_GRACE, FIX, now);
    decision
}
