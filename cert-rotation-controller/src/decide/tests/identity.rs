use pki::Site;
use rollout::ContentState;
use shared_api::ConditionType::IdentityValid;
use shared_api::grid::{GridNetwork, GridNetworkSpec};
use shared_api::names::annotation;
use shared_api::{EnabledControllers, MetadataExt};

use super::*;
use crate::decide::identity::{IdentityDecision, decide};
use crate::observe::Identity;

/// An identity that is valid for 90 hours.
fn identity(ca: &Ca, site: &str, now: Timestamp) -> Secret {
    let spec = Site::new(site, "grid.internal").leaf_spec(HOUR * 90);
    let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, now).unwrap();
    secret(Some(&pair), &[])
}

fn snapshot(identity: Option<Secret>, grid_ca: Secret) -> Identity {
    Identity {
        network: GridNetwork::new("grid", GridNetworkSpec::default()).into(),
        site: Some("east".into()),
        identity: observed("identity", identity),
        grid_ca: observed("grid-ca", Some(grid_ca)),
    }
}

fn decided(snapshot: &Identity, now: Timestamp) -> IdentityDecision {
    decide(snapshot, &EnabledControllers::default(), now)
}

#[test]
fn only_a_valid_identity_is_rolled_out_and_probed_with() {
    let ca = root_ca();
    let east = identity(&ca, "east", hour(0));
    let west = identity(&ca, "west", hour(0));
    let foreign = identity(&root_ca(), "east", hour(0));
    let other_key = with_key(east.clone(), key::TLS_KEY, &ca.key().to_pem());
    let garbage = with_key(east.clone(), key::TLS_CRT, "garbage");
    let cases = [
        (&east, 89, "IdentityValid"),
        (&east, 90, "CertificateExpired"),
        (&west, 1, "CertificateNameMismatch"),
        (&foreign, 1, "CertificateUntrusted"),
        (&other_key, 1, "CertificateKeyMismatch"),
        (&garbage, 1, "CertificateUnreadable"),
    ];
    for (identity, at, expected) in cases {
        let snapshot = snapshot(Some(identity.clone()), secret(None, &[&ca]));
        let IdentityDecision {
            decision,
            credentials,
        } = decided(&snapshot, hour(at));
        assert_eq!(reason(&decision, IdentityValid), expected);
        let is_valid = expected == "IdentityValid";
        let is_rolled_out = matches!(decision.sources[0].leaf, ContentState::Valid(_));
        assert_eq!(is_rolled_out, is_valid, "{expected}");
        assert_eq!(credentials.is_some(), is_valid, "{expected}");
    }
}

#[test]
fn a_missing_identity_is_unknown_only_while_enrollment_may_bring_one() {
    let snapshot = snapshot(None, Secret::default());
    for (enabled, expected) in [
        ("enrollment-controller", "AwaitingFirstAttempt"),
        ("", "IdentityMissing"),
    ] {
        let decision = decide(&snapshot, &EnabledControllers::parse(enabled), hour(0)).decision;
        assert_eq!(reason(&decision, IdentityValid), expected);
    }
}

#[test]
fn a_damaged_grid_ca_is_named_and_the_identity_is_not_blamed() {
    let grid_ca = with_key(Secret::default(), key::CA_CRT, "garbage");
    let snapshot = snapshot(Some(identity(&root_ca(), "east", hour(0))), grid_ca);
    let decision = decided(&snapshot, hour(1)).decision;
    let condition = condition(&decision, IdentityValid);
    assert_eq!(condition.reason, "CertificateUnreadable");
    assert!(condition.message.starts_with("In Secret n/grid-ca,"));
}

#[test]
fn a_grid_ca_without_its_root_is_reported_and_the_identity_is_still_used() {
    let CompanyCa { root, intermediate } = company_ca();
    let now = Timestamp::now();
    let cases = [
        (secret(None, &[&intermediate, &root]), "IdentityValid"),
        (secret(None, &[&intermediate]), "CertificateUntrusted"),
    ];
    for (grid_ca, expected) in cases {
        let snapshot = snapshot(Some(identity(&intermediate, "east", now)), grid_ca);
        let IdentityDecision {
            decision,
            credentials,
        } = decided(&snapshot, now);
        assert_eq!(reason(&decision, IdentityValid), expected);
        assert!(matches!(decision.sources[0].leaf, ContentState::Valid(_)));
        assert!(matches!(decision.sources[1].bundle, ContentState::Valid(_)));
        assert!(credentials.is_some());
    }
}

#[test]
fn an_identity_is_due_after_two_thirds_of_its_life_and_is_validated_again_as_it_expires() {
    let ca = root_ca();
    let ours = identity(&ca, "east", hour(0));
    let mut cert_managers = ours.clone();
    cert_managers.set_annotation(annotation::CERT_MANAGER_CERTIFICATE, Some("east"));
    // Ours has a jitter of up to 5%.
    for (identity, earliest) in [(ours, 56), (cert_managers, 59)] {
        let snapshot = snapshot(Some(identity), secret(None, &[&ca]));
        let decision = decided(&snapshot, hour(1)).decision;
        assert!((hour(earliest)..hour(60)).contains(&decision.certificates[0].due_at));
        assert!(decision.requeue_times.contains(&hour(90)));
    }
}

#[test]
fn with_no_site_in_the_config_the_identity_names_it() {
    let ca = root_ca();
    let mut snapshot = snapshot(Some(identity(&ca, "west", hour(0))), secret(None, &[&ca]));
    snapshot.site = None;
    let credentials = decided(&snapshot, hour(1)).credentials.unwrap();
    assert_eq!(credentials.site.name, "west");
}
