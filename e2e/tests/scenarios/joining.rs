//! A site joins a grid, and all goes well.

use std::collections::BTreeSet;

use e2e::grid::{self, HELD_CA, Hub, IDENTITY, NETWORK, PENDING};
use e2e::release::{CONTROLLERS, RENEWAL, ROLLUP, helm};
use e2e::{Cluster, Result, ensure, json, throughout, until};

use crate::openssl;

#[test]
fn a_site_joins_with_its_invite_applied_after_the_install() -> Result<()> {
    let (hub_cluster, east) = (Cluster::start()?, Cluster::start()?);
    let hub = Hub::install(&hub_cluster, json!({}))?;
    let mut site = grid::site(&east, "east", &hub.url())?;
    let pids = site.pids()?;
    east.reads(NETWORK, "Ready", "RefNotFound")?;
    east.reads(NETWORK, "Enrolled", "AwaitingInvite")?;
    assert!(
        east.kubectl("describe gridnetwork grid")?
            .contains("Apply the invite's join.yaml")
    );

    let join = east.sandbox.write(
        "join.yaml",
        hub.invite("east", json!({}))?.data("join.yaml"),
    )?;
    east.kubectl(&format!("-n grid-system apply -f {}", join.display()))?;
    east.kubectl("wait gridnetwork/grid --for=condition=Ready --timeout=120s")?;
    hub_cluster.reads("SiteInvite grid-hub/east", "Redeemed", "Redeemed")?;
    east.reads("GridSite east", "Ready", "EgressOnly")?;
    east.when(PENDING, |pending| pending["data"].is_null())?;

    openssl::save(&east, "identity", &east.get(IDENTITY)?)?;
    openssl::save(&east, "grid", &east.get(HELD_CA)?)?;
    for purpose in ["sslserver", "sslclient"] {
        openssl::run(
            &east,
            &format!("verify -x509_strict -purpose {purpose} -CAfile grid.ca identity.crt"),
        )?;
    }
    let names = openssl::run(
        &east,
        "x509 -in identity.crt -noout -subject -ext subjectAltName -nameopt RFC2253",
    )?;
    assert!(names.contains("subject=CN=east,O=east\n"), "{names}");
    assert!(
        names.contains("DNS:east.grid.internal, URI:spiffe://grid.internal/site/east\n"),
        "{names}"
    );
    let leaf = east.get(IDENTITY)?.leaf()?;
    assert!(
        east.reads(NETWORK, "IdentityValid", "IdentityValid")?
            .contains(leaf.fingerprint())
    );
    assert_eq!(
        site.metric(RENEWAL, "grid_site_identity_expiry_timestamp_seconds")?,
        leaf.not_after().as_second() as f64
    );

    // The invite has done its work.
    east.delete("Secret grid-system/grid-invite-east")?;
    east.rests(10)?;
    east.ready(NETWORK)?;
    hub_cluster.stays_quiet(2)?;
    assert_eq!(east.get(NETWORK)?.items("/status/conditions").len(), 10);

    // The annotation renews it at once, and only once.
    east.ask(NETWORK, "certRotationRequiredAt")?;
    let renewed = east.new_leaf(IDENTITY, &leaf)?;
    assert_eq!(site.pids()?, pids);
    east.told(NETWORK, "Renewed")?;
    site.crash(RENEWAL)?;
    east.rests(2)?;
    assert_eq!(
        (
            east.get(IDENTITY)?.leaf()?,
            east.events(NETWORK, "Renewed")?.len()
        ),
        (renewed, 1)
    );
    east.finish().and(hub_cluster.finish())
}

#[test]
fn a_site_joins_with_its_invite_applied_first_and_renews_for_ever() -> Result<()> {
    let (hub_cluster, east) = (Cluster::start()?, Cluster::start()?);
    let hub = Hub::install(&hub_cluster, json!({"identityValidity": "20s"}))?;
    hub.admit("east", json!({}), &east)?;
    let mut site = grid::site(&east, "east", &hub.url())?;
    east.ready(NETWORK)?;
    let (pids, since) = (
        site.pids()?,
        east.get(NETWORK)?.condition("Ready")["lastTransitionTime"].clone(),
    );

    let mut keys = BTreeSet::new();
    until("it has renewed three times", || {
        keys.insert(east.get(IDENTITY)?.pair()?.key().public_key().sha256());
        Ok(keys.len() == 4)
    })?;
    let ready = east.get(NETWORK)?.condition("Ready");
    assert_eq!(
        (ready.text("/status"), &ready["lastTransitionTime"]),
        ("True", &since)
    );
    assert_eq!(site.pids()?, pids);
    until("the renewals are counted", || {
        Ok(site.metric(
            RENEWAL,
            "grid_site_identity_rotations_total{result=\"rotated\"}",
        )? >= 3.0)
    })?;
    east.finish().and(hub_cluster.finish())
}

#[test]
fn the_hub_is_a_site_too_and_each_controller_has_only_its_own_rights() -> Result<()> {
    let cluster = Cluster::start()?;
    let hub = Hub::install(&cluster, json!({}))?;
    // A name that YAML would take for a number.
    hub.admit("2024", json!({}), &cluster)?;
    let mut site = grid::site(&cluster, "2024", &hub.url())?;
    cluster.ready(NETWORK)?;
    cluster.reads(NETWORK, "RotationOnSchedule", "RotationOnSchedule")?;

    let refusal = site
        .client_of(ROLLUP)?
        .get(IDENTITY)
        .map(drop)
        .map_err(|error| format!("{error:#}"));
    assert!(refusal.is_err_and(|error| error.contains("forbidden")));
    let rotation = site.client_of(e2e::release::ROTATION)?;
    assert!(rotation.get(IDENTITY).is_ok() && rotation.patch(IDENTITY, json!({})).is_err());
    let renewal = site.client_of(RENEWAL)?;
    assert!(renewal.get(IDENTITY).is_ok() && renewal.get(grid::SIGNER_CA).is_err());
    for (name, log) in cluster
        .sandbox
        .logs()
        .iter()
        .filter(|(name, _)| CONTROLLERS.contains(&&**name) || name == "signer")
    {
        assert!(!log.contains("forbidden"), "{name} lacks a right: {log}");
    }

    let mut pids = site.pids()?;
    site.upgrade(json!({"renewal": {"enabled": false}}))?;
    pids.remove(RENEWAL);
    cluster.when(NETWORK, |network| {
        network.condition("RotationOnSchedule").is_null()
    })?;
    for kind in [
        "Deployment",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "ClusterRole",
        "ClusterRoleBinding",
    ] {
        assert!(
            !cluster
                .list(kind)?
                .iter()
                .any(|object| object.name().starts_with("gridtls-renewal")),
            "{kind}"
        );
    }
    throughout(2, || {
        cluster
            .get(NETWORK)?
            .is("Ready")
            .then_some(())
            .ok_or(anyhow::anyhow!("not ready"))
    })?;
    assert_eq!(site.pids()?, pids);

    let refused = [
        json!({"site": {"name": 2024}}),
        json!({"site": {"name": false}}),
        json!({"renewl": {}}),
        json!({"enrollment": {"url": "http://hub"}}),
    ];
    for values in refused {
        let error = helm(&cluster, "template gridtls", "gridtls", "n", &values)
            .err()
            .map(|error| error.to_string());
        ensure!(
            error.is_some_and(|error| error.contains("schema")),
            "{values} is not refused"
        );
    }
    let rendered = helm(
        &cluster,
        "template gridtls",
        "gridtls",
        "n",
        &json!({"site": {"name": "no"}}),
    )?;
    assert!(rendered.contains("      name: \"no\"\n"));
    cluster.finish()
}
