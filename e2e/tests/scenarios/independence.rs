//! Any controller can be disabled, lost, doubled or confined, and the others don't notice.

use e2e::grid::{self, Hub, IDENTITY, NETWORK};
use e2e::process::{Signal, output, signal};
use e2e::proxy::Proxy;
use e2e::release::{CONTROLLERS, ENROLLMENT, RENEWAL, ROLLUP, ROTATION, TELEMETRY, helm};
use e2e::{Cluster, Result, Value, ensure, json, until};

use crate::telemetry::{CLIENT, OTEL, SERVER, spec};

/// The chart's key for each of `CONTROLLERS`, and a condition that only it writes.
const KEYS: [(&str, &str, &str); 5] = [
    ("enrollment", NETWORK, "Enrolled"),
    ("renewal", NETWORK, "RotationOnSchedule"),
    ("telemetryTls", OTEL, "Issued"),
    ("certRotation", OTEL, "CertificatesValid"),
    ("rollup", NETWORK, "Ready"),
];

/// Gives each controller a job, and returns a check of whether one has done it.
pub fn give_jobs(c: &Cluster) -> Result<impl Fn(&str) -> Result<bool>> {
    let (identity, mark) = (c.get(IDENTITY)?.leaf()?, fastrand::u16(1..));
    c.delete("GridSite east")?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    c.delete(SERVER)?;
    let generation =
        c.patch(OTEL, json!({"spec": {"minOverlap": format!("{mark}s")}}))?["metadata"]["generation"].clone();
    Ok(move |binary: &str| {
        Ok(match binary {
            ENROLLMENT => c.exists("GridSite east")?,
            RENEWAL => c.get(IDENTITY)?.leaf()? != identity,
            TELEMETRY => c.exists(SERVER)?,
            ROTATION => {
                c.get(OTEL)?.condition("CertificatesValid")["observedGeneration"] == generation
            }
            _ => c.get(OTEL)?["status"]["observedGeneration"] == generation,
        })
    })
}

/// Takes each controller away by those values, and brings it back.
fn without_each(
    away: Value,
    is_as_designed: impl Fn(&Cluster, &str, &str, &str) -> Result<()>,
) -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    c.namespace("observability", &[])
        .and(c.namespace("shop", &["observability"]))?;
    c.apply(OTEL, spec(json!({})))?;
    for (absent, (key, object, condition)) in CONTROLLERS.into_iter().zip(KEYS) {
        c.ready(NETWORK)
            .and(c.ready(OTEL))
            .and(c.when("GridSite east", |_| true))?;
        let mut pids = site.pids()?;
        pids.remove(absent);
        site.upgrade(json!({key: away}))?;
        is_as_designed(&c, absent, object, condition)?;
        let is_done = give_jobs(&c)?;
        CONTROLLERS
            .iter()
            .filter(|other| **other != absent)
            .try_for_each(|other| until(other, || is_done(other)))?;
        ensure!(!is_done(absent)?, "the job of {absent} was done without it");
        assert_eq!(site.pids()?, pids);

        site.upgrade(json!({key: {"enabled": true, "replicas": 1}}))?;
        until(absent, || is_done(absent))?;
        c.when(object, |it| it.is(condition))?;
        c.reads(NETWORK, "Degraded", "AsExpected")?;
    }
    c.ready(NETWORK).and(c.ready(OTEL)).and(c.finish())
}

#[test]
fn a_disabled_controller_leaves_no_condition_and_gates_nothing() -> Result<()> {
    without_each(json!({"enabled": false}), |c, absent, object, condition| {
        c.when(object, |it| it.condition(condition).is_null())?;
        if absent == ROLLUP {
            c.when("GridSite east", |it| it.condition("Ready").is_null())?;
            return c
                .when(OTEL, |it| {
                    it.condition("Degraded").is_null() && it["status"]["observedGeneration"] == -1
                })
                .map(drop);
        }
        c.ready(NETWORK).and(c.ready(OTEL))
    })
}

#[test]
fn without_the_issuer_too_a_disabled_roll_up_leaves_no_old_ready() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = crate::telemetry::install(&c)?;
    c.apply(OTEL, spec(json!({})))?;
    c.ready(OTEL)?;
    site.stop(TELEMETRY).and(site.stop(ROLLUP))?;
    site.upgrade(json!({"rollup": {"enabled": false}, "telemetryTls": {"enabled": false}}))?;
    c.when(OTEL, |it| {
        it.condition("Ready").is_null() && it.is("CertificatesValid")
    })?;
    c.finish()
}

/// `make bench` measures what this saves among 30,000 of them.
#[test]
fn secrets_of_others_are_only_listed_in_pages_of_metadata() -> Result<()> {
    let c = Cluster::start()?;
    let (mut site, proxy) = (crate::telemetry::install(&c)?, Proxy::to_api_server(&c)?);
    (0..250).try_for_each(|n| {
        c.put(
            &format!("Secret observability/theirs-{n}"),
            json!({"a": "b"}),
        )
        .map(drop)
    })?;
    CONTROLLERS
        .iter()
        .try_for_each(|binary| site.reroute(binary, &proxy.url()))?;
    c.apply(OTEL, spec(json!({})))?;
    c.ready(OTEL).and(c.finish())?;
    let calls = proxy.take_calls();
    let of_all: Vec<_> = calls
        .iter()
        .filter(|call| call.method == "GET" && call.path.contains("/secrets?"))
        .collect();
    for call in &of_all {
        let is_bounded = call.path.contains("limit=100") || call.path.contains("watch=true");
        assert!(
            is_bounded && call.accept.contains("as=PartialObjectMetadata"),
            "{}",
            call.path
        );
    }
    assert!(of_all.iter().any(|call| call.path.contains("continue=")));
    assert!(
        !calls
            .iter()
            .any(|call| call.path.contains("/secrets/theirs"))
    );
    Ok(())
}

#[test]
fn a_controller_that_is_scaled_to_zero_keeps_its_status_and_is_named() -> Result<()> {
    without_each(json!({"replicas": 0}), |c, absent, object, condition| {
        ensure!(
            absent == ROLLUP
                || c.reads(OTEL, "Degraded", "ControllerNotRunning")?
                    .contains(absent)
        );
        ensure!(c.get(object)?.is(condition) && c.get(NETWORK)?.is("Ready"));
        Ok(())
    })
}

#[test]
fn every_combination_of_controllers_and_every_option_passes_a_dry_run() -> Result<()> {
    let c = Cluster::start()?;
    c.define("PodMonitor", "Namespaced")
        .and(c.define("PrometheusRule", "Namespaced"))?;
    let dry_run = |chart: &str, values: Value| {
        let rendered = helm(&c, "template gridtls", chart, "default", &values)?;
        let file = c.sandbox.write("rendered.yaml", &rendered)?;
        output(
            c.command("kubectl")?
                .args(["create", "--dry-run=server", "--filename"])
                .arg(file),
        )
        .map(|_| rendered)
    };
    for bits in 0..32_usize {
        let mut values = json!({"crds": {"enabled": bits == 0}, "site": {"name": "east"}});
        KEYS.iter().enumerate().for_each(|(place, (key, ..))| {
            values[key] = json!({"enabled": bits >> place & 1 == 1})
        });
        let rendered = dry_run("gridtls", values)?;
        for kind in ["Deployment", "ServiceAccount", "Role"] {
            assert_eq!(
                rendered.matches(&format!("\nkind: {kind}\n")).count(),
                bits.count_ones() as usize
            );
        }
    }

    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let options = json!({"podMonitor": on, "alerts": on, "podDisruptionBudget": {"enabled": true}, "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}]}});
    let pod = json!({"replicas": 2, "podAnnotations": {"a": "b: c"}, "podLabels": {"d": "no"}, "priorityClassName": "high"});
    let (mut site, mut hub) = (options.clone(), options);
    (
        site["rollup"],
        site["dashboard"],
        hub["url"],
        hub["replicas"],
    ) = (pod, on, "https://hub".into(), 2.into());
    for rendered in [dry_run("gridtls", site)?, dry_run("gridtls-signer", hub)?] {
        for kind in [
            "PodMonitor",
            "PrometheusRule",
            "PodDisruptionBudget",
            "NetworkPolicy",
        ] {
            assert!(rendered.contains(&format!("\nkind: {kind}\n")), "{kind}");
        }
    }
    let parts = json!({"certRotation": {"rollouts": false, "peers": false}, "telemetryTls": {"ingress": false}, "crds": {"enabled": false}});
    assert!(!dry_run("gridtls", parts)?.contains("pods/eviction"));
    c.excuse();
    Ok(())
}

#[test]
fn only_the_leader_writes_and_one_that_was_frozen_damages_nothing() -> Result<()> {
    let c = Cluster::start()?;
    c.namespace("observability", &[])
        .and(c.namespace("shop", &["observability"]))?;
    let mut site = grid::controllers(&c, json!({}))?;
    let proxy = Proxy::to_api_server(&c)?;
    site.reroute(TELEMETRY, &proxy.url())?;
    let leads = |site: &e2e::Release<'_>, index| {
        until("it leads", || {
            Ok(site.replica(TELEMETRY, index)?.metric("gridtls_leader")? == 1.0)
        })
    };
    leads(&site, 0)?;
    site.upgrade(json!({"telemetryTls": {"replicas": 2}}))?;
    site.replica(TELEMETRY, 1)?.wait_ready()?;
    c.apply(OTEL, spec(json!({})))?;
    c.ready(OTEL)?;
    let standby = site.replica(TELEMETRY, 1)?;
    assert!(
        standby.metric("gridtls_leader")? == 0.0
            && standby.metric("gridtls_reconciles_total").is_err()
    );

    // It is frozen with work to do, and wakes to a world that has moved on.
    c.rests(0)?;
    let frozen = site.pids()?[TELEMETRY];
    signal(frozen, Signal::STOP)?;
    c.delete(SERVER)?;
    c.ask(OTEL, "certRotationRequiredAt")?;
    leads(&site, 1)?;
    c.when(SERVER, |_| true)?;
    c.rests(0)?;
    proxy.take_calls();
    signal(frozen, Signal::CONT)?;
    until("it stands by", || {
        Ok(site.metric(TELEMETRY, "gridtls_leader")? == 0.0)
    })?;
    let old = c.get(CLIENT)?.leaf()?;
    c.ask(OTEL, "certRotationRequiredAt")?;
    c.new_leaf(CLIENT, &old)?;
    c.rests(0)?;
    assert!(!proxy.take_calls().iter().any(e2e::proxy::Call::is_write));

    site.upgrade(json!({"telemetryTls": {"replicas": 1}}))?;
    c.delete(SERVER)?;
    c.when(SERVER, |_| true)?;
    c.ready(OTEL).and(c.finish())
}

#[test]
fn a_confined_install_works_inside_and_reads_no_secret_outside() -> Result<()> {
    let c = Cluster::start()?;
    c.namespace("observability", &[])?;
    ["shop", "outside"]
        .iter()
        .try_for_each(|name| c.namespace(name, &["observability"]))?;
    let hub = Hub::install(&c, json!({}))?;
    hub.admit("east", json!({}), &c)?;
    let values = json!({"watchNamespaces": ["observability", "shop"], "site": {"name": "east"}, "enrollment": {"url": hub.url()}});
    let (mut site, node) = (
        grid::controllers(&c, values.clone())?,
        e2e::kubelet::Kubelet::start(&c),
    );
    c.apply("TelemetryTLS outside/otel", spec(json!({})))?;
    c.apply(OTEL, spec(json!({})))?;
    c.apply(
        "Deployment shop/exporter",
        e2e::kubelet::workload("exporter", 1, "observability.otel-exporter-tls"),
    )?;
    c.ready(NETWORK)
        .and(c.reads(OTEL, "Available", "Available"))?;
    until("it runs", || Ok(node.starts("exporter") == 1))?;
    crate::rollouts::rotate(&c, OTEL)?;
    c.told(NETWORK, "Enrolled")?;
    assert!(
        node.starts("exporter") == 2
            && c.list("Secret outside/")?.is_empty()
            && c.list("ConfigMap outside/")?.is_empty()
    );

    c.put("Secret outside/theirs", json!({"a": "b"}))?;
    for binary in CONTROLLERS {
        let own = site.client_of(binary)?;
        assert!(
            own.get("Secret outside/theirs").is_err()
                && own.list("Secret").is_err()
                && own.list("Secret default/").is_err(),
            "{binary}"
        );
    }
    assert!(
        !c.sandbox
            .logs()
            .iter()
            .any(|(name, log)| name.ends_with("-controller") && log.contains("forbidden"))
    );

    // Users' own roles, which Kubernetes aggregates.
    let writes = |role: &str, kind: &str| {
        Ok(c.get(&format!("ClusterRole {role}"))?
            .items("/rules")
            .iter()
            .any(|rule| rule.to_string().contains(kind) && rule.to_string().contains("create")))
    };
    until("edit may write TelemetryTLS", || {
        writes("edit", "telemetrytlses")
    })?;
    assert!(
        !writes("edit", "ingresstlses")?
            && !writes("view", "telemetrytlses")?
            && c.get("ClusterRole view")?
                .to_string()
                .contains("ingresstlses")
    );

    // Uninstalling and installing again reissues and restarts nothing.
    c.rests(0)?;
    let before = crate::telemetry::versions(&c)?;
    site.uninstall()?;
    let _site = grid::controllers(&c, values)?;
    c.finish()?;
    assert_eq!(
        (crate::telemetry::versions(&c)?, node.starts("exporter")),
        (before, 2)
    );
    Ok(())
}
