//! The steps of an enrollment, with time as an argument.

use std::sync::Arc;

use jiff::SignedDuration;
use pki::{Ca, KeyAlgorithm};
use shared_api::config::OperatorConfig;
use shared_api::grid::GridNetwork;
use shared_api::names::label;
use shared_api::new_secret;

use super::*;

const CONFIG: &str = "site: {name: east, inviteSecretRef: {name: invite, key: token}, \
    signerEndpoint: {url: 'https://hub', caBundleRef: {name: bundle, key: ca.crt}}}";

/// A site with its invite applied, and no identity.
fn invited() -> Snapshot {
    let now = Timestamp::now();
    let ca = Ca::generate(
        "test",
        KeyAlgorithm::P256,
        SignedDuration::from_hours(1),
        now,
    )
    .unwrap();
    let mut bundle = new_secret("n", "bundle", "Opaque");
    bundle.set_label(label::SIGNER_BUNDLE, "true");
    bundle.put_bundle(&ca.certificate().clone().into(), now);
    let bundle = Some(Arc::new(bundle));
    let mut invite = new_secret("n", "invite", "Opaque");
    invite.set_label(label::SITE, "east");
    invite.put(key::TOKEN, "token");
    Snapshot {
        namespace: "n".into(),
        network: GridNetwork::new("grid", Default::default()).into(),
        config: Ok(OperatorConfig::parse(CONFIG).unwrap()),
        identity: None,
        grid_ca: None,
        pending: None,
        invite: Some(invite.into()),
        ca_bundle: bundle.clone(),
        pinned_bundle: bundle,
    }
}

fn plan(snapshot: &Snapshot) -> Plan {
    decide(snapshot, Timestamp::now()).unwrap()
}

#[test]
fn the_key_is_stored_before_the_token_is_sent_with_it() {
    let mut snapshot = invited();
    let Step::Save(mut saved, None) = plan(&snapshot).step else {
        panic!("no key is stored")
    };
    let key = Pending::read(&saved[0]).unwrap().key;
    snapshot.pending = saved.pop().map(Arc::new);
    assert!(matches!(plan(&snapshot).step, Step::Send(_, request) if request.key == key));
}

#[test]
fn no_token_is_spent_on_a_secret_that_has_another_owner() {
    let mut theirs = new_secret("n", "theirs", "Opaque");
    theirs.set_annotation(annotation::OWNER, Some("TelemetryTLS/n/o"));
    let theirs = Some(Arc::new(theirs));
    for snapshot in [
        Snapshot {
            identity: theirs.clone(),
            ..invited()
        },
        Snapshot {
            grid_ca: theirs,
            ..invited()
        },
    ] {
        let plan = plan(&snapshot);
        assert!(matches!(plan.step, Step::None));
        assert_eq!(plan.enrolled.reason, "SecretForeign");
    }
}

#[test]
fn without_an_invite_it_waits_and_without_a_site_it_signs_only_if_asked() {
    let uninvited = plan(&Snapshot {
        invite: None,
        ..invited()
    });
    assert_eq!(
        [uninvited.resolved.reason, uninvited.enrolled.reason],
        ["RefNotFound", "AwaitingInvite"]
    );

    let mut alone = Snapshot {
        config: Ok(OperatorConfig::default()),
        ..invited()
    };
    assert!(matches!(plan(&alone).step, Step::None));
    Arc::make_mut(&mut alone.network).spec.tls.self_signed = true;
    assert!(matches!(plan(&alone).step, Step::SelfSign(..)));
}
