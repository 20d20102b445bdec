//! HAProxy refuses a revoked site, and no other. After a lock-out, so does a Go server.

use e2e::api::Api;
use e2e::fleet::WORKLOADS_CA;
use e2e::grid::{self, GRID_CA, HELD_CA, Hub, NETWORK};
use e2e::kubelet::{Kubelet, workload};
use e2e::plugin::run;
use e2e::process::free_port;
use e2e::release::SIGNER;
use e2e::server::{Program, Server};
use e2e::traffic::Loaded;
use e2e::{Cluster, Release, Result, ensure, eventually, json, until};
use pki::KeyPair;

use crate::ca_rotation::{no_failure, stage};
use crate::grid_issuer::{self, OBJECT, SECRET};
use crate::signer::granted;

/// A Deployment that mounts the site's identity and the grid's CAs.
fn with_identity(api: &Api, app: &str) -> Result<()> {
    let mut fields = workload(app, 1, "grid-site-identity");
    let pod = &mut fields["spec"]["template"]["spec"];
    pod["volumes"] =
        json!([pod["volumes"][0], {"name": "grid-ca", "secret": {"secretName": "grid-ca"}}]);
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "tls", "mountPath": "/tls"}, {"name": "grid-ca", "mountPath": "/ca"}]);
    api.apply(&format!("Deployment grid-system/{app}"), fields)
        .map(drop)
}

/// Waits until every server of the node answers that client as `expected` says: `Ok`, or a part of the error.
fn answers(node: &Kubelet, pair: &KeyPair, cas: &e2e::Object, expected: &str) -> Result<()> {
    let client = Loaded {
        pair: pair.clone(),
        trust: cas.bundle()?,
        crl: String::new(),
    };
    eventually(|| {
        let answers: Vec<_> = node
            .servers()
            .iter()
            .map(|server| format!("{:?}", server.call(&client)))
            .collect();
        ensure!(
            !answers.is_empty() && answers.iter().all(|it| it.contains(expected)),
            "{answers:?}"
        );
        Ok(())
    })
}

/// A hub, two sites, and the nodes of their gateways and of their workloads.
struct Fleet<'a> {
    hub: Hub<'a>,
    _sites: [Release<'a>; 2],
    gateways: Kubelet,
    workloads: Kubelet,
}

impl<'a> Fleet<'a> {
    /// The hub's cluster is also site `east`, whose servers run that program. Site `north` calls them without pause.
    fn start(c: &'a Cluster, north: &'a Cluster, program: Program) -> Result<Self> {
        let hub = Hub::install(
            c,
            json!({"workloadCertificates": {"enabled": true}, "trustCheckInterval": "1s"}),
        )?;
        hub.admit("east", json!({}), c)?;
        hub.admit("north", json!({}), north)?;
        let _sites = [
            grid::site(c, "east", &hub.url())?,
            grid::site(north, "north", &hub.url())?,
        ];
        for site in [c, north] {
            grid_issuer::allow_namespace(site)?;
            grid_issuer::apply(site, json!({}), json!({"grid": {}}))?;
            site.ready(OBJECT)?;
        }
        with_identity(c, "gateway")?;
        with_identity(north, "peer")?;
        c.apply("Deployment shop/web", workload("web", 1, "shop-web-tls"))?;
        north.apply(
            "Deployment shop/client",
            workload("client", 1, "shop-client-tls"),
        )?;
        let [gateways, workloads] =
            [("gateway", "peer"), ("web", "client")].map(|(server, client)| {
                Kubelet::start_across(
                    &[&**c, &**north],
                    8443,
                    &[(server, Some(program)), (client, None)],
                )
            });
        gateways.load();
        workloads.load();

        Ok(Self {
            hub,
            _sites,
            gateways,
            workloads,
        })
    }
}

#[test]
fn a_revoked_site_is_refused_and_every_other_accepted_during_a_ca_rotation_too() -> Result<()> {
    let [c, north] = [Cluster::start()?, Cluster::start()?];
    let Fleet {
        mut hub,
        _sites,
        gateways,
        workloads,
    } = Fleet::start(&c, &north, Program::Haproxy)?;
    let join = |name| -> Result<[KeyPair; 2]> {
        let identity = hub.enroll(name, json!({}))?;
        let leaf = granted(hub.client()?.certify(&identity, json!({})))?;
        Ok([identity, leaf])
    };
    let [west, south, isle] = [join("west")?, join("south")?, join("isle")?];
    let both_answer = |[identity, leaf]: &[KeyPair; 2], expected| {
        answers(&gateways, identity, &c.get(HELD_CA)?, expected)?;
        answers(&workloads, leaf, &c.get(SECRET)?, expected)
    };
    let revoke = |name: &str, site| {
        both_answer(site, "Ok")?;
        let record = format!("SiteEnrollment grid-hub/{name}");
        c.patch(&record, json!({"spec": {"state": "Revoked"}}))?;
        both_answer(site, "CertificateRevoked")?;
        c.reads(&record, "RevocationPublished", "RevocationPublished")
    };
    let loaded = Loaded {
        pair: west[0].clone(),
        trust: hub.bundle()?,
        crl: String::new(),
    };
    let gateway = Server::start(Program::Rustls, free_port()?, &loaded)?;
    c.apply(
        "GridSite west",
        json!({"spec": {"gatewayEndpoint": {"address": gateway.address}}}),
    )?;
    c.ready("GridSite west")?;
    let empty_crl = c.get("Secret grid-hub/grid-signer-ca")?.data("ca.crl");
    revoke("west", &west)?;
    c.reads("GridSite west", "Connected", "PeerRevoked")?;
    c.delete("GridSite west")?;

    // Each was rolled once. A deleted record, a new signer and an older CRL change nothing.
    let stored = || {
        Ok::<_, anyhow::Error>([
            c.get(HELD_CA)?.data("ca.crl"),
            c.get(SECRET)?.data("ca.crl"),
        ])
    };
    let before = stored()?;
    c.delete("SiteEnrollment grid-hub/west")?;
    hub.crash(SIGNER)?;
    c.put(
        "Secret grid-hub/grid-signer-ca",
        json!({"ca.crl": empty_crl}),
    )?;
    c.when(grid::SIGNER_CA, |it| it.data("ca.crl") != empty_crl)?;
    c.reads(NETWORK, "RotationOnSchedule", "RotationOnSchedule")?;
    c.rests(0)?;
    assert_eq!(
        (
            stored()?,
            gateways.starts("gateway"),
            workloads.starts("web")
        ),
        (before.clone(), 2, 2)
    );
    assert_eq!(c.get(grid::SIGNER_CA)?.data("ca.crl"), before[0]);

    let waiting_for = |name: &str, sites: &str| {
        [GRID_CA, WORKLOADS_CA].into_iter().try_for_each(|ca| {
            stage(&c, ca, name)?;
            c.when(ca, |it| it.text("/status/caRotation/waitingFor") == sites)
                .map(drop)
        })
    };
    let ask = |what| {
        [GRID_CA, WORKLOADS_CA]
            .into_iter()
            .try_for_each(|ca| c.ask(ca, what))
    };
    ask("caRotationRequiredAt")?;
    waiting_for("Trusting", "site isle, site south")?;
    revoke("south", &south)?;
    waiting_for("Trusting", "site isle")?;
    ask("advanceCaRotation")?;
    waiting_for("Reissuing", "site isle")?;
    revoke("isle", &isle)?;
    both_answer(&west, "CertificateRevoked")?;
    waiting_for("Reissuing", "")?;
    ask("advanceCaRotation")?;
    both_answer(&isle, "UnknownCA")?;
    until("the old key is gone", || {
        Ok(!c.get(grid::SIGNER_CA)?.to_string().contains("previous"))
    })?;
    c.finish()?;
    north.finish()?;
    no_failure(&gateways)?;
    no_failure(&workloads)
}

#[test]
fn after_a_lock_out_a_go_server_refuses_the_site_and_no_other_handshake_has_failed() -> Result<()> {
    let [c, north] = [Cluster::start()?, Cluster::start()?];
    let Fleet {
        hub,
        _sites,
        gateways,
        workloads,
    } = Fleet::start(&c, &north, Program::Etcd)?;
    let identity = hub.enroll("west", json!({}))?;
    let leaf = granted(hub.client()?.certify(&identity, json!({})))?;
    let servers = [(&gateways, &identity, HELD_CA), (&workloads, &leaf, SECRET)];
    for (node, pair, cas) in servers {
        answers(node, pair, &c.get(cas)?, "Ok")?;
        until("north calls", || Ok(node.handshakes().0 > 0))?;
    }

    let revoke = |flags| run(&c, &format!("revoke west --yes -n grid-hub{flags}"));
    revoke("")?.prints(0, &["such as Go's, accept"])?;
    until("the servers have the CRLs", || {
        Ok(gateways.starts("gateway") == 2 && workloads.starts("web") == 2)
    })?;
    for (node, pair, cas) in servers {
        answers(node, pair, &c.get(cas)?, "Ok")?;
    }

    // The hub's minOverlap is a day.
    let printed = revoke(" --lock-out --timeout=6m")?.prints(0, &["No site trusts a CA"])?;
    assert!(!printed.contains("accept revoked"), "{printed}");
    for (node, pair, cas) in servers {
        // No pod that still exists trusts the old CA. The node lists its pods only now and then.
        let pods = c.list("Pod?labelSelector=app")?;
        assert_eq!(pods.len(), 2, "{pods:?}");
        assert!(c.get(cas)?.bundle()?.issuer_of(pair.leaf()).is_none());
        answers(node, pair, &c.get(cas)?, "received fatal alert")?;
    }
    let ca = hub.ca()?;
    revoke(" --lock-out")?.prints(0, &["No site trusts a CA"])?;
    c.finish()?;
    assert_eq!(hub.ca()?, ca);
    north.finish()?;
    no_failure(&gateways)?;
    no_failure(&workloads)
}
