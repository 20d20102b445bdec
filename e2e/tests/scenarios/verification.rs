//! What servers really serve decides when a rotation moves on.

use std::time::Duration;

use e2e::api::Api;
use e2e::kubelet::{Kubelet, serving, workload};
use e2e::release::ROTATION;
use e2e::server::Program::{self, Haproxy, Nginx, Postgres, Rustls};
use e2e::{Cluster, Object, Result, Value, ensure, grid, json, until};
use pki::Bundle;

use crate::ca_rotation::{no_failure, retired, stage};

const AT_ONCE: Option<Duration> = Some(Duration::ZERO);
/// Longer than the client takes to be restarted.
const LATE: Option<Duration> = Some(Duration::from_secs(12));
pub const NEVER: Option<Duration> = None;
const PACKAGED: &[(&str, Program)] = &[
    ("nginx", Nginx),
    ("haproxy", Haproxy),
    ("postgres", Postgres),
];
pub const WEB: &[(&str, Program)] = &[("web", Rustls)];

/// A namespace with one TelemetryTLS, its servers, and a client that calls them without pause.
pub struct Shop<'a> {
    api: &'a Api,
    namespace: &'a str,
    pub id: String,
    servers: &'a [(&'a str, Program)],
    pub node: Kubelet,
}

impl<'a> Shop<'a> {
    pub fn start(
        api: &'a Api,
        namespace: &'a str,
        servers: &'a [(&'a str, Program)],
        rereads_after: Option<Duration>,
        mut spec: Value,
    ) -> Result<Self> {
        api.namespace(namespace, &[])?;
        let id = format!("TelemetryTLS {namespace}/shop");
        let mut certificates = vec![json!({"name": "client"})];
        for (name, program) in servers {
            let protocol = if *program == Postgres {
                "postgres"
            } else {
                "tls"
            };
            certificates.push(
                json!({"name": name, "service": {"name": name, "port": 443, "protocol": protocol}}),
            );
        }
        spec["certificates"] = certificates.into();
        spec["minOverlap"] = "0s".into();
        spec["rollout"]["maxConcurrent"] = 4.into();
        spec["rollout"]["overrides"] =
            json!([{"kind": "Deployment", "name": "client", "policy": "Restart"}]);
        api.apply(&id, json!({"spec": spec}))?;
        api.ready(&id)?;
        let node = Kubelet::start_in(api, namespace);
        api.apply(
            &format!("Deployment {namespace}/client"),
            workload("client", 1, "shop-client-tls"),
        )?;
        for (name, program) in servers {
            serving(
                api,
                (namespace, name),
                &format!("shop-{name}-tls"),
                *program,
                rereads_after,
            )?;
        }
        let shop = Self {
            api,
            namespace,
            id,
            servers,
            node,
        };
        until("the servers run", || Ok(!shop.starts().contains(&0)))?;
        shop.node.load();
        Ok(shop)
    }

    fn starts(&self) -> Vec<usize> {
        self.servers
            .iter()
            .map(|(name, _)| self.node.starts(name))
            .collect()
    }

    pub fn secret(&self) -> String {
        format!("Secret {}/shop-{}-tls", self.namespace, self.servers[0].0)
    }

    pub fn verified(&self) -> Result<Object> {
        self.api.when(&self.id, |it| {
            it["status"]["verification"]["verified"] == self.servers.len()
                && it.is("WorkloadsCurrent")
        })
    }

    /// Returns the serials from before and after.
    pub fn renew(&self) -> Result<[String; 2]> {
        let old = self.api.get(&self.secret())?.leaf()?;
        self.api.ask(&self.id, "certRotationRequiredAt")?;
        Ok([
            old.serial(),
            self.api.new_leaf(&self.secret(), &old)?.serial(),
        ])
    }

    /// Returns the bundle from before.
    pub fn rotate(&self) -> Result<Bundle> {
        let old = self.api.get(&self.secret())?.bundle()?;
        self.api.ask(&self.id, "caRotationRequiredAt")?;
        Ok(old)
    }

    pub fn reads(&self, reason: &str) -> Result<String> {
        self.api.reads(&self.id, "WorkloadsCurrent", reason)
    }

    /// Waits for the end of a rotation, in which no handshake may have failed.
    pub fn finish(&self, old: &Bundle) -> Result<()> {
        retired(self.api, &self.id, old)?;
        self.verified()?;
        ensure!(self.api.events(&self.id, "CaRotationForced")?.is_empty());
        no_failure(&self.node)
    }
}

pub fn reload(timeout: &str) -> Value {
    json!({"rollout": {"policy": "Reload", "onTrustChange": "Reload", "reloadTimeout": timeout}})
}

/// Runs them all at once.
pub fn together(api: &Api, cases: &[fn(&Api) -> Result<()>]) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = cases
            .iter()
            .map(|case| scope.spawn(move || case(api)))
            .collect();
        threads.into_iter().try_for_each(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

#[test]
fn real_servers_fail_no_handshake_whenever_they_reread_their_files() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    together(
        &c,
        &[rereading_at_once, rereading_late, never_rereading, expiring],
    )?;
    c.finish()
}

fn rereading_at_once(api: &Api) -> Result<()> {
    let shop = Shop::start(api, "at-once", PACKAGED, AT_ONCE, reload("2h"))?;
    let inferred = shop.verified()?.items("/status/verification/reasons");
    assert_eq!(
        (inferred.len(), inferred[0].text("/reason")),
        (1, "NotServing")
    );
    shop.renew()?;
    api.told(&shop.id, "Reloading")?;
    shop.verified()?;
    shop.finish(&shop.rotate()?)?;
    assert_eq!(shop.starts(), [1, 1, 1]);
    Ok(())
}

fn rereading_late(api: &Api) -> Result<()> {
    let shop = Shop::start(api, "late", PACKAGED, LATE, reload("2h"))?;
    shop.verified()?;
    shop.renew()?;
    shop.reads("ServingOldCertificate")?;
    shop.verified()?;
    let old = shop.rotate()?;
    shop.reads("TrustingOldBundle")?;
    shop.finish(&old)?;
    assert_eq!(shop.starts(), [1, 1, 1]);
    Ok(())
}

fn never_rereading(api: &Api) -> Result<()> {
    let shop = Shop::start(api, "never", PACKAGED, NEVER, reload("5s"))?;
    shop.verified()?;
    let serials = shop.renew()?;
    until("the condition names the pod and both serials", || {
        let message = shop.reads("ServingOldCertificate")?;
        Ok(
            message.contains("Deployment never/nginx is stale. Its pod nginx-")
                && serials.iter().all(|serial| message.contains(serial)),
        )
    })?;
    // Its old leaf is good for a long time yet.
    e2e::throughout(7, || Ok(()))?;
    assert_eq!(shop.starts(), [1, 1, 1]);
    shop.finish(&shop.rotate()?)?;
    assert_eq!(shop.starts(), [4, 4, 4]);
    api.told("Deployment never/postgres", "RestartingStalePod")
        .map(drop)
}

/// No stage waits for it, and it is restarted just before its leaf expires.
fn expiring(api: &Api) -> Result<()> {
    let mut spec = reload("2h");
    spec["certValidity"] = "70s".into();
    let shop = Shop::start(api, "expiring", WEB, NEVER, spec)?;
    shop.reads("ServingOldCertificate")?;
    api.told(&shop.id, "RestartingStalePod")?;
    shop.verified()?;
    assert_eq!(shop.starts(), [2]);
    Ok(())
}

#[test]
fn a_new_pod_that_serves_the_old_certificate_holds_the_stage() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let shop = Shop::start(
        &c,
        "shop",
        WEB,
        NEVER,
        json!({"rollout": {"reloadTimeout": "3s"}}),
    )?;
    shop.verified()?;
    let old_leaf = c.get(&shop.secret())?.leaf()?;

    // The node keeps the Secret as it was in Trusting: both CAs, and the old leaf.
    c.patch("Deployment shop/client", json!({"spec": {"paused": true}}))?;
    let old = shop.rotate()?;
    until("the server has both CAs", || Ok(shop.starts() == [2]))?;
    shop.node.set_cached("web", true);
    c.patch("Deployment shop/client", json!({"spec": {"paused": false}}))?;
    stage(&c, &shop.id, "Reissuing")?;
    let message = shop.reads("ServingOldCertificate")?;
    assert!(message.contains(&old_leaf.serial()), "{message}");

    // One more restart is tried, and no other.
    let message = c.reads(&shop.id, "Degraded", "RolloutStuck")?;
    assert!(message.contains("A restart did not help"), "{message}");
    c.rests(1)?;
    let served = site.metric(
        ROTATION,
        "gridtls_served_certificate_expiry_timestamp_seconds{",
    )?;
    assert_eq!(served, old_leaf.not_after().as_second() as f64);

    // It doesn't turn current by ceasing to answer, even to a controller that never saw it.
    shop.node.set_silent("web", true);
    site.crash(ROTATION)?;
    e2e::throughout(12, || {
        let object = c.get(&shop.id)?;
        let rotation = &object["status"]["caRotation"];
        ensure!(
            rotation["stage"] == "Reissuing" && rotation["waitingFor"] == "Deployment shop/web",
            "{rotation}"
        );
        ensure!(object.condition("WorkloadsCurrent").text("/reason") == "ServingOldCertificate");
        Ok(())
    })?;
    assert_eq!(shop.starts(), [4]);

    shop.node.set_silent("web", false);
    shop.node.set_cached("web", false);
    c.kubectl("delete pod -n shop -l app=web")?;
    shop.finish(&old)?;

    // One that was never seen stale, and doesn't answer, holds nothing.
    shop.node.set_silent("web", true);
    let old = shop.rotate()?;
    retired(&c, &shop.id, &old)?;
    let reasons = c.get(&shop.id)?.items("/status/verification/reasons");
    assert!(
        reasons.iter().any(|it| it.text("/reason") == "NoAnswer"),
        "{reasons:?}"
    );
    c.finish()
}
