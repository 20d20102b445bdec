//! What a handshake showed of a pod is kept, and is not taken for more than it is.

use std::sync::Mutex;

use e2e::kubelet::{set_running, workload};
use e2e::process::free_port;
use e2e::release::ROTATION;
use e2e::server::Server;
use e2e::traffic::Loaded;
use e2e::{Cluster, Context, Release, Result, ensure, grid, json, lock, throughout, until};

use crate::ca_rotation::stage;
use crate::cases::side_by_side;
use crate::own_ca::make_ca;
use crate::verification::{NEVER, Shop, WEB, reload};

type Steps = fn(&Cluster, &Mutex<Release<'_>>) -> Result<()>;

#[test]
fn what_was_seen_of_a_pod_is_kept_and_no_more_is_claimed() -> Result<()> {
    let c = Cluster::start()?;
    let site = Mutex::new(grid::controllers(&c, json!({}))?);
    let cases: [(_, Steps); 3] = [
        ("renewed", a_leaf_is_known_after_any_number_of_renewals),
        ("paused", a_restart_of_ours_forgets_no_server),
        ("two-keys", both_leaves_on_one_port_are_verified),
    ];
    side_by_side(&cases, |_, steps| steps(&c, &site))?;
    c.finish()
}

fn a_leaf_is_known_after_any_number_of_renewals(
    c: &Cluster,
    site: &Mutex<Release<'_>>,
) -> Result<()> {
    c.namespace("renewed", &[])?;
    let [root, _] = make_ca(c, "root", "ed25519", None, "")?;
    let [ca, key] = make_ca(c, "issuing", "ed25519", Some("root"), "")?;
    let data = json!({"tls.crt": ca, "tls.key": key, "ca.crt": root});
    c.put("Secret renewed/company", data)?;
    let mut spec = reload("2h");
    spec["issuer"] = json!({"builtIn": {"caSecretRef": {"name": "company"}}});
    spec["certValidity"] = "80s".into();
    let shop = Shop::start(c, "renewed", WEB, NEVER, spec)?;
    let first = c.get(&shop.secret())?.leaf()?;
    c.patch(&shop.id, json!({"spec": {"certValidity": "100h"}}))?;
    for _ in 0..10 {
        shop.renew()?;
        let leaf = c.get(&shop.secret())?.leaf()?;
        c.when(&shop.id, |it| {
            let on_record = it["status"]["workloads"]["material"].to_string();
            on_record.contains(leaf.fingerprint())
        })?;
    }
    let latest = c.get(&shop.secret())?.leaf()?;
    until("it names the first leaf and the last", || {
        let message = shop.reads("ServingOldCertificate")?;
        Ok(message.contains(&first.serial()) && message.contains(&latest.serial()))
    })?;
    let series = r#"gridtls_served_certificate_expiry_timestamp_seconds{kind="TelemetryTLS",namespace="renewed""#;
    until("its expiry is exported", || {
        Ok(lock(site).metric(ROTATION, series)? == first.not_after().as_second() as f64)
    })?;
    c.told(&shop.id, "RestartingStalePod")?;
    shop.verified().map(drop)
}

fn a_restart_of_ours_forgets_no_server(c: &Cluster, site: &Mutex<Release<'_>>) -> Result<()> {
    let shop = Shop::start(c, "paused", WEB, NEVER, reload("2s"))?;
    shop.verified()?;
    shop.node.set_paused("web", true);
    let client = shop.node.running().pop().context("no pod")?;
    until("it is paused", || {
        Ok(shop
            .node
            .servers()
            .iter()
            .all(|it| it.call(&client).is_err()))
    })?;
    lock(site).crash(ROTATION)?;
    c.when(&shop.id, |it| it["status"]["verification"]["verified"] == 0)?;
    let old = shop.rotate()?;
    stage(c, &shop.id, "Trusting")?;
    throughout(20, || {
        let rotation = &c.get(&shop.id)?["status"]["caRotation"];
        ensure!(rotation["stage"] == "Trusting", "{rotation}");
        Ok(())
    })?;
    shop.node.set_paused("web", false);
    shop.finish(&old)
}

fn both_leaves_on_one_port_are_verified(c: &Cluster, _: &Mutex<Release<'_>>) -> Result<()> {
    let id = "TelemetryTLS two-keys/web";
    c.namespace("two-keys", &[])?;
    let owner = json!({"spec": {"sharedWith": {"namespaceSelector": {}}}});
    c.apply("TelemetryTLS two-keys/ca", owner)?;
    let port = free_port()?;
    let entry = |name, key| json!({"name": name, "secretName": name, "keyAlgorithm": key, "service": {"name": "web", "port": port}});
    // The RSA leaf is the later one, so the other could pass for its predecessor.
    let certificates = [entry("ec", "P256"), entry("rsa", "RSA2048")];
    let issuer = json!({"shared": {"namespace": "two-keys", "name": "ca"}});
    c.apply(
        id,
        json!({"spec": {"issuer": issuer, "certificates": certificates}}),
    )?;
    c.ready(id)?;
    let service = json!({"selector": {"app": "web"}, "ports": [{"port": port}]});
    c.apply("Service two-keys/web", json!({"spec": service}))?;

    let load = |name| {
        let secret = c.get(&format!("Secret two-keys/{name}"))?;
        anyhow::Ok(Loaded {
            pair: secret.pair()?,
            trust: secret.bundle()?,
            crl: String::new(),
        })
    };
    let server = Server::start_nginx_with_two(port, &load("ec")?, &load("rsa")?)?;
    throughout(1, || Ok(()))?;
    let mut pod = workload("web", 1, "ec")["spec"]["template"].take();
    pod["metadata"]["annotations"] = json!({"gridtls.dev/rollout": "Reload"});
    pod["spec"]["volumes"] =
        json!([pod["spec"]["volumes"][0], {"name": "rsa", "secret": {"secretName": "rsa"}}]);
    let pod = c.apply("Pod two-keys/web", pod)?;
    set_running(c, &pod, Some(server.address.ip()))?;
    c.when(id, |it| {
        it["status"]["verification"]["verified"] == 1 && it.is("WorkloadsCurrent")
    })?;

    // Each is really looked at.
    let old = load("rsa")?.pair.leaf().serial();
    c.delete("Secret two-keys/rsa")?;
    let message = c.reads(id, "WorkloadsCurrent", "ServingOldCertificate")?;
    ensure!(message.contains(&old), "{message}");
    Ok(())
}
