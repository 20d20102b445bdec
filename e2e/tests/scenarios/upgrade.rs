//! The released charts and binaries are upgraded to the checkout's, in the middle of a CA rotation.

use std::collections::{BTreeMap, BTreeSet};

use e2e::cluster::{serving_pair, test_ca};
use e2e::grid::{self, GRID_CA, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::https::new_key;
use e2e::kubelet::{Kubelet, workload};
use e2e::process::output;
use e2e::{
    Cluster, Release, Result, Value, ensure, eventually, json, plugin, released, tools, until,
};

use crate::ca_rotation::{no_failure, retired, stage};
use crate::grid_issuer;
use crate::revoked::listed;
use crate::rollouts::rotate;
use crate::signer::{granted, refusal};
use crate::telemetry::{BUNDLE, OTEL, spec};
use crate::upgrade_features::{Features, WRONG, WrongLeaf};

const GONE: &str = "SiteEnrollment grid-hub/gone";
const HASH: &str = "gridtls.dev/tls-hash";
const SERVER_SECRET: &str = "otel-telemetry-tls";
const CLIENT_SECRET: &str = "observability.otel-exporter-tls";

/// These values, for the released chart and binaries.
pub fn of_release(mut values: Value) -> Value {
    values["image"] = json!({"tag": released::TAG});
    values
}

/// A Deployment that mounts a Secret, and one more volume.
fn mounting(app: &str, secret: &str, mut volume: Value) -> Value {
    let mut fields = workload(app, 1, secret);
    let pod = &mut fields["spec"]["template"]["spec"];
    volume["name"] = "ca".into();
    pod["volumes"] = json!([pod["volumes"][0], volume]);
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "tls", "mountPath": "/tls"}, {"name": "ca", "mountPath": "/ca"}]);
    fields
}

/// A TelemetryTLS whose stages last an hour, and a server and a client that connect without pause.
fn start_consumers(c: &Cluster) -> Result<Kubelet> {
    let apps = [
        "collector",
        "exporter",
        "chained",
        "gateway",
        "reloader",
        "newcomer",
    ];
    let node = Kubelet::start_for(c, 0, &apps.map(|app| (app, None)));
    c.namespace("observability", &[])?;
    c.namespace("shop", &["observability"])?;
    c.apply(OTEL, spec(json!({"minOverlap": "1h", "authKey": {}})))?;
    let collector = mounting(
        "collector",
        SERVER_SECRET,
        json!({"configMap": {"name": "otel-ca-bundle"}}),
    );
    c.apply("Deployment observability/collector", collector)?;
    c.apply(
        "Deployment shop/exporter",
        workload("exporter", 1, CLIENT_SECRET),
    )?;
    node.load();
    until("they connect", || Ok(node.handshakes().0 > 0))?;
    c.reads(OTEL, "Available", "Available")?;
    Ok(node)
}

/// A consumer of a provided Secret whose leaf has a chain after it.
fn start_consumer_of_a_chain(c: &Cluster, node: &Kubelet) -> Result<()> {
    let ca = test_ca()?;
    let pair = serving_pair(&ca)?;
    let chain = pair.chain().to_pem() + &ca.certificate().to_pem();
    // With no ca.crt, it takes no part in the handshakes.
    c.put(
        "Secret shop/chained",
        json!({"tls.crt": chain, "tls.key": pair.key().to_pem()}),
    )?;
    let entry = json!({"name": "a", "secretName": "chained", "ipAddresses": ["127.0.0.1"], "usages": ["Server"]});
    c.apply(
        "TelemetryTLS shop/provided",
        json!({"spec": {"issuer": {"provided": {}}, "certificates": [entry]}}),
    )?;
    c.apply("Deployment shop/chained", workload("chained", 1, "chained"))?;
    until("it runs", || Ok(node.starts("chained") == 1))?;
    c.reads(
        "TelemetryTLS shop/provided",
        "WorkloadsCurrent",
        "WorkloadsCurrent",
    )
    .map(drop)
}

/// A server and a client with leaves from the hub, which connect without pause.
fn start_consumers_of_the_hub(c: &Cluster) -> Result<Kubelet> {
    let node = Kubelet::start_for(c, 0, &[("web", None), ("client", None)]);
    c.patch(
        "Namespace shop",
        json!({"metadata": {"labels": {"issuer.gridtls.dev/grid": "true"}}}),
    )?;
    grid_issuer::apply(c, json!({}), json!({"grid": {}}))?;
    c.ready(grid_issuer::OBJECT)?;
    for app in ["web", "client"] {
        c.apply(
            &format!("Deployment shop/{app}"),
            workload(app, 1, &format!("shop-{app}-tls")),
        )?;
    }
    node.load();
    until("they connect", || Ok(node.handshakes().0 > 0))?;
    Ok(node)
}

/// Waits until the rotation is in that stage, and waits for nothing but `minOverlap`.
fn settled_in(c: &Cluster, name: &str) -> Result<()> {
    stage(c, OTEL, name)?;
    c.rests(0)?;
    c.when(OTEL, |it| {
        it.is("WorkloadsCurrent") && it["status"]["workloads"]["rollouts"].is_null()
    })
    .map(drop)
}

/// What an upgrade must leave alone: every value of a Secret or bundle, every pod, and every consumer's template.
pub fn state(c: &Cluster) -> Result<BTreeMap<String, String>> {
    let mut state = BTreeMap::new();
    let secrets = c.list("Secret?fieldSelector=type!=helm.sh/release.v1")?;
    let bundles = c.list("ConfigMap")?.into_iter();
    let bundles = bundles.filter(|it| it.name().ends_with("-ca-bundle"));
    let secrets = secrets
        .into_iter()
        .filter(|it| !it.name().starts_with(WRONG));
    for object in secrets.chain(bundles) {
        for field in ["data", "binaryData"] {
            for (key, value) in object[field].as_object().into_iter().flatten() {
                // It has the hub's terms, and no material.
                if key == "hub.json" {
                    continue;
                }
                // The order of the CAs may change.
                let digest = match object.bundle() {
                    Ok(bundle) if key == "ca.crt" => bundle.sha256(),
                    _ => pki::sha256_hex(value.to_string()),
                };
                state.insert(format!("{key} of {}", object.id()), digest);
            }
        }
    }
    for target in c.list("ValidatingWebhookConfiguration")? {
        state.insert(target.id(), target["webhooks"].to_string());
    }
    for pod in c.list("Pod?labelSelector=app")? {
        state.insert(pod.id(), pod.text("/metadata/uid").into());
    }
    for consumer in c.list("Deployment?labelSelector=!app.kubernetes.io/instance")? {
        state.insert(
            consumer.id(),
            consumer["spec"]["template"]["metadata"].to_string(),
        );
    }
    Ok(state)
}

/// Each metric that its processes export, with each of its labels.
fn metric_labels(release: &Release<'_>) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for binary in release.replicas.keys() {
        let (_, page) = release.replica(binary, 0)?.probe("/metrics")?;
        // A counter has no series until something has been counted.
        for line in page
            .lines()
            .filter(|line| line.starts_with("grid") && !line.contains("_total"))
        {
            let (name, rest) = line.split_once(['{', ' ']).unwrap_or_default();
            let labels = rest.split(',').filter_map(|pair| pair.split_once('='));
            found.insert(format!("{binary} {name}"));
            found.extend(labels.map(|(label, _)| format!("{binary} {name} {label}")));
        }
    }
    Ok(found)
}

/// Fails unless each of its processes runs the program that `path` gives for it.
fn check_programs(
    release: &mut Release<'_>,
    path: impl Fn(&str) -> Result<std::path::PathBuf>,
) -> Result<()> {
    for (binary, pid) in release.pids()? {
        let running = std::fs::read_link(format!("/proc/{pid}/exe"))?;
        ensure!(
            running == path(&binary)?.canonicalize()?,
            "{binary} runs {}",
            running.display()
        );
    }
    Ok(())
}

/// Upgrades by Helm, and fails if that changes a key or restarts a consumer.
fn upgrade(release: &mut Release<'_>) -> Result<()> {
    let c = release.cluster;
    c.rests(0)?;
    let before = state(c)?;
    let metrics = metric_labels(release)?;
    check_programs(release, |binary| {
        Ok(released::version()?.binaries.join(binary))
    })?;

    release.upgrade(json!({"image": {"tag": ""}}))?;
    check_programs(release, tools::binary)?;
    // Only a leader that has looked at the objects exports their metrics.
    eventually(|| {
        let now = metric_labels(release)?;
        let gone: Vec<_> = metrics.difference(&now).collect();
        ensure!(
            gone.is_empty(),
            "these metrics and labels are gone: {gone:?}"
        );
        Ok(())
    })?;
    c.rests(2)?;

    has_kept(c, &before)
}

/// Fails if anything of an earlier [`state`] has changed.
pub fn has_kept(c: &Cluster, before: &BTreeMap<String, String>) -> Result<()> {
    let after = state(c)?;
    let changed: Vec<_> = before
        .iter()
        .filter(|(name, value)| after.get(*name) != Some(value))
        .collect();
    ensure!(changed.is_empty(), "the upgrade changed {changed:#?}");
    Ok(())
}

/// Fails if the garbage collector would delete a Secret or bundle with its TelemetryTLS.
pub fn is_protected(c: &Cluster) -> Result<()> {
    for child in [c.list("Secret")?, c.list("ConfigMap")?].concat() {
        let owners = child.items("/metadata/ownerReferences");
        ensure!(
            owners.iter().all(|it| it["kind"] != "TelemetryTLS"),
            "{} has an owner reference",
            child.id()
        );
    }
    Ok(())
}

/// Lets the rotation of the TelemetryTLS go on, and fails if any handshake has failed by its end.
fn finish_rotation(c: &Cluster, node: &Kubelet, old: &pki::Bundle) -> Result<()> {
    c.patch(OTEL, json!({"spec": {"minOverlap": "1s"}}))?;
    retired(c, OTEL, old)?;
    c.reads(OTEL, "Available", "Available")?;
    no_failure(node)
}

fn renew(site: &Cluster) -> Result<()> {
    let old = site.get(IDENTITY)?.leaf()?;
    site.ask(NETWORK, "certRotationRequiredAt")?;
    site.new_leaf(IDENTITY, &old)?;
    site.ready(NETWORK)
}

fn enroll_again(hub: &Hub<'_>, name: &str, site: &Cluster) -> Result<()> {
    let old = site.get(IDENTITY)?.leaf()?;
    site.delete(IDENTITY)?;
    hub.admit(name, json!({"replace": true}), site)?;
    site.new_leaf(IDENTITY, &old)?;
    site.ready(NETWORK)
}

/// The released hub can't take up a site's CRL, so the site says that the hub is behind.
fn keeps_its_crl_when_the_hub_loses_it(hub: &Hub<'_>, site: &Cluster) -> Result<()> {
    let c = hub.cluster;
    let saved =
        || Ok::<_, anyhow::Error>(json!({"ca.crl": c.get(grid::SIGNER_CA)?.data("ca.crl")}));
    let older = saved()?;
    let lost = [hub.enroll("lost", json!({}))?];
    plugin::run(c, "revoke lost --yes --lock-out -n grid-hub")?.fails("too old for --lock-out")?;
    listed(site, HELD_CA, &lost)?;
    let newer = saved()?;
    c.delete("SiteEnrollment grid-hub/lost")?;
    c.put(grid::SIGNER_CA, older)?;
    site.reads(NETWORK, "RotationOnSchedule", "HubBehind")?;
    listed(site, HELD_CA, &lost)?;
    c.put(grid::SIGNER_CA, newer)?;
    site.reads(NETWORK, "RotationOnSchedule", "RotationOnSchedule")
        .map(drop)
}

#[test]
fn a_grid_is_upgraded_in_stage_trusting_and_each_version_works_with_the_other() -> Result<()> {
    // The hub's cluster is also the site `west`, which stays on the released version.
    let west = Cluster::start()?;
    let east = Cluster::start()?;
    let mut hub = Hub::install(
        &west,
        of_release(
            json!({"minOverlap": "1h", "trustCheckInterval": "1s", "workloadCertificates": {"enabled": true}}),
        ),
    )?;
    let values =
        |name: &str| of_release(json!({"site": {"name": name}, "enrollment": {"url": hub.url()}}));
    hub.admit("east", json!({}), &east)?;
    hub.admit("west", json!({}), &west)?;
    let revoked = hub.enroll("gone", json!({}))?;
    let revoked_leaf = granted(hub.client()?.certify(&revoked, json!({})))?;
    west.patch(GONE, json!({"spec": {"state": "Revoked"}}))?;
    west.reads(GONE, "RevocationPublished", "RevocationPublished")?;
    let _old_site = grid::controllers(&west, values("west"))?;
    let mut site = grid::controllers(&east, values("east"))?;
    east.ready(NETWORK)?;
    west.ready(NETWORK)?;

    let gateway = mounting(
        "gateway",
        "grid-site-identity",
        json!({"secret": {"secretName": "grid-ca"}}),
    );
    east.apply("Deployment grid-system/gateway", gateway)?;
    let mut reloader = workload("reloader", 1, SERVER_SECRET);
    reloader["metadata"] = json!({"annotations": {"gridtls.dev/rollout": "Reload"}});
    let node = start_consumers(&east)?;
    east.apply("Deployment observability/reloader", reloader)?;
    let fleet = start_consumers_of_the_hub(&east)?;
    until("they run", || {
        Ok(node.starts("gateway") == 1 && node.starts("reloader") == 1)
    })?;

    west.patch(
        "SiteEnrollment grid-hub/east",
        json!({"spec": {"allowedNames": [WrongLeaf::GRANTED]}}),
    )?;
    let wrong = WrongLeaf::start(&east, "shop", json!({"grid": {}}))?;

    let old_ca = east.get(BUNDLE)?.bundle()?;
    let old_grid_ca = hub.ca()?;
    west.ask(GRID_CA, "caRotationRequiredAt")?;
    east.ask(OTEL, "caRotationRequiredAt")?;
    stage(&west, GRID_CA, "Trusting")?;
    until("the gateway has both grid CAs", || {
        Ok(node.starts("gateway") == 2)
    })?;
    settled_in(&east, "Trusting")?;
    rotate(&east, OTEL)?;
    east.apply(
        "Deployment shop/newcomer",
        workload("newcomer", 1, CLIENT_SECRET),
    )?;
    until("it runs", || Ok(node.starts("newcomer") == 1))?;

    // The released code has restarted three of them, reloaded one, and never touched the last.
    for id in [
        "Deployment observability/collector",
        "Deployment shop/exporter",
        "Deployment grid-system/gateway",
    ] {
        assert!(
            east.get(id)?["spec"]["template"]["metadata"]["annotations"][HASH].is_string(),
            "{id}"
        );
    }
    east.told("Deployment observability/reloader", "Reloading")?;
    upgrade(&mut site)?;
    is_protected(&east)?;
    assert_eq!(east.get(OTEL)?.text("/status/caRotation/stage"), "Trusting");
    assert!(east.get(OTEL)?.is("WorkloadsCurrent") && east.get(NETWORK)?.is("WorkloadsCurrent"));
    finish_rotation(&east, &node, &old_ca)?;

    // A new site with an old hub.
    renew(&east)?;
    until("the gateway has the new identity", || {
        Ok(node.starts("gateway") == 3)
    })?;
    enroll_again(&hub, "east", &east)?;
    rotate(&east, grid_issuer::OBJECT)?;
    wrong.renew_with_both_ids()?;
    keeps_its_crl_when_the_hub_loses_it(&hub, &east)?;

    // An old site with a new hub. The hub's upgrade is no cause for a site to restart anything either.
    east.rests(0)?;
    let before = state(&east)?;
    let released_plugin = released::version()?.binaries;
    let backup = output(&mut plugin::command_in(
        &released_plugin,
        &west,
        "backup - -n grid-hub",
    )?)?;
    upgrade(&mut hub)?;
    assert_eq!(state(&east)?, before);
    wrong.is_reissued()?;
    listed(&east, HELD_CA, std::slice::from_ref(&revoked))?;
    listed(&east, grid_issuer::SECRET, &[revoked_leaf])?;
    assert_eq!(
        refusal(hub.client()?.renew(&revoked, &new_key()?))?,
        "403 identity_refused"
    );
    let old_identity = east.get(IDENTITY)?.pair()?;
    assert_eq!(
        west.get(GRID_CA)?.text("/status/caRotation/stage"),
        "Trusting"
    );
    renew(&west)?;
    enroll_again(&hub, "west", &west)?;
    let later = hub.enroll("later", json!({}))?;
    plugin::run(&west, "revoke later --yes -n grid-hub")?.prints(0, &[])?;
    listed(&west, HELD_CA, &[later])?;

    hub.upgrade(json!({"minOverlap": "1s"}))?;
    stage(&west, GRID_CA, "Stable")?;
    let grid_ca = hub.bundle()?;
    assert!(!grid_ca.contains(old_grid_ca.certificate()));
    for site in [&east, &west] {
        site.when(HELD_CA, |secret| {
            secret.bundle().is_ok_and(|bundle| bundle == grid_ca)
        })?;
        assert!(grid_ca.issuer_of(&site.get(IDENTITY)?.leaf()?).is_some());
        site.ready(NETWORK)?;
    }
    no_failure(&fleet)?;

    // What the released plugin saved is restored to a new hub.
    let restored = Hub::install(&east, json!({"workloadCertificates": {"enabled": true}}))?;
    plugin::answering(&east, "restore - -n grid-hub", &backup)?.prints(0, &[])?;
    assert_eq!(restored.ca()?, old_grid_ca);
    let leaf = eventually(|| granted(restored.client()?.certify(&old_identity, json!({}))))?;
    assert!(
        east.get(grid_issuer::SECRET)?
            .bundle()?
            .issuer_of(leaf.leaf())
            .is_some()
    );
    assert_eq!(
        refusal(restored.client()?.renew(&revoked, &new_key()?))?,
        "403 identity_refused"
    );
    east.finish()?;
    west.finish()
}

#[test]
fn a_site_is_upgraded_in_stage_reissuing() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, of_release(json!({"caInjector": {"enabled": true}})))?;
    let node = start_consumers(&c)?;
    start_consumer_of_a_chain(&c, &node)?;
    let features = Features::start(&c)?;
    let wrong = WrongLeaf::on_a_shared_ca(&c)?;
    let old_ca = c.get(BUNDLE)?.bundle()?;
    c.ask(OTEL, "caRotationRequiredAt")?;
    settled_in(&c, "Trusting")?;
    c.ask(OTEL, "advanceCaRotation")?;
    settled_in(&c, "Reissuing")?;

    upgrade(&mut site)?;
    is_protected(&c)?;
    assert_eq!(c.get(OTEL)?.text("/status/caRotation/stage"), "Reissuing");
    wrong.is_reissued()?;
    features.resume()?;
    finish_rotation(&c, &node, &old_ca)?;
    features.finish()?;
    c.finish()
}
