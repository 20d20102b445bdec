//! Healing a Secret while another namespace takes all that it can.

use std::net::TcpListener;
use std::time::Duration;

use e2e::cluster::{hours, loopback};
use e2e::process::memory;
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Context, Release, Result, ensure, grid, json, ms};
use jiff::{SignedDuration, Timestamp};
use pki::{Ca, Certificate, KeyAlgorithm};

use crate::inputs::{many_cas, provide};
use crate::issuing::create;
use crate::load::{cpu, each, fresh, timed};
use crate::page::Page;

const SAMPLES: usize = 60;
const OBJECTS: usize = 6;
/// The DER that comes before a P-384 public key, and the length of that.
const P384_KEY: ([u8; 4], usize) = ([0x03, 0x62, 0x00, 0x04], 96);

/// The controllers under their memory limits, some objects in `default`, and namespace `tenant`.
fn start(c: &Cluster) -> Result<Release<'_>> {
    let mut site = grid::controllers(c, json!({}))?;
    site.cap_memory()?;
    each(OBJECTS, |n| c.ready(&create(c, n, 1, json!({}))?.id()))?;
    c.namespace("tenant", &[])?;
    Ok(site)
}

/// The seconds of the slowest healing, and of the slowest `/healthz`. It fails if a Lease is lost or a controller ends.
fn heal(c: &Cluster, site: &mut Release<'_>) -> Result<(f64, f64)> {
    let (mut healing, mut probe) = (0.0_f64, 0.0_f64);
    for sample in 0..SAMPLES {
        // Many deletions of one Secret would be taken for another program's, and backed off from.
        let secret = &format!("Secret default/o{}-c0-tls", sample % OBJECTS);
        std::thread::sleep(Duration::from_secs(1));
        let ((), seconds) = timed(|| {
            c.delete(secret)?;
            while !c.exists(secret)? {
                std::thread::sleep(ms(10));
            }
            Ok(())
        })?;
        healing = healing.max(seconds);
        for binary in [TELEMETRY, ROTATION] {
            let ((status, _), seconds) = timed(|| site.replica(binary, 0)?.probe("/healthz"))?;
            ensure!(status == 200, "{binary} is not healthy");
            probe = probe.max(seconds);
        }
    }
    site.pids()?;
    for (name, log) in c.sandbox.logs() {
        ensure!(!log.contains("lost the Lease"), "{name} lost its Lease");
    }
    Ok((healing, probe))
}

pub fn beside_a_webhook_that_hangs(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = start(&c)?;
    let spec = json!({"spec": {"certificates": [{"name": "a"}]}});
    let objects = each(25, |n| {
        c.create(&format!("TelemetryTLS tenant/o{n}"), spec.clone())
    })?;
    objects.iter().try_for_each(|it| c.ready(&it.id()))?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let hook = json!({
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "tenant"}},
        "timeoutSeconds": 10,
    });
    c.webhook(
        "Validating",
        &format!("https://{}", silent.local_addr()?),
        hook,
    )?;
    std::thread::sleep(Duration::from_secs(1));
    each(objects.len(), |n| {
        c.ask(&objects[n].id(), "certRotationRequiredAt")
    })?;
    let (seconds, _) = heal(&c, &mut site)?;
    c.reads("TelemetryTLS tenant/o0", "Issued", "WriteRefused")?;
    page.row(
        "A healing, while a webhook hangs the renewals of 25 objects in another namespace",
        "under 1 s",
        format!("{:.0} ms, the slowest of {SAMPLES}", seconds * 1000.0),
        seconds < 1.0,
    );
    Ok(())
}

pub fn beside_the_worst(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = start(&c)?;
    let new_ca = || {
        Ca::generate(
            "ca",
            KeyAlgorithm::P384,
            SignedDuration::from_hours(48),
            hours(-1),
        )
    };
    let ca = new_ca()?;
    let mut same_name = ca.certificate().to_pem();
    for _ in 0..99 {
        same_name += &with_key_of(ca.certificate(), new_ca()?.certificate())?.to_pem();
    }
    let bundles = each(8, |_| Ok(many_cas(870_000)? + &same_name))?;
    let pair = ca.issue_pair(&loopback(), KeyAlgorithm::P384, Timestamp::now())?;
    let provided = provide(&c, "tenant", 64, &pair, &bundles)?;

    c.put("Secret tenant/password", json!({"password": "secret"}))?;
    let entry = |n| {
        let name = |m| format!("{0:a>60}.{0:b>60}.{0:c>60}.n{n}.example.com", m);
        let formats =
            json!({"pkcs12": {"passwordSecretRef": {"name": "password", "key": "password"}}});
        json!({"name": format!("c{n}"), "dnsNames": Vec::from_iter((0..55).map(name)), "formats": formats})
    };
    let entries = Vec::from_iter((0..100).map(entry));
    let busy = json!({"spec": {"certificates": entries, "keyAlgorithm": "P384", "certValidity": "1h", "certRefresh": "4s"}});
    let pids = site.pids()?;
    let spent = cpu(&[pids[TELEMETRY]])?;
    for n in 0..8 {
        c.create(
            &format!("TelemetryTLS tenant/provided{n}"),
            provided.clone(),
        )?;
        c.create(&format!("TelemetryTLS tenant/busy{n}"), busy.clone())?;
    }

    let ((healing, probe), seconds) = timed(|| heal(&c, &mut site))?;
    let share = (cpu(&[pids[TELEMETRY]])? - spent) / seconds;
    ensure!(share > 0.5, "the tenant took only {share:.2} of a core");
    let peaks = [TELEMETRY, ROTATION].map(|binary| memory(pids[binary], "VmHWM"));
    let [telemetry, rotation] = peaks;
    page.row(
        "A healing beside the worst tenant, under the chart's memory limits",
        "under 1 s, and no Lease lost",
        format!(
            "{:.0} ms and `/healthz` {:.0} ms, the slowest of {SAMPLES}; no Lease lost; {:.0} and {:.0} MiB at peak",
            healing * 1000.0,
            probe * 1000.0,
            telemetry?,
            rotation?
        ),
        healing < 1.0,
    );
    Ok(())
}

/// A root with the name of one CA and the key of another. No verifier checks a root's signature on itself.
fn with_key_of(named: &Certificate, keyed: &Certificate) -> Result<Certificate> {
    let (prefix, length) = P384_KEY;
    let key = |der: &[u8]| {
        let start = der.windows(prefix.len()).position(|it| it == prefix);
        start
            .map(|start| start..start + prefix.len() + length)
            .context("no P-384 key")
    };
    let mut der = named.der().to_vec();
    der[key(named.der())?].copy_from_slice(&keyed.der()[key(keyed.der())?]);
    Ok(Certificate::from_der(der)?)
}
