//! Controllers are killed, the API server restarts and watches stall, while 30-second certificates rotate.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use e2e::grid::{self, Hub, IDENTITY, NETWORK};
use e2e::proxy::{Call, Fault, Proxy};
use e2e::release::CONTROLLERS;
use e2e::{Cluster, Object, Release, Result, ensure, json, lock, throughout};

/// How much the heap of the five controllers may grow, once it is warm.
const LEAK_MIB: f64 = 2.0;

fn number(variable: &str, default: u64) -> Result<u64> {
    Ok(std::env::var(variable).map_or(Ok(default), |text| text.parse())?)
}

#[test]
fn it_all_ends_ready_with_no_key_lost_and_no_mismatched_pair_stored() -> Result<()> {
    let (seconds, mut rng) = (
        number("GRIDTLS_CHAOS_SECONDS", 45)?,
        fastrand::Rng::with_seed(number("GRIDTLS_CHAOS_SEED", 1)?),
    );
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({"identityValidity": "30s"}))?;
    hub.admit("east", json!({}), &c)?;
    let (mut site, proxy) = (
        grid::site(&c, "east", &hub.url())?,
        Proxy::to_api_server(&c)?,
    );

    // Every pair that a controller tries to store passes by here.
    let pairs = Arc::new(Mutex::new(Vec::new()));
    let seen = pairs.clone();
    proxy.rule(move |call| {
        let secret = Object(serde_json::from_slice(&call.body).unwrap_or_default());
        if secret["type"] == "kubernetes.io/tls" && !call.path.contains("dryRun") {
            lock(&seen).push(secret.pair().is_ok());
        }
        Fault::Pass
    });
    CONTROLLERS
        .iter()
        .try_for_each(|binary| site.reroute(binary, &proxy.url()))?;
    let objects: Vec<_> = (0..5)
        .map(|n| format!("TelemetryTLS default/stack-{n}"))
        .collect();
    for id in &objects {
        c.apply(
            id,
            json!({"spec": {"certificates": [{"name": "a"}, {"name": "b"}], "certValidity": "30s", "authKey": {}}}),
        )?;
    }
    let all_ready = || {
        objects
            .iter()
            .map(String::as_str)
            .chain([NETWORK])
            .try_for_each(|id| c.ready(id))
    };
    all_ready()?;
    let lasting = || {
        (0..5)
            .flat_map(|n| {
                ["ca", "auth"].map(|end| {
                    Ok(c.get(&format!("Secret default/stack-{n}-{end}"))?["data"].clone())
                })
            })
            .collect::<Result<Vec<_>>>()
    };
    let (keys, enrolled, started) = (
        lasting()?,
        hub.record("east")?["spec"]["enrolledAt"].clone(),
        Instant::now(),
    );

    // Nobody is killed in the second half, so that a leak would show.
    let mut memory = Vec::new();
    for round in 0.. {
        let elapsed = started.elapsed().as_secs();
        match if round < 3 { round } else { rng.u8(..6) } {
            _ if elapsed >= seconds && round >= 3 => break,
            1 => c.start_api_server()?,
            2 => {
                proxy.stall(true);
                throughout(rng.u64(2..18), || Ok(()))?;
                proxy.stall(false);
            }
            _ if elapsed < seconds / 2 => site.crash(CONTROLLERS[rng.usize(..5)])?,
            _ => memory.push(heap(&mut site)?),
        }
        throughout(rng.u64(1..4), || Ok(()))?;
    }
    println!("Heap of the five in the second half, in MiB: {memory:.1?}");
    // In a short run the heap is still warming up here. `rotations_leak_nothing` covers that case.
    ensure!(
        seconds < 300
            || memory
                .last()
                .zip(memory.first())
                .is_some_and(|(last, first)| last - first < LEAK_MIB)
    );

    // Long lifetimes at last, so that it can come to rest.
    for id in &objects {
        c.patch(id, json!({"spec": {"certValidity": "1h"}}))?;
        c.ask(id, "certRotationRequiredAt")?;
    }
    all_ready()?;
    rotations_leak_nothing(&mut site, &objects)?;
    all_ready()?;
    let (identity, record) = (c.get(IDENTITY)?.leaf()?, hub.record("east")?);
    c.new_leaf(IDENTITY, &identity)?;
    ensure!(
        lasting()? == keys
            && record["spec"]["state"] == "Active"
            && record["spec"]["enrolledAt"] == enrolled,
        "a key was lost"
    );
    ensure!(
        lock(&pairs).len() >= 25 && lock(&pairs).iter().all(|matches| *matches),
        "{:?}",
        lock(&pairs)
    );
    c.finish()
}

/// The heap of the five controllers, in MiB.
fn heap(site: &mut Release<'_>) -> Result<f64> {
    site.pids()?
        .into_values()
        .map(|pid| e2e::process::memory(pid, "RssAnon"))
        .sum()
}

/// Rotates the objects back to back, so that a leak shows however short the run was.
fn rotations_leak_nothing(site: &mut Release<'_>, objects: &[String]) -> Result<()> {
    let c = site.cluster;
    let rotate = |rounds: usize| {
        for _ in 0..rounds {
            let mut replaced = Vec::new();
            for id in objects {
                let secret = id.replace("TelemetryTLS", "Secret") + "-a-tls";
                replaced.push(c.get(&secret)?);
                c.ask(id, "certRotationRequiredAt")?;
            }
            for secret in replaced {
                c.new_leaf(&secret.id(), &secret.leaf()?)?;
            }
        }
        anyhow::Ok(())
    };
    rotate(10)?;
    let warm = heap(site)?;
    rotate(30)?;
    let growth = heap(site)? - warm;
    println!("Heap of the five over 30 rounds of rotations: {warm:.1} MiB, {growth:+.2}");
    ensure!(growth < LEAK_MIB, "the heap grew by {growth:.1} MiB");
    Ok(())
}

fn is_watch_of_secrets(call: &Call) -> bool {
    call.path.starts_with("/api/v1/secrets") && call.path.contains("watch=true")
}

#[test]
fn a_watch_that_goes_silent_or_is_too_old_misses_no_change() -> Result<()> {
    let c = Cluster::start()?;
    let (mut site, proxy) = (crate::telemetry::install(&c)?, Proxy::to_api_server(&c)?);
    let (otel, server) = (crate::telemetry::OTEL, crate::telemetry::SERVER);
    c.apply(otel, crate::telemetry::spec(json!({})))?;
    c.ready(otel)?;

    // The first watch of Secrets hangs for ever. Whenever it is resumed, it is too old, so only a new list can help.
    let mut is_first = true;
    proxy.rule(move |call| match is_watch_of_secrets(call) {
        true if std::mem::take(&mut is_first) => Fault::Delay(std::time::Duration::from_secs(3600)),
        true => Fault::Answer(
            200,
            Vec::new(),
            format!("{}\n", json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": 410}}))
                .into(),
        ),
        false => Fault::Pass,
    });
    site.reroute(e2e::release::TELEMETRY, &proxy.url())?;
    e2e::until("it has read the Secret", || {
        Ok(proxy.count("secrets/otel-telemetry-tls") > 0)
    })?;
    c.rests(0)?;
    c.put(server, json!({"tls.crt": "garbage"}))?;
    c.when(server, |secret| secret.pair().is_ok())?;
    c.ready(otel).and(c.finish())
}

#[test]
fn a_late_watch_overwrites_nothing_and_a_late_report_leaves_no_old_ready() -> Result<()> {
    use crate::telemetry::{CA, CLIENT, OTEL, SERVER};
    let c = Cluster::start()?;
    c.define("Certificate", "Namespaced")?;
    let (mut site, proxy) = (crate::telemetry::install(&c)?, Proxy::to_api_server(&c)?);
    c.apply(OTEL, crate::telemetry::spec(json!({})))?;
    c.ready(OTEL)?;
    let backup = [c.get(CA)?, c.get(SERVER)?, c.get(CLIENT)?, c.get(OTEL)?];
    c.delete(OTEL)?;
    backup.iter().try_for_each(|object| c.gone(&object.id()))?;

    // The issuer hears of the restored object, and never of its Secrets.
    let hour = std::time::Duration::from_secs(3600);
    proxy.rule(move |call| {
        if is_watch_of_secrets(call) {
            Fault::Delay(hour)
        } else {
            Fault::Pass
        }
    });
    site.reroute(e2e::release::TELEMETRY, &proxy.url())?;
    e2e::until("it has listed them", || {
        Ok(proxy.take_calls().iter().any(is_watch_of_secrets))
    })?;
    backup
        .iter()
        .try_for_each(|object| c.apply(&object.id(), object.restored()).map(drop))?;
    c.ready(OTEL)?;
    for secret in &backup[..3] {
        ensure!(
            c.get(&secret.id())?["data"] == secret["data"],
            "{} was written anew",
            secret.id()
        );
    }

    // Nor does it have cert-manager overwrite a Secret that it has not heard of.
    let ordered = "TelemetryTLS observability/ordered";
    c.put(
        "Secret observability/ordered-a-tls-issued",
        json!({"theirs": "yes"}),
    )?;
    let issuer = json!({"certManager": {"issuerRef": {"name": "corporate"}}});
    c.apply(
        ordered,
        json!({"spec": {"issuer": issuer, "certificates": [{"name": "a"}]}}),
    )?;
    c.reads(ordered, "Issued", "SecretForeign")?;
    ensure!(c.list("Certificate")?.is_empty());

    // It keeps its Lease, and can't report.
    proxy.rule(|call| {
        if call.path.contains("/status") {
            Fault::status(503, "")
        } else {
            Fault::Pass
        }
    });
    c.patch(OTEL, json!({"spec": {"minOverlap": "1h"}}))?;
    c.reads(OTEL, "Ready", "Pending")?;
    proxy.pass();
    c.ready(OTEL).and(c.finish())
}
