//! The names that a certificate may have, and those that it covers.

use jiff::{SignedDuration, Timestamp};
use pki::{Ca, KeyAlgorithm, LeafSpec, is_dns_name};

use crate::Outcome;

#[test]
fn any_label_may_be_a_number() -> Outcome {
    let validity = SignedDuration::from_hours(1);
    let ca = Ca::generate("test", KeyAlgorithm::P256, validity, Timestamp::now())?;
    let names = [
        "1",
        "collector.4711",
        "collector.4711.svc",
        "*.db.4711",
        "_otlp.a-b",
    ];
    let dns_names = names.map(String::from).into();
    let spec = LeafSpec {
        dns_names,
        ip_addresses: vec!["::1".parse()?],
        validity,
        ..LeafSpec::default()
    };
    let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())?;
    for name in names
        .into_iter()
        .chain(["0.db.4711", "Collector.4711.", "0:0::1"])
    {
        assert!(pair.leaf().covers(name), "{name}");
    }
    for name in [
        "2",
        "db.4711",
        ".db.4711",
        "a.b.db.4711",
        "*.4711",
        "127.0.0.1",
        "",
    ] {
        assert!(!pair.leaf().covers(name), "{name}");
    }
    for name in [
        "",
        "*",
        "a..b",
        "-a",
        "a-.b",
        "a b",
        "a.*.b",
        "10.0.0.1",
        "::1",
        "é",
        &"a".repeat(64),
    ] {
        assert!(!is_dns_name(name), "{name}");
    }
    Ok(())
}
