use std::io::ErrorKind;

use jiff::SignedDuration;
use pki::{Ca, KeyAlgorithm};
use serde_json::{Value, json};

use super::*;

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn hour(hour: i32) -> Timestamp {
    Timestamp::UNIX_EPOCH + HOUR * (1000 + hour)
}

fn new_ca() -> Ca {
    Ca::generate("test", KeyAlgorithm::P256, HOUR * 1000, hour(0)).unwrap()
}

/// A site's credentials, valid until hour 10.
fn credentials(ca: &Ca, name: &str) -> Credentials {
    let site = Site::new(name, "grid.internal");
    let spec = site.leaf_spec(HOUR * 10);
    Credentials {
        pair: ca.issue_pair(&spec, KeyAlgorithm::P256, hour(0)).unwrap(),
        trust: ca.certificate().clone().into(),
        crls: Default::default(),
        mode: PeerTrustMode::Spiffe,
        site,
    }
}

fn grid_site(name: &str, spec: Value) -> GridSite {
    let object = json!({"metadata": {"name": name, "uid": "u", "generation": 2}, "spec": spec});
    serde_json::from_value(object).unwrap()
}

fn gateway(name: &str) -> GridSite {
    grid_site(name, json!({"gatewayEndpoint": {"address": "gateway:443"}}))
}

#[test]
fn a_site_that_is_not_probed_says_why() {
    let east = credentials(&new_ca(), "east");
    let cases = [
        (grid_site("west", json!({})), Some(&east), "EgressOnly"),
        (gateway("west"), None, "IdentityUnavailable"),
        (gateway("east"), Some(&east), "LocalSite"),
    ];
    for (site, credentials, expected) in cases {
        let condition = Target::of(&site, credentials).err().unwrap();
        assert_eq!(condition.reason, expected);
    }
}

#[test]
fn a_gateway_is_verified_by_the_grid_ca_or_by_its_pin() {
    use PeerTrustMode::{Pin, Spiffe};

    let ca = new_ca();
    let west = credentials(&ca, "west").pair;
    let north = credentials(&ca, "north").pair;
    let pinned = credentials(&new_ca(), "west").pair;
    let spec = json!({
        "gatewayEndpoint": {"address": "gateway:443"},
        "trust": {"fingerprints": [pinned.leaf().fingerprint()]},
    });
    let site = grid_site("west", spec);
    let cases = [
        (Spiffe, &west, 9, Ok(())),
        (Spiffe, &west, 10, Err(PeerError::Expired)),
        (Spiffe, &north, 1, Err(PeerError::NameMismatch)),
        (Spiffe, &pinned, 1, Err(PeerError::Untrusted)),
        (Pin, &pinned, 9, Ok(())),
        (Pin, &pinned, 10, Err(PeerError::Expired)),
        (Pin, &west, 1, Err(PeerError::Untrusted)),
    ];
    for (index, (mode, presented, at, expected)) in cases.into_iter().enumerate() {
        let mut east = credentials(&ca, "east");
        east.mode = mode;
        let target = Target::of(&site, Some(&east)).unwrap();
        assert_eq!(target.request().server_name, "west.grid.internal");
        let result = target.verifier()(presented.chain(), "", hour(at));
        assert_eq!(result, expected, "case {index}");
    }
}

#[test]
fn connected_turns_false_at_the_third_failure_in_a_row_and_true_at_once() {
    use probe::gateway::Error::{IdentityRefused, ServerCertificate, Unreachable};

    let east = credentials(&new_ca(), "east");
    let site = gateway("west");
    let target = Target::of(&site, Some(&east)).unwrap();
    let answered = || Ok(east.pair.chain().clone());
    let silent = || Err(Unreachable(ErrorKind::TimedOut.into()));
    let invalid = |error| Err(ServerCertificate(error));
    let steps = [
        (silent(), "Probing"),
        (silent(), "Probing"),
        (answered(), "Connected"),
        (silent(), "Connected"),
        (silent(), "Connected"),
        (silent(), "PeerUnreachable"),
        (Err(IdentityRefused), "PeerRefusedIdentity"),
        (invalid(PeerError::Untrusted), "PeerUntrusted"),
        (invalid(PeerError::NameMismatch), "PeerNameMismatch"),
        (invalid(PeerError::Expired), "PeerCertificateExpired"),
        (answered(), "Connected"),
    ];
    let mut state = ProbeState::resume(None, &site);
    for (index, (outcome, expected)) in steps.into_iter().enumerate() {
        state = ProbeState::resume(Some(&state), &site);
        state.record(&target, outcome);
        assert_eq!(state.condition.reason, expected, "step {index}");
    }
    assert_eq!(state.peer.unwrap().not_after, hour(10));
}

#[test]
fn a_result_outlasts_a_restart_but_not_a_change_of_the_spec() {
    let mut site = gateway("west");
    let status = json!({"conditions": [{
        "type": "Connected",
        "status": "False",
        "reason": "PeerUnreachable",
        "lastTransitionTime": hour(0),
        "observedGeneration": 2,
    }]});
    site.status = serde_json::from_value(status).unwrap();
    let mut restarted = ProbeState::resume(None, &site);
    assert_eq!(restarted.condition.reason, "PeerUnreachable");
    assert_eq!(restarted.failures, 1);

    restarted.due = hour(1);
    site.metadata.generation = Some(3);
    let edited = ProbeState::resume(Some(&restarted), &site);
    assert_eq!(edited.condition.reason, "Probing");
    assert!(edited.due < hour(0));
}
