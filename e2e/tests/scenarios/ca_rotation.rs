//! An object's CA is replaced while its consumers connect to each other without pause.

use e2e::api::Api;
use e2e::kubelet::{Kubelet, workload};
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Object, Result, Value, ensure, eventually, json, plugin, throughout, until};
use pki::Bundle;

use crate::telemetry::{BUNDLE, CA, CLIENT, OTEL, SERVER, install, spec};

const EXPORTER: &str = "Deployment shop/exporter";

fn under_load(c: &Cluster, more: Value) -> Result<Kubelet> {
    let node = Kubelet::start(c);
    c.apply(OTEL, spec(more))?;
    let mut collector = workload("collector", 1, "otel-telemetry-tls");
    let pod = &mut collector["spec"]["template"]["spec"];
    pod["volumes"] =
        json!([pod["volumes"][0], {"name": "ca", "configMap": {"name": "otel-ca-bundle"}}]);
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "tls", "mountPath": "/tls"}, {"name": "ca", "mountPath": "/ca"}]);
    c.apply("Deployment observability/collector", collector)?;
    c.apply(
        EXPORTER,
        workload("exporter", 1, "observability.otel-exporter-tls"),
    )?;
    node.load();
    until("they connect", || Ok(node.handshakes().0 > 0))?;
    c.reads(OTEL, "Available", "Available").map(|_| node)
}

pub fn stage(api: &Api, id: &str, stage: &str) -> Result<Object> {
    api.when(id, |it| it["status"]["caRotation"]["stage"] == stage)
}

/// Waits until that stage waits for just those, and fails if it ends within more than a short `minOverlap`.
pub fn is_held(api: &Api, id: &str, stage: &str, late: &str) -> Result<()> {
    api.when(id, |it| {
        it["status"]["caRotation"]["stage"] == stage
            && it["status"]["caRotation"]["waitingFor"] == late
    })?;
    throughout(5, || {
        ensure!(
            api.get(id)?["status"]["caRotation"]["stage"] == stage,
            "{stage} did not wait for {late}"
        );
        Ok(())
    })
}

/// Waits until no CA of `old` is trusted by anyone.
pub fn retired(api: &Api, id: &str, old: &Bundle) -> Result<Bundle> {
    let bundle = format!("{}-ca-bundle", id.replace("TelemetryTLS", "ConfigMap"));
    e2e::eventually(|| {
        let (now, object) = (api.get(&bundle)?.bundle()?, api.get(id)?);
        let is_run = object["status"]["workloads"]["bundleSha256"] == now.sha256()
            && object["status"]["workloads"]["rollouts"].is_null();
        ensure!(
            is_run && !old.iter().any(|ca| now.contains(ca)),
            "{:#}",
            object["status"]
        );
        Ok(now)
    })
}

pub fn no_failure(node: &Kubelet) -> Result<()> {
    let (made, failures) = node.handshakes();
    ensure!(
        made > 20 && failures.is_empty(),
        "{} of {made} handshakes failed: {:?}",
        failures.len(),
        failures.first()
    );
    Ok(())
}

#[test]
fn no_handshake_fails_when_the_ca_is_due_is_lost_or_the_controllers_are_killed() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    let node = under_load(&c, json!({"minOverlap": "1s"}))?;

    // A namespace that has no room for the bundle is named, and holds up neither `Ready` nor a stage.
    c.namespace("full", &[])?;
    let quota = "ResourceQuota full/none";
    c.apply(quota, json!({"spec": {"hard": {"configmaps": "0"}}}))?;
    c.when(quota, |it| !it["status"]["used"].is_null())?;
    c.namespace("full", &["observability"])?;
    c.when(OTEL, |it| {
        let message = it.condition("BundlePublished").text("/message").to_owned();
        it.is("BundlePublished") && message.contains("Namespace full has no copy")
    })?;
    c.ready(OTEL)?;

    let first = c.get(BUNDLE)?.bundle()?;
    c.patch(
        OTEL,
        json!({"spec": {"issuer": {"builtIn": {"caRefresh": "1s"}}}}),
    )?;
    c.told(OTEL, "RotationRequested")?;
    for name in ["Trusting", "Reissuing"] {
        stage(&c, OTEL, name)?;
        c.patch(OTEL, json!({"spec": {"issuer": null}}))?;
        site.crash(TELEMETRY).and(site.crash(ROTATION))?;
    }
    let second = retired(&c, OTEL, &first)?;
    // Once for each stage: a Secret and its bundle that change together are one restart.
    assert_eq!(
        (
            node.starts("collector"),
            c.get(CA)?["data"].as_object().map(|keys| keys.len())
        ),
        (4, Some(3))
    );

    c.namespace("full", &[])?;

    // A CA that someone has put into a bundle is not taken for the lost one.
    site.stop(TELEMETRY)?;
    c.patch(BUNDLE, json!({"data": {"ca.crt": first.to_pem()}}))?;
    c.put(CLIENT, json!({"ca.crt": first.union(&second).to_pem()}))?;
    c.delete(CA)?;
    site.start(TELEMETRY)?;
    c.told(OTEL, "CaLost")?;
    let trusted = stage(&c, OTEL, "Trusting")?.items("/status/caRotation/trustedSha256");
    assert!(
        trusted.len() == 2
            && !first
                .iter()
                .any(|ca| trusted.iter().any(|it| it.0 == ca.fingerprint()))
    );
    retired(&c, OTEL, &second)?;
    assert!(
        c.events(OTEL, "IssuedEarly")?.is_empty() && c.events(OTEL, "CaRotationForced")?.is_empty()
    );
    no_failure(&node).and(c.finish())
}

#[test]
fn a_stage_waits_for_whoever_is_late_unless_it_is_advanced() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    let node = under_load(
        &c,
        json!({"minOverlap": "1s", "rollout": {"policy": "Reload"}}),
    )?;
    let first = c.get(BUNDLE)?.bundle()?;
    let holds = |name: &str, late: &str| {
        c.when(OTEL, |it| {
            it["status"]["caRotation"]["stage"] == name
                && it["status"]["caRotation"]["waitingFor"] == late
        })?;
        c.rests(1)?;
        ensure!(
            c.get(OTEL)?["status"]["caRotation"]["stage"] == name,
            "{name} did not wait for {late}"
        );
        Ok(())
    };

    // The last report says that everyone is current, but with the old bundle.
    site.stop(ROTATION)?;
    c.ask(OTEL, "caRotationRequiredAt")?;
    holds("Trusting", "a report from cert-rotation-controller")?;
    c.patch(EXPORTER, json!({"spec": {"paused": true}}))?;
    site.start(ROTATION)?;
    holds("Trusting", EXPORTER)?;
    assert!(
        c.kubectl("describe telemetrytls -n observability otel")?
            .contains(&format!("waits for {EXPORTER}"))
    );
    assert!(
        site.metric(
            TELEMETRY,
            "gridtls_ca_rotation_stage_since_timestamp_seconds{"
        )? > 0.0
    );

    // An abort goes back to the old CA, and changes no leaf.
    let leaf = c.get(SERVER)?.leaf()?;
    c.ask(OTEL, "abortCaRotation")?;
    c.told(OTEL, "CaRotationAborted")?;
    c.when(SERVER, |it| it.bundle().is_ok_and(|it| it == first))?;
    assert!(stage(&c, OTEL, "Stable")?["status"]["caRotation"]["pausedUntil"].is_string());
    assert_eq!(
        (c.get(SERVER)?.leaf()?, c.get(BUNDLE)?.bundle()?),
        (leaf, first.clone())
    );
    c.ask(OTEL, "caRotationRequiredAt")?;
    holds("Trusting", EXPORTER)?;

    // A request during a rotation is served after it, even if a GitOps tool removes the annotation.
    c.ask(OTEL, "caRotationRequiredAt")?;
    c.told(OTEL, "CaRotationQueued")?;
    c.patch(
        OTEL,
        json!({"metadata": {"annotations": {"gridtls.dev/caRotationRequiredAt": null}}}),
    )?;
    c.patch(EXPORTER, json!({"spec": {"paused": false}}))?;
    until("the next rotation begins", || {
        Ok(c.events(OTEL, "CaRotationStarted")?.len() == 3)
    })?;
    node.set_broken("exporter", true);
    holds("Trusting", EXPORTER)?;
    no_failure(&node)?;
    assert!(
        c.get(BUNDLE)?
            .bundle()?
            .issuer_of(&c.get(SERVER)?.leaf()?)
            .is_some_and(|ca| !first.contains(ca))
    );

    // Each new value ends one stage. The exporter is left behind, which is the control: now handshakes do fail.
    c.ask(OTEL, "advanceCaRotation")?;
    assert!(c.told(OTEL, "CaRotationForced")?.contains(EXPORTER));
    holds("Reissuing", EXPORTER)?;
    until("a handshake fails", || Ok(no_failure(&node).is_err()))?;

    // The way back: the old CA signs again, and the exporter's handshakes work once more.
    let signed_by_new = c.get(SERVER)?.leaf()?;
    plugin::run(&c, "rotate-ca otel -n observability --abort")?.prints(0, &["The old CA signs"])?;
    c.new_leaf(SERVER, &signed_by_new)?;
    eventually(|| {
        let failures = node.handshakes().1.len();
        throughout(1, || Ok(()))?;
        ensure!(
            node.handshakes().1.len() == failures,
            "handshakes still fail"
        );
        Ok(())
    })?;
    plugin::run(&c, "rotate-ca otel -n observability --abort")?.fails("aborted already")?;
    c.ask(OTEL, "advanceCaRotation")?;
    stage(&c, OTEL, "Stable")?;
    c.when(BUNDLE, |it| {
        it.bundle()
            .is_ok_and(|it| it.issuer_of(&signed_by_new).is_none())
    })?;
    c.finish()
}
