//! Cases for `blocked_rollouts`: which object is the workload, and which policies it gets.

use e2e::{Object, Result, Value, ensure, json, until};

use crate::cases::Case;

/// Applies a ReplicaSet of one pod with that label, which an object of that kind and name controls.
fn replica_set_of(c: &Case<'_>, kind: &str, name: &str, label: &str) -> Result<()> {
    // The garbage collector leaves an object alone if it doesn't know the kind of its owner.
    let owner = json!({"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    let mut set = c.consumer(name, 1, json!({}));
    set["metadata"] = json!({"ownerReferences": [owner]});
    set["spec"]["template"]["metadata"]["labels"][label] = "5d8f".into();
    c.apply(&c.id("ReplicaSet", &format!("{name}-5d8f")), set)?;
    c.started(name, 1)
}

pub fn a_workload_is_the_top_controller_of_its_pods(c: &Case<'_>) -> Result<()> {
    let none = |kind, name| json!({"kind": kind, "name": name, "policy": "None"});
    let overrides = [
        none("Rollout", "checkout"),
        none("Fleet", "game"),
        none("ReplicaSet", "pinned-5d8f"),
        none("ConfigMap", "owner"),
        none("Pipeline", "nightly"),
    ];
    c.declare(json!({"rollout": {"overrides": overrides}}))?;
    c.settled()?;
    for name in ["checkout", "pinned", "cart"] {
        replica_set_of(c, "Rollout", name, "rollouts-pod-template-hash")?;
    }
    replica_set_of(c, "Fleet", "game", "pod-template-hash")?;
    let mut operated = c.consumer("operated", 1, json!({}));
    operated["metadata"] = crate::blocked_rollouts::controlled(c)?;
    c.apply(&c.id("Deployment", "operated"), operated)?;
    let mut template = c.consumer("step", 1, json!({}))["spec"]["template"].take();
    template["spec"]["restartPolicy"] = "Never".into();
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Pipeline", "name": "nightly", "uid": "nightly", "controller": true});
    let job = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"template": template}});
    c.apply(&c.id("Job", "step"), job)?;
    c.started("operated", 1).and(c.started("step", 1))?;

    c.renew()?;
    c.started("cart", 2)?;
    c.told(&c.id("Rollout", "cart"), "Evicting")?;
    let left_alone = [
        ("Deployment", "operated"),
        ("Fleet", "game"),
        ("Pipeline", "nightly"),
        ("Rollout", "checkout"),
        ("Rollout", "pinned"),
    ];
    let names = left_alone.map(|(kind, name)| c.id(kind, name));
    c.says("WorkloadsCurrent", "WorkloadsCurrent", &names.join(", "))?;
    for app in ["checkout", "pinned", "game", "operated"] {
        c.started(app, 1)?;
    }
    Ok(())
}

pub fn each_workload_has_its_own_on_trust_change(c: &Case<'_>) -> Result<()> {
    const ANNOTATION: &str = "gridtls.dev/rollout-on-trust-change";
    let overrides =
        json!([{"kind": "Deployment", "name": "overridden", "onTrustChange": "Reload"}]);
    c.declare(json!({"minOverlap": "1h", "rollout": {"policy": "Reload", "maxConcurrent": 4, "overrides": overrides}}))?;
    c.settled()?;
    let apps = [
        ("annotated", "Reload", 1),
        ("overridden", "Restart", 1),
        ("mistyped", "Relaod", 2),
    ];
    for (app, value, _) in apps {
        let mut fields = c.consumer(app, 1, json!({}));
        fields["metadata"] = json!({"annotations": {ANNOTATION: value}});
        c.apply(&c.id("Deployment", app), fields)?;
        c.started(app, 1)?;
    }
    c.ask(&c.object, "caRotationRequiredAt")?;
    c.when(&c.object, |it| {
        it["status"]["caRotation"]["endsAt"].is_string()
    })?;
    for (app, _, starts) in apps {
        c.started(app, starts)?;
    }
    let ignored = format!(
        "annotation of {} is ignored",
        c.id("Deployment", "mistyped")
    );
    c.says("WorkloadsCurrent", "WorkloadsCurrent", &ignored)
}

pub fn what_only_an_init_container_read_takes_a_restart(c: &Case<'_>) -> Result<()> {
    c.declare(json!({"rollout": {"policy": "Reload"}}))?;
    c.settled()?;
    let apps = [
        ("keystore", Value::Null, 2),
        ("sidecar", "Always".into(), 1),
    ];
    for (app, restart_policy, _) in &apps {
        let mut fields = c.consumer(app, 1, json!({}));
        let pod = &mut fields["spec"]["template"]["spec"];
        let mounts = pod["containers"][0]["volumeMounts"].take();
        pod["initContainers"] = json!([{"name": "init", "image": "none", "volumeMounts": mounts, "restartPolicy": restart_policy}]);
        c.apply(&c.id("Deployment", app), fields)?;
        c.started(app, 1)?;
    }
    c.renew()?;
    c.told(&c.id("Deployment", "sidecar"), "Reloading")?;
    apps.iter()
        .try_for_each(|(app, _, starts)| c.started(app, *starts))?;
    c.settled()
}

pub fn a_pod_that_cannot_be_read_holds_the_stage(c: &Case<'_>) -> Result<()> {
    c.declare(json!({"minOverlap": "0s"}))?;
    c.settled()?;
    c.deploy("odd", json!({}))?;
    // The API server takes this date, and it is past the last that our library has.
    let state = json!({"running": {"startedAt": "9999-12-31T23:59:59Z"}});
    let container = json!({"name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": state});
    let pods = c.pods("odd")?;
    for pod in &pods {
        let status = json!({"status": {"containerStatuses": [container]}});
        c.patch(&format!("{} status", pod.id()), status)?;
    }
    c.says(
        "WorkloadsCurrent",
        "PodUnreadable",
        pods.first().map_or("", Object::name),
    )?;
    ensure!(c.get(&c.object)?.condition("WorkloadsCurrent")["status"] == "Unknown");
    c.ask(&c.object, "caRotationRequiredAt")?;
    let is_held = |it: &Object| {
        let rotation = &it["status"]["caRotation"];
        rotation["stage"] == "Trusting" && rotation["waitingFor"] == c.id("Deployment", "odd")
    };
    c.when(&c.object, is_held)?;
    c.stays_at("odd", 1)?;
    ensure!(is_held(&c.get(&c.object)?));
    c.delete(&c.id("Deployment", "odd"))?;
    c.told(&c.object, "CaRotationFinished").map(drop)
}

pub fn a_workloads_own_status_is_quoted(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    c.deploy("app", json!({}))?;
    let quota = c.id("ResourceQuota", "one-pod");
    c.apply(&quota, json!({"spec": {"hard": {"pods": "1"}}}))?;
    until("the quota is in force", || {
        Ok(c.get(&quota)?["status"]["used"]["pods"] == "1")
    })?;
    c.renew()?;
    c.says("WorkloadsCurrent", "RollingOut", "exceeded quota: one-pod")
}
