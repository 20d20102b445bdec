//! Who renews the identity, when, and whom the site trusts while it asks.

pub mod next_action;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, Chain, KeyPair, Site, schedule};
use protocol::wire::{AwaitingWindow, TrustReport};
use shared_api::ConditionType::RotationOnSchedule;
use shared_api::config::SignerUrl;
use shared_api::grid::PeerTrustMode;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::identity::Renewal as Reason;
use shared_api::{DesiredCondition, MetadataExt, SecretData};
use tls_secrets::{Owner, Ownership, TlsSecret};

use crate::observe::Snapshot;

pub enum Plan {
    /// Renewal is not ours: the condition, and when to look again.
    Report(DesiredCondition, Option<Timestamp>),
    OursToRenew(Box<RenewalConfig>),
}

/// An identity that is ours to renew.
pub struct RenewalConfig {
    pub url: SignerUrl,
    pub site: Site,
    pub identity: Arc<Secret>,
    pub pair: KeyPair,
    /// The grid's CAs.
    pub grid_cas: Bundle,
    /// Those that may vouch for the signer.
    pub trust: Bundle,
    pub due: Timestamp,
    /// The present request for a renewal, and whether it is yet to be served.
    pub request: Option<String>,
    pub is_requested: bool,
    /// As it stays after a site that was revoked is made active again.
    pub is_revoked: bool,
    /// Whether status says that calls to the signer fail. A restart must not make that read well.
    pub was_failing: bool,
    /// Whether the Secret of the hub's workload CAs exists, so that its loss brings a trust check.
    pub has_workload_trust: bool,
    /// Whether a Secret that a trust check writes is someone else's, so that its release brings another check.
    pub has_foreign_secret: bool,
    /// How often the signer wants a report, if it has that route.
    pub check_every: Option<SignedDuration>,
    pub report: TrustReport,
}

impl RenewalConfig {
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
    pub fn input_hash(&self, leaf: &Certificate) -> String {
        format!(
            "{} {} {} {:?} {} {}",
            self.url,
            leaf.fingerprint(),
            self.trust.sha256(),
            self.request,
            self.has_workload_trust,
            self.has_foreign_secret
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
        return Plan::Report(
            DesiredCondition::new_unknown(RotationOnSchedule, Reason::NotEvaluated, message),
            None,
        );
    };
    let due = schedule::identity_due(&leaf);
    let end = chain_end(snapshot, identity, now).unwrap_or(leaf.not_after());
    let nobody = |why: &str| {
        check_schedule(
            &leaf,
            end,
            due,
            now,
            &format!("Nobody renews it: {why}."),
            &format!("Change that, or replace Secret {name}."),
        )
    };
    if let Some(certificate) = identity.annotation(annotation::CERT_MANAGER_CERTIFICATE) {
        let due = schedule::cert_manager_due(&leaf, None);
        let late = due
            .checked_add(schedule::CERT_MANAGER_GRACE)
            .unwrap_or(due)
            .min(leaf.not_after());
        return check_schedule(
            &leaf,
            end,
            late,
            now,
            &format!("cert-manager's Certificate {certificate} renews it."),
            "Describe that Certificate.",
        );
    }
    let site = match &snapshot.config {
        Ok(config) => config.site.as_ref(),
        Err(refusal) if now < due => {
            return Plan::Report(
                DesiredCondition::new_unknown(RotationOnSchedule, Reason::NotEvaluated, refusal),
                Some(due),
            );
        }
        Err(refusal) => return check_schedule(&leaf, end, due, now, "Nothing renews it.", refusal),
    };
    let is_foreign = Owner::of(&*snapshot.network).ownership(&**identity) == Ownership::Foreign;
    let Some((site, signer)) = site.and_then(|site| Some((site, site.signer.as_ref()?))) else {
        return nobody("the operator config names no signer");
    };
    let site = Site::new(&site.name, &spec.trust_domain);
    let pair = match identity.pair() {
        _ if identity.is_placeholder() => return nobody("it is a placeholder"),
        _ if !signer.renews => return nobody("rotation is Disabled"),
        _ if spec.peer_trust.mode == PeerTrustMode::Pin => return nobody("peers pin this leaf"),
        _ if Site::of(&leaf).as_ref() != Some(&site) => return nobody("it is not this site's"),
        _ if is_foreign => {
            let message = format!(
                "Secret {name} is someone else's, so it is not renewed. Remove its owner reference or annotation."
            );
            return Plan::Report(
                DesiredCondition::new_false(RotationOnSchedule, Reason::SecretForeign, message),
                None,
            );
        }
        Err(_) => return nobody("its key is not there"),
        Ok(pair) => pair,
    };

    // If the grid CA's Secret is lost, the CA of our own leaf is one that can't have been retired.
    let stored = snapshot
        .grid_ca
        .as_ref()
        .map(|secret| secret.bundle())
        .filter(|bundle| !bundle.is_empty());
    let grid_cas = stored.unwrap_or_else(|| {
        snapshot
            .ca_bundle
            .issuer_of(&leaf)
            .into_iter()
            .cloned()
            .collect()
    });
    let is_verified = identity.annotation(annotation::SIGNER_VERIFIED) == Some(signer.url.as_str());
    let schedule = snapshot.network.condition(RotationOnSchedule);
    let report = trust_report(snapshot, &grid_cas, &leaf);
    let request = snapshot
        .network
        .annotation(annotation::CERT_ROTATION_REQUIRED_AT);
    let seconds = identity
        .annotation(annotation::TRUST_CHECK_SECONDS)
        .and_then(|seconds| seconds.parse::<u32>().ok());
    Plan::OursToRenew(Box::new(RenewalConfig {
        url: signer.url.clone(),
        trust: if is_verified {
            grid_cas.clone()
        } else {
            grid_cas.union(&snapshot.ca_bundle)
        },
        is_requested: names::is_requested(
            request,
            identity.annotation(annotation::CERT_ROTATION_SERVED),
        ),
        request: request.map(Into::into),
        is_revoked: snapshot
            .grid_ca
            .iter()
            .any(|it| it.crls(&grid_cas).revoke(&leaf)),
        was_failing: schedule.is_some_and(|it| it.is_false()),
        has_workload_trust: snapshot.workload_trust.is_some(),
        has_foreign_secret: snapshot
            .grid_ca
            .iter()
            .chain(&snapshot.workload_trust)
            .any(|secret| Owner::of(&*snapshot.network).ownership(&**secret) == Ownership::Foreign),
        check_every: seconds.map(|seconds| SignedDuration::from_secs(seconds.max(1).into())),
        identity: identity.clone(),
        site,
        pair,
        grid_cas,
        due,
        report,
    }))
}

/// What the site's workloads run, and what they would run but for their rollout windows and routine renewals.
fn trust_report(snapshot: &Snapshot, grid_cas: &Bundle, leaf: &Certificate) -> TrustReport {
    let mut report = TrustReport::default();
    let mut awaiting = AwaitingWindow::default();
    let status = snapshot.network.status.as_ref();
    if !snapshot.has_rollouts {
        report.held_sha256 = grid_cas.sha256();
        report.leaf_sha256 = leaf.fingerprint().into();
    } else if let Some(running) = status.and_then(|it| it.workloads.as_ref()) {
        report.held_sha256 = running.bundle_sha256.clone().unwrap_or_default();
        report.leaf_sha256 = running.leaf_sha256.clone().unwrap_or_default();
        awaiting.bundle_sha256 = running.is_wait_planned().then(|| grid_cas.sha256());
    }
    if let Some(objects) = &snapshot.workload_ca
        && let Some(secret) = &snapshot.workload_trust
        && let Ok(ca_set) = secret.authorities()
    {
        if objects.since.is_some() {
            report.workload_stage_since = Some(ca_set.state.since);
        } else if objects.awaiting_window == Some(true) {
            awaiting.workload_stage_since = Some(ca_set.state.since);
        }
    }
    report.awaiting_window = (awaiting != AwaitingWindow::default()).then_some(awaiting);
    report
}

/// When the first certificate of the identity's chain expires.
fn chain_end(snapshot: &Snapshot, identity: &Secret, now: Timestamp) -> Option<Timestamp> {
    let chain = Chain::from_pem(identity.bytes(key::TLS_CRT)).ok()?;
    let trust = snapshot
        .grid_ca
        .as_ref()
        .map(|secret| secret.bundle())
        .unwrap_or_default();
    Some(
        chain
            .first_to_expire(&trust, now)
            .not_after()
            .min(chain.leaf().not_after()),
    )
}

/// The plan for an identity that someone else renews. If its chain has its `end` before the leaf's,
/// it is `late` that much sooner.
fn check_schedule(
    leaf: &Certificate,
    end: Timestamp,
    late: Timestamp,
    now: Timestamp,
    who: &str,
    fix: &str,
) -> Plan {
    let late = late
        .checked_sub(leaf.not_after().duration_since(end))
        .unwrap_or(end);
    if now < late {
        return Plan::Report(
            DesiredCondition::new_true(
                RotationOnSchedule,
                format!("The identity ends at {end}. {who}"),
            ),
            Some(late),
        );
    }
    let message = format!("The identity is overdue, and ends at {end}. {who} {fix}");
    Plan::Report(
        DesiredCondition::new_false(RotationOnSchedule, Reason::RotationOverdue, message),
        None,
    )
}

#[cfg(test)]
mod tests {
    use pki::{Authorities, Ca, KeyAlgorithm};
    use shared_api::config::OperatorConfig;
    use shared_api::grid::GridNetwork;

    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);
    pub const SIGNER: &str = "site: {name: east, signerEndpoint: {url: 'https://hub'}}";

    fn ca() -> Ca {
        Ca::generate(
            "test",
            KeyAlgorithm::P256,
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
                    KeyAlgorithm::P256,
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
            workload_trust: None,
            workload_ca: None,
            has_rollouts: false,
        }
    }

    #[test]
    fn what_is_not_ours_to_renew_is_reported_on() {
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
            let Plan::Report(condition, _) = decide(&snapshot(config, marks), now) else {
                panic!("{config} renews")
            };
            assert_eq!(condition.reason, expected, "{config:?} in minute {minute}");
        }
    }

    #[test]
    fn a_trust_check_says_what_waits_only_for_a_window() {
        let since = Timestamp::UNIX_EPOCH + HOUR;
        let mut workload_trust = Secret::default();
        workload_trust.put_authorities(&Authorities::first(ca().into(), since, None, None));
        for is_awaiting in [false, true] {
            let mut snapshot = snapshot(SIGNER, &[]);
            let status = Arc::make_mut(&mut snapshot.network)
                .status
                .get_or_insert_default();
            status.workloads.get_or_insert_default().next_window = is_awaiting.then_some(since);
            snapshot.has_rollouts = true;
            snapshot.workload_trust = Some(workload_trust.clone().into());
            snapshot.workload_ca.get_or_insert_default().awaiting_window =
                is_awaiting.then_some(true);
            let Plan::OursToRenew(config) = decide(&snapshot, since) else {
                panic!("it is not renewed")
            };
            let expected = TrustReport {
                awaiting_window: is_awaiting.then(|| AwaitingWindow {
                    bundle_sha256: Some(config.grid_cas.sha256()),
                    workload_stage_since: Some(since),
                }),
                ..TrustReport::default()
            };
            assert_eq!(config.report, expected);
        }
    }

    #[test]
    fn an_identity_that_has_another_owner_is_left_alone() {
        let plan = decide(
            &snapshot(SIGNER, &[(annotation::OWNER, "TelemetryTLS/n/o")]),
            Timestamp::UNIX_EPOCH,
        );
        assert!(matches!(plan, Plan::Report(condition, _) if condition.reason == "SecretForeign"));
    }

    #[test]
    fn an_identity_is_overdue_sooner_if_its_ca_ends_first() {
        let leaf = snapshot("", &[]).identity.unwrap().leaf().unwrap();
        let due = schedule::identity_due(&leaf);
        for (lost, expected) in [(0, "RotationOnSchedule"), (20, "RotationOverdue")] {
            let plan = check_schedule(
                &leaf,
                leaf.not_after() - HOUR * lost,
                due,
                due - HOUR * 10,
                "",
                "",
            );
            assert!(matches!(plan, Plan::Report(condition, _) if condition.reason == expected));
        }
    }

    #[test]
    fn the_joining_bundle_stops_counting_once_the_grid_ca_has_verified_that_url() {
        for (verified, expected) in [("https://other", 2), ("https://hub", 1)] {
            let plan = decide(
                &snapshot(SIGNER, &[(annotation::SIGNER_VERIFIED, verified)]),
                Timestamp::UNIX_EPOCH,
            );
            let Plan::OursToRenew(config) = plan else {
                panic!("it is not renewed")
            };
            assert_eq!(config.trust.len(), expected);
        }
    }
}
