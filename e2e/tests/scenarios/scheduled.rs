//! Rotations that nobody asked for, with the default lives. The test gives the CAs their age.

use e2e::grid::{self, GRID_CA, HELD_CA, Hub, IDENTITY, NETWORK, SIGNER_CA};
use e2e::kubelet::{Kubelet, workload};
use e2e::release::TELEMETRY;
use e2e::{Cluster, Release, Result, Value, ensure, json, plugin, throughout, until};
use jiff::{SignedDuration, Timestamp};
use pki::rotation::State;
use pki::{Authorities, Ca, KeyAlgorithm};

use crate::ca_rotation::{no_failure, retired, stage};
use crate::stack::{Stack, spec};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// The keys of a Secret with a CA that is past four fifths of that life, and whose rotation is paused.
fn aged(name: &str, life: SignedDuration) -> Result<Value> {
    let now = Timestamp::now();
    let ca = Ca::generate(name, KeyAlgorithm::P256, life, now - life * 4 / 5 - DAY)?;
    let mut ca_set = Authorities::first(ca.into(), now, None, None);
    ca_set.state.paused_until = Some(now + DAY);
    let parts = ca_set.parts().into_iter();
    Ok(Value::Object(
        parts
            .filter_map(|(key, part)| Some((key.into(), part?.into())))
            .collect(),
    ))
}

/// Lets the pause end, and 62 days of the stage pass.
fn let_time_pass(c: &Cluster, id: &str) -> Result<()> {
    let mut record: Value = c.get(id)?.data("rotation.json").parse()?;
    let state: State = serde_json::from_value(record.clone())?;
    record["pausedUntil"] = Value::Null;
    if state.unhurried_until.is_some() {
        record["since"] = json!(state.since - DAY * 62);
    }
    c.put(id, json!({"rotation.json": record.to_string()}))
        .map(drop)
}

/// Waits until the stage waits for just those, with no cause for a warning.
fn is_unhurried(c: &Cluster, id: &str, stage: &str, late: &str) -> Result<()> {
    c.when(id, |it| {
        let rotation = &it["status"]["caRotation"];
        rotation["stage"] == stage
            && rotation["waitingFor"] == late
            && rotation["waitingSince"].is_null()
    })?;
    throughout(4, || Ok(()))
}

#[test]
fn the_stages_ride_on_renewals_until_someone_hurries_or_aborts_them() -> Result<()> {
    let c = Cluster::start()?;
    c.namespace("grid-hub", &[])?;
    c.put(SIGNER_CA, aged(shared_api::hub::GRID_CA_NAME, DAY * 3650)?)?;
    let hub = Hub::install(&c, json!({"minOverlap": "3s", "trustCheckInterval": "1s"}))?;
    hub.admit("east", json!({}), &c)?;
    let site = grid::site(&c, "east", &hub.url())?;
    std::thread::scope(|scope| {
        let of_hub = scope.spawn(|| the_grids_ca(&c, &hub));
        an_objects_ca(&site).and(
            of_hub
                .join()
                .unwrap_or_else(|_| anyhow::bail!("it panicked")),
        )
    })?;
    c.finish()
}

fn an_objects_ca(site: &Release<'_>) -> Result<()> {
    let it = Stack::new(site, "shop")?;
    let (object, ca) = (&it.old, &it.secret("old-ca"));
    let partner = &it.id("TelemetryTLS", "partner");
    it.apply(
        partner,
        json!({"spec": {"certificates": [{"name": "a"}], "minOverlap": "1s"}}),
    )?;
    let bundle = json!({"additionalCAs": [{"configMapRef": {"name": "partner-ca-bundle"}}]});
    let spec = spec(json!({"minOverlap": "1s", "bundle": bundle}));
    it.apply(object, spec.clone())?;
    it.ready(object)?;
    let leaves = [
        it.get(&it.secret("web"))?.leaf()?,
        it.get(&it.secret("client"))?.leaf()?,
    ];
    it.put(ca, aged("shop/old CA", DAY * 1826)?)?;
    it.new_leaf(&it.secret("web"), &leaves[0])?;
    it.new_leaf(&it.secret("client"), &leaves[1])?;
    it.start(&spec)?;
    let (old, before) = (it.get(&it.secret("web"))?.bundle()?, it.starts());
    let restarts = || [0, 1].map(|place| it.starts()[place] - before[place]);

    let_time_pass(&it, ca)?;
    is_unhurried(
        &it,
        object,
        "Trusting",
        "Deployment shop/client, Deployment shop/web",
    )?;
    it.reads(object, "WorkloadsCurrent", "AwaitingRenewal")?;
    plugin::run(&it, "status old -n shop")?.prints(0, &["until its next renewal"])?;
    // Its wait holds up no rotation of an object whose bundle it takes.
    let partners = it.get(&it.secret("partner-a-tls"))?.bundle()?;
    it.ask(partner, "caRotationRequiredAt")?;
    retired(&it, partner, &partners)?;
    let in_days = |name: &str| {
        let seconds = site.metric(
            TELEMETRY,
            &format!("gridtls_ca_{name}_timestamp_seconds{{kind=\"TelemetryTLS\",namespace=\"shop\",name=\"old\""),
        )?;
        anyhow::Ok((seconds as i64 - Timestamp::now().as_second()) / 86_400)
    };
    ensure!(in_days("expiry")? == 364 && in_days("next_rotation")? < 0 && restarts() == [0, 0]);

    plugin::run(&it, "renew old -n shop --entry web")?.prints(0, &["the rollout is done"])?;
    is_unhurried(&it, object, "Trusting", "Deployment shop/client")?;
    ensure!(restarts() == [1, 0], "{:?}", restarts());
    plugin::run(&it, "rotate-ca old -n shop")?.prints(0, &["Hurrying", "The CA is replaced"])?;
    retired(&it, object, &old)?;
    ensure!(
        restarts() == [3, 3] && it.events(object, "CaRotationStarted")?.len() == 1,
        "{:?}",
        restarts()
    );
    no_failure(&it.node)
}

fn the_grids_ca(c: &Cluster, hub: &Hub<'_>) -> Result<()> {
    c.ready(NETWORK)?;
    let (old, first) = (c.get(HELD_CA)?.bundle()?, c.get(IDENTITY)?.leaf()?);
    let node = Kubelet::start_in(c, "grid-system");
    let mut gateway = workload("gateway", 1, "grid-site-identity");
    let pod = &mut gateway["spec"]["template"]["spec"];
    let name = HELD_CA.rsplit('/').next();
    pod["volumes"] =
        json!([pod["volumes"][0], {"name": "grid-ca", "secret": {"secretName": name}}]);
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "tls", "mountPath": "/tls"}, {"name": "grid-ca", "mountPath": "/ca"}]);
    c.apply("Deployment grid-system/gateway", gateway)?;
    until("it runs", || Ok(node.starts("gateway") == 1))?;

    let_time_pass(c, SIGNER_CA)?;
    is_unhurried(c, GRID_CA, "Trusting", "site east")?;
    c.reads(NETWORK, "WorkloadsCurrent", "AwaitingRenewal")?;
    c.reads(
        "SiteEnrollment grid-hub/east",
        "TrustCurrent",
        "AwaitingRenewal",
    )?;
    ensure!(hub.metric("signer", "gridtls_signer_site_behind{")? == 0.0);
    ensure!(
        hub.metric("signer", "gridtls_ca_next_rotation_timestamp_seconds{")?
            < Timestamp::now().as_second() as f64
    );
    let both = c.get(HELD_CA)?.bundle()?;
    for object in ["gridca/grid -n grid-hub", "gridnetwork/grid"] {
        plugin::run(c, &format!("bundle {object}"))?.prints(0, &[&both.to_pem()])?;
    }
    c.ask(NETWORK, "certRotationRequiredAt")?;
    let second = c.new_leaf(IDENTITY, &first)?;
    let rotation = c.when(GRID_CA, |it| {
        it["status"]["caRotation"]["endsAt"].is_string()
    })?;
    let end: Timestamp = rotation.text("/status/caRotation/endsAt").parse()?;
    ensure!(end > Timestamp::now() + DAY * 60, "Trusting ends at {end}");

    let_time_pass(c, SIGNER_CA)?;
    is_unhurried(c, GRID_CA, "Reissuing", "site east")?;
    ensure!(
        c.get(IDENTITY)?.leaf()? == second && node.starts("gateway") == 2,
        "it has not waited for the renewal"
    );
    // The pod holds the stage from here on.
    node.set_broken("gateway", true);
    c.ask(NETWORK, "certRotationRequiredAt")?;
    let third = c.new_leaf(IDENTITY, &second)?;
    ensure!(old.issuer_of(&third).is_none());

    plugin::run(c, "rotate-ca gridca/grid -n grid-hub --abort")?
        .prints(0, &["The old CA signs"])?;
    ensure!(old.issuer_of(&c.new_leaf(IDENTITY, &third)?).is_some());
    node.set_broken("gateway", false);
    stage(c, GRID_CA, "Stable")?;
    c.when(HELD_CA, |it| it.bundle().is_ok_and(|it| it == old))?;
    c.ready(GRID_CA).and(c.ready(NETWORK))?;
    until("the pod has dropped the new CA", || {
        Ok(node.running().iter().all(|it| it.trust == old))
    })
}
