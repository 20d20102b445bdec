//! Seeded requests for names, on a CA that several namespaces share.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, from_value, json};
use shared_api::telemetry::{SharedWith, TelemetryTLS};

use super::*;

/// Namespaces and Services are called as parts of other names are, to invite confusion.
const LABELS: [&str; 8] = ["a", "b", "ab", "svc", "cluster", "local", "example", "com"];
const DOMAINS: [&str; 3] = ["cluster.local", "local", "a.svc"];

fn label(rng: &mut Rng) -> &'static str {
    rng.choice(LABELS).unwrap()
}

fn host(rng: &mut Rng, domain: &str) -> String {
    let mut labels: Vec<_> = (0..rng.usize(1..3)).map(|_| label(rng)).collect();
    if rng.u8(..4) == 0 {
        labels.insert(0, "*");
    }
    labels.extend(
        rng.choice([&[][..], &["svc"], &["svc", domain], &[domain]])
            .unwrap(),
    );
    labels.join(".")
}

/// The namespace that the cluster's DNS gives a name to, worked out label by label.
fn namespace_of(name: &str, domain: &str) -> Option<String> {
    let mut labels: Vec<_> = name.split('.').collect();
    let domain: Vec<_> = domain.split('.').collect();
    if labels.len() > domain.len() && labels.ends_with(&domain) {
        labels.truncate(labels.len() - domain.len());
    }
    match labels.as_slice() {
        [_, .., namespace, "svc"] => Some(namespace.to_string()),
        _ => None,
    }
}

fn entry(rng: &mut Rng, domain: &str) -> Value {
    let uri = format!("spiffe://{domain}/ns/{}/{}", label(rng), label(rng));
    let fields = [
        (
            "service",
            json!({"name": label(rng), "port": 1, "headless": rng.bool()}),
        ),
        ("namespace", json!(label(rng))),
        ("dnsNames", json!([host(rng, domain)])),
        ("ipAddresses", json!([format!("10.0.0.{}", rng.u8(..2))])),
        ("uris", json!([uri])),
        ("commonName", json!(host(rng, domain))),
        ("organizations", json!([label(rng)])),
    ];
    let mut entry: serde_json::Map<_, _> = fields
        .into_iter()
        .filter(|_| rng.u8(..4) == 0)
        .map(|(k, v)| (k.into(), v))
        .collect();
    entry.insert("name".into(), label(rng).into());
    entry.into()
}

#[test]
fn an_object_gets_exactly_the_names_that_are_its_own_or_granted() {
    let mut outcomes = [0, 0];
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let (namespace, domain) = (label(rng), rng.choice(DOMAINS).unwrap());
        let object: TelemetryTLS = from_value(json!({
            "metadata": {"name": "o", "namespace": namespace},
            "spec": {"issuer": {"shared": {"namespace": "pki", "name": "ca"}}, "certificates": [entry(rng, domain)]},
        }))
        .unwrap();
        let grants: Vec<_> = (0..8)
            .map(|_| {
                let names = [
                    host(rng, domain),
                    host(rng, domain),
                    label(rng).into(),
                    "10.0.0.1".into(),
                ];
                json!({"namespace": label(rng), "names": names})
            })
            .collect();
        let offer: SharedWith =
            from_value(json!({"namespaceSelector": {}, "allowedNames": grants})).unwrap();
        let leaf = crate::leaves(&object, domain).remove(0);

        let own_grants = offer
            .allowed_names
            .iter()
            .filter(|it| it.namespace == namespace);
        let granted: BTreeSet<_> = own_grants.flat_map(|it| it.names.clone()).collect();
        let is_granted = |name: &String| {
            let parent: Vec<_> = name.split('.').skip(1).collect();
            granted.contains(name)
                || (pki::is_dns_name(name) && granted.contains(&format!("*.{}", parent.join("."))))
        };
        let own_uri = format!("spiffe://{domain}/ns/{namespace}/{}", leaf.name);
        let is_own = |name: &String| namespace_of(name, domain).as_deref() == Some(namespace);
        let is_allowed = leaf
            .dns_names
            .iter()
            .all(|name| is_own(name) || is_granted(name))
            && leaf
                .ip_addresses
                .iter()
                .all(|it| granted.contains(&it.to_string()))
            && leaf
                .uris
                .iter()
                .all(|uri| *uri == own_uri || granted.contains(uri))
            && leaf
                .common_name
                .iter()
                .chain(&leaf.organizations)
                .all(is_granted);

        let refused = refused(&leaf, namespace, domain, &offer.names_for(namespace));
        assert_eq!(
            refused.is_empty(),
            is_allowed,
            "seed {seed}: {refused:?} of {leaf:?}"
        );
        let asked = &object.spec.certificates[0].uris;
        assert_eq!(leaf.uris, [asked.first().unwrap_or(&own_uri).as_str()]);
        outcomes[usize::from(is_allowed)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 4000), "{outcomes:?}");
}

#[test]
fn a_service_gets_no_short_name() {
    let object: TelemetryTLS = from_value(json!({
        "metadata": {"name": "o", "namespace": "com"},
        "spec": {
            "issuer": {"shared": {"namespace": "pki", "name": "ca"}},
            "certificates": [{"name": "a", "service": {"name": "example", "port": 1}}],
        },
    }))
    .unwrap();
    let leaf = crate::leaves(&object, "local").remove(0);
    assert_eq!(leaf.dns_names, ["example.com.svc", "example.com.svc.local"]);
    assert_eq!(refused(&leaf, "com", "local", &[]), [""; 0]);
}
