//! Consumers are found and moved onto new material, each once.

use e2e::kubelet::{Kubelet, workload};
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Result, Value, json, until};

use crate::telemetry::{BUNDLE, CA, CLIENT, OTEL, SERVER, install, spec};

const HASH: &str = "gridtls.dev/tls-hash";
const SECRET: &str = "otel-telemetry-tls";

/// Has the leaves reissued, and waits until every consumer runs them.
pub fn rotate(api: &e2e::api::Api, object: &str) -> Result<()> {
    let leaves = |it: &e2e::Object| {
        Vec::from_iter(
            it.items("/status/certificates")
                .iter()
                .map(|leaf| leaf["sha256"].clone()),
        )
    };
    let old = leaves(&api.when(object, |it| it.is("Ready") && it.is("WorkloadsCurrent"))?);
    api.ask(object, "certRotationRequiredAt")?;
    let is_new = |it: &e2e::Object| leaves(it).iter().all(|leaf| !old.contains(leaf));
    api.when(object, |it| {
        is_new(it) && it.is("WorkloadsCurrent") && it["status"]["workloads"]["rollouts"].is_null()
    })
    .map(drop)
}

pub fn with(mut fields: Value, pointer: &str, key: &str, value: Value) -> Value {
    fields
        .pointer_mut(pointer)
        .into_iter()
        .for_each(|parent| parent[key] = value.clone());
    fields
}

#[test]
fn each_consumer_moves_once_by_its_policy_and_a_bystander_never() -> Result<()> {
    let c = Cluster::start()?;
    let (mut site, node) = (install(&c)?, Kubelet::start(&c));
    let under = |policy: &str, fields| {
        with(
            fields,
            "",
            "metadata",
            json!({"annotations": {"gridtls.dev/rollout": policy}}),
        )
    };
    let operator = c.apply("ConfigMap observability/operator", json!({}))?;
    let owner = json!({"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": operator["metadata"]["uid"], "controller": true}]});
    let env = json!([{"secretRef": {"name": SECRET}}]);
    // Each with how many pods a rotation starts.
    let apps = [
        ("Deployment", "restart", workload("restart", 2, SECRET), 2),
        (
            "StatefulSet",
            "stateful",
            workload("stateful", 2, SECRET),
            2,
        ),
        (
            "Deployment",
            "evict",
            under("Evict", workload("evict", 2, SECRET)),
            2,
        ),
        (
            "Deployment",
            "operated",
            with(workload("operated", 1, SECRET), "", "metadata", owner),
            1,
        ),
        ("ReplicaSet", "bare-set", workload("bare-set", 1, SECRET), 1),
        (
            "Deployment",
            "reload",
            under("Reload", workload("reload", 2, SECRET)),
            0,
        ),
        (
            "Deployment",
            "env",
            under(
                "Reload",
                with(
                    workload("env", 1, ""),
                    "/spec/template/spec/containers/0",
                    "envFrom",
                    env,
                ),
            ),
            1,
        ),
        (
            "Deployment",
            "overridden",
            workload("overridden", 1, SECRET),
            0,
        ),
        ("Deployment", "bystander", workload("bystander", 1, ""), 0),
    ];
    for (kind, app, fields, _) in &apps {
        c.apply(&format!("{kind} observability/{app}"), fields.clone())?;
    }
    // Pods that were there first, waiting for their Secret.
    until("the pods wait", || {
        Ok(c.list("Pod observability/")?.len() == 12)
    })?;
    let rollout = json!({"maxConcurrent": 3, "overrides": [{"kind": "Deployment", "name": "overridden", "policy": "None"}]});
    c.apply(OTEL, spec(json!({"rollout": rollout})))?;
    let expect = |rotations: usize| {
        c.reads(OTEL, "Available", "Available")?;
        c.rests(0)?;
        for (_, app, fields, each) in &apps {
            let first = fields["spec"]["replicas"].as_u64().unwrap_or(0) as usize;
            assert_eq!(
                node.starts(app),
                first + rotations * each,
                "{app} after {rotations} rotations"
            );
        }
        anyhow::Ok(())
    };
    expect(0)?;

    let available = c.get(OTEL)?.condition("Available");
    rotate(&c, OTEL)?;
    expect(1)?;
    assert_eq!(
        c.get(OTEL)?.condition("Available")["lastTransitionTime"],
        available["lastTransitionTime"]
    );
    for (app, reason) in [
        ("restart", "Restarting"),
        ("evict", "Evicting"),
        ("operated", "Restarting"),
        ("reload", "Reloading"),
    ] {
        let events = c.events(&format!("Deployment observability/{app}"), reason)?;
        assert!(
            events.len() == 1 && events[0].contains(SECRET),
            "{app}: {events:?}"
        );
    }
    assert!(
        c.events("Deployment observability/operated", "Evicting")?
            .is_empty()
    );
    assert!(
        c.list("Pod?labelSelector=app=reload")?
            .iter()
            .all(|pod| pod.annotation(HASH).len() == 64)
    );

    // None of these is a change: a restart of ours, a GitOps sync, another key, a lost status.
    site.crash(TELEMETRY).and(site.crash(ROTATION))?;
    c.apply("Deployment observability/restart", apps[0].2.clone())?;
    c.apply(OTEL, spec(json!({"rollout": rollout})))?;
    c.put(SERVER, json!({"note": "theirs"}))?;
    c.patch(
        &format!("{OTEL} status"),
        json!({"status": {"workloads": null}}),
    )?;
    expect(1)?;

    // Nor is a restore, which brings back the same bytes in new objects, without status.
    site.stop(TELEMETRY).and(site.stop(ROTATION))?;
    let backup = [c.get(CA)?, c.get(SERVER)?, c.get(BUNDLE)?, c.get(OTEL)?];
    backup
        .iter()
        .try_for_each(|object| c.delete(&object.id()))?;
    backup
        .iter()
        .try_for_each(|object| c.apply(&object.id(), object.restored()).map(drop))?;
    site.start(TELEMETRY).and(site.start(ROTATION))?;
    expect(1)?;

    // This one is: the Secret is deleted and made again while the controller is down.
    site.stop(ROTATION)?;
    let old = c.get(SERVER)?.leaf()?;
    c.delete(SERVER)?;
    c.new_leaf(SERVER, &old)?;
    site.start(ROTATION)?;
    c.reads(OTEL, "WorkloadsCurrent", "RollingOut")?;
    c.reads(OTEL, "WorkloadsCurrent", "WorkloadsCurrent")?;
    expect(2)?;
    c.finish()
}

#[test]
fn a_stuck_workload_stops_the_rest_and_nothing_is_fought_over() -> Result<()> {
    let c = Cluster::start()?;
    let (_site, node) = (install(&c)?, Kubelet::start(&c));
    c.apply(OTEL, spec(json!({})))?;
    node.set_broken("a", true);
    c.apply(
        "Deployment observability/a",
        with(
            workload("a", 1, SECRET),
            "/spec",
            "progressDeadlineSeconds",
            5.into(),
        ),
    )?;
    assert!(
        c.reads(OTEL, "Available", "WorkloadsNotReady")?
            .contains("Deployment observability/a")
    );
    c.ready(OTEL)?;
    node.set_broken("a", false);
    c.apply("Deployment observability/b", workload("b", 2, SECRET))?;
    c.apply(
        "Deployment shop/c",
        workload("c", 1, "observability.otel-exporter-tls"),
    )?;
    let job = with(
        workload("job", 1, SECRET)["spec"]["template"].clone(),
        "/spec",
        "restartPolicy",
        "Never".into(),
    );
    c.apply("Job observability/job", json!({"spec": {"template": job}}))?;
    until("they run", || {
        Ok(["a", "b", "c", "job"].map(|app| node.starts(app)) == [1, 2, 1, 1])
    })?;
    c.reads(OTEL, "Available", "Available")?;

    node.set_broken("a", true);
    c.ask(OTEL, "certRotationRequiredAt")?;
    assert!(
        c.reads(OTEL, "Degraded", "RolloutStuck")?
            .starts_with("Deployment observability/a")
    );
    until("the other namespace has gone on", || {
        Ok(node.starts("c") == 2)
    })?;
    assert_eq!(node.starts("b"), 2);

    // Its owner takes our hash off the template again, and the old pod is still there.
    c.apply(
        "PodDisruptionBudget observability/a",
        json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}}}),
    )?;
    c.patch(
        "Deployment observability/a",
        json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
    )?;
    c.when(OTEL, |it| {
        it.condition("WorkloadsCurrent")
            .text("/message")
            .contains("PodDisruptionBudget")
    })?;
    node.set_broken("a", false);
    c.delete("PodDisruptionBudget observability/a")?;
    let only_the_job = |it: &e2e::Object| {
        it.condition("WorkloadsCurrent")
            .text("/message")
            .starts_with("Waiting for Job observability/job,")
    };
    c.when(OTEL, only_the_job)?;
    c.rests(2)?;
    assert_eq!(
        ["a", "b", "c", "job"].map(|app| node.starts(app)),
        [2, 4, 2, 1]
    );
    assert_eq!(
        c.events("Deployment observability/a", "Restarting")?.len(),
        1
    );
    c.kubectl("delete job -n observability job")?;
    c.reads(OTEL, "WorkloadsCurrent", "WorkloadsCurrent")?;

    // One workload under two objects: changes that come together are one restart, by the stronger policy.
    let other = "TelemetryTLS shop/other";
    c.apply(
        other,
        json!({"spec": {"certificates": [{"name": "x"}], "rollout": {"policy": "Reload"}}}),
    )?;
    let volumes = ["observability.otel-exporter-tls", "other-x-tls"]
        .map(|name| json!({"name": name.replace('.', "-"), "secret": {"secretName": name}}));
    c.ready(other)?;
    c.apply(
        "Deployment shop/both",
        with(
            workload("both", 1, ""),
            "/spec/template/spec",
            "volumes",
            json!(volumes),
        ),
    )?;
    until("it runs", || Ok(node.starts("both") == 1))?;
    c.ask(other, "certRotationRequiredAt")?;
    c.delete(CLIENT)?;
    c.told("Deployment shop/both", "Restarting")?;
    c.rests(2)?;
    assert_eq!(node.starts("both"), 2);
    c.finish()
}
