//! `bundle.targets`, an object that is a bundle alone, and an endpoint whose port comes from its Service.

use std::process::Command;

use e2e::api::Api;
use e2e::cluster::test_ca;
use e2e::kubelet::{Kubelet, serving, workload_trusting};
use e2e::process::output;
use e2e::server::Program;
use e2e::{Object, Result, eventually, java, json, until};
use pki::Bundle;

use crate::ca_rotation::{is_held, retired};
use crate::traefik::state;

fn cas(target: &Object, key: &str) -> Bundle {
    Bundle::from_pem(target.data(key)).unwrap_or_default()
}

pub fn a_target_is_taken_only_when_nothing_is_lost(api: &Api) -> Result<()> {
    let (id, theirs) = ("TelemetryTLS roots/all", "ConfigMap roots-user/trust");
    api.namespace("roots", &[])?;
    api.namespace("roots-user", &["roots"])?;
    let [partner, other] =
        [test_ca()?, test_ca()?].map(|it| Bundle::from(it.certificate().clone()));
    api.apply(
        "ConfigMap roots/partner",
        json!({"data": {"ca.crt": partner.to_pem()}}),
    )?;
    api.apply(
        theirs,
        json!({"data": {"root.pem": other.to_pem(), "settings": "a"}}),
    )?;
    let spec = |key: &str| {
        let targets =
            json!([{"configMap": {"name": "trust", "key": key}}, {"secret": {"name": "trust"}}]);
        json!({"spec": {"bundle": {"additionalCAs": [{"configMapRef": {"name": "partner"}}], "targets": targets, "pkcs12": {}}}})
    };
    api.apply(id, spec("root.pem"))?;
    let is_blocked = |cause: &str| {
        until(cause, || {
            Ok(api
                .reads(id, "BundlePublished", "TargetForeign")?
                .contains(cause))
        })
    };
    is_blocked("gridtls.dev/adopt=all")?;
    api.kubectl("annotate configmap -n roots-user trust gridtls.dev/adopt=all")?;
    is_blocked("which the bundle lacks")?;
    api.apply(
        "ConfigMap roots/partner",
        json!({"data": {"ca.crt": partner.union(&other).to_pem()}}),
    )?;
    is_blocked("Its key settings")?;
    assert_eq!(cas(&api.get(theirs)?, "root.pem"), other);
    api.patch(theirs, json!({"data": {"settings": null}}))?;
    api.ready(id)?;
    // It has no CA of its own.
    for (target, key) in [
        (theirs, "root.pem"),
        ("ConfigMap roots/trust", "root.pem"),
        ("Secret roots-user/trust", "ca.crt"),
    ] {
        assert_eq!(
            cas(&api.get(target)?, key),
            partner.union(&other),
            "{target}"
        );
    }
    java_needs_no_password(&api.get("ConfigMap roots/all-ca-bundle")?)?;

    // A key that the spec no longer names stays current, and a renamed object needs no annotation.
    api.apply(
        "ConfigMap roots/partner",
        json!({"data": {"ca.crt": partner.to_pem()}}),
    )?;
    api.apply(id, spec("new.pem"))?;
    api.when(theirs, |it| {
        cas(it, "root.pem") == partner && cas(it, "new.pem") == partner
    })?;
    api.apply(
        "Deployment roots-user/app",
        workload_trusting("none", "any", "trust", "new.pem"),
    )?;
    api.apply("TelemetryTLS roots/renamed", spec("new.pem"))?;
    api.reads(
        "TelemetryTLS roots/renamed",
        "BundlePublished",
        "TargetForeign",
    )?;
    let uid = api.get(theirs)?["metadata"]["uid"].clone();
    api.delete(id)?;
    api.ready("TelemetryTLS roots/renamed")?;
    assert_eq!(api.get(theirs)?["metadata"]["uid"], uid);
    api.delete("TelemetryTLS roots/renamed")?;
    api.gone("Secret roots-user/trust")?;
    api.when(theirs, |it| {
        it.annotation("gridtls.dev/usedBy") == "Deployment roots-user/app"
    })
    .map(drop)
}

/// As over `cacerts`, the JVM is told of no password.
fn java_needs_no_password(bundle: &Object) -> Result<()> {
    if !java::is_installed("a truststore with no password")? {
        return Ok(());
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bundle.bytes("truststore.p12"))?;
    let store = format!("-Djavax.net.ssl.trustStore={}", file.path().display());
    let count = output(
        Command::new("java")
            .arg(store)
            .arg(e2e::root().join("e2e/java/Trusted.java")),
    )?;
    assert_eq!(count.trim(), "2");
    Ok(())
}

/// The client mounts one key of a target, which another object writes with the first one's bundle as its source.
pub fn a_rotation_waits_for_the_clients_of_a_target(api: &Api) -> Result<()> {
    let (id, client) = ("TelemetryTLS ports/web", "Deployment ports/client");
    api.namespace("ports", &[])?;
    let entries = |port| json!([{"name": "web", "secretName": "web", "service": {"name": "web", "port": port}}]);
    api.apply(
        id,
        json!({"spec": {"certificates": entries(json!(null)), "minOverlap": "0s"}}),
    )?;
    assert!(
        api.reads(id, "ResolvedRefs", "RefNotFound")?
            .contains("Service ports/web")
    );
    let bundle = json!({"additionalCAs": [{"configMapRef": {"name": "web-ca-bundle"}}], "targets": [{"configMap": {"name": "trust", "key": "root.pem"}}]});
    api.apply(
        "TelemetryTLS ports/trust",
        json!({"spec": {"bundle": bundle}}),
    )?;
    let node = Kubelet::start_in(api, "ports");
    serving(api, ("ports", "web"), "web", Program::Rustls, None)?;
    let has_endpoint = |port| {
        api.when("ConfigMap ports/web-ca-bundle", |it| {
            it.data("web.endpoint") == format!("web.ports.svc:{port}")
        })
    };
    has_endpoint(443)?;
    api.when(id, |it| {
        it.is("Ready") && state(it, "Deployment ports/web") == "Verified"
    })?;
    let ports = json!([{"name": "metrics", "port": 9090}, {"name": "grpc", "port": 4317, "targetPort": "tls"}]);
    api.patch("Service ports/web", json!({"spec": {"ports": ports}}))?;
    assert!(
        api.reads(id, "ResolvedRefs", "RefNotFound")?
            .contains("exactly one")
    );
    has_endpoint(443)?;
    api.patch(
        id,
        json!({"spec": {"certificates": entries(json!("grpc"))}}),
    )?;
    has_endpoint(4317)?;
    api.when(id, |it| {
        it.is("Ready") && state(it, "Deployment ports/web") == "Verified"
    })?;

    // Its own Secret is not gridtls's, so only the target ties it to the rotation.
    api.put("Secret ports/static", json!({"other": "x"}))?;
    api.apply(
        client,
        workload_trusting("client", "static", "trust", "root.pem"),
    )?;
    until("it runs", || Ok(node.starts("client") == 1))?;
    api.patch(client, json!({"spec": {"paused": true}}))?;
    let old = api.get("Secret ports/web")?.bundle()?;
    api.ask(id, "caRotationRequiredAt")?;
    let late = eventually(|| {
        let late = api
            .get(id)?
            .text("/status/caRotation/waitingFor")
            .to_owned();
        e2e::ensure!(
            late.starts_with("TelemetryTLS ports/trust") && late.contains(client),
            "{late}"
        );
        Ok(late)
    })?;
    is_held(api, id, "Trusting", &late)?;
    api.patch(client, json!({"spec": {"paused": false}}))?;
    let new = retired(api, id, &old)?;
    api.when("ConfigMap ports/trust", |it| cas(it, "root.pem") == new)?;
    assert!(node.starts("client") > 1);
    Ok(())
}
