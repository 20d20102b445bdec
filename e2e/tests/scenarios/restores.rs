//! A restore from a backup: of some objects, and of all of etcd.

use e2e::grid::{self, Hub, NETWORK};
use e2e::proxy::{Fault, Proxy};
use e2e::release::{CONTROLLERS, SIGNER, TELEMETRY};
use e2e::{Cluster, Context, Release, Result, ensure, json, throughout, until};

use crate::checks::{Checks, heals};
use crate::independence::give_jobs;
use crate::telemetry::{OTEL, SERVER, spec};

#[test]
fn copies_wait_for_their_object_and_every_program_acts_after_an_etcd_restore() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({}))?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    c.namespace("observability", &[])?;
    c.namespace("shop", &["observability"])?;
    c.apply(OTEL, spec(json!({})))?;
    c.ready(OTEL)?;
    c.ready(NETWORK)?;
    c.when("GridSite east", |_| true)?;

    let mut checks = Checks::default();
    checks.run("a restored copy waits over a restart", || {
        restored_copies_wait(&mut site)
    });

    c.back_up_etcd()?;
    let proxy = Proxy::to_api_server(&c)?;
    hub.reroute(SIGNER, &proxy.url())?;
    hub.wait_ready()?;
    for binary in CONTROLLERS {
        site.reroute(binary, &proxy.url())?;
    }
    let pids = [site.pids()?, hub.pids()?];
    move_on(&hub)?;
    let newest = revision(&c)?;
    restore_unnoticed(&c, &proxy)?;
    ensure!(
        !c.exists("Secret default/filler")? && revision(&c)? + 400 < newest,
        "etcd did not go back"
    );

    // One edit more than before the restore, so that a status written from a stale cache can't pass for a new one.
    c.patch(OTEL, json!({"spec": {"minOverlap": "1h"}}))?;
    let is_done = give_jobs(&c)?;
    checks.run("every controller acts", || {
        e2e::eventually(|| {
            let mut idle = Vec::new();
            for binary in CONTROLLERS {
                if !is_done(binary)? {
                    idle.push(binary);
                }
            }
            ensure!(idle.is_empty(), "{idle:?} did nothing");
            Ok(())
        })?;
        c.ready(OTEL)?;
        c.ready(NETWORK)
    });
    checks.run("the signer acts", || {
        // It knew an invite of this name before the restore.
        hub.invite("west", json!({})).map(drop)
    });
    ensure!([site.pids()?, hub.pids()?] == pids);
    checks.finish(&c)
}

/// Makes 500 writes, then has every program see objects that are newer than those.
fn move_on(hub: &Hub<'_>) -> Result<()> {
    let c = hub.cluster;
    for n in 0..500 {
        let data = json!({"stringData": {"n": n.to_string()}});
        c.apply("Secret default/filler", data)?;
    }
    let is_done = give_jobs(c)?;
    for binary in CONTROLLERS {
        until(binary, || is_done(binary))?;
    }
    hub.invite("west", json!({}))?;
    c.rests(0)
}

/// A program that lost its Lease, or got an error from an API server that is starting, might list again for that
/// reason alone. So meanwhile the proxy renews the Leases itself, and drops every other request.
fn restore_unnoticed(c: &Cluster, proxy: &Proxy) -> Result<()> {
    let leases = c.list("Lease")?;
    proxy.rule(move |call| {
        let lease = leases.iter().find(|lease| {
            let path = call.path.split('?').next().unwrap_or_default();
            path.ends_with(&format!("/leases/{}", lease.name()))
        });
        match lease {
            Some(lease) if call.method == "GET" => {
                Fault::Answer(200, Vec::new(), lease.to_string().into())
            }
            Some(_) => Fault::Answer(200, Vec::new(), call.body.to_vec()),
            None => Fault::DropRequest,
        }
    });
    c.restore_etcd()?;
    proxy.pass();
    Ok(())
}

fn revision(c: &Cluster) -> Result<u64> {
    let list = e2e::Object(c.text("/api/v1/namespaces?limit=1")?.parse()?);
    Ok(list.version().parse()?)
}

fn restored_copies_wait(site: &mut Release<'_>) -> Result<()> {
    const OBJECT: &str = "TelemetryTLS observability/restored";
    const LEAF: &str = "Secret shop/observability.restored-a-tls";
    let c = site.cluster;
    let entry = json!({"name": "a", "namespace": "shop"});
    c.apply(OBJECT, json!({"spec": {"certificates": [entry]}}))?;
    c.ready(OBJECT)?;
    let copies = [
        c.get(LEAF)?,
        c.get("ConfigMap shop/observability.restored-ca-bundle")?,
    ];
    let rest = [c.get("Secret observability/restored-ca")?, c.get(OBJECT)?];

    // The copies that the controller made go at once.
    c.delete(OBJECT)?;
    for object in copies.iter().chain(&rest) {
        c.gone(&object.id())?;
    }
    c.rests(0)?;

    for copy in &copies {
        c.create(&copy.id(), copy.restored())?;
    }
    let stay = |seconds| {
        throughout(seconds, || {
            for copy in &copies {
                ensure!(c.exists(&copy.id())?, "{} was deleted", copy.id());
            }
            Ok(())
        })
    };
    stay(2).context("before the restart")?;
    site.stop(TELEMETRY)?;
    site.start(TELEMETRY)?;
    heals(c, SERVER)?;
    stay(6).context("after the restart")?;

    for object in &rest {
        c.create(&object.id(), object.restored())?;
    }
    c.ready(OBJECT)?;
    ensure!(c.get(LEAF)?.leaf()? == copies[0].leaf()?, "it was reissued");
    Ok(())
}
