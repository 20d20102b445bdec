//! Consumers that mount nothing, under the default chart.

use e2e::kubelet::{Kubelet, set_running, workload};
use e2e::process::free_port;
use e2e::server::{Program, Server};
use e2e::traffic::Loaded;
use e2e::{Cluster, Result, ensure, eventually, grid, json, plugin, throughout, until};

use crate::ca_rotation::{is_held, retired};
use crate::cases::side_by_side;
use crate::stack::stay;
use crate::{prometheus, webhooks};

type Steps = fn(&Cluster) -> Result<()>;

#[test]
fn a_stage_waits_for_each_and_what_they_use_is_kept() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    let cases: [(_, Steps); 4] = [
        ("a pasted caBundle", webhooks::pasted),
        ("Prometheus", prometheus::scrapes_through_a_rotation),
        ("a Service", pods_that_read_the_secret),
        ("a workload", a_program_that_keeps_what_it_read),
    ];
    side_by_side(&cases, |_, steps| steps(&c))?;
    c.finish()
}

fn pods_that_read_the_secret(c: &Cluster) -> Result<()> {
    let (object, secret, service) = (
        "TelemetryTLS db/db",
        "Secret db/db-server-tls",
        "Service db/rw",
    );
    let loaded = || {
        let secret = c.get(secret)?;
        anyhow::Ok(Loaded {
            pair: secret.pair()?,
            trust: secret.bundle()?,
            crl: String::new(),
        })
    };
    c.namespace("db", &[])?;
    // The pod is there before anyone follows it.
    let pod = json!({"metadata": {"labels": {"cluster": "db"}}, "spec": {"containers": [{"name": "app", "image": "none"}]}});
    let pod = c.create("Pod db/db-1", pod)?;
    let consumer =
        json!({"service": {"name": "rw", "port": 5432, "protocol": "postgres"}, "entry": "server"});
    let certificates = json!([{"name": "server", "dnsNames": ["rw.db.svc"]}]);
    c.apply(object, json!({"spec": {"certificates": certificates, "minOverlap": "1s", "rollout": {"consumers": [consumer]}}}))?;
    ensure!(
        c.reads(object, "WorkloadsCurrent", "AwaitingConsumers")?
            .contains("Service db/rw is missing")
    );
    let port = free_port()?;
    let server = Server::start(Program::Postgres, port, &loaded()?)?;
    set_running(c, &pod, Some(server.address.ip()))?;
    c.apply(service, json!({"spec": {"selector": {"cluster": "db"}, "ports": [{"port": 5432, "targetPort": port}]}}))?;
    let pod = c
        .when(object, |it| it["status"]["verification"]["verified"] == 1)
        .and(c.get(&pod.id()))?;

    let old = loaded()?.trust;
    c.ask(object, "caRotationRequiredAt")?;
    for (stage, reason) in [
        ("Trusting", "TrustingOldBundle"),
        ("Reissuing", "ServingOldCertificate"),
    ] {
        is_held(c, object, stage, service)?;
        ensure!(
            c.reads(object, "WorkloadsCurrent", reason)?
                .contains("Its pod db-1")
        );
        server.reload(&loaded()?)?;
    }
    c.when(secret, |it| it.bundle().is_ok_and(|it| !it.includes(&old)))?;
    server.reload(&loaded()?)?;
    retired(c, object, &old)?;
    ensure!(c.get(&pod.id())? == pod, "the pod was written to");

    // Nothing else can tell what it has, so a pod that doesn't answer is waited for.
    drop(server);
    c.ask(object, "certRotationRequiredAt")?;
    ensure!(
        c.reads(object, "WorkloadsCurrent", "AwaitingConsumers")?
            .contains("answers no handshake")
    );

    plugin::run(c, "scan -n db")?.prints(0, &["Service rw"])?;
    c.delete(object)?;
    c.when(secret, |it| it.annotation("gridtls.dev/usedBy") == service)?;
    stay(c, 2, &[secret, "Secret db/db-ca"])?;
    c.delete(service)?;
    c.gone(secret)
}

fn a_program_that_keeps_what_it_read(c: &Cluster) -> Result<()> {
    let (object, deployment) = ("TelemetryTLS queue/queue", "Deployment keda/operator");
    c.namespace("queue", &[])?;
    c.namespace("keda", &[])?;
    let node = Kubelet::start_in(c, "keda");
    let consumer =
        json!({"workload": {"kind": "Deployment", "name": "operator", "namespace": "keda"}});
    let rollout = json!({"consumers": [consumer]});
    c.apply(object, json!({"spec": {"certificates": [{"name": "client"}], "minOverlap": "1s", "rollout": rollout}}))?;
    ensure!(
        c.reads(object, "WorkloadsCurrent", "AwaitingConsumers")?
            .contains("has not opted in")
    );
    c.namespace("keda", &["queue"])?;
    let old = c
        .when("ConfigMap keda/queue.queue-ca-bundle", |_| true)?
        .bundle()?;
    throughout(1, || Ok(()))?;
    c.apply(deployment, workload("operator", 1, ""))?;
    until("it runs", || Ok(node.starts("operator") == 1))?;
    c.when(object, |it| {
        it.condition("WorkloadsCurrent")
            .text("/message")
            .contains("has not agreed")
    })?;
    c.patch(
        deployment,
        json!({"metadata": {"annotations": {"gridtls.dev/rollout": "Reload"}}}),
    )?;
    c.reads(object, "WorkloadsCurrent", "WorkloadsCurrent")?;

    node.set_broken("operator", true);
    c.ask(object, "caRotationRequiredAt")?;
    is_held(c, object, "Trusting", deployment)?;
    node.set_broken("operator", false);
    retired(c, object, &old)?;
    ensure!(
        node.starts("operator") == 4,
        "it was started {} times",
        node.starts("operator")
    );

    // Two objects that both name it agree on its hash, so neither evicts what the other has restarted.
    let second = "TelemetryTLS keda/second";
    let spec = json!({"certificates": [{"name": "a"}], "rollout": rollout});
    c.apply(second, json!({"spec": spec}))?;
    c.ready(second)?;
    node.set_broken("operator", true);
    for id in [object, second] {
        c.ask(id, "certRotationRequiredAt")?;
    }
    eventually(|| {
        let [first, second] = [object, second].map(|id| c.get(id));
        let hashes = [first?, second?].map(|it| {
            it.text("/status/workloads/rollouts/0/started/hash")
                .to_owned()
        });
        ensure!(
            !hashes[0].is_empty() && hashes[0] == hashes[1],
            "{hashes:?}"
        );
        Ok(())
    })?;
    node.set_broken("operator", false);
    c.delete(second)?;

    c.delete(object)?;
    c.when("Secret queue/queue-client-tls", |it| {
        it.annotation("gridtls.dev/usedBy") == deployment
    })?;
    c.delete(deployment)?;
    c.gone("Secret queue/queue-ca")
}
