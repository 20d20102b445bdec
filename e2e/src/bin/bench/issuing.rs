//! Certificates by the thousand.

use std::time::Duration;

use e2e::cert_manager::{CertManager, ca_issuer, webhook};
use e2e::cluster::{serving_pair, test_ca};
use e2e::{Cluster, Context, Object, Release, Result, Value, grid, json, ms, throughout};

use crate::load::{cpu, each, fresh, p99, pids, timed, total, writes};
use crate::page::{Page, Run, Seconds};

const TUNED: &str = "--kube-api-qps=10000 --kube-api-burst=10000 --concurrent-workers=32";
/// The same work takes a shared machine a quarter longer in some minutes, so each kind of run has its turn in each round.
const ROUNDS: usize = 3;

/// Makes objects of that kind, and measures until that many Secrets have a leaf, and until all the objects are ready.
fn measure(
    name: &str,
    c: &Cluster,
    pids: &[u32],
    (kind, count): (&str, usize),
    leaves: usize,
    make: impl Fn(usize) -> Result<Object> + Sync,
) -> Result<Run> {
    c.rests(0)?;
    let plane = c.pids();
    let (idle, written, spent, served) =
        (total(pids, "VmRSS")?, writes(c)?, cpu(pids)?, cpu(&plane)?);
    let has_leaf = |it: &Object| {
        ["tls.crt", "ca.crt"]
            .iter()
            .all(|key| !it.text(&format!("/data/{key}")).is_empty())
    };
    let is_ready = |it: &Object| kind == "Secret" || it.is("Ready");
    let earlier_leaves = c.list("Secret")?.iter().filter(|it| has_leaf(it)).count();
    let earlier_objects = c.list(kind)?.len();
    let (secrets, seconds) = std::thread::scope(|scope| {
        let making = scope.spawn(|| each(count, &make));
        let secrets =
            scope.spawn(|| timed(|| c.watch_until("Secret", earlier_leaves + leaves, has_leaf)));
        let ready = timed(|| c.watch_until(kind, earlier_objects + count, is_ready));
        making.join().ok().context("it panicked")??;
        anyhow::Ok((secrets.join().ok().context("it panicked")??.1, ready?.1))
    })?;
    c.rests(0)?;
    let peak = total(pids, "VmHWM")?;
    let run = Run {
        name: name.into(),
        secrets: secrets.into(),
        ready: seconds.into(),
        writes: writes(c)? - written,
        cpu: cpu(pids)? - spent,
        plane_cpu: cpu(&plane)? - served,
        peak,
        added: peak - idle,
    };
    eprintln!("    {run:.1?}");
    Ok(run)
}

fn ours(
    objects: usize,
    leaves: usize,
    then: impl FnOnce(&Cluster, &[u32]) -> Result<()>,
) -> Result<Run> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let (name, pids) = (
        format!("gridtls, {objects} objects of {leaves}"),
        pids(&mut site)?,
    );
    let run = measure(
        &name,
        &c,
        &pids,
        ("TelemetryTLS", objects),
        objects * leaves,
        |n| create(&c, n, leaves, json!({})),
    )?;
    then(&c, &pids).map(|()| run)
}

pub fn create(c: &Cluster, n: usize, leaves: usize, issuer: Value) -> Result<Object> {
    let entry = |m| json!({"name": format!("c{m}"), "service": {"name": format!("s{n}-{m}"), "port": 4317}});
    let spec = json!({"certificates": Vec::from_iter((0..leaves).map(entry)), "issuer": issuer});
    c.create(&format!("TelemetryTLS default/o{n}"), json!({"spec": spec}))
}

/// Makes the hub's own cluster a site, whose namespace `default` may get certificates from it.
pub fn join<'a>(hub: &grid::Hub<'a>) -> Result<Release<'a>> {
    let c = hub.cluster;
    hub.admit("east", json!({}), c)?;
    let site = grid::site(c, "east", &hub.url())?;
    c.patch(
        "Namespace default",
        json!({"metadata": {"labels": {"issuer.gridtls.dev/grid": "true"}}}),
    )?;
    c.when("Secret grid-system/grid-workloads-trust", |_| true)?;
    Ok(site)
}

/// The hub shares the site's control plane and its cores.
pub fn from_the_hub(page: &mut Page) -> Result<()> {
    let (mut from_hub, mut built_in) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        built_in.push(ours(100, 10, |_, _| Ok(()))?);
        let c = fresh()?;
        let hub = grid::Hub::install(&c, json!({"workloadCertificates": {"enabled": true}}))?;
        let mut site = join(&hub)?;
        let make = |n| create(&c, n, 10, json!({"grid": {}}));
        from_hub.push(measure(
            "gridtls, from the hub",
            &c,
            &pids(&mut site)?,
            ("TelemetryTLS", 100),
            1000,
            make,
        )?);
    }
    let (from_hub, built_in) = median(from_hub)
        .zip(median(built_in))
        .context("nothing was measured")?;
    let ratio = from_hub.ready.median / built_in.ready.median;
    page.row(
        "1,000 certificates from the hub until ready, as 100 objects of 10",
        "twice the time of built-in ones",
        format!(
            "{:.1} s, {ratio:.1} times that of built-in ones",
            from_hub.ready.median
        ),
        ratio <= 2.0,
    );
    Ok(())
}

/// cert-manager's own shape: one CA, and an object for each certificate.
fn on_a_shared_ca() -> Result<Run> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    c.namespace("pki", &[])?;
    c.apply(
        "TelemetryTLS pki/ca",
        json!({"spec": {"sharedWith": {"namespaceSelector": {}}}}),
    )?;
    c.ready("TelemetryTLS pki/ca")?;
    let name = "gridtls, 1000 objects on a shared CA";
    measure(
        name,
        &c,
        &pids(&mut site)?,
        ("TelemetryTLS", 1000),
        1000,
        |n| {
            let certificates =
                json!([{"name": "c", "service": {"name": format!("s{n}"), "port": 4317}}]);
            let spec = json!({"certificates": certificates, "issuer": {"shared": {"namespace": "pki", "name": "ca"}}});
            c.create(&format!("TelemetryTLS default/o{n}"), json!({"spec": spec}))
        },
    )
}

fn theirs(name: &str, flags: &str) -> Result<Option<Run>> {
    if std::env::var_os("CERT_MANAGER_BIN").is_none() {
        eprintln!(
            "SKIPPED {name}: set CERT_MANAGER_BIN, CERT_MANAGER_WEBHOOK_BIN and CERT_MANAGER_CRDS"
        );
        return Ok(None);
    }
    let c = fresh()?;
    let CertManager::Real(process) = CertManager::start(&c, flags)? else {
        return Ok(None);
    };
    let webhook = webhook(&c)?.context("set CERT_MANAGER_WEBHOOK_BIN too")?;
    c.start_manager()?;
    ca_issuer(&c, "Issuer default/ca")?;
    c.when("Issuer default/ca", |issuer| issuer.is("Ready"))?;
    let run = measure(
        name,
        &c,
        &[process.id(), webhook.id()],
        ("Certificate", 1000),
        1000,
        |n| {
            let names = ["", ".default", ".default.svc", ".default.svc.cluster.local"]
                .map(|rest| format!("s{n}{rest}"));
            let spec = json!({"secretName": format!("c{n}"), "dnsNames": names, "issuerRef": {"name": "ca"}, "privateKey": {"algorithm": "ECDSA", "size": 256}});
            c.create(&format!("Certificate default/c{n}"), json!({"spec": spec}))
        },
    );
    run.map(Some)
}

fn floor() -> Result<Run> {
    let (c, ca) = (fresh()?, test_ca()?);
    let pair = serving_pair(&ca)?;
    let data = json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "ca.crt": ca.certificate().to_pem()});
    measure(
        "The floor: 1,000 finished Secrets",
        &c,
        &[],
        ("Secret", 1000),
        1000,
        |n| c.create(&format!("Secret default/c{n}"), json!({"stringData": data})),
    )
}

/// The run with the median time until ready, with the median and the range of each time.
fn median(mut runs: Vec<Run>) -> Option<Run> {
    runs.sort_by(|a, b| a.ready.median.total_cmp(&b.ready.median));
    Some(Run {
        secrets: Seconds::of(runs.iter().map(|it| it.secrets.median))?,
        ready: Seconds::of(runs.iter().map(|it| it.ready.median))?,
        ..runs.get(runs.len() / 2)?.clone()
    })
}

pub fn beside_cert_manager(page: &mut Page) -> Result<()> {
    let mut kinds: [Vec<Run>; 5] = Default::default();
    for round in 1..=ROUNDS {
        eprintln!("  round {round} of {ROUNDS}");
        let runs = [
            Some(floor()?),
            Some(ours(100, 10, |c, pids| match round {
                1 => at_rest(page, c, pids),
                _ => Ok(()),
            })?),
            Some(on_a_shared_ca()?),
            Some(ours(1000, 1, |_, _| Ok(()))?),
            theirs("cert-manager, tuned", TUNED)?,
        ];
        for (kind, run) in kinds.iter_mut().zip(runs) {
            kind.extend(run);
        }
    }
    let [floor, Some(grouped), Some(shared), Some(single), tuned] = kinds.map(median) else {
        anyhow::bail!("nothing was measured")
    };
    if let Some(tuned) = &tuned {
        compare(page, "100 objects of 10", &grouped, tuned, (10.0, 2.0));
        compare(
            page,
            "1,000 objects on one shared CA",
            &shared,
            tuned,
            (4.0, 2.0),
        );
    }
    let peak = shared.peak.max(single.peak);
    page.row(
        "Peak memory of the five, with 1,000 objects",
        "70 MiB",
        format!("{peak:.1} MiB"),
        peak <= 70.0,
    );
    at_scale(page, &grouped, &ours(1000, 10, |_, _| Ok(()))?);
    let default = theirs("cert-manager, defaults", "")?;
    let runs = [
        floor,
        Some(grouped),
        Some(shared),
        Some(single),
        tuned,
        default,
    ];
    page.runs = runs.into_iter().flatten().collect();
    Ok(())
}

/// The targets say how many times as soon the Secrets are to be there, and the objects ready.
fn compare(page: &mut Page, shape: &str, ours: &Run, theirs: &Run, targets: (f64, f64)) {
    let secrets = theirs.secrets.median / ours.secrets.median;
    let ready = theirs.ready.median / ours.ready.median;
    page.row(
        &format!("1,000 certificates as {shape}, beside tuned cert-manager"),
        &format!("{} and {} times as soon", targets.0, targets.1),
        format!("the Secrets {secrets:.1} times as soon, and `Ready` {ready:.1} times"),
        secrets >= targets.0 && ready >= targets.1,
    );
}

fn at_scale(page: &mut Page, small: &Run, large: &Run) {
    let (time, memory) = (
        large.ready.median / small.ready.median,
        large.added / small.added,
    );
    let measured = format!(
        "{:.0} s and {:.0} MiB added: {time:.1} and {memory:.1} times those of 1,000",
        large.ready.median, large.added
    );
    page.row(
        "10,000 certificates, as 1,000 objects of 10",
        "time and added memory at most 12 times those of 1,000",
        measured,
        time <= 12.0 && memory <= 12.0,
    );
}

fn at_rest(page: &mut Page, c: &Cluster, pids: &[u32]) -> Result<()> {
    let (written, spent) = (writes(c)?, cpu(pids)?);
    throughout(60, || Ok(()))?;
    let (written, share) = (writes(c)? - written, (cpu(pids)? - spent) / 60.0 * 100.0);
    page.row(
        "At rest, 1,000 certificates",
        "no write but Leases; under 1% of a core",
        format!("{written} writes; {share:.2}% of a core"),
        written == 0.0 && share < 1.0,
    );

    let latency = |change: &dyn Fn(usize) -> Result<Object>,
                   is_done: &dyn Fn(&Object, &Object) -> bool|
     -> Result<f64> {
        let sample = |n| {
            std::thread::sleep(ms(100));
            timed(|| {
                let changed = change(n)?;
                while !c
                    .get(&changed.id())
                    .is_ok_and(|now| is_done(&changed, &now))
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Ok(())
            })
        };
        Ok(p99((0..100).map(|n| Ok(sample(n)?.1)).collect::<Result<_>>()?) * 1000.0)
    };
    let edit = |n| {
        c.patch(
            &format!("TelemetryTLS default/o{n}"),
            json!({"spec": {"minOverlap": "1h"}}),
        )
    };
    let edit = latency(&edit, &|edited, now| {
        now.is("Ready") && now["status"]["observedGeneration"] == edited["metadata"]["generation"]
    })?;
    page.row(
        "An edit until `Ready` is true for it",
        "p99 under 250 ms",
        format!("p99 {edit:.0} ms"),
        edit < 250.0,
    );
    let delete = |n| {
        c.get(&format!("Secret default/o{n}-c0-tls"))
            .and_then(|secret| c.delete(&secret.id()).map(|()| secret))
    };
    let heal = latency(&delete, &|_, _| true)?;
    page.row(
        "A deleted Secret until it is healed",
        "p99 under 1 s",
        format!("p99 {heal:.0} ms"),
        heal < 1000.0,
    );
    Ok(())
}
