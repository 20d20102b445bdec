//! Fixtures for the tests of each decision.

mod identity;
mod ingress;
mod telemetry;

use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Ca, KeyAlgorithm, KeyPair, LeafSpec, Usages};
use rollout::Name;
use shared_api::names::key;
use shared_api::{ConditionType, DesiredCondition, SecretData};

use super::Decision;
use crate::observe::Observed;

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn hour(hour: i32) -> Timestamp {
    Timestamp::UNIX_EPOCH + HOUR * (1000 + hour)
}

/// A root CA that is valid for 1,000 hours from hour 0.
fn root_ca() -> Ca {
    Ca::generate("test", KeyAlgorithm::P256, HOUR * 1000, hour(0)).unwrap()
}

struct CompanyCa {
    root: Ca,
    intermediate: Ca,
}

/// Made by `openssl`, since ours are always roots. They are valid from the present time.
fn company_ca() -> CompanyCa {
    let folder = tempfile::tempdir().unwrap();
    let make = |name: &str, issuer: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} \
             -keyout {name}.key -out {name}.crt {issuer}"
        );
        let output = Command::new("openssl")
            .args(arguments.split_whitespace())
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let read = |suffix| std::fs::read(folder.path().join(format!("{name}.{suffix}"))).unwrap();
        Ca::from_pem(read("crt"), read("key")).unwrap()
    };
    CompanyCa {
        root: make("root", ""),
        intermediate: make("intermediate", "-CA root.crt -CAkey root.key"),
    }
}

/// A leaf that is valid for 90 hours.
fn leaf(ca: &Ca, dns_name: &str, now: Timestamp) -> KeyPair {
    let spec = LeafSpec {
        dns_names: vec![dns_name.into()],
        usages: Usages::BOTH,
        validity: HOUR * 90,
        ..LeafSpec::default()
    };
    ca.issue_pair(&spec, KeyAlgorithm::P256, now).unwrap()
}

fn secret(pair: Option<&KeyPair>, cas: &[&Ca]) -> Secret {
    let mut secret = Secret::default();
    if let Some(pair) = pair {
        secret.put(key::TLS_CRT, pair.chain().to_pem());
        secret.put(key::TLS_KEY, pair.key().to_pem());
    }
    let bundle: String = cas.iter().map(|ca| ca.certificate().to_pem()).collect();
    secret.put(key::CA_CRT, bundle);
    secret
}

fn with_key(mut secret: Secret, key: &str, value: &str) -> Secret {
    secret.put(key, value);
    secret
}

fn observed(name: &str, secret: Option<Secret>) -> Observed<Secret> {
    Observed {
        name: Name::new("Secret", "n", name),
        object: secret.map(Into::into),
        written_at: None,
    }
}

fn condition(decision: &Decision, type_: ConditionType) -> &DesiredCondition {
    let mut conditions = decision.conditions.iter();
    conditions
        .find(|condition| condition.type_ == type_)
        .unwrap()
}

fn reason(decision: &Decision, type_: ConditionType) -> &str {
    &condition(decision, type_).reason
}
