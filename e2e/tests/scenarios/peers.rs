//! The gateways of other sites are probed over mutual TLS.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use e2e::cluster::{hours, test_ca};
use e2e::grid::{self, HELD_CA, IDENTITY, NETWORK};
use e2e::process::free_port;
use e2e::release::ROTATION;
use e2e::traffic::{Loaded, answer};
use e2e::{Cluster, Release, Result, json, lock, until};
use jiff::SignedDuration;
use pki::{Ca, KeyAlgorithm, KeyPair, Site};

use crate::openssl;

const WEST: &str = "GridSite west";

fn identity(ca: &Ca, site: &str, age: i64) -> Result<KeyPair> {
    Ok(ca.issue_pair(
        &Site::new(site, "grid.internal").leaf_spec(SignedDuration::from_hours(9)),
        KeyAlgorithm::P256,
        hours(-age),
    )?)
}

fn east<'a>(c: &'a Cluster, ca: &Ca, interval: &str) -> Result<Release<'a>> {
    let site = grid::controllers(
        c,
        json!({"site": {"name": "east"}, "certRotation": {"probeInterval": interval}}),
    )?;
    c.put(HELD_CA, json!({"ca.crt": ca.certificate().to_pem()}))?;
    c.put_pair(IDENTITY, &identity(ca, "east", 0)?, ca.certificate())?;
    c.ready(NETWORK).map(|()| site)
}

/// A TLS 1.3 server, which closes each connection unanswered while it has nothing loaded.
#[derive(Clone, Default)]
struct Gateway {
    loaded: Arc<Mutex<Option<Loaded>>>,
    calls: Arc<AtomicUsize>,
    /// How many more calls to miss.
    misses: Arc<AtomicUsize>,
}

impl Gateway {
    fn start(c: &Cluster, site: &str) -> Result<Self> {
        let (listener, gateway) = (TcpListener::bind("127.0.0.1:0")?, Self::default());
        c.apply(
            &format!("GridSite {site}"),
            json!({"spec": {"gatewayEndpoint": {"address": listener.local_addr()?}}}),
        )?;
        let Self {
            loaded,
            calls,
            misses,
        } = gateway.clone();
        thread::spawn(move || {
            for tcp in listener.incoming().flatten() {
                let is_missed = misses
                    .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| {
                        left.checked_sub(1)
                    })
                    .is_ok();
                let loaded = lock(&loaded).clone().filter(|_| !is_missed);
                loaded.map(|loaded| answer(loaded.server()?, tcp));
                calls.fetch_add(1, Ordering::SeqCst);
            }
        });
        Ok(gateway)
    }

    fn load(&self, pair: &KeyPair, trusts: &Ca) {
        *lock(&self.loaded) = Some(Loaded {
            crl: String::new(),
            pair: pair.clone(),
            trust: trusts.certificate().clone().into(),
        });
    }
}

#[test]
fn each_reason_is_reached_and_cleared_under_both_kinds_of_trust() -> Result<()> {
    let (c, ca, stranger) = (Cluster::start()?, test_ca()?, test_ca()?);
    let site = east(&c, &ca, "1s")?;
    let gateway = Gateway::start(&c, "west")?;
    let (good, forged, north, expired) = (
        identity(&ca, "west", 0)?,
        identity(&stranger, "west", 0)?,
        identity(&ca, "north", 0)?,
        identity(&ca, "west", 10)?,
    );
    let pins = [&good, &north, &expired].map(|pair| pair.leaf().fingerprint().to_uppercase());
    c.patch(WEST, json!({"spec": {"trust": {"fingerprints": pins}}}))?;

    for mode in ["spiffe", "pin"] {
        // Without its owner annotation, enrollment no longer keeps the chart's value applied.
        let unowned = json!({"annotations": {"gridtls.dev/owner": null}});
        c.patch(
            NETWORK,
            json!({"metadata": unowned, "spec": {"peerTrust": {"mode": mode}}}),
        )?;
        *lock(&gateway.loaded) = None;
        c.reads(WEST, "Ready", "PeerUnreachable")?;
        // Under pin, a leaf of the grid's own CA is not enough.
        let untrusted = if mode == "pin" {
            identity(&ca, "west", 0)?
        } else {
            forged.clone()
        };
        let cases = [
            (&untrusted, &ca, "PeerUntrusted"),
            (&north, &ca, "PeerNameMismatch"),
            (&expired, &ca, "PeerCertificateExpired"),
            (&good, &stranger, "PeerRefusedIdentity"),
        ];
        for (pair, trusts, reason) in cases {
            gateway.load(pair, trusts);
            c.reads(WEST, "Connected", reason)?;
            assert!(
                c.reads(NETWORK, "Degraded", "PeersUnreachable")?
                    .starts_with("1 peer")
            );
            assert!(c.get(NETWORK)?.is("Ready"));
            gateway.load(&good, &ca);
            c.ready(WEST)?;
            c.reads(NETWORK, "Degraded", "AsExpected")?;
        }
    }
    assert!(
        c.kubectl("get gridsites west")?
            .contains(&good.leaf().not_after().to_string())
    );

    let (before, calls) = (c.get(WEST)?, gateway.calls.load(Ordering::SeqCst));
    gateway.misses.store(2, Ordering::SeqCst);
    until("it has missed two probes and answered one", || {
        Ok(gateway.calls.load(Ordering::SeqCst) >= calls + 4)
    })?;
    assert_eq!(c.get(WEST)?.version(), before.version());

    // OpenSSL refuses within the handshake under TLS 1.2, and after it under TLS 1.3.
    c.sandbox
        .write("west.pem", good.chain().to_pem() + &good.key().to_pem())?;
    for (version, trusts, reason) in [
        ("1_2", &stranger, "PeerRefusedIdentity"),
        ("1_2", &ca, "Connected"),
        ("1_3", &stranger, "PeerRefusedIdentity"),
        ("1_3", &ca, "Connected"),
    ] {
        c.sandbox
            .write("trusted.pem", trusts.certificate().to_pem())?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let arguments = format!(
            "s_server -accept {address} -tls{version} -cert west.pem -CAfile trusted.pem -Verify 1 -verify_return_error -www"
        );
        let _server = c
            .sandbox
            .spawn("s_server", &mut openssl::command(&c, &arguments))?;
        c.patch(
            WEST,
            json!({"spec": {"gatewayEndpoint": {"address": address}}}),
        )?;
        c.reads(WEST, "Connected", reason)?;
    }

    c.patch(
        "GridSite east",
        json!({"spec": {"gatewayEndpoint": {"address": "127.0.0.1:1"}}}),
    )?;
    c.reads("GridSite east", "Ready", "LocalSite")?;
    site.metric(ROTATION, "gridtls_peer_connected{site=\"west\"}")?;
    c.delete(WEST)?;
    until("its metric is gone", || {
        Ok(!site
            .replica(ROTATION, 0)?
            .probe("/metrics")?
            .1
            .contains("site="))
    })?;
    c.reads(NETWORK, "Degraded", "AsExpected")?;
    c.kubectl("apply --dry-run=server -n default -f examples/gateway.yaml")?;
    c.finish()
}

#[test]
fn a_hundred_peers_that_hang_delay_none_of_the_other_hundred() -> Result<()> {
    let (c, ca) = (Cluster::start()?, test_ca()?);
    let _site = east(&c, &ca, "3s")?;
    let (mut gateways, mut silent) = (Vec::new(), Vec::new());
    for n in 0..100 {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        c.apply(
            &format!("GridSite hung-{n}"),
            json!({"spec": {"gatewayEndpoint": {"address": listener.local_addr()?}}}),
        )?;
        silent.push(listener);
        let gateway = Gateway::start(&c, &format!("up-{n}"))?;
        gateway.load(&identity(&ca, &format!("up-{n}"), 0)?, &ca);
        gateways.push(gateway);
    }
    c.when(NETWORK, |network| {
        network
            .condition("Degraded")
            .text("/message")
            .starts_with("100 peers")
    })?;
    assert_eq!(
        c.list("GridSite")?
            .iter()
            .filter(|site| site.is("Connected"))
            .count(),
        100
    );

    // In the time that the hanging ones take for one probe each, the others have had their next two.
    c.rests(0)?;
    let probes = |listener: &TcpListener| {
        listener.set_nonblocking(true).map(|()| {
            listener
                .incoming()
                .map_while(Result::ok)
                .collect::<Vec<_>>()
        })
    };
    let mut held = silent.iter().map(probes).collect::<Result<Vec<_>, _>>()?;
    let (writes, earlier) = (c.writes()?, held.iter().map(Vec::len).sum::<usize>());
    gateways
        .iter()
        .for_each(|gateway| gateway.calls.store(0, Ordering::SeqCst));
    until("each has had three probes", || {
        Ok(gateways
            .iter()
            .all(|gateway| gateway.calls.load(Ordering::SeqCst) >= 3))
    })?;
    held.extend(silent.iter().map(probes).collect::<Result<Vec<_>, _>>()?);
    assert!(
        held.iter().map(Vec::len).sum::<usize>() - earlier < 250,
        "the hanging ones set the pace"
    );
    assert_eq!(c.writes()?, writes);
    c.finish()
}
