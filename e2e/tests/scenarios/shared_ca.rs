//! Who gets which names from a shared CA, and moving onto it and off it.

use e2e::api::Api;
use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, Value, grid, json, until};
use jiff::{SignedDuration, Timestamp};

use crate::ca_rotation::{no_failure, retired};
use crate::verification::together;
use crate::windows::window_after;

fn shared(owner: &str) -> Value {
    json!({"shared": {"namespace": "default", "name": owner}})
}

#[test]
fn a_shared_ca_gives_a_namespace_only_its_own_names_and_only_while_it_is_offered() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    together(
        &c,
        &[names_and_offers, moving_on_and_off, waiting_for_windows],
    )?;
    c.finish()
}

fn names_and_offers(api: &Api) -> Result<()> {
    let (owner, user, secret) = (
        "TelemetryTLS default/pki",
        "TelemetryTLS team/app",
        "Secret team/app-web-tls",
    );
    let select = |value: Value| {
        api.patch(
            "Namespace team",
            json!({"metadata": {"labels": {"pki": value}}}),
        )
    };
    let offer = |grants: Value| {
        let selector = json!({"matchExpressions": [{"key": "pki", "operator": "Exists"}]});
        api.apply(owner, json!({"spec": {"sharedWith": {"namespaceSelector": selector, "allowedNames": grants}, "minOverlap": "0s"}}))
    };
    let ask = |mut entry: Value| {
        entry["name"] = "web".into();
        entry["service"] = json!({"name": "web", "port": 443});
        api.apply(
            user,
            json!({"spec": {"issuer": shared("pki"), "certificates": [entry]}}),
        )
    };
    api.namespace("team", &[])?;
    ask(json!({}))?;
    api.reads(user, "Ready", "CaNotOffered")?;
    offer(json!([{"namespace": "other", "names": ["web", "admin", "10.0.0.1"]}]))?;
    api.ready(owner)?;
    assert!(!api.exists(secret)?);
    select("yes".into())?;
    api.ready(user)?;

    let first = api.get(secret)?;
    let leaf = first.leaf()?;
    assert_eq!(
        leaf.dns_names(),
        ["web.team.svc", "web.team.svc.cluster.local"]
    );
    assert_eq!(leaf.uris(), ["spiffe://cluster.local/ns/team/web"]);
    assert_eq!(
        (
            leaf.common_name(),
            api.get("Secret team/app-ca")?.data("tls.key")
        ),
        (None, String::new())
    );
    for (field, value) in [
        ("dnsNames", json!(["web"])),
        ("dnsNames", json!(["web.other.svc"])),
        ("ipAddresses", json!(["10.0.0.1"])),
        ("uris", json!(["spiffe://cluster.local/ns/other/web"])),
        ("organizations", json!(["admin"])),
        ("commonName", json!("admin")),
    ] {
        ask(json!({field: value}))?;
        let message = api.reads(user, "Issued", "NameNotAllowed")?;
        assert!(
            message.contains(value[0].as_str().unwrap_or("admin")),
            "{message}"
        );
    }
    assert_eq!(api.get(secret)?.version(), first.version());
    offer(json!([{"namespace": "team", "names": ["admin"]}]))?;
    assert_eq!(
        api.new_leaf(secret, &leaf)?.common_name().as_deref(),
        Some("admin")
    );
    api.ready(user)?;

    // With the offer gone nothing is issued or deleted, and the owner no longer waits for that object.
    let working = api.get(secret)?;
    select(Value::Null)?;
    assert!(
        api.reads(user, "Issued", "CaNotOffered")?
            .contains("are not renewed")
    );
    api.ask(user, "certRotationRequiredAt")?;
    api.ask(owner, "caRotationRequiredAt")?;
    api.told(owner, "CaRotationFinished")?;
    api.delete(owner)?;
    api.gone("Secret default/pki-ca")?;
    assert_eq!(api.get(secret)?.version(), working.version());
    api.reads(user, "CertificatesValid", "CertificatesValid")
        .map(drop)
}

fn moving_on_and_off(api: &Api) -> Result<()> {
    let (id, secret) = ("TelemetryTLS shop/shop", "Secret shop/shop-web-tls");
    api.apply(
        "TelemetryTLS default/all",
        json!({"spec": {"sharedWith": {"namespaceSelector": {}}}}),
    )?;
    api.namespace("shop", &[])?;
    let certificates =
        json!([{"name": "web", "service": {"name": "web", "port": 443}}, {"name": "client"}]);
    let apply = |issuer: Value| {
        let rollout = json!({"maxConcurrent": 2});
        api.apply(id, json!({"spec": {"issuer": issuer, "certificates": certificates, "minOverlap": "0s", "rollout": rollout}}))
    };
    apply(json!({}))?;
    let node = Kubelet::start_in(api, "shop");
    node.load();
    for app in ["web", "client"] {
        api.apply(
            &format!("Deployment shop/{app}"),
            workload(app, 1, &format!("shop-{app}-tls")),
        )?;
    }
    e2e::eventually(|| no_failure(&node))?;
    for issuer in [shared("all"), json!({})] {
        let old = api.get(secret)?.bundle()?;
        apply(issuer)?;
        retired(api, id, &old)?;
        api.ready(id)?;
    }
    assert_eq!(api.get(secret)?.leaf()?.dns_names().len(), 4);
    for reason in ["IssuedEarly", "CaLost", "CaRotationForced"] {
        assert_eq!(api.events(id, reason)?, [""; 0]);
    }
    no_failure(&node)
}

/// `waitingSince` starts the hour after which `Degraded` tells people to advance the stage by force.
fn waiting_for_windows(api: &Api) -> Result<()> {
    let (owner, user) = ("TelemetryTLS default/nightly", "TelemetryTLS bank/bank");
    api.apply(
        owner,
        json!({"spec": {"sharedWith": {"namespaceSelector": {}}, "minOverlap": "0s"}}),
    )?;
    api.namespace("bank", &[])?;
    let (closed, _) = window_after(Timestamp::now() + SignedDuration::from_hours(5))?;
    let spec = json!({"issuer": shared("nightly"), "certificates": [{"name": "a"}], "rollout": {"windows": closed}});
    api.apply(user, json!({"spec": spec}))?;
    api.ready(user)?;
    let node = Kubelet::start_in(api, "bank");
    api.apply("Deployment bank/app", workload("app", 1, "bank-a-tls"))?;
    until("it runs", || Ok(node.starts("app") == 1))?;

    let waits = |is_counted: bool| {
        api.when(owner, |it| {
            let cause = it.text("/status/caRotation/waitingFor");
            cause == "TelemetryTLS bank/bank (Deployment bank/app)"
                && it["status"]["caRotation"]["waitingSince"].is_string() == is_counted
        })
    };
    api.ask(owner, "caRotationRequiredAt")?;
    api.reads(user, "WorkloadsCurrent", "AwaitingWindow")?;
    waits(false)?;
    // No window would restart a paused Deployment.
    api.patch("Deployment bank/app", json!({"spec": {"paused": true}}))?;
    waits(true)?;
    api.patch("Deployment bank/app", json!({"spec": {"paused": false}}))?;
    waits(false).map(drop)
}
