//! A change costs what it changes, however many namespaces take the bundle. `make bench` has the time.

use e2e::kubelet::{Kubelet, workload};
use e2e::many_namespaces::{LEAF, OBJECT, populate, reconcile_others};
use e2e::{Cluster, Result, ensure, grid, json, until};

use crate::checks::{Checks, heals};

const NAMESPACES: usize = 200;
/// Far fewer than one for each namespace.
const MOST_READS: u64 = 20;

#[test]
fn one_leaf_or_one_pod_does_not_read_every_bundle() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    let node = Kubelet::start(&c);
    populate(&c, NAMESPACES)?;

    let mut checks = Checks::default();
    checks.run("a deleted leaf", || is_cheap(&c, || heals(&c, LEAF)));
    checks.run("a new pod", || {
        is_cheap(&c, || {
            let app = workload("collector", 1, "otel-server-tls");
            c.apply("Deployment observability/collector", app)?;
            until("it runs", || Ok(node.starts("collector") == 1))?;
            c.reads(OBJECT, "Available", "Available").map(drop)
        })
    });
    checks.run("a bundle is still healed", || {
        let copy = c.get("ConfigMap team-7/observability.otel-ca-bundle")?;
        c.patch(&copy.id(), json!({"data": {"ca.crt": "garbage"}}))?;
        c.when(&copy.id(), |now| now["data"] == copy["data"])?;
        Ok(())
    });
    checks.run("a bundle that nothing uses takes no room in status", || {
        let size = c.get(OBJECT)?["status"].to_string().len();
        ensure!(size < 8000, "status has {size} bytes");
        Ok(())
    });
    checks.run("one that is used is still rolled out", || {
        let mut app = workload("client", 1, "");
        app["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "tls", "configMap": {"name": "observability.otel-ca-bundle"}}]);
        c.apply("Deployment team-9/client", app)?;
        c.when(OBJECT, |it| {
            it["status"]["workloads"]["material"]
                .to_string()
                .contains("team-9/")
        })?;
        c.ask(OBJECT, "caRotationRequiredAt")?;
        c.when("Deployment team-9/client", |it| {
            it["metadata"]["generation"] == 2
        })
        .map(drop)
    });
    checks.finish(&c)
}

/// Counts the reads from the change until all is at rest again.
fn is_cheap(c: &Cluster, change: impl FnOnce() -> Result<()>) -> Result<()> {
    reconcile_others(c)?;
    let before = config_map_reads(c)?;
    change()?;
    c.rests(0)?;
    let reads = config_map_reads(c)? - before;
    ensure!(reads <= MOST_READS, "it took {reads} reads of ConfigMaps");
    Ok(())
}

/// The API server's own count of gets and lists.
fn config_map_reads(c: &Cluster) -> Result<u64> {
    let mut total = 0;
    for line in c.text("/metrics")?.lines() {
        let is_read = line.contains("verb=\"GET\"") || line.contains("verb=\"LIST\"");
        if line.starts_with("apiserver_request_total{")
            && line.contains("resource=\"configmaps\"")
            && is_read
        {
            total += line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?;
        }
    }
    ensure!(total > 0, "the API server counts no reads at all");
    Ok(total)
}
