//! The programs in `examples/`, each through a renewal and a CA rotation under load.

use e2e::api::Api;
use e2e::kubelet::Kubelet;
use e2e::server::Program;
use e2e::{Cluster, Result, ensure, grid, java, json, throughout, until};
use pki::KeyAlgorithm;

use crate::ca_rotation::{no_failure, retired, stage};
use crate::etcd_example::etcd_keeps_its_quorum;
use crate::verification::together;

#[test]
fn real_programs_fail_no_connection_in_a_renewal_and_a_ca_rotation() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    together(
        &c,
        &[
            etcd_keeps_its_quorum,
            java_on_keystores,
            postgres_by_certificate,
            nginx_on_rsa,
            two_namespaces_on_a_shared_ca,
        ],
    )?;
    c.finish()
}

/// Applies an example, and returns once its two apps talk to each other.
fn start(
    api: &Api,
    example: &str,
    port: u16,
    apps: [(&str, Option<Program>); 2],
) -> Result<Kubelet> {
    api.kubectl(&format!("apply -f examples/{example}.yaml"))?;
    let node = Kubelet::start_for(api, port, &apps);
    node.load();
    Ok(node)
}

fn talking(node: &Kubelet) -> Result<()> {
    let (before, _) = node.handshakes();
    until("they talk", || Ok(node.handshakes().0 > before + 20))?;
    no_failure(node)
}

/// Waits until the server is seen to run what its Secret holds, and every other pod is current too.
fn verified(api: &Api, id: &str) -> Result<()> {
    api.when(id, |it| {
        it["status"]["verification"]["verified"] == 1 && it.is("WorkloadsCurrent")
    })
    .map(drop)
}

fn renew(api: &Api, id: &str, secret: &str, node: &Kubelet) -> Result<()> {
    talking(node)?;
    let old = api.get(secret)?.leaf()?;
    api.ask(id, "certRotationRequiredAt")?;
    let new = api.new_leaf(secret, &old)?;
    until("no pod has the old leaf", || {
        let running = node.running();
        Ok(running.iter().any(|it| *it.pair.leaf() == new)
            && running.iter().all(|it| *it.pair.leaf() != old))
    })
}

fn renew_and_rotate(api: &Api, id: &str, secret: &str, node: &Kubelet) -> Result<()> {
    api.patch(id, json!({"spec": {"minOverlap": "0s"}}))?;
    renew(api, id, secret, node)?;
    let old = api.get(secret)?.bundle()?;
    api.ask(id, "caRotationRequiredAt")?;
    retired(api, id, &old)?;
    verified(api, id)?;
    ensure!(api.events(id, "CaRotationForced")?.is_empty());
    talking(node)
}

fn java_on_keystores(api: &Api) -> Result<()> {
    if !java::is_installed("the Java example")? {
        return Ok(());
    }
    let id = "TelemetryTLS billing/billing";
    let node = start(
        api,
        "java",
        8443,
        [
            ("billing", Some(Program::Java)),
            ("billing-client", Some(Program::JavaClient)),
        ],
    )?;
    api.reads(id, "Ready", "RefNotFound")?;
    api.put("Secret billing/keystore", json!({"password": "first"}))?;
    renew_and_rotate(api, id, "Secret billing/billing-server-tls", &node)?;

    let starts = || [node.starts("billing"), node.starts("billing-client")];
    let expected = starts().map(|count| count + 1);
    api.put("Secret billing/keystore", json!({"password": "second"}))?;
    until(
        "a new password has rolled both",
        || Ok(starts() == expected),
    )?;
    talking(&node)
}

fn postgres_by_certificate(api: &Api) -> Result<()> {
    let id = "TelemetryTLS orders/db";
    let node = start(
        api,
        "postgres",
        5432,
        [("postgres", Some(Program::PostgresLogin)), ("orders", None)],
    )?;
    renew_and_rotate(api, id, "Secret orders/db-server-tls", &node)?;
    // The control: it is the common name that logs in.
    api.kubectl(r#"patch telemetrytls -n orders db --type=json -p [{"op":"remove","path":"/spec/certificates/1/commonName"}]"#)?;
    until("the login fails", || Ok(!node.handshakes().1.is_empty()))?;
    api.when(id, |it| it.is("WorkloadsCurrent")).map(drop)
}

fn nginx_on_rsa(api: &Api) -> Result<()> {
    let secret = "Secret www/www-server-tls";
    let node = start(
        api,
        "nginx-rsa",
        8443,
        [("nginx", Some(Program::Nginx)), ("visitor", None)],
    )?;
    renew_and_rotate(api, "TelemetryTLS www/www", secret, &node)?;
    assert_eq!(
        api.get(secret)?.leaf()?.key_algorithm(),
        Some(KeyAlgorithm::RSA2048)
    );
    Ok(())
}

fn two_namespaces_on_a_shared_ca(api: &Api) -> Result<()> {
    let (owner, server, client) = (
        "TelemetryTLS pki/internal",
        "TelemetryTLS catalog/catalog",
        "TelemetryTLS storefront/storefront",
    );
    let secret = "Secret catalog/catalog-server-tls";
    let node = start(
        api,
        "shared-ca",
        8443,
        [("catalog", Some(Program::Rustls)), ("storefront", None)],
    )?;
    api.patch(owner, json!({"spec": {"minOverlap": "0s"}}))?;
    renew(api, server, secret, &node)?;

    // The client is slow in each stage.
    let old = api.get(secret)?.bundle()?;
    let held_by_client = |name: &str| {
        let late = "TelemetryTLS storefront/storefront (Deployment storefront/storefront)";
        api.when(owner, |it| it["status"]["caRotation"]["waitingFor"] == late)?;
        throughout(3, || {
            ensure!(api.get(owner)?["status"]["caRotation"]["stage"] == name);
            Ok(())
        })
    };
    node.set_broken("storefront", true);
    api.ask(owner, "caRotationRequiredAt")?;
    held_by_client("Trusting")?;
    api.patch(owner, json!({"spec": {"minOverlap": "1h"}}))?;
    node.set_broken("storefront", false);
    api.when(owner, |it| !it["status"]["caRotation"]["endsAt"].is_null())?;
    node.set_broken("storefront", true);
    api.patch(owner, json!({"spec": {"minOverlap": "0s"}}))?;
    stage(api, owner, "Reissuing")?;
    held_by_client("Reissuing")?;
    node.set_broken("storefront", false);

    retired(api, owner, &old)?;
    for user in [server, client] {
        retired(api, user, &old)?;
    }
    verified(api, server)?;
    talking(&node)
}
