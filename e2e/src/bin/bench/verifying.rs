//! Probing pods by the thousand.

use std::net::TcpListener;

use e2e::kubelet::{set_running, workload};
use e2e::process::free_port;
use e2e::release::ROTATION;
use e2e::server::{Program, Server, pod_ip};
use e2e::traffic::Loaded;
use e2e::{Cluster, Object, Result, grid, json, throughout, until};

use crate::load::{each, fresh, timed, total, writes};
use crate::page::Page;

const PODS: usize = 1000;
const SILENT_PODS: usize = 200;
const REPLICAS: usize = 100;

/// A TelemetryTLS in a namespace of its own, whose Service selects all its pods.
struct Fleet<'a> {
    c: &'a Cluster,
    name: &'a str,
    id: String,
    port: u16,
    pods: Vec<Object>,
}

impl<'a> Fleet<'a> {
    /// Its pods are pending, and it is not verified yet.
    fn new(c: &'a Cluster, name: &'a str, count: usize) -> Result<Self> {
        c.namespace(name, &[])?;
        let id = format!("TelemetryTLS {name}/{name}");
        let certificates = json!([{"name": "web", "service": {"name": "web", "port": 443}}]);
        c.apply(&id, json!({"spec": {"certificates": certificates, "rollout": {"policy": "Reload", "verify": false}}}))?;
        c.ready(&id)?;
        // A pod from the second in which its Secret was written might be older than it.
        throughout(2, || Ok(()))?;
        let port = free_port()?;
        let service =
            json!({"selector": {"tier": "web"}, "ports": [{"port": 443, "targetPort": port}]});
        c.apply(&format!("Service {name}/web"), json!({"spec": service}))?;
        for n in 0..count.div_ceil(REPLICAS) {
            let replicas = count.min(REPLICAS).try_into()?;
            let mut deployment = workload(&format!("web{n}"), replicas, &format!("{name}-web-tls"));
            deployment["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
            c.apply(&format!("Deployment {name}/web{n}"), deployment)?;
        }
        c.watch_until("Pod", count, |pod| {
            pod["spec"].to_string().contains(&format!("{name}-web-tls"))
        })?;
        let pods = c.list(&format!("Pod {name}/"))?;
        Ok(Self {
            c,
            name,
            id,
            port,
            pods,
        })
    }

    fn loaded(&self) -> Result<Loaded> {
        let secret = self.c.get(&format!("Secret {0}/{0}-web-tls", self.name))?;
        Ok(Loaded {
            crl: String::new(),
            pair: secret.pair()?,
            trust: secret.bundle()?,
        })
    }

    fn serve(&self) -> Result<Vec<Server>> {
        let loaded = self.loaded()?;
        each(self.pods.len(), |n| {
            let server = Server::start(Program::Rustls, self.port, &loaded)?;
            set_running(self.c, &self.pods[n], Some(server.address.ip())).map(|()| server)
        })
    }

    /// Each pod takes connections, and never answers.
    fn hang(&self) -> Result<Vec<TcpListener>> {
        each(self.pods.len(), |n| {
            let listener = TcpListener::bind((pod_ip(), self.port))?;
            set_running(self.c, &self.pods[n], Some(listener.local_addr()?.ip())).map(|()| listener)
        })
    }

    fn set_verify(&self, verify: bool) -> Result<()> {
        self.c
            .patch(&self.id, json!({"spec": {"rollout": {"verify": verify}}}))
            .map(drop)
    }

    /// Waits until `status.verification` counts every pod under that field.
    fn all(&self, field: &str) -> Result<()> {
        self.c
            .when(&self.id, |it| {
                it["status"]["verification"][field] == self.pods.len()
            })
            .map(drop)
    }

    fn renew(&self) -> Result<Loaded> {
        let old = self.loaded()?;
        self.c.ask(&self.id, "certRotationRequiredAt")?;
        until("it is renewed", || {
            Ok(self.loaded()?.pair.leaf() != old.pair.leaf())
        })?;
        self.loaded()
    }
}

pub fn thousand_pods(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let pid = [site.pids()?[ROTATION]];
    let fleet = Fleet::new(&c, "many", PODS)?;
    let servers = fleet.serve()?;
    let reload = |loaded: Loaded| servers.iter().try_for_each(|server| server.reload(&loaded));

    // The same renewal without probes gives the memory to compare with.
    reload(fleet.renew()?)?;
    c.reads(&fleet.id, "WorkloadsCurrent", "RollingOut")?;
    c.reads(&fleet.id, "WorkloadsCurrent", "WorkloadsCurrent")?;
    c.rests(0)?;
    let without = total(&pid, "VmHWM")?;
    fleet.set_verify(true)?;
    fleet.all("verified")?;

    // They reload once they have been stale for a while, so that the probes have backed off.
    let loaded = fleet.renew()?;
    fleet.all("stale")?;
    throughout(30, || Ok(()))?;
    let ((), seconds) = timed(|| reload(loaded).and_then(|()| fleet.all("verified")))?;
    c.rests(0)?;
    let added = total(&pid, "VmHWM")? - without;
    page.row(
        "1,000 serving pods, from their reload until all are verified",
        "30 s, and under 10 MiB more than without probes",
        format!("{seconds:.1} s; {added:.1} MiB more"),
        seconds <= 30.0 && added < 10.0,
    );

    let silent = Fleet::new(&c, "silent", SILENT_PODS)?;
    let other = Fleet::new(&c, "other", 1)?;
    let _running = (silent.hang()?, other.serve()?);
    let time_other = || {
        let ((), seconds) = timed(|| other.set_verify(true).and_then(|()| other.all("verified")))?;
        other.set_verify(false)?;
        other.all("inferred").map(|()| seconds)
    };
    c.rests(0)?;
    let alone = time_other()?;
    silent.set_verify(true)?;
    let mut beside = 0.0_f64;
    for _ in 0..10 {
        beside = beside.max(time_other()?);
    }
    page.row(
        "Another object's pod until it is verified, while 200 pods hang every probe",
        "no delay: within 0.5 s of its time alone",
        format!("{beside:.2} s, the slowest of 10; {alone:.2} s alone"),
        beside < alone + 0.5,
    );

    c.when(&silent.id, |it| {
        it["status"]["verification"]["reasons"][0]["reason"] == "NoAnswer"
    })?;
    c.rests(0)?;
    let written = writes(&c)?;
    throughout(60, || Ok(()))?;
    let written = writes(&c)? - written;
    page.row(
        "At rest, with those 1,201 pods",
        "no write but Leases",
        format!("{written} writes"),
        written == 0.0,
    );
    Ok(())
}
