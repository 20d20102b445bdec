use clap::Parser;
use jiff::Timestamp;
use pki::{Ca, Certificate, KeyAlgorithm, PrivateKey};

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    flags: Flags,
}

const HOSTS: [&str; 17] = [
    "web.shop.svc",
    "*.shop.svc",
    "web.example.com",
    "db.shop.east.grid.internal",
    "*.east.grid.internal",
    "east.grid.internal",
    "west.grid.internal",
    "WEST.grid.internal",
    "west.grid.internal.",
    "*.grid.internal",
    "web.shop.west.grid.internal",
    "*.shop.west.grid.internal",
    "web.shop.northeast.grid.internal",
    "signer.example.com",
    "SIGNER.example.com",
    "*.example.com",
    "gridtls-signer.hub.svc",
];
const URIS: [&str; 6] = [
    "urn:example:web",
    "spiffe://grid.internal/site/east",
    "spiffe://grid.internal/site/west",
    "SPIFFE://GRID.internal/site/west",
    "spiffe://grid.internal/site/west/ns/shop/web",
    "spiffe://grid.internal/site/east/ns/other/web",
];
const LABELS: [&str; 8] = [
    "web",
    "shop",
    "west",
    "db",
    "*",
    "",
    "shop.west",
    "../../west",
];
const OTHERS_HOSTS: [&str; 8] = [
    "east.grid.internal",
    "west.grid.internal",
    "web.shop.west.grid.internal",
    "web.shop.northeast.grid.internal",
    "signer.example.com",
    "gridtls-signer.hub.svc",
    "10.0.0.1",
    "grid.internal",
];

fn some(random: &mut fastrand::Rng, pool: &[&str], most: usize) -> Vec<String> {
    let count = random.usize(..=most);
    random.choose_multiple(pool.iter().map(ToString::to_string), count)
}

fn check(leaf: &Certificate) {
    assert!(!leaf.is_ca() && Site::of(leaf).is_none());
    let common_name = leaf.common_name().unwrap_or_default().to_lowercase();
    for host in OTHERS_HOSTS {
        assert!(
            !leaf.covers(host) && common_name.trim_end_matches('.') != host,
            "{host}"
        );
    }
    let in_domain = leaf
        .uris()
        .iter()
        .filter(|uri| uri.to_lowercase().contains("grid.internal"));
    let in_domain: Vec<_> = in_domain.collect();
    assert!(
        in_domain.len() == 1 && in_domain[0].starts_with("spiffe://grid.internal/site/east/ns/")
    );
    assert_eq!(in_domain[0].matches('/').count(), 7);
}

/// The grants are as careless as the requests are greedy.
#[test]
fn no_request_gets_another_sites_name_the_signers_a_ca_or_an_identity() {
    let flags = [
        "signer",
        "--url=https://signer.example.com",
        "--server-names=gridtls-signer.hub.svc,10.0.0.1",
    ];
    let flags = Command::parse_from(flags).flags;
    let now = Timestamp::now();
    let ca = Ca::generate(
        "test",
        KeyAlgorithm::P256,
        SignedDuration::from_hours(99_999),
        now,
    )
    .unwrap();
    let key = PrivateKey::generate(KeyAlgorithm::P256).unwrap();
    let site = Site::new("east", "grid.internal");
    let addresses = ["10.0.0.1", "10.0.0.2"];
    let all = [&HOSTS[..], &URIS, &addresses].concat();
    let mut random = fastrand::Rng::with_seed(15);
    let mut with_granted_names = 0;
    for _ in 0..30_000 {
        let allowed = some(&mut random, &all, all.len());
        let request = WorkloadRequest {
            csr: String::new(),
            namespace: random.choice(LABELS).unwrap().into(),
            name: random.choice(LABELS).unwrap().into(),
            service: some(&mut random, &LABELS, 1).pop(),
            dns_names: some(&mut random, &HOSTS, 1),
            ip_addresses: some(&mut random, &addresses, 1)
                .iter()
                .map(|it| it.parse().unwrap())
                .collect(),
            uris: some(&mut random, &URIS, 1),
            common_name: some(&mut random, &HOSTS, 1).pop(),
            organizations: Vec::new(),
            server: true,
            client: random.bool(),
            validity_seconds: random.u32(..),
        };
        let Ok(spec) = leaf_spec(&request, &site, &allowed, &flags) else {
            continue;
        };
        let leaf = ca.issue(&spec, key.public_key(), now).unwrap();
        check(&leaf);
        assert!(leaf.not_after() <= now + flags.workload_max_validity.get());
        for name in leaf.dns_names().iter().skip(1) {
            assert!(
                allowed.iter().any(|it| it == name || it.starts_with('*')),
                "{name}"
            );
            with_granted_names += 1;
        }
    }
    assert!(with_granted_names > 50, "{with_granted_names}");
}

#[test]
fn a_granted_subject_is_issued_as_it_is_or_refused() {
    let flags = Command::parse_from(["signer", "--url=https://hub"]).flags;
    for (length, is_issued) in [(0, false), (64, true), (65, false)] {
        let name = "y".repeat(length);
        let request = WorkloadRequest {
            namespace: "shop".into(),
            name: "web".into(),
            common_name: Some(name.clone()),
            server: true,
            validity_seconds: 100,
            ..WorkloadRequest::default()
        };
        let spec = leaf_spec(
            &request,
            &Site::new("east", "grid.internal"),
            &[name],
            &flags,
        );
        assert_eq!(spec.is_ok(), is_issued, "{length}");
    }
}
