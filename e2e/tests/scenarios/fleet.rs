//! Telemetry between two sites, on the hub's workload CA.

use e2e::cluster::serving_pair;
use e2e::fleet::{self, OBJECT, WORKLOADS_CA};
use e2e::grid::{self, Hub, NETWORK};
use e2e::proxy::Proxy;
use e2e::{Cluster, Result, ensure, eventually, json, throughout, until};
use jiff::{SignedDuration, Timestamp};

use crate::ca_rotation::{no_failure, retired, stage};
use crate::windows::window_after;

#[test]
fn an_exporter_reaches_another_sites_collector_through_renewals_and_a_ca_rotation() -> Result<()> {
    let [h, east, west] = [Cluster::start()?, Cluster::start()?, Cluster::start()?];
    let values = json!({"workloadCertificates": {"enabled": true}, "minOverlap": "0s", "trustCheckInterval": "1s"});
    let hub = Hub::install(&h, values)?;
    let link = Proxy::to_signer(&hub, &west)?;
    hub.admit("east", json!({}), &east)?;
    hub.admit("west", json!({}), &west)?;
    let _sites = [
        grid::site(&east, "east", &hub.url())?,
        grid::site(&west, "west", &link.url())?,
    ];
    let (node, _) = fleet::start(&east, &west)?;
    eventually(|| no_failure(&node))?;
    let bundle = east.get("ConfigMap observability/fleet-ca-bundle")?;
    assert_eq!(
        bundle.data("collector.serverName"),
        "collector.observability.east.grid.internal"
    );

    east.ask(OBJECT, "certRotationRequiredAt")?;
    west.ask(OBJECT, "certRotationRequiredAt")?;
    until("both are rolled", || {
        Ok(node.starts("collector") == 2 && node.starts("exporter") == 2)
    })?;

    let held_by = |name: &str, site: &str| {
        h.when(WORKLOADS_CA, |it| {
            it["status"]["caRotation"]["waitingFor"] == site
                && it["status"]["caRotation"]["stage"] == name
        })?;
        throughout(3, || {
            ensure!(h.get(WORKLOADS_CA)?["status"]["caRotation"]["stage"] == name);
            Ok(())
        })
    };
    // One site can't reach the hub, which costs its certificates nothing.
    link.present(None);
    h.ask(WORKLOADS_CA, "caRotationRequiredAt")?;
    held_by("Trusting", "site west")?;
    west.reads(NETWORK, "Degraded", "TrustCheckFailing")?;
    assert!(west.get(OBJECT)?.is("Ready") && !west.get(OBJECT)?.is("Degraded"));

    // It is back, and its window is closed. The hub names it, and doesn't count the wait.
    let counts_wait = |is_counted: bool| {
        h.when(WORKLOADS_CA, |it| {
            it["status"]["caRotation"]["waitingFor"] == "site west"
                && it["status"]["caRotation"]["waitingSince"].is_string() == is_counted
        })
    };
    let (closed, _) = window_after(Timestamp::now() + SignedDuration::from_hours(5))?;
    west.patch(OBJECT, json!({"spec": {"rollout": {"windows": closed}}}))?;
    link.present(Some(serving_pair(&hub.ca()?)?));
    counts_wait(false)?;

    // It has no window any more, and its pod is slow.
    node.set_broken("exporter", true);
    west.patch(OBJECT, json!({"spec": {"rollout": {"windows": null}}}))?;
    counts_wait(true)?;
    let late = "TelemetryTLS observability/fleet (Deployment observability/exporter)";
    west.when(NETWORK, |it| {
        it["status"]["workloadCa"]["waitingFor"] == late
    })?;
    held_by("Trusting", "site west")?;
    node.set_broken("collector", true);
    node.set_broken("exporter", false);
    held_by("Reissuing", "site east")?;
    node.set_broken("collector", false);
    stage(&h, WORKLOADS_CA, "Stable")?;

    for site in [&east, &west] {
        retired(site, OBJECT, &bundle.bundle()?)?;
        site.ready(OBJECT)?;
        assert_eq!(site.events(OBJECT, "IssuedEarly")?, [""; 0]);
        assert_eq!(site.events(OBJECT, "Healed")?, [""; 0]);
    }
    east.when(OBJECT, |it| it["status"]["verification"]["verified"] == 1)?;
    no_failure(&node)?;
    [&h, &east, &west]
        .iter()
        .try_for_each(|cluster| cluster.finish())
}
