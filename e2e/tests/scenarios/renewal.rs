//! Each way in which a renewal can be held up, and its fix.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use e2e::cluster::{hours, loopback, serving_pair, test_ca};
use e2e::grid::{self, CONFIG, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::process::{Signal, signal};
use e2e::proxy::{Fault, Proxy};
use e2e::release::{RENEWAL, ROTATION};
use e2e::{Cluster, Result, json, until};
use pki::KeyAlgorithm;

use crate::enrollment::configure;

#[test]
fn each_trouble_is_named_and_cleared_while_the_site_stays_ready() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({}))?;
    let (proxy, ca) = (Proxy::to_signer(&hub, &c)?, hub.ca()?);
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &proxy.url())?;
    c.ready(NETWORK)?;
    let (pids, first, since) = (
        site.pids()?,
        c.get(IDENTITY)?.leaf()?,
        c.get(NETWORK)?.condition("Ready"),
    );
    let warns = |reason| {
        c.ask(NETWORK, "certRotationRequiredAt")
            .and_then(|()| c.reads(NETWORK, "Degraded", reason))
    };

    proxy.present(None);
    warns("RenewalFailing")?;
    c.reads(NETWORK, "Progressing", "Retrying")?;
    proxy.present(Some(serving_pair(&test_ca()?)?));
    warns("SignerUntrusted")?;
    proxy.present(Some(ca.issue_pair(
        &loopback(),
        KeyAlgorithm::P256,
        hours(-13),
    )?));
    warns("SignerLapsed")?;
    proxy.pass_identity(None);
    proxy.present(Some(serving_pair(&ca)?));
    warns("RenewalNeedsPassthrough")?;
    let other = test_ca()?.certificate().to_pem();
    proxy.rule(move |call| match other.clone() {
        other if call.path.ends_with("/rotations") => Fault::Rewrite(Box::new(move |answer| {
            answer["caCertificate"] = other.into()
        })),
        _ => Fault::Pass,
    });
    proxy.pass_identity(Some(c.clone()));
    assert!(warns("RenewalFailing")?.contains("its CA is not one"));
    let spec =
        pki::Site::new("east", "grid.internal").leaf_spec(jiff::SignedDuration::from_hours(24));
    proxy.rule(move |call| {
        let aged = serde_json::from_slice(&call.body).ok().and_then(|body| {
            let csr = pki::Csr::from_pem(e2e::Object(body).text("/csr")).ok()?;
            ca.issue(&spec, csr.public_key(), hours(-20)).ok()
        });
        aged.map_or(Fault::Pass, |leaf| {
            Fault::Rewrite(Box::new(move |answer| {
                answer["certificate"] = leaf.to_pem().into()
            }))
        })
    });
    c.ask(NETWORK, "certRotationRequiredAt")?;
    c.when(NETWORK, |network| {
        network
            .condition("Degraded")
            .text("/message")
            .contains("due already")
    })?;
    hub.upgrade(json!({"rotation": {"enabled": false}}))?;
    proxy.pass();
    c.ask(NETWORK, "certRotationRequiredAt")?;
    c.when(NETWORK, |network| {
        network
            .condition("Degraded")
            .text("/message")
            .contains("rotation_disabled")
    })?;
    assert_eq!(
        (c.get(IDENTITY)?.leaf()?, c.get(NETWORK)?.condition("Ready")),
        (first.clone(), since)
    );
    hub.upgrade(json!({"rotation": {"enabled": true}, "trustCheckInterval": "1s"}))?;
    hub.wait_ready()?;
    warns("AsExpected")?;
    let second = c.new_leaf(IDENTITY, &first)?;

    // The grid CA's Secret comes back by itself.
    c.delete(HELD_CA)?;
    assert_eq!(c.when(HELD_CA, |_| true)?.bundle()?, hub.bundle()?);

    c.patch(
        "SiteEnrollment grid-hub/east",
        json!({"spec": {"state": "Revoked"}}),
    )?;
    c.reads(NETWORK, "Degraded", "RenewalRefused")?;
    hub.admit("east", json!({}), &c)?;
    c.when(NETWORK, |it| {
        it.is("Ready")
            && it
                .condition("Enrolled")
                .text("/message")
                .contains("NameDeleted")
    })?;
    hub.admit("east", json!({"replace": true}), &c)?;
    c.new_leaf(IDENTITY, &second)?;
    c.reads(NETWORK, "Degraded", "AsExpected")?;
    assert_eq!(site.pids()?, pids);
    c.finish()
}

#[test]
fn a_site_that_sleeps_past_its_expiry_renews_within_the_grace_and_not_beyond() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({"identityValidity": "10s"}))?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    c.ready(NETWORK)?;

    let pids = site.pids()?;
    [RENEWAL, ROTATION]
        .iter()
        .try_for_each(|binary| signal(pids[*binary], Signal::STOP))?;
    c.reads(NETWORK, "Ready", "ExpiryPassed")?;
    c.reads(
        "SiteEnrollment grid-hub/east",
        "RotationOnSchedule",
        "RotationOverdue",
    )?;
    until("the hub counts it as late", || {
        Ok(hub.metric("signer", "gridtls_signer_site_late{site=\"east\"")? == 1.0)
    })?;
    signal(pids[ROTATION], Signal::CONT)?;
    c.reads(NETWORK, "Ready", "CertificateExpired")?;
    signal(pids[RENEWAL], Signal::CONT)?;
    c.ready(NETWORK)?;

    let good = c.get(CONFIG)?.data("config.yaml");
    configure(&c, &good.replace("Enabled", "Disabled"))?;
    assert!(
        c.reads(NETWORK, "Degraded", "RotationOverdue")?
            .contains("Disabled")
    );
    hub.upgrade(json!({"renewalGrace": "0s", "identityValidity": "1h"}))?;
    c.reads(NETWORK, "Ready", "CertificateExpired")?;
    configure(&c, &good)?;
    c.reads(NETWORK, "RotationOnSchedule", "RenewalRefused")?;
    assert!(
        site.metric(
            RENEWAL,
            "grid_site_identity_rotations_total{result=\"expired\"}"
        )? > 0.0
    );
    hub.admit("east", json!({"replace": true}), &c)?;
    c.ready(NETWORK)?;
    c.reads(NETWORK, "Degraded", "AsExpected")?;
    c.finish()
}

#[test]
fn the_identity_outlives_the_api_server_a_restore_and_an_uninstall() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    c.ready(NETWORK)?;
    let (pids, first) = (site.pids()?, c.get(IDENTITY)?.leaf()?);

    c.start_api_server()?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    let second = c.new_leaf(IDENTITY, &first)?;
    assert_eq!(site.pids()?, pids);

    site.uninstall()?;
    let backup = [
        c.get(NETWORK)?,
        c.get(IDENTITY)?,
        c.get(HELD_CA)?,
        c.get("Secret grid-system/grid-ca-bundle")?,
    ];
    c.delete(NETWORK)?;
    c.delete("Namespace grid-system")?;
    c.gone("Namespace grid-system")?;
    c.namespace("grid-system", &[])?;
    backup
        .iter()
        .try_for_each(|object| c.apply(&object.id(), object.restored()).map(drop))?;
    let _site = grid::site(&c, "east", &hub.url())?;
    c.ready(NETWORK)?;
    c.finish()?;
    assert_eq!(c.get(IDENTITY)?.leaf()?, second);
    Ok(())
}

#[test]
fn the_signer_is_reached_through_https_proxy() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    // Only the tunnel knows where this name is.
    let (tunnel, port) = (TcpListener::bind("127.0.0.1:0")?, hub.signer_port);
    let proxy = format!("http://{}", tunnel.local_addr()?);
    let env = json!([{"name": "HTTPS_PROXY", "value": proxy}, {"name": "NO_PROXY", "value": "127.0.0.1"}]);
    let enrollment = json!({"url": "https://gridtls-signer.grid-hub.svc:8443", "env": env});
    let _site = grid::controllers(
        &c,
        json!({"site": {"name": "east"}, "enrollment": enrollment, "renewal": {"env": env}}),
    )?;
    thread::spawn(move || -> Result<()> {
        for mut client in tunnel.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            if head[0].starts_with("CONNECT gridtls-signer.grid-hub.svc:8443 ") {
                let signer = TcpStream::connect(("127.0.0.1", port))?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                for (mut from, mut to) in
                    [(client.try_clone()?, signer.try_clone()?), (signer, client)]
                {
                    thread::spawn(move || std::io::copy(&mut from, &mut to));
                }
            }
        }
        Ok(())
    });
    hub.admit("east", json!({}), &c)?;
    c.ready(NETWORK)?;
    let first = c.get(IDENTITY)?.leaf()?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    c.new_leaf(IDENTITY, &first)?;
    c.finish()
}
