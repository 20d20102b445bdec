//! What the controllers take when they have little to do.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use e2e::cluster::{serving_pair, test_ca};
use e2e::grid::{self, Hub, NETWORK};
use e2e::process::memory;
use e2e::release::{CONTROLLERS, INJECTOR, SHIM, SIGNER, TELEMETRY};
use e2e::tools::use_binaries;
use e2e::{Cluster, Context, Release, Result, ensure, json, plugin, throughout, until};

use crate::inputs::many_cas;
use crate::load::{each, fresh, timed};
use crate::page::Page;

/// One field of each controller's `/proc/<pid>/status`, once it has settled.
fn settled(site: &mut Release<'_>, field: &str) -> Result<Vec<f64>> {
    throughout(10, || Ok(()))?;
    let pids = site.pids()?;
    CONTROLLERS
        .iter()
        .map(|binary| memory(pids[*binary], field))
        .collect()
}

fn restart(site: &mut Release<'_>) -> Result<()> {
    CONTROLLERS.iter().try_for_each(|binary| site.crash(binary))
}

fn range(values: &[f64]) -> (f64, f64) {
    (
        values.iter().copied().fold(f64::MAX, f64::min),
        values.iter().copied().fold(f64::MIN, f64::max),
    )
}

pub fn idle(page: &mut Page, target: &Path) -> Result<()> {
    let c = fresh()?;
    let hub = Hub::install(&c, json!({}))?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    c.ready(NETWORK)?;
    let in_images: f64 = settled(&mut site, "VmRSS")?.iter().sum();
    use_binaries(target.join("release"));
    restart(&mut site)?;
    let (least, most) = range(&settled(&mut site, "VmRSS")?);
    use_binaries(target.join("unpacked"));
    page.row(
        "Idle memory, release build",
        "10 MiB for each controller",
        format!("{least:.1} to {most:.1} MiB"),
        most <= 10.0,
    );
    page.row(
        "Idle memory, as the images run them",
        "45 MiB for the five",
        format!("{in_images:.1} MiB"),
        in_images <= 45.0,
    );

    let size = |binary: &&str| {
        Ok(target
            .join(format!("images/{binary}.tar"))
            .metadata()?
            .len() as f64
            / 1e6)
    };
    let (least, most) = range(
        &CONTROLLERS
            .iter()
            .chain([&INJECTOR, &SIGNER])
            .map(size)
            .collect::<Result<Vec<_>>>()?,
    );
    page.row(
        "Image, uncompressed",
        "10 MB each",
        format!("{least:.1} to {most:.1} MB"),
        most <= 10.0,
    );

    site.upgrade(json!({"telemetryTls": {"replicas": 2}}))?;
    let mut take_over = |leader: usize, is_killed: bool| {
        site.start(TELEMETRY)?;
        site.replica(TELEMETRY, 1 - leader)?.wait_ready()?;
        let process = site
            .replicas
            .get_mut(TELEMETRY)
            .and_then(|replicas| replicas[leader].process.take());
        timed(|| {
            process
                .filter(|_| !is_killed)
                .map(e2e::process::Process::stop)
                .transpose()?;
            until("the standby leads", || {
                Ok(site
                    .replica(TELEMETRY, 1 - leader)?
                    .metric("gridtls_leader")?
                    == 1.0)
            })
        })
    };
    let (stopped, killed) = (take_over(0, false)?.1, take_over(1, true)?.1);
    page.row(
        "Failover to a standby",
        "2 s after SIGTERM; 20 s after SIGKILL",
        format!("{stopped:.1} s; {killed:.1} s"),
        stopped <= 2.0 && killed <= 20.0,
    );
    Ok(())
}

pub fn among_secrets(page: &mut Page, target: &Path) -> Result<()> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let ready = |name: &str| {
        let id = format!("TelemetryTLS default/{name}");
        c.apply(&id, json!({"spec": {"certificates": [{"name": "a"}]}}))
            .and_then(|_| c.ready(&id))
    };
    ready("before")?;
    let before = settled(&mut site, "VmHWM")?;
    let pair = serving_pair(&test_ca()?)?;
    let data = json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "data": "x".repeat(9000)});
    each(30_000, |n| {
        c.create(
            &format!("Secret default/other-{n}"),
            json!({"stringData": data}),
        )
        .map(drop)
    })?;
    let running = settled(&mut site, "VmHWM")?;
    restart(&mut site)?;
    ready("after")?;
    let starting = settled(&mut site, "VmHWM")?;
    let [running, starting] = [running, starting].map(|after| {
        range(
            &after
                .iter()
                .zip(&before)
                .map(|(after, before)| (after - before).max(0.0))
                .collect::<Vec<_>>(),
        )
        .1
    });
    let measured = format!("{running:.1} MiB more; {starting:.1} MiB at start");
    page.row(
        "30,000 unrelated Secrets of 10 kB",
        "under 5 MiB more in any controller, at start too",
        measured,
        running.max(starting) < 5.0,
    );
    let (peak, seconds) = timed(|| scan(&c, target, 30_000))?;
    page.row(
        "`kubectl gridtls scan` of those 30,000",
        "50 MiB",
        format!("{seconds:.0} s, {peak:.0} MiB at peak"),
        peak < 50.0,
    );
    Ok(())
}

pub fn scan_large_secrets(page: &mut Page, target: &Path) -> Result<()> {
    let c = fresh()?;
    let pair = serving_pair(&test_ca()?)?;
    let large = json!({"tls.crt": pair.chain().to_pem(), "ca.crt": many_cas(1_000_000)?});
    let small = json!({"tls.crt": pair.chain().to_pem()});
    // The small ones make the table longer than the pipe.
    each(1150, |n| {
        let data = if n < 150 { &large } else { &small };
        let id = format!("Secret default/{n:0>200}");
        c.create(&id, json!({"stringData": data})).map(drop)
    })?;
    let (peak, seconds) = timed(|| scan(&c, target, 1150))?;
    page.row(
        "`kubectl gridtls scan` of 150 Secrets of 1 MB",
        "64 MiB",
        format!("{seconds:.0} s, {peak:.0} MiB at peak"),
        peak < 64.0,
    );
    Ok(())
}

/// The plugin's peak. Its table is whole before its first line is printed, and the rest doesn't fit in the pipe.
fn scan(c: &Cluster, target: &Path, secrets: usize) -> Result<f64> {
    // The plugin is in no image.
    use_binaries(target.join("release"));
    let mut child = plugin::command(c, "scan -A")?
        .stdout(Stdio::piped())
        .spawn()?;
    use_binaries(target.join("unpacked"));
    let mut lines = BufReader::new(child.stdout.take().context("no output")?).lines();
    lines.next();
    let peak = memory(child.id(), "VmHWM")?;
    ensure!(
        lines.count() >= secrets && child.wait()?.success(),
        "it did not list them all"
    );
    Ok(peak)
}

/// Each of the 300 has 100 kB of schema, and as much again in kubectl's annotation. One in ten is a target.
pub fn add_large_crds(c: &Cluster) -> Result<()> {
    let field = json!({"type": "string", "description": "x".repeat(1000)});
    let fields: serde_json::Map<_, _> =
        (0..100).map(|n| (format!("f{n}"), field.clone())).collect();
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
    each(300, |n| {
        let mut crd = json!({
            "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": schema.to_string()}},
            "spec": {
                "group": format!("g{n}.example.com"),
                "scope": "Cluster",
                "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        if n % 10 == 0 {
            crd["metadata"]["annotations"]["gridtls.dev/inject-ca-from"] = "default/webhook".into();
            let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
            crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        }
        c.create(
            &format!("CustomResourceDefinition widgets.g{n}.example.com"),
            crd,
        )
        .map(drop)
    }).map(drop)
}

pub fn injector_among_crds(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    add_large_crds(&c)?;
    let mut site = grid::controllers(&c, json!({"caInjector": {"enabled": true}}))?;
    let id = "TelemetryTLS default/webhook";
    c.apply(id, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
    c.reads(id, "CaInjected", "CaInjected")?;
    throughout(10, || Ok(()))?;
    let idle = memory(site.pids()?[INJECTOR], "VmRSS")?;
    page.row(
        "The injector, idle beside 300 large CRDs",
        "10 MiB",
        format!("{idle:.1} MiB"),
        idle <= 10.0,
    );
    Ok(())
}

/// The larger of its sizes after it has watched them come, and after it has listed them.
pub fn shim_among_services(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({"shim": {"enabled": true}}))?;
    let spec = json!({"selector": {"app": "other"}, "ports": [{"port": 443}]});
    each(5000, |n| {
        c.create(&format!("Service default/other-{n}"), json!({"spec": spec}))
            .map(drop)
    })?;
    let mut idle = 0.0_f64;
    for name in ["watched", "listed"] {
        let metadata = json!({"annotations": {"gridtls.dev/issuer": "builtIn"}});
        c.create(
            &format!("Service default/{name}"),
            json!({"metadata": metadata, "spec": spec}),
        )?;
        c.ready(&format!("TelemetryTLS default/{name}-service"))?;
        throughout(10, || Ok(()))?;
        idle = idle.max(memory(site.pids()?[SHIM], "VmRSS")?);
        site.crash(SHIM)?;
    }
    c.rests(10)?;
    page.row(
        "The shim, idle beside 5,000 Services that aren't ours",
        "10 MiB",
        format!("{idle:.1} MiB; no write at rest"),
        idle <= 10.0,
    );
    Ok(())
}
