//! Who gets which names from a shared CA, and how its users move and rotate together.

use e2e::api::Api;
use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::kubelet::{Kubelet, workload};
use e2e::plugin::run;
use e2e::{Cluster, Result, Value, grid, json, until};
use jiff::{SignedDuration, Timestamp};

use crate::ca_rotation::{no_failure, retired};
use crate::moving_in::make_secrets;
use crate::verification::together;
use crate::windows::window_after;

fn shared(owner: &str) -> Value {
    json!({"shared": {"namespace": "default", "name": owner}})
}

#[test]
fn a_shared_ca_gives_a_namespace_only_its_own_names_and_only_while_it_is_offered() -> Result<()> {
    let c = Cluster::start()?;
    let _cert_manager = CertManager::start(&c, "")?;
    let _site = grid::controllers(&c, json!({}))?;
    together(
        &c,
        &[
            names_and_offers,
            refused_names_before_a_hand_over,
            moving_on_together,
            waiting_for_windows,
        ],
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

    // With the offer gone nothing is issued or deleted, and the owner doesn't wait for an object that has no pods.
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

fn refused_names_before_a_hand_over(api: &Api) -> Result<()> {
    let id = "TelemetryTLS greedy/app";
    api.apply(
        "TelemetryTLS default/strict",
        json!({"spec": {"sharedWith": {"namespaceSelector": {}}}}),
    )?;
    api.ready("TelemetryTLS default/strict")?;
    make_secrets(api, "greedy")?;
    let names: Vec<_> = (0..10)
        .map(|number| format!("n{number}.example.com"))
        .collect();
    let certificates = json!([
        {"name": "web", "secretName": "web", "dnsNames": names[..7]},
        {"name": "client", "secretName": "client", "dnsNames": names[7..]},
    ]);
    api.apply(
        id,
        json!({"spec": {"issuer": shared("strict"), "certificates": certificates}}),
    )?;
    let message = api.reads(id, "Issued", "SecretForeign")?;
    assert!(names.iter().all(|it| message.contains(it)), "{message}");
    Ok(())
}

/// A server and its client, in two namespaces, go from one ClusterIssuer to a shared CA.
fn moving_on_together(api: &Api) -> Result<()> {
    let (server, client) = ("TelemetryTLS front/app", "TelemetryTLS back/app");
    api.apply(
        "TelemetryTLS default/all",
        json!({"spec": {"sharedWith": {"namespaceSelector": {}}}}),
    )?;
    let old = ca_issuer(api, "ClusterIssuer corporate")?
        .certificate()
        .clone()
        .into();
    let node = Kubelet::start_for(api, 0, &[("front-web", None), ("back-client", None)]);
    for (namespace, app, usage) in [
        ("front", "web", "server auth"),
        ("back", "client", "client auth"),
    ] {
        api.namespace(namespace, &[])?;
        let names = [format!("{app}.{namespace}.svc")];
        let issuer = json!({"kind": "ClusterIssuer", "name": "corporate"});
        let spec = json!({"secretName": app, "dnsNames": names, "usages": ["digital signature", usage], "issuerRef": issuer});
        api.apply(
            &format!("Certificate {namespace}/{app}"),
            json!({"spec": spec}),
        )?;
        // Otherwise the object might write that Secret before cert-manager does.
        api.when(&format!("Secret {namespace}/{app}"), |it| it.pair().is_ok())?;
        api.apply(
            &format!("Deployment {namespace}/{app}"),
            workload(&format!("{namespace}-{app}"), 1, app),
        )?;
        let mut entry = json!({"name": app, "secretName": app});
        if app == "web" {
            entry["service"] = json!({"name": app, "port": 443});
        }
        let spec = json!({"issuer": shared("all"), "certificates": [entry], "minOverlap": "0s"});
        api.apply(
            &format!("TelemetryTLS {namespace}/app"),
            json!({"spec": spec}),
        )?;
    }
    node.load();
    e2e::eventually(|| no_failure(&node))?;
    let hand_over = |namespace: &str, app: &str| {
        api.kubectl(&format!(
            "delete certificate --cascade=orphan -n {namespace} {app}"
        ))?;
        api.kubectl(&format!(
            "annotate secret -n {namespace} {app} gridtls.dev/adopt=app"
        ))
    };
    let leaf = api.get("Secret front/web")?.leaf()?;
    let waits_for = |late: &str| {
        api.when(server, |it| {
            it.text("/status/caRotation/waitingFor") == late
        })?;
        assert_eq!(api.get("Secret front/web")?.leaf()?, leaf);
        anyhow::Ok(())
    };

    hand_over("front", "web")?;
    waits_for("Secret back/client, which still comes from the old issuer")?;
    api.patch("Deployment back/client", json!({"spec": {"paused": true}}))?;
    hand_over("back", "client")?;
    waits_for("TelemetryTLS back/app (Deployment back/client)")?;
    api.patch("Deployment back/client", json!({"spec": {"paused": false}}))?;
    for id in [server, client] {
        retired(api, id, &old)?;
        api.ready(id)?;
        for reason in ["IssuedEarly", "CaLost", "CaRotationForced"] {
            assert_eq!(api.events(id, reason)?, [""; 0]);
        }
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
    let rotation = &api.get(user)?["status"]["caRotation"];
    assert_eq!(
        (&rotation["stage"], &rotation["owner"]),
        (&json!("Trusting"), &json!(owner))
    );
    let users = [
        "Users of its CA: 1",
        "TelemetryTLS bank/bank: waits for Deployment bank/app",
    ];
    run(api, "status nightly -n default")?.prints(0, &users)?;
    run(api, "rotate-ca bank -n bank --advance --yes")?.fails(owner)?;

    // No window would restart a paused Deployment.
    api.patch("Deployment bank/app", json!({"spec": {"paused": true}}))?;
    waits(true)?;
    api.patch("Deployment bank/app", json!({"spec": {"paused": false}}))?;
    waits(false).map(drop)
}
