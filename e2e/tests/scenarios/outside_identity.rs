//! An identity that no signer issued: a placeholder, cert-manager's, or a person's.

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::cluster::{hours, test_ca};
use e2e::grid::{self, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::https::new_key;
use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, json, until};
use jiff::{SignedDuration, Timestamp};
use pki::{KeyAlgorithm, LeafSpec, Site, Usages};

use crate::openssl;

#[test]
fn a_placeholder_stands_in_until_the_cluster_joins_a_grid() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({}))?;
    c.rests(0)?;
    assert!(c.list("GridNetwork")?.is_empty());
    // Room for its CA and not for itself, which must start no loop.
    let room = (c.list("Secret grid-system/")?.len() + 1).to_string();
    c.apply(
        "ResourceQuota grid-system/full",
        json!({"spec": {"hard": {"secrets": room}}}),
    )?;
    c.when("ResourceQuota grid-system/full", |quota| {
        !quota["status"]["used"].is_null()
    })?;
    c.apply(NETWORK, json!({"spec": {"tls": {"selfSigned": true}}}))?;
    c.reads(NETWORK, "Enrolled", "IdentityNotStored")?;
    c.rests(0)?;
    c.delete("ResourceQuota grid-system/full")?;
    c.ready(NETWORK)?;
    assert!(
        c.reads(NETWORK, "Enrolled", "Enrolled")?
            .contains("placeholder")
    );
    assert!(c.list("GridSite")?.is_empty());

    let hub = Hub::install(&c, json!({}))?;
    site.upgrade(json!({"site": {"name": "east"}, "enrollment": {"url": hub.url()}}))?;
    c.reads(NETWORK, "Enrolled", "AwaitingInvite")?;
    hub.admit("east", json!({}), &c)?;
    c.ready(NETWORK)?;
    assert_eq!(c.get(HELD_CA)?.bundle()?, hub.bundle()?);

    // An identity with neither a config nor objects gets them made from it.
    site.upgrade(json!({"site": {"name": ""}, "enrollment": {"url": ""}}))?;
    c.delete("GridSite east")?;
    c.delete(NETWORK)?;
    c.ready(NETWORK)?;
    c.when("GridSite east", |_| true)?;
    c.finish()
}

#[test]
fn whoever_writes_the_identity_it_is_judged_and_rolled_out() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({"site": {"name": "east"}}))?;
    c.reads(NETWORK, "Ready", "AwaitingInvite")?;
    let (ca, pids, now) = (test_ca()?, site.pids()?, Timestamp::now());
    c.put(HELD_CA, json!({"ca.crt": ca.certificate().to_pem()}))?;
    let good = Site::new("east", "grid.internal").leaf_spec(SignedDuration::from_hours(9));
    let cases = [
        ("CertificateExpired", &ca, good.clone(), hours(-10)),
        ("CertificateUntrusted", &test_ca()?, good.clone(), now),
        (
            "CertificateNameMismatch",
            &ca,
            LeafSpec {
                uris: vec![],
                ..good.clone()
            },
            now,
        ),
        (
            "CertificateDnsNameMissing",
            &ca,
            LeafSpec {
                dns_names: vec![],
                ..good.clone()
            },
            now,
        ),
        (
            "CertificateOrganizationMismatch",
            &ca,
            LeafSpec {
                organizations: Vec::new(),
                ..good.clone()
            },
            now,
        ),
        (
            "CertificateUnusable",
            &ca,
            LeafSpec {
                usages: Usages::SERVER,
                ..good.clone()
            },
            now,
        ),
        ("IdentityValid", &ca, good, now),
    ];
    for (reason, issuer, spec, issued) in cases {
        c.put_pair(
            IDENTITY,
            &issuer.issue_pair(&spec, KeyAlgorithm::P256, issued)?,
            ca.certificate(),
        )?;
        c.reads(NETWORK, "IdentityValid", reason)?;
    }
    assert!(c.reads(NETWORK, "Enrolled", "Enrolled")?.contains("found"));
    assert!(
        c.reads(NETWORK, "RotationOnSchedule", "RotationOnSchedule")?
            .contains("Nobody")
    );
    c.put(IDENTITY, json!({"tls.key": new_key()?.to_pem()}))?;
    c.reads(NETWORK, "Ready", "CertificateKeyMismatch")?;
    c.put(IDENTITY, json!({"tls.crt": "junk"}))?;
    c.reads(NETWORK, "Ready", "CertificateUnreadable")?;

    // As a person makes one: PKCS#1, a text dump, a chain, a byte order mark and CRLF.
    c.sandbox
        .write("ca.pem", ca.certificate().to_pem() + &ca.key().to_pem())?;
    openssl::run(&c, "genrsa -traditional -out rsa.key 2048")?;
    let names = "-subj /O=east -addext subjectAltName=DNS:east.grid.internal,URI:spiffe://grid.internal/site/east -addext basicConstraints=CA:FALSE";
    let dump = openssl::run(
        &c,
        &format!("req -new -x509 -key rsa.key -CA ca.pem -days 30 -text {names}"),
    )?;
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let key = std::fs::read_to_string(c.sandbox.folder().join("rsa.key"))?;
    c.put(
        IDENTITY,
        json!({"tls.crt": windows(dump + &ca.certificate().to_pem()), "tls.key": windows(key)}),
    )?;
    c.ready(NETWORK)?;

    let _cert_manager = CertManager::start(&c, "")?;
    let ca = ca_issuer(&c, "Issuer grid-system/grid")?;
    c.delete(IDENTITY)?;
    c.put(HELD_CA, json!({"ca.crt": ca.certificate().to_pem()}))?;
    c.apply_yaml(
        "grid-system",
        &std::fs::read_to_string(e2e::root().join("examples/identity-from-cert-manager.yaml"))?,
    )?;
    c.when(NETWORK, |network| {
        network
            .condition("RotationOnSchedule")
            .text("/message")
            .contains("Certificate east-identity")
    })?;
    c.ready(NETWORK)?;

    c.rests(0)?;
    let node = Kubelet::start(&c);
    c.apply(
        "Deployment grid-system/gateway",
        workload("gateway", 1, "grid-site-identity"),
    )?;
    until("the gateway runs", || Ok(node.starts("gateway") == 1))?;
    c.delete(IDENTITY)?;
    assert!(
        c.told("Deployment grid-system/gateway", "Restarting")?
            .contains("grid-site-identity")
    );
    c.reads(NETWORK, "WorkloadsCurrent", "WorkloadsCurrent")?;
    assert_eq!((node.starts("gateway"), site.pids()?), (2, pids));
    c.finish()
}
