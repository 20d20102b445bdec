//! `make demo`: a hub and a site on this machine, with no cluster, Docker or root.

use clap::Parser;
use e2e::fleet::{self, WORKLOADS_CA};
use e2e::grid::{self, Hub, IDENTITY, NETWORK};
use e2e::kubelet::{Kubelet, serving, workload};
use e2e::server::Program;
use e2e::{Cluster, Release, Result, Value, ensure, json, plugin, until};

const OTEL: &str = "TelemetryTLS observability/otel";
const SERVER: &str = "Secret observability/otel-telemetry-tls";

#[derive(Parser)]
struct Options {
    /// Keep it all running afterwards, to explore with kubectl
    #[arg(long)]
    keep: bool,

    /// Only install Kubernetes, etcd and Helm, and print the folder that has them
    #[arg(long)]
    tools: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.tools {
        println!("{}", e2e::tools::tool("helm")?.with_file_name("").display());
        return Ok(());
    }
    step(
        "Starting two control planes, a hub and a site: etcd, kube-apiserver and kube-controller-manager.",
    );
    let (hub_cluster, site) = (Cluster::start()?, Cluster::start()?);

    step("On the hub: helm install gridtls-signer, with identities that last only 20 seconds.");
    let hub = Hub::install(
        &hub_cluster,
        json!({"identityValidity": "20s", "workloadCertificates": {"enabled": true}, "trustCheckInterval": "1s", "minOverlap": "2s"}),
    )?;
    step("On the site: helm install gridtls. It has no invite yet, and says so.");
    let _controllers = grid::site(&site, "east", &hub.url())?;
    println!("{}", site.reads(NETWORK, "Ready", "RefNotFound")?);
    step("kubectl gridtls invite east on the hub, piped into kubectl apply on the site.");
    let join = plugin::run(&hub_cluster, "invite east -n grid-hub")?.prints(0, &[])?;
    site.apply_yaml("grid-system", &join)?;
    site.ready(NETWORK)?;
    gridtls(&hub_cluster, "sites -n grid-hub")?;

    step("Waiting for the site to renew by itself, with a third of its identity's life left.");
    let first = site.get(IDENTITY)?.leaf()?;
    let second = site.new_leaf(IDENTITY, &first)?;
    for leaf in [&first, &second] {
        println!(
            "key {:.16}  valid until {}",
            leaf.public_key().sha256(),
            leaf.not_after()
        );
    }
    site.when(NETWORK, |network| {
        network.text("/status/identity/sha256") != first.fingerprint()
    })?;
    shown(&site, "status gridnetwork/grid")?;

    let node = Kubelet::start(&site);
    telemetry(&site, &node)?;
    stale_server(&site)?;
    drop(node);
    let _west = across_sites(&hub, &site)?;
    hub_cluster.excuse();
    site.excuse();
    if options.keep {
        step(
            "It is all still running. Press Ctrl-C to end it, and to delete every file that it made.",
        );
        println!(
            "site: export KUBECONFIG={}\nhub:  export KUBECONFIG={}",
            site.kubeconfig.display(),
            hub_cluster.kubeconfig.display()
        );
        let [kubectl, plugin] = [
            e2e::tools::tool("kubectl")?,
            e2e::tools::binary(plugin::PLUGIN)?,
        ]
        .map(|it| it.with_file_name(""));
        println!(
            "both: export PATH={}:{}:$PATH",
            kubectl.display(),
            plugin.display()
        );
        loop {
            std::thread::park();
        }
    }
    step("Done. `make demo KEEP=1` leaves it running for you to explore.");
    Ok(())
}

fn telemetry(site: &Cluster, node: &Kubelet) -> Result<()> {
    step("A TelemetryTLS gives a collector and an exporter in another namespace mutual TLS.");
    site.namespace("observability", &[])?;
    site.namespace("shop", &["observability"])?;
    let certificates = json!([{"name": "telemetry", "service": {"name": "otel-collector", "port": 443}}, {"name": "exporter", "namespace": "shop"}]);
    let object = json!({"spec": {"certificates": certificates, "minOverlap": "2s"}});
    site.apply(OTEL, object.clone())?;
    site.ready(OTEL)?;
    print!(
        "{}\n{}",
        site.kubectl("get telemetrytls -A")?,
        site.kubectl("get secrets,configmaps -A -l app.kubernetes.io/managed-by=gridtls")?
    );

    step(
        "Starting both. There is no node, so the demo stands in for their pods: each loads its Secret once, at its start.",
    );
    serving(
        site,
        ("observability", "otel-collector"),
        "otel-telemetry-tls",
        Program::Rustls,
        None,
    )?;
    site.patch(
        "Deployment observability/otel-collector",
        json!({"spec": {"replicas": 2}}),
    )?;
    site.apply(
        "Deployment shop/exporter",
        workload("exporter", 2, "observability.otel-exporter-tls"),
    )?;
    until("the pods run", || {
        Ok(node.starts("otel-collector") + node.starts("exporter") == 4)
    })?;
    node.load();

    step(
        "Deleting the collector's Secret. It is healed, and the collector is restarted onto the new certificate.",
    );
    let old = site.get(SERVER)?.leaf()?;
    site.delete(SERVER)?;
    site.new_leaf(SERVER, &old)?;
    println!(
        "{}\n{}",
        site.told(OTEL, "Healed")?,
        site.told(OTEL, "Restarting")?
    );
    verified(site, OTEL, 2)?;
    shown(site, "status otel -n observability")?;

    prune(site, node, &object)?;

    verified(site, OTEL, 2)?;
    step("Replacing the CA while the exporters connect in a loop.");
    gridtls(site, "rotate-ca otel -n observability --dry-run")?;
    gridtls(site, "rotate-ca otel -n observability --timeout=10m")?;
    until("no pod trusts the old CA", || {
        let running = node.running();
        Ok(running
            .iter()
            .all(|pod| pod.trust.issuer_of(&old).is_none()))
    })?;
    verified(site, OTEL, 2)?;
    report(node)
}

fn prune(site: &Cluster, node: &Kubelet, object: &Value) -> Result<()> {
    step(
        "A bad merge prunes the TelemetryTLS. What the pods use is kept, with its CA, and status says so.",
    );
    let state = || {
        anyhow::Ok((
            site.get(SERVER)?.pair()?,
            node.starts("otel-collector") + node.starts("exporter"),
        ))
    };
    let before = state()?;
    site.delete(OTEL)?;
    println!("{}", site.told(SERVER, "OrphanInUse")?);
    site.told("Secret shop/observability.otel-exporter-tls", "OrphanInUse")?;
    ensure!(!shown(site, "status -A")?, "it says that all is well");

    step("The merge is reverted. The object takes its Secrets up again.");
    site.apply(OTEL, object.clone())?;
    site.reads(OTEL, "Available", "Available")?;
    site.reads(OTEL, "WorkloadsCurrent", "WorkloadsCurrent")?;
    ensure!(
        state()? == before,
        "a key has changed, or a pod was restarted"
    );
    println!("No key has changed, and no pod was restarted.");
    report(node)
}

fn stale_server(site: &Cluster) -> Result<()> {
    step(
        "A web server has the policy Reload, and its program never rereads its files. Its certificate is renewed.",
    );
    let id = "TelemetryTLS web/web";
    let certificates = json!([{"name": "server", "service": {"name": "web", "port": 443}}]);
    site.namespace("web", &[])?;
    site.apply(
        id,
        json!({"spec": {"certificates": certificates, "rollout": {"policy": "Reload"}}}),
    )?;
    site.ready(id)?;
    serving(
        site,
        ("web", "web"),
        "web-server-tls",
        Program::Rustls,
        None,
    )?;
    verified(site, id, 1)?;
    site.ask(id, "certRotationRequiredAt")?;
    site.reads(id, "WorkloadsCurrent", "ServingOldCertificate")?;
    ensure!(
        !shown(site, "status web -n web")?,
        "it takes the server for current"
    );

    step("kubectl rollout restart deployment web. A handshake confirms the new pod.");
    site.kubectl("rollout restart deployment web -n web")?;
    verified(site, id, 1)?;
    gridtls(site, "status web -n web")
}

fn across_sites<'a>(hub: &Hub<'a>, east: &Cluster) -> Result<Release<'a>> {
    step(
        "The hub's cluster joins as site west. Its exporter sends to a collector on east, both with issuer: {grid: {}}.",
    );
    let west = hub.cluster;
    east.kubectl("delete deployment otel-collector -n observability --cascade=foreground")?;
    east.kubectl("delete deployment exporter -n shop --cascade=foreground")?;
    hub.admit("west", json!({}), west)?;
    let mut controllers = grid::site(west, "west", &hub.url())?;
    let (node, programs) = fleet::start(east, west)?;
    until("they talk", || Ok(node.handshakes().0 > 0))?;
    let bundle = east.get("ConfigMap observability/fleet-ca-bundle")?;
    println!(
        "They run {programs}, and verify the name {}.",
        bundle.data("collector.serverName")
    );

    step("Rotating the hub's workload CA while west makes no trust checks. The hub waits for it.");
    controllers.stop("renewal-controller")?;
    west.ask(WORKLOADS_CA, "caRotationRequiredAt")?;
    west.when(WORKLOADS_CA, |it| {
        it.text("/status/caRotation/waitingFor") == "site west"
    })?;
    print!("{}", west.kubectl("get gridcas -n grid-hub")?);
    step("West is back, and the rotation finishes.");
    controllers.start("renewal-controller")?;
    let old = bundle.bundle()?;
    until("the old CA is gone from every pod", || {
        Ok(node.running().iter().all(|pod| !pod.trust.includes(&old)))
    })?;
    report(&node)?;
    Ok(controllers)
}

/// Waits until a handshake has shown that many pods to be current, and no other is late.
fn verified(site: &Cluster, id: &str, pods: u32) -> Result<()> {
    site.when(id, |it| {
        it.pointer("/status/verification/verified") == Some(&json!(pods))
            && it.is("WorkloadsCurrent")
    })
    .map(drop)
}

fn report(node: &Kubelet) -> Result<()> {
    let (made, failures) = node.handshakes();
    println!("Handshakes made: {made}. Failed: {}.", failures.len());
    ensure!(failures.is_empty(), "{failures:?}");
    Ok(())
}

fn gridtls(cluster: &Cluster, arguments: &str) -> Result<()> {
    ensure!(
        shown(cluster, arguments)?,
        "kubectl gridtls {arguments} failed"
    );
    Ok(())
}

/// Runs the plugin on this terminal, and returns whether it succeeded.
fn shown(cluster: &Cluster, arguments: &str) -> Result<bool> {
    println!("\n$ kubectl gridtls {arguments}");
    let terminal = std::env::vars_os().filter(|(name, _)| name == "TERM" || name == "NO_COLOR");
    Ok(plugin::command(cluster, arguments)?
        .envs(terminal)
        .status()?
        .success())
}

fn step(what: &str) {
    println!("\n==> {what}");
}
