//! The certificate of an IngressTLS.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use scaffold::material::{Material, expected_of_ingress, lifetime};
use shared_api::ConditionType::CertificatesValid;
use shared_api::Verdict;
use shared_api::ingress::IngressTLS;
use shared_api::reasons::judging::Validity;
use shared_api::telemetry::{CERT_MANAGER_GRACE, cert_manager_default_due};

use super::{Judgement, faulty, late};
use crate::observe::Seen;

const FIX: &str = "Describe its cert-manager Certificate.";

pub fn judge(object: &IngressTLS, seen: &Seen<Secret>, now: Timestamp) -> Judgement {
    let (mut judgement, wildcard) = (Judgement::default(), object.wildcard());
    let judged = seen.object.as_ref().map(|secret| secret.judge(&expected_of_ingress(&wildcard), now));
    judgement.verdicts.push(match judged {
        None => {
            Verdict::fails(CertificatesValid, Validity::SecretMissing, format!("{} is missing. See Issued.", seen.name))
        }
        Some(Err(fault)) => faulty(CertificatesValid, &seen.name, &fault, FIX),
        Some(Ok(pair)) => {
            Verdict::holds(CertificatesValid, format!("The certificate is valid until {}.", pair.leaf().not_after()))
        }
    });
    let mut dues = Vec::new();
    if let Some(leaf) = seen.object.as_ref().and_then(|secret| secret.leaf().ok()) {
        let due = cert_manager_default_due(lifetime(&leaf));
        judgement.list(&seen.name, object.home(), &leaf, due);
        dues.push((seen.name.to_string(), due, late(due, leaf.not_after(), CERT_MANAGER_GRACE), FIX));
    }
    judgement.schedule(dues, now);
    judgement
}
