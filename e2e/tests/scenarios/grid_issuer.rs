//! Which names the hub gives a site's objects, and what they read when it gives none.

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::fleet::WORKLOADS_CA;
use e2e::grid::{self, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::https::new_key;
use e2e::kubelet::{Kubelet, workload};
use e2e::proxy::{Fault, Proxy};
use e2e::release::SIGNER;
use e2e::{Cluster, Object, Result, Value, json};
use pki::{Certificate, KeyAlgorithm};

use crate::ca_rotation::{no_failure, retired};
use crate::signer::{granted, refusal};

pub const OBJECT: &str = "TelemetryTLS shop/shop";
pub const SECRET: &str = "Secret shop/shop-web-tls";
const RECORD: &str = "SiteEnrollment grid-hub/east";

pub fn allow_namespace(c: &Cluster) -> Result<Object> {
    c.apply(
        "Namespace shop",
        json!({"metadata": {"labels": {"issuer.gridtls.dev/grid": "true"}}}),
    )
}

/// Applies an object with a server `web`, which has these fields too, and a client.
pub fn apply(c: &Cluster, mut entry: Value, issuer: Value) -> Result<Object> {
    entry["name"] = "web".into();
    entry["service"] = json!({"name": "www", "port": 443});
    let spec = json!({"issuer": issuer, "certificates": [entry, {"name": "client"}], "minOverlap": "0s", "rollout": {"maxConcurrent": 2}});
    c.apply(OBJECT, json!({"spec": spec}))
}

pub fn is_on_record(record: &Object, leaf: &Certificate) -> bool {
    record.items("/spec/workloadSerials").iter().any(|range| {
        let count = range["count"].as_u64().unwrap_or(0) as u16;
        (0..count)
            .any(|offset| pki::serial::nth(range.text("/first"), offset) == Some(leaf.serial()))
    })
}

#[test]
fn the_hub_decides_the_names_and_an_object_says_why_it_gets_none() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({"trustCheckInterval": "1s"}))?;
    hub.admit("east", json!({"allowedNames": ["*.shop.svc"]}), &c)?;
    let _site = grid::site(&c, "east", &hub.url())?;
    let ask = |entry| apply(&c, entry, json!({"grid": {}}));
    c.namespace("shop", &[])?;
    ask(json!({}))?;
    c.reads(OBJECT, "Ready", "NamespaceNotAllowed")?;
    allow_namespace(&c)?;
    assert!(
        c.reads(OBJECT, "Ready", "CaNotOffered")?
            .contains("workloadCertificates.enabled")
    );
    hub.upgrade(json!({"workloadCertificates": {"enabled": true}}))?;
    c.ready(OBJECT)?;

    let first = c.get(SECRET)?;
    let leaf = first.leaf()?;
    assert_eq!(
        leaf.dns_names(),
        ["www.shop.east.grid.internal", "www.shop.svc"]
    );
    assert_eq!(
        leaf.uris(),
        ["spiffe://grid.internal/site/east/ns/shop/web"]
    );
    assert!(
        c.get(HELD_CA)?.bundle()?.issuer_of(&leaf).is_none()
            && is_on_record(&c.get(RECORD)?, &leaf)
    );
    assert_eq!(
        refusal(hub.client()?.renew(&first.pair()?, &new_key()?))?,
        "403 identity_refused"
    );

    ask(json!({"dnsNames": ["shop.example.com"], "keyAlgorithm": "RSA2048"}))?;
    assert!(
        c.reads(OBJECT, "Issued", "NameNotAllowed")?
            .contains("shop.example.com")
    );
    let identity = c.get(IDENTITY)?.pair()?;
    let direct = hub
        .client()?
        .certify(&identity, json!({"dnsNames": ["shop.example.com"]}));
    assert_eq!(refusal(direct)?, "403 name_not_allowed");
    assert_eq!(c.get(SECRET)?.version(), first.version());
    c.patch(RECORD, json!({"spec": {"allowedNames": ["*.example.com"]}}))?;
    let leaf = c.new_leaf(SECRET, &leaf)?;
    assert_eq!(
        leaf.dns_names(),
        ["www.shop.east.grid.internal", "shop.example.com"]
    );
    assert_eq!(leaf.key_algorithm(), Some(KeyAlgorithm::RSA2048));
    let log = c
        .sandbox
        .logs()
        .into_iter()
        .find(|(name, _)| name == SIGNER)
        .unwrap_or_default()
        .1;
    let has_line = |words: &[&str]| {
        log.lines().any(|line| {
            ["east", "127.0.0.1"]
                .iter()
                .chain(words)
                .all(|it| line.contains(it))
        })
    };
    assert!(
        has_line(&["refused", "name_not_allowed", "shop.example.com"]),
        "{log}"
    );
    assert!(
        has_line(&["issued", &first.leaf()?.serial(), "www.shop.svc"]),
        "{log}"
    );

    // The hub is away when a leaf is due, and when one is lost.
    ask(json!({}))?;
    c.new_leaf(SECRET, &leaf)?;
    c.ready(OBJECT)?;
    c.patch(
        OBJECT,
        json!({"spec": {"certValidity": "40s", "certRefresh": "5s"}}),
    )?;
    c.when(SECRET, |it| {
        it.leaf().is_ok_and(|leaf| leaf.lifetime().as_secs() < 60)
    })?;
    hub.stop(SIGNER)?;
    let message = c.reads(OBJECT, "Degraded", "RotationOverdue")?;
    assert!(
        message.contains("It is good until") && c.get(OBJECT)?.is("Ready"),
        "{message}"
    );
    assert!(
        c.reads(OBJECT, "Issued", "Issued")?
            .contains("doesn't answer")
    );
    c.delete(SECRET)?;
    c.reads(OBJECT, "Ready", "HubUnreachable")?;
    ask(json!({}))?;
    c.patch(
        OBJECT,
        json!({"spec": {"certValidity": null, "certRefresh": null}}),
    )?;
    hub.start(SIGNER)?;
    c.ready(OBJECT)?;

    // A frozen site gets nothing, and keeps what it has.
    c.patch(RECORD, json!({"spec": {"state": "Frozen"}}))?;
    assert!(
        c.reads(OBJECT, "Ready", "CaNotOffered")?
            .contains("refuses this site")
    );
    assert_eq!(
        refusal(hub.client()?.certify(&identity, json!({})))?,
        "403 identity_refused"
    );

    // One that was revoked by mistake replaces all that is on the CRLs.
    let leaf = c.get(SECRET)?.leaf()?;
    c.patch(RECORD, json!({"spec": {"state": "Revoked"}}))?;
    c.reads(RECORD, "RevocationPublished", "RevocationPublished")?;
    c.patch(RECORD, json!({"spec": {"state": "Active"}}))?;
    c.new_leaf(IDENTITY, identity.leaf())?;
    c.new_leaf(SECRET, &leaf)?;
    c.ready(OBJECT)?;
    c.ask(OBJECT, "certRotationRequiredAt")?;
    c.when("Secret shop/shop-client-tls", |it| {
        it.leaf().is_ok_and(|leaf| leaf.lifetime().as_secs() > 60)
    })?;
    c.finish()
}

#[test]
fn an_object_moves_from_cert_manager_onto_the_hubs_ca_and_its_certificates_go() -> Result<()> {
    let c = Cluster::start()?;
    let _cert_manager = CertManager::start(&c, "")?;
    let old = ca_issuer(&c, "ClusterIssuer corporate")?
        .certificate()
        .clone()
        .into();
    let hub = Hub::install(&c, json!({"workloadCertificates": {"enabled": true}}))?;
    hub.admit("east", json!({}), &c)?;
    let _site = grid::site(&c, "east", &hub.url())?;
    c.ready(NETWORK)?;
    allow_namespace(&c)?;
    let corporate = json!({"issuerRef": {"kind": "ClusterIssuer", "name": "corporate"}});
    apply(&c, json!({}), json!({"certManager": corporate}))?;
    let node = Kubelet::start_in(&c, "shop");
    node.load();
    for app in ["web", "client"] {
        c.apply(
            &format!("Deployment shop/{app}"),
            workload(app, 1, &format!("shop-{app}-tls")),
        )?;
    }
    e2e::eventually(|| no_failure(&node))?;
    let left_behind = [
        "Certificate shop/shop-web-tls-issued",
        "Secret shop/shop-web-tls-issued",
    ];
    assert!(c.exists(left_behind[0])? && c.exists(left_behind[1])?);
    apply(&c, json!({}), json!({"grid": {}}))?;
    retired(&c, OBJECT, &old)?;
    c.ready(OBJECT)?;
    assert!(c.get(SECRET)?.data("ca.crl").contains("X509 CRL"));
    left_behind.iter().try_for_each(|id| c.gone(id))?;
    assert_eq!(c.events(OBJECT, "IssuedEarly")?, [""; 0]);
    no_failure(&node)?;
    c.finish()
}

#[test]
fn no_certificate_is_off_the_record_and_a_site_may_ask_only_so_often() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(
        &c,
        json!({"workloadCertificates": {"enabled": true, "burst": 300, "perMinute": 1}}),
    )?;
    c.ready(WORKLOADS_CA)?;
    let east = hub.enroll("east", json!({}))?;
    let west = hub.enroll("west", json!({}))?;
    let client = hub.client()?;
    let store = Proxy::to_api_server(&c)?;
    hub.reroute(SIGNER, &store.url())?;
    hub.wait_ready()?;
    for fault in [|| Fault::DropRequest, Fault::drop_answer] {
        store.rule(move |call| {
            match call.method == "PUT" && call.path.contains("/siteenrollments") {
                true => fault(),
                false => Fault::Pass,
            }
        });
        assert_eq!(refusal(client.certify(&east, json!({})))?, "500 internal");
    }
    store.pass();
    let mut leaves = vec![granted(client.certify(&east, json!({})))?];
    hub.crash(SIGNER)?;
    hub.wait_ready()?;
    store.take_calls();
    let refused = loop {
        match granted(client.certify(&east, json!({}))) {
            Ok(leaf) if leaves.len() < 400 => leaves.push(leaf),
            other => break other.err().map(|error| error.to_string()),
        }
    };
    assert_eq!(refused.as_deref(), Some("429 rate_limited"));
    // A request that the signer tries again after a conflict counts twice.
    assert!((280..310).contains(&leaves.len()), "{}", leaves.len());
    granted(client.certify(&west, json!({})))?;

    let record = c.get(RECORD)?;
    assert!(leaves.iter().all(|pair| is_on_record(&record, pair.leaf())));
    let serials =
        std::collections::BTreeSet::from_iter(leaves.iter().map(|pair| pair.leaf().serial()));
    assert_eq!(serials.len(), leaves.len());
    assert!(
        store
            .count_where(|call| call.method == "PUT" && call.path.contains("/siteenrollments/east"))
            <= 20
    );
    c.finish()
}
