//! Who renews the identity, when, and whom the site trusts while it asks.

pub mod turn;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, Chain, KeyPair, Site, schedule};
use protocol::wire::TrustReport;
use scaffold::Next;
use scaffold::material::{Material, lifetime};
use shared_api::ConditionType::RotationOnSchedule;
use shared_api::config::SignerUrl;
use shared_api::grid::PeerTrustMode;
use shared_api::names::{self, annotation};
use shared_api::reasons::identity::Renewal as Reason;
use shared_api::telemetry::{CERT_MANAGER_GRACE, cert_manager_default_due};
use shared_api::{DesiredCondition, MetadataExt};

use crate::observe::Snapshot;

pub enum Plan {
    /// Renewal is not ours.
    Judge(DesiredCondition, Next),
    Keep(Box<Duty>),
}

/// An identity that is ours to renew.
pub struct Duty {
    pub url: SignerUrl,
    pub site: Site,
    pub identity: Arc<Secret>,
    pub pair: KeyPair,
    /// The grid's CAs.
    pub held: Bundle,
    /// Those that may vouch for the signer.
    pub trust: Bundle,
    pub due: Timestamp,
    /// The present request for a renewal, and whether it is yet to be served.
    pub request: Option<String>,
    pub is_requested: bool,
    /// How often the signer wants a report, if it has that route.
    pub check_every: Option<SignedDuration>,
    pub report: TrustReport,
}

impl Duty {
    /// The condition while nothing has failed.
    pub fn on_schedule(&self) -> DesiredCondition {
        DesiredCondition::new_true(
            RotationOnSchedule,
            format!(
                "The signer at {} renews the identity at {}.",
                self.url, self.due
            ),
        )
    }

    /// The identity with its intermediate CAs, if it was issued without them and `bundle` has them up to a root.
    pub fn completed_chain(&self, bundle: &Bundle, now: Timestamp) -> Option<Chain> {
        let chain = self.pair.chain();
        let path = chain.path(bundle, now);
        let [leaf, intermediates @ .., root] = path.as_slice() else {
            return None;
        };
        let is_lacking = chain.intermediates().is_empty() && !intermediates.is_empty();
        (is_lacking && root.is_root()).then(|| Chain::new(leaf.clone(), intermediates.to_vec()))
    }

    /// Changes when a call that failed is worth making again at once.
    pub fn edition_of(&self, leaf: &Certificate) -> String {
        format!(
            "{} {} {} {:?}",
            self.url,
            leaf.fingerprint(),
            self.trust.sha256(),
            self.request
        )
    }
}

pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let spec = &snapshot.network.spec;
    let name = &spec.tls.site_secret_ref.name;
    let Some((identity, leaf)) = snapshot
        .identity
        .as_ref()
        .and_then(|secret| Some((secret, secret.leaf().ok()?)))
    else {
        let message = format!("Secret {name} holds no identity to renew. See Enrolled.");
        return Plan::Judge(
            DesiredCondition::new_unknown(RotationOnSchedule, Reason::NotEvaluated, message),
            Next::Rest,
        );
    };
    let due = schedule::identity_due(&leaf);
    let nobody = |why: &str| {
        judge(
            &leaf,
            due,
            now,
            &format!("Nobody renews it: {why}."),
            &format!("Change that, or replace Secret {name}."),
        )
    };
    if let Some(certificate) = identity.annotation(annotation::CERT_MANAGER_CERTIFICATE) {
        let due = cert_manager_default_due(lifetime(&leaf));
        let late = due
            .checked_add(CERT_MANAGER_GRACE)
            .unwrap_or(due)
            .min(leaf.not_after());
        return judge(
            &leaf,
            late,
            now,
            &format!("cert-manager's Certificate {certificate} renews it."),
            "Describe that Certificate.",
        );
    }
    let site = match &snapshot.config {
        Ok(config) => config.site.as_ref(),
        Err(refusal) if now < due => {
            return Plan::Judge(
                DesiredCondition::new_unknown(RotationOnSchedule, Reason::NotEvaluated, refusal),
                Next::At(due),
            );
        }
        Err(refusal) => return judge(&leaf, due, now, "Nothing renews it.", refusal),
    };
    let Some((site, signer)) = site.and_then(|site| Some((site, site.signer.as_ref()?))) else {
        return nobody("the operator config names no signer");
    };
    let site = Site::new(&site.name, &spec.trust_domain);
    let pair = match identity.pair() {
        _ if identity.is_placeholder() => return nobody("it is a placeholder"),
        _ if !signer.renews => return nobody("rotation is Disabled"),
        _ if spec.peer_trust.mode == PeerTrustMode::Pin => return nobody("peers pin this leaf"),
        _ if Site::of(&leaf).as_ref() != Some(&site) => return nobody("it is not this site's"),
        Err(_) => return nobody("its key is not there"),
        Ok(pair) => pair,
    };

    // If the grid CA's Secret is lost, the CA of our own leaf is one that can't have been retired.
    let stored = snapshot
        .grid_ca
        .as_ref()
        .map(|secret| secret.bundle())
        .filter(|bundle| !bundle.is_empty());
    let held = stored.unwrap_or_else(|| {
        snapshot
            .ca_bundle
            .issuer_of(&leaf)
            .into_iter()
            .cloned()
            .collect()
    });
    let is_verified = identity.annotation(annotation::SIGNER_VERIFIED) == Some(signer.url.as_str());
    let report = match snapshot.has_rollouts {
        true => {
            let running = snapshot
                .network
                .status
                .as_ref()
                .and_then(|status| status.workloads.clone())
                .unwrap_or_default();
            TrustReport {
                held_sha256: running.bundle_sha256.unwrap_or_default(),
                leaf_sha256: running.leaf_sha256.unwrap_or_default(),
            }
        }
        false => TrustReport {
            held_sha256: held.sha256(),
            leaf_sha256: leaf.fingerprint().into(),
        },
    };
    let request = snapshot
        .network
        .annotation(annotation::CERT_ROTATION_REQUIRED_AT);
    let seconds = identity
        .annotation(annotation::TRUST_CHECK_SECONDS)
        .and_then(|seconds| seconds.parse::<u32>().ok());
    Plan::Keep(Box::new(Duty {
        url: signer.url.clone(),
        trust: if is_verified {
            held.clone()
        } else {
            held.union(&snapshot.ca_bundle)
        },
        is_requested: names::is_requested(
            request,
            identity.annotation(annotation::CERT_ROTATION_SERVED),
        ),
        request: request.map(Into::into),
        check_every: seconds.map(|seconds| SignedDuration::from_secs(seconds.max(1).into())),
        identity: identity.clone(),
        site,
        pair,
        held,
        due,
        report,
    }))
}

fn judge(leaf: &Certificate, late: Timestamp, now: Timestamp, who: &str, fix: &str) -> Plan {
    let end = leaf.not_after();
    if now < late {
        return Plan::Judge(
            DesiredCondition::new_true(
                RotationOnSchedule,
                format!("The identity ends at {end}. {who}"),
            ),
            Next::At(late),
        );
    }
    let message = format!("The identity is overdue, and ends at {end}. {who} {fix}");
    Plan::Judge(
        DesiredCondition::new_false(RotationOnSchedule, Reason::RotationOverdue, message),
        Next::Rest,
    )
}

#[cfg(test)]
mod tests {
    use pki::{Ca, Curve};
    use shared_api::config::OperatorConfig;
    use shared_api::grid::GridNetwork;

    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);
    pub const SIGNER: &str = "site: {name: east, signerEndpoint: {url: 'https://hub'}}";

    fn ca() -> Ca {
        Ca::generate(
            "test",
            Curve::P256,
            HOUR * 1000,
            Timestamp::UNIX_EPOCH + HOUR,
        )
        .unwrap()
    }

    /// An identity of 90 hours that was issued in hour 10.
    pub fn snapshot(config: &str, marks: &[(&str, &str)]) -> Snapshot {
        let (issuer, now) = (ca(), Timestamp::UNIX_EPOCH + HOUR * 10);
        let (mut identity, mut grid_ca) = (Secret::default(), Secret::default());
        identity.put_pair(
            &issuer
                .issue_pair(
                    &Site::new("east", "grid.internal").leaf_spec(HOUR * 90),
                    Curve::P256,
                    now,
                )
                .unwrap(),
            now,
        );
        marks
            .iter()
            .for_each(|(key, value)| identity.set_annotation(key, Some(value)));
        grid_ca.put_bundle(&issuer.certificate().clone().into(), now);
        Snapshot {
            network: GridNetwork::new("grid", Default::default()).into(),
            config: OperatorConfig::parse(config).map_err(|refusal| refusal.to_string()),
            identity: Some(identity.into()),
            grid_ca: Some(grid_ca.into()),
            ca_bundle: ca().certificate().clone().into(),
            has_rollouts: false,
        }
    }

    #[test]
    fn what_is_not_ours_to_renew_is_judged() {
        let cert_manager = [(annotation::CERT_MANAGER_CERTIFICATE, "east")];
        let cases: [(_, &[_], _, _); 7] = [
            ("", &[], 60 * 60, "RotationOnSchedule"),
            ("", &[], 70 * 60, "RotationOverdue"),
            ("site: 1", &[], 60 * 60, "NotEvaluated"),
            ("site: 1", &[], 70 * 60, "RotationOverdue"),
            (
                "site: {name: west, signerEndpoint: {url: 'https://hub'}}",
                &[],
                70 * 60,
                "RotationOverdue",
            ),
            (SIGNER, &cert_manager, 70 * 60 + 10, "RotationOnSchedule"),
            (SIGNER, &cert_manager, 70 * 60 + 20, "RotationOverdue"),
        ];
        for (config, marks, minute, expected) in cases {
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute);
            let Plan::Judge(verdict, _) = decide(&snapshot(config, marks), now) else {
                panic!("{config} renews")
            };
            assert_eq!(verdict.reason, expected, "{config:?} in minute {minute}");
        }
    }

    #[test]
    fn the_joining_bundle_stops_counting_once_the_grid_ca_has_verified_that_url() {
        for (verified, expected) in [("https://other", 2), ("https://hub", 1)] {
            let plan = decide(
                &snapshot(SIGNER, &[(annotation::SIGNER_VERIFIED, verified)]),
                Timestamp::UNIX_EPOCH,
            );
            let Plan::Keep(duty) = plan else {
                panic!("it is not renewed")
            };
            assert_eq!(duty.trust.len(), expected);
        }
    }
}
