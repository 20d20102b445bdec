//! cert-rotation-controller's memory beside Ingresses, monitors and CRDs that are not ours.

use e2e::process::memory;
use e2e::release::ROTATION;
use e2e::{Release, Result, grid, json, throughout};

use crate::footprint::add_large_crds;
use crate::load::{each, fresh};
use crate::page::Page;

/// Its size and its peak in MiB, once it has taken up one more object. That has the namespace listed again.
fn measure(site: &mut Release<'_>, name: &str) -> Result<[f64; 2]> {
    let id = format!("TelemetryTLS default/{name}");
    site.cluster
        .apply(&id, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
    site.cluster.ready(&id)?;
    throughout(10, || Ok(()))?;
    let pid = site.pids()?[ROTATION];
    Ok([memory(pid, "VmRSS")?, memory(pid, "VmHWM")?])
}

pub fn among_others(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let alone = measure(&mut site, "first")?;
    for kind in [
        "ServiceMonitor",
        "PodMonitor",
        "Gateway",
        "BackendTLSPolicy",
    ] {
        c.define(kind, "Namespaced")?;
    }
    each(5000, |n| {
        let name = format!("other-{n}");
        let endpoints = json!([{"tlsConfig": {"ca": {"secret": {"name": name, "key": "ca.crt"}}}}]);
        let host = format!("{name}.example.com");
        let (kind, spec) = match n % 4 {
            0 => ("ServiceMonitor", json!({"endpoints": endpoints})),
            1 => ("PodMonitor", json!({"podMetricsEndpoints": endpoints})),
            _ => (
                "Ingress",
                json!({"rules": [{"host": host}], "tls": [{"hosts": [host], "secretName": name}]}),
            ),
        };
        c.create(&format!("{kind} default/{name}"), json!({"spec": spec}))
            .map(drop)
    })?;
    add_large_crds(&c)?;
    let watched = measure(&mut site, "second")?;
    site.stop(ROTATION).and(site.start(ROTATION))?;
    let listed = measure(&mut site, "third")?;
    c.rests(10)?;

    let [more, peak] = [0, 1].map(|place| watched[place].max(listed[place]) - alone[place]);
    page.row(
        "cert-rotation-controller beside 5,000 Ingresses and monitors that aren't ours, and 300 CRDs of 200 kB",
        "under 5 MiB more",
        format!("{more:.1} MiB more, and {peak:.1} at its peak; no write at rest"),
        more < 5.0 && peak < 5.0,
    );
    Ok(())
}
