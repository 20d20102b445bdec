//! Who notices that a leaf is due, and what happens without them.

use e2e::kubelet::{Kubelet, workload};
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Result, json, until};
use jiff::Timestamp;

use crate::telemetry::{BUNDLE, CLIENT, OTEL, SERVER, install, spec, versions};

const REQUEST: &str = "gridtls.dev/certRotationRequiredAt";

#[test]
fn a_leaf_that_is_due_is_asked_for_once_and_reissued_once() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    c.apply(
        OTEL,
        spec(json!({"certValidity": "1h", "certRefresh": "20s"})),
    )?;
    c.ready(OTEL)?;
    let (first, due) = (
        c.get(SERVER)?.leaf()?,
        c.get(OTEL)?
            .text("/status/certificates/0/dueAt")
            .parse::<Timestamp>()?,
    );
    assert_eq!(c.get(OTEL)?.annotation(REQUEST), "");

    // With the issuer down, the request stands alone and the object is overdue.
    site.stop(TELEMETRY)?;
    let asked = c.when(OTEL, |object| !object.annotation(REQUEST).is_empty())?;
    assert!(Timestamp::now() >= due - jiff::SignedDuration::from_secs(1));
    c.reads(OTEL, "Degraded", "RotationOverdue")?;
    assert_eq!(
        (
            c.get(OTEL)?.annotation(REQUEST),
            c.events(OTEL, "RotationRequested")?.len()
        ),
        (asked.annotation(REQUEST), 1)
    );
    c.patch(OTEL, json!({"spec": {"certRefresh": "30m"}}))?;
    site.start(TELEMETRY)?;
    let second = c.new_leaf(SERVER, &first)?;
    c.reads(OTEL, "Degraded", "AsExpected")?;
    until("both are told of", || {
        Ok(c.events(OTEL, "Issued")?.len() == 4)
    })?;
    site.crash(TELEMETRY)?;
    c.rests(1)?;
    assert_eq!(
        (c.get(SERVER)?.leaf()?, c.events(OTEL, "Issued")?.len()),
        (second.clone(), 4)
    );

    c.kubectl(&format!(
        "annotate --overwrite -n observability telemetrytls/otel {REQUEST}=by-hand"
    ))?;
    assert_ne!(
        c.new_leaf(SERVER, &second)?.public_key(),
        second.public_key()
    );
    c.rests(1)?;
    assert_eq!(c.events(OTEL, "Issued")?.len(), 6);
    assert!(
        site.metric(
            ROTATION,
            "gridtls_certificate_expiry_timestamp_seconds{kind=\"TelemetryTLS\""
        )? > 0.0
    );
    c.finish()
}

#[test]
fn without_cert_rotation_the_issuer_goes_by_its_own_timer() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    site.stop(ROTATION)?;
    c.apply(
        OTEL,
        spec(json!({"certValidity": "16s", "certRefresh": "4s", "minOverlap": "2s"})),
    )?;
    let first = c.when(SERVER, |_| true)?.leaf()?;
    let second = c.new_leaf(SERVER, &first)?;
    assert!(
        second
            .issued_at()
            .duration_since(first.issued_at())
            .as_secs()
            >= 8,
        "it was sooner than halfway"
    );
    c.reads(OTEL, "Ready", "Pending")?;

    site.upgrade(json!({"certRotation": {"enabled": false}}))?;
    c.ready(OTEL)?;
    c.new_leaf(SERVER, &c.get(SERVER)?.leaf()?)?;
    c.ask(OTEL, "caRotationRequiredAt")?;
    c.told(OTEL, "CaRotationFinished")?;
    assert_eq!(
        (
            c.get(OTEL)?.annotation(REQUEST),
            c.events(OTEL, "CaRotationForced")?.len()
        ),
        ("", 0)
    );

    // The other way round, the Secrets stay as they are, and are judged.
    site.upgrade(json!({"certRotation": {"enabled": true}, "telemetryTls": {"enabled": false}}))?;
    c.reads(OTEL, "Degraded", "RotationOverdue")?;
    c.reads(OTEL, "Ready", "CertificateExpired")?;
    assert!(c.get(OTEL)?.condition("Issued").is_null());
    c.finish()
}

#[test]
fn an_unmanaged_object_is_left_alone() -> Result<()> {
    let c = Cluster::start()?;
    let (_site, node) = (install(&c)?, Kubelet::start(&c));
    c.apply(OTEL, spec(json!({})))?;
    c.apply(
        "Deployment observability/collector",
        workload("collector", 1, "otel-telemetry-tls"),
    )?;
    until("it runs", || Ok(node.starts("collector") == 1))?;
    // That a pod has used the CA is recorded on an unmanaged object's too.
    c.when("Secret observability/otel-ca", |it| {
        it.annotation("gridtls.dev/wasUsed") == "true"
    })?;
    c.patch(
        OTEL,
        json!({"spec": {"managementState": "Unmanaged", "certRefresh": "1s"}}),
    )?;
    c.reads(OTEL, "Accepted", "Unmanaged")?;

    c.patch(SERVER, json!({"data": c.get(CLIENT)?["data"]}))?;
    c.delete(BUNDLE)?;
    let before = versions(&c)?;
    c.rests(3)?;
    assert_eq!(
        (
            versions(&c)?,
            c.get(OTEL)?.annotation(REQUEST),
            node.starts("collector")
        ),
        (before, "", 1)
    );

    c.patch(
        OTEL,
        json!({"spec": {"managementState": "Managed", "certRefresh": null}}),
    )?;
    c.ready(OTEL)?;
    until("it is restarted", || Ok(node.starts("collector") == 2))?;
    c.finish()
}
