//! The grid's CA is replaced, and no site needs a new invite.

use e2e::cluster::{serving_pair, test_ca};
use e2e::grid::{self, CONFIG, GRID_CA, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::https::{Client, new_key};
use e2e::proxy::{Fault, Proxy};
use e2e::release::RENEWAL;
use e2e::{Cluster, Context, Result, ensure, eventually, json};
use pki::Ca;

/// Waits for a stage and for whom it waits, and meanwhile checks every site's identity against every site's bundle.
fn sample_until(hub: &Cluster, sites: &[&Cluster], stage: &str, waiting_for: &str) -> Result<()> {
    let mut refused = None;
    eventually(|| {
        // A bundle that is read before a leaf may have gained its CA since, and one read after may have lost it.
        let bundles = || {
            sites
                .iter()
                .map(|site| site.get(HELD_CA)?.bundle())
                .collect::<Result<Vec<_>>>()
        };
        let (before, leaves, after) = (
            bundles()?,
            sites
                .iter()
                .map(|site| site.get(IDENTITY)?.leaf())
                .collect::<Result<Vec<_>>>()?,
            bundles()?,
        );
        for (bundle, _) in before
            .iter()
            .zip(&after)
            .filter(|(before, after)| before == after)
        {
            refused = refused.take().or(leaves
                .iter()
                .find(|leaf| bundle.issuer_of(leaf).is_none())
                .cloned());
        }
        let status = hub.get(GRID_CA)?;
        let found = (
            status.text("/status/caRotation/stage"),
            status.text("/status/caRotation/waitingFor"),
        );
        ensure!(found == (stage, waiting_for), "it is at {found:?}");
        Ok(())
    })?;
    ensure!(refused.is_none(), "a site would refuse {refused:?}");
    Ok(())
}

#[test]
fn a_hub_and_three_sites_rotate_while_one_is_offline() -> Result<()> {
    let (h, east, west, north) = (
        Cluster::start()?,
        Cluster::start()?,
        Cluster::start()?,
        Cluster::start()?,
    );
    let mut hub = Hub::install(&h, json!({"minOverlap": "2s", "trustCheckInterval": "1s"}))?;
    let old = hub.ca()?;
    hub.admit("east", json!({}), &east)?;
    hub.admit("west", json!({}), &west)?;
    let (_east, mut offline) = (
        grid::site(&east, "east", &hub.url())?,
        grid::site(&west, "west", &hub.url())?,
    );
    let _north = grid::site(&north, "north", &hub.url())?;
    east.ready(NETWORK).and(west.ready(NETWORK))?;
    let older_invite = hub.invite("north", json!({}))?;
    offline.stop(RENEWAL)?;

    // The first attempt is aborted, and the site that had the new CA drops it.
    let identity = east.get(IDENTITY)?.leaf()?;
    h.ask(GRID_CA, "caRotationRequiredAt")?;
    sample_until(&h, &[&east, &west], "Trusting", "site west, invite north")?;
    h.ask(GRID_CA, "abortCaRotation")?;
    sample_until(&h, &[&east, &west], "Stable", "")?;
    east.when(HELD_CA, |secret| {
        secret
            .bundle()
            .is_ok_and(|it| it == old.certificate().clone().into())
    })?;
    assert_eq!(east.get(IDENTITY)?.leaf()?, identity);
    h.told(GRID_CA, "CaRotationAborted")?;

    h.ask(GRID_CA, "caRotationRequiredAt")?;
    sample_until(&h, &[&east, &west], "Trusting", "site west, invite north")?;
    assert!(
        h.kubectl("describe gridca grid -n grid-hub")?
            .contains("waits for site west")
    );
    assert!(
        hub.metric(
            "signer",
            "gridtls_ca_rotation_stage_since_timestamp_seconds{"
        )? > 0.0
    );
    north.apply_yaml("grid-system", &older_invite.data("join.yaml"))?;
    north.ready(NETWORK)?;
    let all = [&east, &west, &north];
    sample_until(&h, &all, "Trusting", "site west")?;
    let newer_invites = [
        hub.invite("south", json!({}))?,
        hub.invite("isle", json!({}))?,
    ];
    assert_eq!(newer_invites[0].bundle()?.len(), 2);

    // The hub joins its own grid, and will hold the next stage.
    let mut holder = grid::controllers(
        &h,
        json!({"site": {"name": "hub"}, "enrollment": {"url": hub.url()}}),
    )?;
    hub.admit("hub", json!({}), &h)?;
    h.ready(NETWORK)?;
    sample_until(&h, &all, "Trusting", "site west")?;
    holder.stop(RENEWAL)?;
    offline.start(RENEWAL)?;
    sample_until(&h, &all, "Reissuing", "site hub")?;

    let enroll = |invite: &e2e::Object| {
        Client {
            port: hub.signer_port,
            trust: invite.bundle()?,
        }
        .enroll(&invite.data("token"), &new_key()?)
    };
    assert!(enroll(&newer_invites[0])?.is_ok_and(|pair| !pair.leaf().issued_by(old.certificate())));
    holder.start(RENEWAL)?;
    // A client that knows only the original routes holds it too, until an admin revokes it.
    sample_until(&h, &all, "Reissuing", "site south")?;
    h.patch(
        "SiteEnrollment grid-hub/south",
        json!({"spec": {"state": "Revoked"}}),
    )?;
    sample_until(&h, &all, "Stable", "")?;
    assert!(enroll(&newer_invites[1])?.is_ok());

    let bundle = hub.bundle()?;
    assert!(
        !bundle.contains(old.certificate())
            && !h.get(grid::SIGNER_CA)?.to_string().contains("previous")
    );
    for site in all {
        site.when(HELD_CA, |secret| {
            secret.bundle().is_ok_and(|held| held == bundle)
        })?;
        site.ready(NETWORK)?;
    }
    assert_eq!(h.events(GRID_CA, "CaRotationForced")?, [""; 0]);

    // Whoever has the retired CA's key takes the signer's place. The site still has that CA in its join.yaml.
    hub.stop("signer")?;
    let impostor = std::net::TcpListener::bind(("127.0.0.1", hub.signer_port))?;
    let config =
        pki::tls::server_config(&serving_pair(&old)?, pki::tls::Clients::VerifiedByCaller)?;
    std::thread::spawn(move || {
        impostor
            .incoming()
            .flatten()
            .for_each(|tcp| drop(e2e::traffic::answer(config.clone(), tcp)))
    });
    east.ask(NETWORK, "certRotationRequiredAt")?;
    east.reads(NETWORK, "RotationOnSchedule", "SignerUntrusted")?;
    [&h, &east, &west, &north]
        .iter()
        .try_for_each(|cluster| cluster.finish())
}

#[test]
fn a_new_existing_ca_goes_through_the_stages_and_an_older_signer_is_never_asked_about_trust()
-> Result<()> {
    let c = Cluster::start()?;
    let parent = test_ca()?.certificate().to_pem();
    let put = |ca: &Ca| {
        c.put(
            "Secret grid-hub/ours",
            json!({"tls.crt": ca.certificate().to_pem() + &parent, "tls.key": ca.key().to_pem()}),
        )
    };
    let (first, second) = (test_ca()?, test_ca()?);
    c.namespace("grid-hub", &[])?;
    let given = put(&first)?;
    let hub = Hub::install(
        &c,
        json!({"existingCaSecret": "ours", "minOverlap": "1s", "trustCheckInterval": "1s"}),
    )?;
    let proxy = Proxy::start(hub.signer_port, &first, Some(c.clone()))?;
    let strip = |answer: &mut e2e::Value| {
        answer
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|key, _| key != "caBundle" && key != "trustCheckSeconds"))
    };
    proxy.rule(move |_| Fault::Rewrite(Box::new(strip)));
    hub.admit("east", json!({}), &c)?;
    let _site = grid::site(&c, "east", &proxy.url())?;
    c.ready(NETWORK)?;
    let leaf = c.get(IDENTITY)?.leaf()?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    let leaf = c.new_leaf(IDENTITY, &leaf)?;
    c.ask(GRID_CA, "caRotationRequiredAt")?;
    c.told(GRID_CA, "CaRequestIgnored")?;
    assert!(
        leaf.issued_by(first.certificate())
            && c.get("Secret grid-hub/ours")?.version() == given.version()
    );

    put(&second)?;
    sample_until(&c, &[&c], "Trusting", "site east")?;
    c.rests(0)?;
    assert_eq!((proxy.count("/trust"), proxy.count("/rotations")), (0, 1));
    crate::enrollment::configure(
        &c,
        &c.get(CONFIG)?
            .data("config.yaml")
            .replace(&proxy.url(), &hub.url()),
    )?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    sample_until(&c, &[&c], "Stable", "")?;
    c.when(HELD_CA, |secret| {
        secret
            .bundle()
            .is_ok_and(|held| held == second.certificate().clone().into())
    })?;
    c.ready(NETWORK)
        .context("the site has a leaf of the second CA")?;
    c.finish()
}
