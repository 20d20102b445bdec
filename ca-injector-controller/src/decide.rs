//! What a `caBundle` is to hold, and the status that follows. There is no I/O.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use pki::{Bundle, Certificate};
use shared_api::ConditionType::CaInjected;
use shared_api::DesiredCondition;
use shared_api::names::{self, key};
use shared_api::reasons::issuing::Injection;
use shared_api::status::{InjectorFields, StatusPatch};
use shared_api::telemetry::StageReport;

use crate::view::TelemetryView;

/// The CAs of one object, for its targets.
#[derive(Clone, Default, PartialEq)]
pub struct Desired {
    /// The fingerprints that the object's status lists. A target has the bundle once it has all of these.
    trusted: Vec<String>,
    /// Those of them that are in the bundle ConfigMap. Whoever can edit that can add no CA, and `additionalCAs` stay out.
    cas: Bundle,
    /// Whether these are all that a target needs. If not, as while its server still has a certificate from an earlier
    /// issuer, CAs are only added.
    is_complete: bool,
}

/// Why a target doesn't have the bundle.
pub struct Failure {
    pub target: String,
    pub reason: Injection,
    pub message: String,
}

impl Desired {
    pub fn new(object: &TelemetryView, bundle: Option<&ConfigMap>) -> Self {
        let trusted = object.trusted_sha256.clone();
        let pem = bundle.and_then(|bundle| bundle.data.as_ref()?.get(key::CA_CRT));
        let published = pem
            .and_then(|pem| Bundle::from_pem(pem).ok())
            .unwrap_or_default();
        let is_listed = |ca: &&Certificate| trusted.iter().any(|it| it == ca.fingerprint());
        let cas: Bundle = published.iter().filter(is_listed).cloned().collect();
        Self {
            is_complete: object.is_issued && !cas.is_empty() && cas.len() == trusted.len(),
            trusted,
            cas,
        }
    }

    /// What a `caBundle` that holds `existing` is to hold.
    pub fn merged_with(&self, existing: &[u8]) -> Vec<u8> {
        let has = Bundle::from_pem(existing).unwrap_or_default();
        let wanted = if self.is_complete {
            self.cas.clone()
        } else {
            self.cas.union(&has)
        };
        if wanted == has {
            existing.to_vec()
        } else {
            wanted.to_pem().into_bytes()
        }
    }

    /// Whether a `caBundle` has every CA of the object.
    pub fn is_met_by(&self, pem: &[u8]) -> bool {
        let has = Bundle::from_pem(pem).unwrap_or_default();
        let is_there = |fingerprint: &String| has.iter().any(|ca| ca.fingerprint() == fingerprint);
        !self.trusted.is_empty() && self.trusted.iter().all(is_there)
    }
}

/// `failures` are of some of `targets`.
pub fn status(
    object: &TelemetryView,
    targets: &[String],
    failures: &[Failure],
    now: Timestamp,
) -> StatusPatch<InjectorFields> {
    let digest = StageReport::digest_of(object.trusted_sha256.iter().map(String::as_str));
    let mut report = StageReport {
        digest,
        ..StageReport::default()
    };
    let condition = match failures.first() {
        _ if targets.is_empty() => None,
        Some(first) => {
            let late: Vec<_> = failures.iter().map(|it| it.target.clone()).collect();
            report.waiting_for = Some(names::listed(&late));
            Some(DesiredCondition::new_false(
                CaInjected,
                first.reason,
                &first.message,
            ))
        }
        None => {
            let existing = object
                .status
                .as_ref()
                .and_then(|status| status.injection.as_ref());
            report.since = existing
                .filter(|it| it.digest == report.digest)
                .and_then(|it| it.since)
                .or(Some(now));
            let message = format!("The bundle is in {}.", names::listed(targets));
            Some(DesiredCondition::new_true(CaInjected, message))
        }
    };
    // A stage must be told that there is no target, since silence could also mean that we are down.
    let injection = (condition.is_some() || object.is_rotating).then_some(report);
    StatusPatch {
        conditions: Vec::from_iter(condition),
        fields: InjectorFields { injection },
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use pki::{Ca, KeyAlgorithm};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_ca_is_added_only_if_status_lists_it_and_removed_only_when_all_is_issued() {
        let now = Timestamp::now();
        let [ours, next, earlier, stranger] = ["a", "b", "c", "d"].map(|name| {
            let ca = Ca::generate(name, KeyAlgorithm::P256, SignedDuration::from_hours(1), now);
            ca.unwrap().certificate().clone()
        });
        let bundle = |cas: &[&Certificate]| cas.iter().copied().cloned().collect::<Bundle>();
        let config_map =
            from_value(json!({"data": {"ca.crt": bundle(&[&ours, &stranger]).to_pem()}})).unwrap();
        let cases = [
            ("True", vec![&ours], bundle(&[&ours]), true),
            ("False", vec![&ours], bundle(&[&ours, &earlier]), true),
            (
                "True",
                vec![&ours, &next],
                bundle(&[&ours, &earlier]),
                false,
            ),
            ("True", vec![], bundle(&[&earlier]), false),
        ];
        for (issued, listed, expected, is_met) in cases {
            let listed: Vec<_> = listed.iter().map(|ca| ca.fingerprint()).collect();
            let object = json!({"metadata": {}, "spec": {}, "status": {
                "conditions": [{"type": "Issued", "status": issued, "reason": "Any", "lastTransitionTime": now}],
                "caRotation": {"stage": "Stable", "trustedSha256": listed},
            }});
            let desired = Desired::new(&from_value(object).unwrap(), Some(&config_map));
            let merged = desired.merged_with(earlier.to_pem().as_bytes());
            assert_eq!(Bundle::from_pem(&merged).unwrap(), expected);
            assert_eq!(desired.is_met_by(&merged), is_met);
        }
    }
}
