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

use super::{Judgement, Listed, faulty};
use crate::observe::Seen;

const FIX: &str = "Describe its cert-manager Certificate.";

pub fn judge(object: &IngressTLS, seen: &Seen<Secret>, now: Timestamp) -> Judgement {
    let (mut judgement, wildcard) = (Judgement::default(), object.wildcard());
    let judged = seen
        .object
        .as_ref()
        .map(|secret| secret.validate(&expected_of_ingress(&wildcard), now));
    let due = seen.object.as_ref().and_then(|secret| {
        let chain = Chain::from_pem(secret.bytes(key::TLS_CRT)).ok()?;
        let listed = Listed {
            name: &seen.name,
            home: object.namespace_name(),
            chain: &chain,
            trust: &secret.bundle(),
        };
        Some(judgement.list(
            listed,
            cert_manager_default_due(lifetime(chain.leaf())),
            now,
        ))
    });
    judgement.verdicts.push(match judged {
        None => DesiredCondition::new_false(
            CertificatesValid,
            Validity::SecretMissing,
            format!("{} is missing. See Issued.", seen.name),
        ),
        Some(Err(fault)) => faulty(CertificatesValid, &seen.name, &fault, FIX),
        Some(Ok(_)) => {
            let end = due.as_ref().map(|due| due.end).unwrap_or_default();
            DesiredCondition::new_true(
                CertificatesValid,
                format!("The certificate is valid until {end}."),
            )
        }
    });
    judgement.schedule(due.as_slice(), CERT_MANAGER_GRACE, FIX, now);
    judgement
}
