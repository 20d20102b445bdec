//! Cleaning up after a deleted object, with and without 20,000 unrelated pods.

use e2e::kubelet::workload;
use e2e::process::memory;
use e2e::release::TELEMETRY;
use e2e::{Cluster, Result, grid, json};

use crate::load::{cpu, each, fresh, timed};
use crate::page::Page;

const PODS: usize = 20_000;
const SAMPLES: usize = 5;

/// The cost of one clean-up to telemetry-tls-controller.
struct Cost {
    /// The median.
    milliseconds: f64,
    /// The mean.
    cpu_milliseconds: f64,
    /// Its peak so far, in MiB.
    peak: f64,
}

fn measure(c: &Cluster, namespace: &str, pid: u32) -> Result<Cost> {
    let object = format!("TelemetryTLS {namespace}/otel");
    let mut times = Vec::new();
    let mut cpu_seconds = 0.0;
    for _ in 0..SAMPLES {
        c.apply(&object, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
        c.ready(&object)?;
        let before = cpu(&[pid])?;
        let (_, seconds) = timed(|| {
            c.delete(&object)?;
            c.gone(&format!("Secret {namespace}/otel-ca"))
        })?;
        cpu_seconds += cpu(&[pid])? - before;
        times.push(seconds);
    }
    times.sort_by(f64::total_cmp);
    Ok(Cost {
        milliseconds: times[SAMPLES / 2] * 1000.0,
        cpu_milliseconds: cpu_seconds * 1000.0 / SAMPLES as f64,
        peak: memory(pid, "VmHWM")?,
    })
}

pub fn among_pods(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let pid = site.pids()?[TELEMETRY];
    c.namespace("shop", &[])?;
    let alone = measure(&c, "shop", pid)?;
    let pod = &workload("other", 0, "theirs")["spec"]["template"];
    each(PODS, |n| {
        c.create(&format!("Pod default/other-{n}"), pod.clone())
            .map(drop)
    })?;
    c.rests(0)?;

    for (namespace, place) in [
        ("shop", "another namespace"),
        ("default", "its own namespace"),
    ] {
        let cost = measure(&c, namespace, pid)?;
        let more = cost.peak - alone.peak;
        page.row(
            &format!(
                "A deleted object until all of it is gone, with 20,000 unrelated pods in {place}"
            ),
            "no more than with none",
            format!(
                "{:.0} ms, {:.0} ms of CPU and {more:.1} MiB more; {:.0} and {:.0} ms with none",
                cost.milliseconds,
                cost.cpu_milliseconds,
                alone.milliseconds,
                alone.cpu_milliseconds
            ),
            cost.milliseconds < alone.milliseconds * 2.0 && more < 5.0,
        );
    }
    Ok(())
}
