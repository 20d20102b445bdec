//! A rollout does no harm, stops only for a good reason, and says why.

use e2e::{Cluster, Context, Result, Value, ensure, json, until};

use crate::cases::{self, Case};
use crate::rollouts::with;
use crate::workload_kinds as kinds;

#[test]
fn a_rollout_does_no_harm_and_says_what_it_waits_for() -> Result<()> {
    cases::run(
        &Cluster::start()?,
        &[
            ("pipeline", a_pipelines_pod_is_left_to_finish),
            (
                "operator",
                an_operators_only_pod_serves_until_another_is_ready,
            ),
            ("daemons", a_daemon_set_that_is_as_ready_as_before_is_done),
            ("budgets", two_budgets_are_named_and_hold_up_nobody_else),
            ("unready", a_stateful_sets_unready_pod_is_named),
            (
                "paused",
                a_paused_deployment_is_named_and_not_said_to_restart,
            ),
            ("top", kinds::a_workload_is_the_top_controller_of_its_pods),
            ("trust", kinds::each_workload_has_its_own_on_trust_change),
            (
                "init",
                kinds::what_only_an_init_container_read_takes_a_restart,
            ),
            ("odd", kinds::a_pod_that_cannot_be_read_holds_the_stage),
            ("quota", kinds::a_workloads_own_status_is_quoted),
        ],
    )
}

/// Metadata that makes a ConfigMap the object's controller.
pub fn controlled(c: &Case<'_>) -> Result<Value> {
    let owner = c.apply(&c.id("ConfigMap", "owner"), json!({}))?;
    Ok(
        json!({"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"], "controller": true}]}),
    )
}

fn a_pipelines_pod_is_left_to_finish(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    for (name, policy) in [("never", "Never"), ("on-failure", "OnFailure")] {
        let mut pod = c.consumer("step", 1, json!({}))["spec"]["template"].take();
        pod["metadata"]["ownerReferences"] = controlled(c)?["ownerReferences"].take();
        pod["spec"]["restartPolicy"] = policy.into();
        c.apply(&c.id("Pod", name), pod)?;
    }
    c.started("step", 2)?;
    c.renew()?;
    c.says("WorkloadsCurrent", "AwaitingConsumers", "Let it finish")?;
    c.stays_at("step", 2)?;
    ensure!(
        c.pods("step")?.len() == 2
            && c.events(&c.id("ConfigMap", "owner"), "Evicting")?
                .is_empty()
    );
    Ok(())
}

fn an_operators_only_pod_serves_until_another_is_ready(c: &Case<'_>) -> Result<()> {
    let deployment = c.id("Deployment", "collector");
    c.declare(json!({}))?;
    c.settled()?;
    c.apply(
        &deployment,
        with(
            c.consumer("collector", 1, json!({})),
            "",
            "metadata",
            controlled(c)?,
        ),
    )?;
    c.started("collector", 1)?;
    let old = c.pods("collector")?.pop().context("no pod")?;
    c.node.set_broken(&c.app("collector"), true);
    c.renew()?;
    c.told(&deployment, "Restarting")?;
    c.stays_at("collector", 1)?;
    ensure!(c.exists(&old.id())? && c.pods("collector")?.len() == 2);

    c.patch(
        &deployment,
        json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
    )?;
    c.told(&deployment, "Evicting")?;
    c.node.set_broken(&c.app("collector"), false);
    c.gone(&old.id()).and(c.settled())
}

fn a_daemon_set_that_is_as_ready_as_before_is_done(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    for node in ["good", "dead"] {
        c.apply(
            &format!("Node {node}"),
            json!({"metadata": {"labels": {"pool": "daemons"}}}),
        )?;
        // Admission gives a new node the taint not-ready.
        c.patch(&format!("Node {node}"), json!({"spec": {"taints": null}}))?;
    }
    c.node.set_broken("dead", true);
    let mut set = c.consumer("agent", 1, json!({}));
    set["spec"]
        .as_object_mut()
        .map(|spec| spec.remove("replicas"));
    set["spec"]["updateStrategy"] = json!({"rollingUpdate": {"maxUnavailable": 2}});
    c.apply(&c.id("DaemonSet", "agent"), set)?;
    c.deploy("next", json!({}))?;
    c.started("agent", 1)?;
    until("both nodes have a pod", || Ok(c.pods("agent")?.len() == 2))?;
    c.renew()?;
    c.started("agent", 2)?;
    c.started("next", 2).and(c.settled())
}

fn two_budgets_are_named_and_hold_up_nobody_else(c: &Case<'_>) -> Result<()> {
    c.declare(json!({"rollout": {"policy": "Evict"}}))?;
    c.settled()?;
    c.deploy("a", json!({}))?;
    c.deploy("b", json!({}))?;
    let budget =
        json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": c.app("a")}}}});
    for name in ["first", "second"] {
        c.apply(&c.id("PodDisruptionBudget", name), budget.clone())?;
    }
    c.renew()?;
    c.says(
        "WorkloadsCurrent",
        "RolloutRefused",
        "more than one PodDisruptionBudget",
    )?;
    c.says(
        "Degraded",
        "RolloutStuck",
        "more than one PodDisruptionBudget",
    )?;
    c.started("b", 2)?;
    c.delete(&c.id("PodDisruptionBudget", "second"))?;
    c.started("a", 2).and(c.settled())
}

fn a_stateful_sets_unready_pod_is_named(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    c.apply(&c.id("StatefulSet", "db"), c.consumer("db", 2, json!({})))?;
    c.started("db", 2)?;
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    c.patch(&c.id("Pod", "db-0 status"), unready)?;
    c.renew()?;
    c.says(
        "WorkloadsCurrent",
        "AwaitingConsumers",
        "old pod db-0 is not ready",
    )?;
    c.delete(&c.id("Pod", "db-0"))?;
    c.settled()
}

fn a_paused_deployment_is_named_and_not_said_to_restart(c: &Case<'_>) -> Result<()> {
    let deployment = c.id("Deployment", "held");
    c.declare(json!({}))?;
    c.settled()?;
    c.deploy("held", json!({}))?;
    c.patch(&deployment, json!({"spec": {"paused": true}}))?;
    c.renew()?;
    c.says("WorkloadsCurrent", "AwaitingConsumers", "which is paused")?;
    c.stays_at("held", 1)?;
    ensure!(c.events(&deployment, "Restarting")?.is_empty());
    c.patch(&deployment, json!({"spec": {"paused": false}}))?;
    c.started("held", 2).and(c.settled())
}
