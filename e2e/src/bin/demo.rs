//! `make demo`: a hub and a site on this machine, with no cluster, Docker or root.

use clap::Parser;
use e2e::grid::{self, Hub, IDENTITY, NETWORK};
use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, ensure, json, until};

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
    let hub = Hub::install(&hub_cluster, json!({"identityValidity": "20s"}))?;
    step("On the site: helm install gridtls. It has no invite yet, and says so.");
    let _controllers = grid::site(&site, "east", &hub.url())?;
    println!("{}", site.reads(NETWORK, "Ready", "RefNotFound")?);
    step("On the hub: a SiteInvite for east. On the site: kubectl apply -f join.yaml.");
    hub.admit("east", json!({}), &site)?;
    site.ready(NETWORK)?;
    print!(
        "{}\n{}",
        site.kubectl("get gridnetworks")?,
        hub_cluster.kubectl("get siteenrollments -n grid-hub")?
    );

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
    step("kubectl describe gridnetwork grid");
    print!("{}", site.kubectl("describe gridnetwork grid")?);

    let _node = telemetry(&site)?;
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
        println!("kubectl is at {}", e2e::tools::tool("kubectl")?.display());
        loop {
            std::thread::park();
        }
    }
    step("Done. `make demo KEEP=1` leaves it running for you to explore.");
    Ok(())
}

fn telemetry(site: &Cluster) -> Result<Kubelet> {
    step("A TelemetryTLS gives a collector and an exporter in another namespace mutual TLS.");
    site.namespace("observability", &[])?;
    site.namespace("shop", &["observability"])?;
    let certificates = json!([{"name": "telemetry", "service": {"name": "otel-collector", "port": 4317}}, {"name": "exporter", "namespace": "shop"}]);
    site.apply(
        OTEL,
        json!({"spec": {"certificates": certificates, "minOverlap": "2s"}}),
    )?;
    site.ready(OTEL)?;
    print!(
        "{}\n{}",
        site.kubectl("get telemetrytls -A")?,
        site.kubectl("get secrets,configmaps -A -l app.kubernetes.io/managed-by=gridtls")?
    );

    step(
        "Starting both. There is no node, so the demo stands in for their pods: each loads its Secret once, at its start.",
    );
    let node = Kubelet::start(site);
    site.apply(
        "Deployment observability/collector",
        workload("collector", 2, "otel-telemetry-tls"),
    )?;
    site.apply(
        "Deployment shop/exporter",
        workload("exporter", 2, "observability.otel-exporter-tls"),
    )?;
    until("the pods run", || {
        Ok(node.starts("collector") + node.starts("exporter") == 4)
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
    site.reads(OTEL, "WorkloadsCurrent", "WorkloadsCurrent")?;

    step(
        "Replacing the CA while the exporters connect in a loop: kubectl annotate gridtls.dev/caRotationRequiredAt.",
    );
    site.ask(OTEL, "caRotationRequiredAt")?;
    let mut said = String::new();
    until("the old CA is gone from every pod", || {
        let object = site.get(OTEL)?;
        let progress = object.condition("Progressing");
        if progress.text("/message") != said && object.is("Progressing") {
            said = progress.text("/message").into();
            println!("{said}");
        }
        let bundle = site.get(SERVER)?.bundle()?;
        Ok(bundle.issuer_of(&old).is_none()
            && object.text("/status/workloads/bundleSha256") == bundle.sha256())
    })?;
    let (made, failures) = node.handshakes();
    println!("Handshakes made: {made}. Failed: {}.", failures.len());
    ensure!(failures.is_empty(), "{failures:?}");
    Ok(node)
}

fn step(what: &str) {
    println!("\n==> {what}");
}
