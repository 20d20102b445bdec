use jiff::SignedDuration;

use pki::Ca;
use shared_api::hub::GRID_CA;

use super::*;

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn holding(ca: &Ca) -> Secret {
    let mut secret = Secret::default();
    secret.put("tls.crt", ca.certificate().to_pem());
    secret.put("tls.key", ca.key().to_pem());
    secret
}

/// The signer's Secret after five reconciles, a day apart.
fn settle(ca_secret: Secret, existing: &Ca, start: Timestamp) -> Secret {
    let flags = Flags::of(&["--existing-ca-secret=company"]);
    let object = GridCA::new(GRID_CA, shared_api::hub::GridCASpec {});
    let existing = Some(holding(existing).into());
    let mut snapshot = Snapshot {
        ca_secret: Some(ca_secret.into()),
        existing,
        previous_own_ca: None,
        workloads_secret: None,
        records: Vec::new(),
    };
    for day in 0..5 {
        if let Plan::Save(secret, _) =
            decide(&flags, &object, &snapshot, &[], start + HOUR * 25 * day).unwrap()
        {
            snapshot.ca_secret = Some(secret.into());
        }
    }
    Arc::unwrap_or_clone(snapshot.ca_secret.unwrap())
}

#[test]
fn a_key_that_someone_else_put_in_the_signers_copy_outlasts_the_rotation() {
    let now = Timestamp::now();
    let [found, existing] = ["found", "given"]
        .map(|name| Ca::generate(name, KeyAlgorithm::P256, HOUR * 9000, now).unwrap());
    let secret = settle(holding(&found), &existing, now);
    assert_eq!(
        secret.authorities().unwrap().bundle(),
        existing.certificate().clone().into()
    );
    let kept = secret.bytes(&format!(
        "found-{:.8}.pem",
        found.certificate().fingerprint()
    ));
    assert_eq!(Ca::from_pem(kept, kept), Ok(found));
}

#[test]
fn a_next_ca_that_no_client_accepts_never_begins_to_sign() {
    let now = Timestamp::now();
    let signing = Ca::generate("signing", KeyAlgorithm::P256, HOUR * 9000, now).unwrap();
    let expired = Ca::generate("expired", KeyAlgorithm::P256, HOUR, now - HOUR * 2).unwrap();
    let mut ca_set = Authorities::first(signing.into(), now, None, None);
    ca_set.state.stage = Stage::Trusting;
    ca_set.next = Some(expired.clone().into());
    let mut ca_secret = Secret::default();
    ca_secret.put_authorities(&ca_set);
    assert_eq!(settle(ca_secret, &expired, now).authorities(), Ok(ca_set));
}
