//! A TelemetryTLS whose certificates come from cert-manager, or from the user.

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::cluster::{hours, test_ca};
use e2e::https::new_key;
use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, json, until};
use jiff::Timestamp;
use pki::{Ca, KeyAlgorithm, KeyPair};

use crate::cases::collector;
use crate::rollouts::rotate;
use crate::telemetry::{BUNDLE, CLIENT, OTEL, SERVER, install, spec};

const ISSUED: &str = "Secret observability/otel-telemetry-tls-issued";
const CERTIFICATE: &str = "Certificate observability/otel-telemetry-tls-issued";

/// A leaf of 10 hours for the collector.
fn leaf(ca: &Ca, issued: Timestamp) -> Result<KeyPair> {
    Ok(ca.issue_pair(&collector("observability"), KeyAlgorithm::P256, issued)?)
}

#[test]
fn cert_manager_issues_renews_and_gives_its_reasons() -> Result<()> {
    let c = Cluster::start()?;
    let (mut site, node) = (install(&c)?, Kubelet::start(&c));
    let pids = site.pids()?;
    c.apply(
        OTEL,
        spec(json!({"issuer": {"certManager": {"issuerRef": {"name": "corporate"}}}})),
    )?;
    c.reads(OTEL, "Ready", "CertManagerMissing")?;
    c.reads(OTEL, "BundlePublished", "AwaitingCa")?;
    assert_eq!(
        c.get(BUNDLE)?["data"],
        json!({"telemetry.endpoint": "otel-collector.observability.svc:4317"})
    );

    let cert_manager = CertManager::start(&c, "")?;
    c.reads(OTEL, "Ready", "DoesNotExist")?;
    let ca = ca_issuer(&c, "Issuer observability/corporate")?;
    c.ready(OTEL)?;
    assert_eq!(
        (c.get(BUNDLE)?.bundle()?, c.get(SERVER)?.leaf()?),
        (ca.certificate().clone().into(), c.get(ISSUED)?.leaf()?)
    );
    assert_eq!(
        c.get(CLIENT)?.leaf()?.common_name().as_deref(),
        Some("exporter")
    );
    assert_eq!(c.get(CERTIFICATE)?.text("/spec/renewBefore"), "432h0m0s");

    c.apply(
        "Deployment observability/collector",
        workload("collector", 1, "otel-telemetry-tls"),
    )?;
    until("it runs", || Ok(node.starts("collector") == 1))?;
    rotate(&c, OTEL)?;
    c.rests(1)?;
    assert_eq!((node.starts("collector"), site.pids()?), (2, pids));

    // What a broken issuer returns is not used.
    drop(cert_manager);
    c.rests(0)?;
    let good = c.get(SERVER)?;
    c.put(ISSUED, json!({"tls.key": new_key()?.to_pem()}))?;
    assert!(
        c.reads(OTEL, "Issued", "IssuedUnusable")?
            .contains("does not belong")
    );
    c.patch(OTEL, json!({"spec": {"certValidity": "10h"}}))?;
    c.put_pair(ISSUED, &leaf(&ca, hours(-9))?, ca.certificate())?;
    c.when(OTEL, |it| {
        it.condition("Issued")
            .text("/message")
            .contains("due already")
    })?;
    assert_eq!(c.get(SERVER)?.version(), good.version());
    c.finish()
}

#[test]
fn a_provided_secret_is_judged_and_only_a_good_one_is_rolled_out() -> Result<()> {
    let c = Cluster::start()?;
    let (_site, node, ca) = (install(&c)?, Kubelet::start(&c), test_ca()?);
    c.kubectl("apply -f examples/telemetry.yaml")?;
    c.ready(OTEL)?;
    c.delete(OTEL)?;
    c.gone(SERVER)?;
    let certificates =
        json!([{"name": "telemetry", "service": {"name": "otel-collector", "port": 4317}}]);
    c.apply(
        OTEL,
        json!({"spec": {"certificates": certificates, "issuer": {"provided": {"caSecretRef": {"name": "roots"}}}}}),
    )?;
    c.reads(OTEL, "Ready", "RefNotFound")?;
    c.reads(OTEL, "CertificatesValid", "SecretMissing")?;
    // A key that has strayed into ca.crt goes no further.
    let other = test_ca()?;
    let roots = ca.certificate().to_pem() + &ca.key().to_pem() + &other.certificate().to_pem();
    c.put("Secret observability/roots", json!({"ca.crt": roots}))?;
    c.put_pair(SERVER, &leaf(&ca, hours(0))?, ca.certificate())?;
    c.ready(OTEL)?;
    c.apply(
        "Deployment observability/collector",
        workload("collector", 1, "otel-telemetry-tls"),
    )?;
    until("it runs", || Ok(node.starts("collector") == 1))?;

    let published = c.get(BUNDLE)?;
    c.put(
        "Secret observability/roots",
        json!({"ca.crt": ([&other, &ca, &other].map(|ca| ca.certificate().to_pem()).concat())}),
    )?;
    c.put_pair(SERVER, &leaf(&ca, hours(-11))?, ca.certificate())?;
    c.reads(OTEL, "Ready", "CertificateExpired")?;
    c.reads(OTEL, "Degraded", "RotationOverdue")?;
    c.put(
        SERVER,
        json!({"tls.crt": leaf(&ca, hours(0))?.chain().to_pem()}),
    )?;
    c.reads(OTEL, "Ready", "CertificateKeyMismatch")?;
    c.rests(1)?;
    assert_eq!(
        (node.starts("collector"), c.get(BUNDLE)?.version()),
        (1, published.version())
    );

    // A new CA: the old ones stay in the bundle until no consumer runs a leaf of theirs.
    let new = test_ca()?;
    node.set_broken("collector", true);
    c.put(
        "Secret observability/roots",
        json!({"ca.crt": new.certificate().to_pem()}),
    )?;
    let written = c.put_pair(SERVER, &leaf(&new, hours(0))?, new.certificate())?;
    c.told("Deployment observability/collector", "Restarting")?;
    assert_eq!(c.get(BUNDLE)?.bundle()?.len(), 3);
    node.set_broken("collector", false);
    c.when(BUNDLE, |bundle| {
        bundle.data("ca.crt") == new.certificate().to_pem()
    })?;
    c.ready(OTEL)?;
    c.finish()?;
    assert_eq!(
        (node.starts("collector"), c.get(SERVER)?.version()),
        (2, written.version())
    );
    Ok(())
}
