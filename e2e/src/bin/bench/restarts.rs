//! What a restart costs, among few Deployments and among many.

use e2e::kubelet::{set_running, workload};
use e2e::{Cluster, Result, grid, json, ms, throughout};

use crate::issuing::create;
use crate::load::{cpu, each, fresh, pids, writes_of};
use crate::page::Page;

const RESTARTS: usize = 100;
const OBJECT: &str = "TelemetryTLS default/o0";

struct Cost {
    milliseconds: f64,
    /// How large the object's status gets.
    kilobytes: f64,
    status_writes: f64,
}

pub fn among_many(page: &mut Page) -> Result<()> {
    let (few, many) = (rotate(100)?, rotate(1000)?);
    let ratio = many.milliseconds / few.milliseconds;
    page.row(
        "A restart in a CA rotation, among 100 and among 1,000 Deployments",
        "at most 1.5 times",
        format!(
            "{:.0} and {:.0} ms of CPU; {:.1} and {:.1} writes of a status of {:.0} and {:.0} kB",
            few.milliseconds,
            many.milliseconds,
            few.status_writes,
            many.status_writes,
            few.kilobytes,
            many.kilobytes
        ),
        ratio <= 1.5,
    );
    Ok(())
}

/// Measures the first restarts of a rotation, when the most are waiting.
fn rotate(deployments: usize) -> Result<Cost> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    c.ready(&create(&c, 0, 1, json!({}))?.id())?;
    // A pod from the second in which its Secret was written might be older than it.
    throughout(2, || Ok(()))?;
    each(deployments, |n| {
        let app = format!("app{n}");
        c.create(
            &format!("Deployment default/{app}"),
            workload(&app, 1, "o0-c0-tls"),
        )
    })?;
    start_pods(&c, deployments)?;
    c.rests(0)?;

    let pids = pids(&mut site)?;
    let (spent, written) = (cpu(&pids)?, status_writes(&c)?);
    c.ask(OBJECT, "caRotationRequiredAt")?;
    start_pods(&c, 1)?;
    let status = c.get(OBJECT)?["status"].to_string();
    start_pods(&c, RESTARTS - 1)?;
    Ok(Cost {
        milliseconds: (cpu(&pids)? - spent) * 1000.0 / RESTARTS as f64,
        kilobytes: status.len() as f64 / 1000.0,
        status_writes: (status_writes(&c)? - written) / RESTARTS as f64,
    })
}

/// Marks that many pods as running, as they appear.
fn start_pods(c: &Cluster, count: usize) -> Result<()> {
    let mut started = 0;
    while started < count {
        std::thread::sleep(ms(200));
        let pending = c.list("Pod default/?fieldSelector=status.phase=Pending")?;
        started += each(pending.len(), |n| set_running(c, &pending[n], None))?.len();
    }
    Ok(())
}

fn status_writes(c: &Cluster) -> Result<f64> {
    writes_of(c, "resource=\"telemetrytlses\"")
}
