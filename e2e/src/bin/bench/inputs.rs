//! Large inputs, within the limits and past them.

use e2e::cluster::{serving_pair, test_ca};
use e2e::process::memory;
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Release, Result, Value, ensure, grid, json};
use pki::KeyPair;

use crate::load::{cpu, each, fresh, pids, timed};
use crate::page::Page;

/// About as much as Debian's bundle has.
const DEBIAN_BYTES: usize = 215_000;

/// New CAs, in at most that many bytes of PEM.
pub fn many_cas(bytes: usize) -> Result<String> {
    let mut pem = String::new();
    loop {
        let next = test_ca()?.certificate().to_pem();
        if pem.len() + next.len() > bytes {
            return Ok(pem);
        }
        pem += &next;
    }
}

/// Writes that many Secrets, and returns the spec of a `provided` object that has them. They take the bundles in turn.
pub fn provide(
    c: &Cluster,
    namespace: &str,
    count: usize,
    pair: &KeyPair,
    bundles: &[String],
) -> Result<Value> {
    let entries = each(count, |n| {
        let data = json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "ca.crt": bundles[n % bundles.len()]});
        c.create(
            &format!("Secret {namespace}/p{n}"),
            json!({"stringData": data}),
        )?;
        Ok(
            json!({"name": format!("p{n}"), "secretName": format!("p{n}"), "ipAddresses": ["127.0.0.1"]}),
        )
    })?;
    Ok(json!({"spec": {"certificates": entries, "issuer": {"provided": {}}}}))
}

pub fn large_bundles(page: &mut Page) -> Result<()> {
    let few = serve(10, DEBIAN_BYTES, "Ready")?;
    let many = serve(100, DEBIAN_BYTES, "Ready")?;
    page.row(
        "10 and 100 provided Secrets until `Ready`, each with a `ca.crt` of Debian's size",
        "at most 12 times the CPU time",
        format!(
            "{:.1} and {:.1} s of CPU; {:.0} and {:.0} MiB at peak",
            few.cpu, many.cpu, few.peak, many.peak
        ),
        many.cpu <= few.cpu * 12.0,
    );
    let refused = serve(100, 947_000, "OverLimit")?;
    page.row(
        "100 of them with 947 kB each, until they are refused",
        "5 s",
        format!("{:.1} s; {:.0} MiB at peak", refused.seconds, refused.peak),
        refused.seconds <= 5.0,
    );
    Ok(())
}

struct Cost {
    seconds: f64,
    cpu: f64,
    /// Of the controller that takes the most, in MiB.
    peak: f64,
}

/// Measures one object until its `Ready` has that reason.
fn serve(count: usize, bytes: usize, reason: &str) -> Result<Cost> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    site.cap_memory()?;
    let ca = test_ca()?;
    let bundle = many_cas(bytes)? + &ca.certificate().to_pem();
    let spec = provide(&c, "default", count, &serving_pair(&ca)?, &[bundle])?;
    let pids = pids(&mut site)?;
    let spent = cpu(&pids)?;
    let (message, seconds) = timed(|| {
        let object = c.create("TelemetryTLS default/large", spec)?;
        c.reads(&object.id(), "Ready", reason)
    })?;
    ensure!(
        reason == "Ready" || message.contains("limit of 80 MiB"),
        "{message}"
    );
    c.rests(0)?;
    Ok(Cost {
        seconds,
        cpu: cpu(&pids)? - spent,
        peak: peak(&mut site)?,
    })
}

pub fn additional_cas(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let sources = each(20, |n| {
        let data = json!({"data": {"ca.crt": many_cas(1_000_000)?}});
        c.create(&format!("ConfigMap default/cas{n}"), data)?;
        Ok(json!({"configMapRef": {"name": format!("cas{n}")}}))
    })?;
    let spec = json!({"certificates": [{"name": "a"}], "bundle": {"additionalCAs": sources}});
    let (_, seconds) = timed(|| {
        let object = c.create("TelemetryTLS default/large", json!({"spec": spec}))?;
        c.reads(&object.id(), "ResolvedRefs", "CaUnreadable")
    })?;
    c.rests(0)?;
    let peak = peak(&mut site)?;
    page.row(
        "20 MB of `additionalCAs`, until they are refused",
        "1 s, and 32 MiB",
        format!("{seconds:.1} s; {peak:.0} MiB at peak"),
        seconds <= 1.0 && peak <= 32.0,
    );
    Ok(())
}

fn peak(site: &mut Release<'_>) -> Result<f64> {
    let pids = site.pids()?;
    Ok(memory(pids[TELEMETRY], "VmHWM")?.max(memory(pids[ROTATION], "VmHWM")?))
}
