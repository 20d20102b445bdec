//! Whatever a pod reads from our Secrets and bundles is its material: every key, the whole chain, and absence too.

use e2e::cluster::test_ca;
use e2e::kubelet::workload;
use e2e::{Cluster, Result, ensure, json, throughout};

use crate::cases::{self, Case};
use crate::rollouts::with;

#[test]
fn a_pod_that_runs_older_material_never_counts_as_current() -> Result<()> {
    cases::run(
        &Cluster::start()?,
        &[
            ("optional", an_optional_secret_is_issued_late),
            ("foreign", a_foreign_secret_gives_way),
            (
                "deleted-first",
                a_foreign_secret_is_deleted_before_the_object_is_made,
            ),
            ("combined", only_another_key_is_mounted),
            ("chain", only_the_chain_changes),
            ("endpoint", an_endpoint_changes),
            ("damaged", a_pod_starts_while_the_secret_is_damaged),
            ("immutable", an_immutable_secret_is_made_again),
            ("none", the_policy_is_none),
        ],
    )
}

fn an_optional_secret_is_issued_late(c: &Case<'_>) -> Result<()> {
    c.deploy("early", json!({"optional": true}))?;
    c.apply(
        &c.id("Deployment", "waiting"),
        c.consumer("waiting", 1, json!({})),
    )?;
    c.declare(json!({}))?;
    c.started("early", 2)?;
    c.settled()?;
    c.deploy("late", json!({"optional": true}))?;
    c.stays_at("late", 1)?;
    c.started("waiting", 1).and(c.started("early", 2))
}

fn a_foreign_secret_gives_way(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    c.put_pair(&c.secret, &c.pair(&ca)?, ca.certificate())?;
    c.deploy("app", json!({}))?;
    c.declare(json!({}))?;
    c.says("Issued", "SecretForeign", "another CA")?;
    c.node.set_broken(&c.app("app"), true);
    c.delete(&c.secret)?;
    c.says("WorkloadsCurrent", "RollingOut", "The CA has changed")?;
    c.node.set_broken(&c.app("app"), false);
    c.started("app", 2).and(c.settled())
}

fn a_foreign_secret_is_deleted_before_the_object_is_made(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    c.put_pair(&c.secret, &c.pair(&ca)?, ca.certificate())?;
    c.deploy("app", json!({}))?;
    c.delete(&c.secret)?;
    throughout(2, || Ok(()))?;
    c.declare(json!({}))?;
    c.started("app", 2).and(c.settled())
}

fn only_another_key_is_mounted(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    let renew = || {
        let pair = c.pair(&ca)?;
        let (crt, key) = (pair.chain().to_pem(), pair.key().to_pem());
        let combined = format!("{key}{crt}");
        let data = json!({"tls.crt": crt, "tls.key": key, "ca.crt": ca.certificate().to_pem(), "tls-combined.pem": combined, "dh.pem": "same"});
        c.put(&c.secret, data)
    };
    renew()?;
    c.provided()?;
    c.settled()?;
    c.deploy(
        "combined",
        json!({"items": [{"key": "tls-combined.pem", "path": "all.pem"}]}),
    )?;
    c.deploy(
        "dh",
        json!({"items": [{"key": "dh.pem", "path": "dh.pem"}]}),
    )?;
    renew()?;
    c.started("combined", 2)?;
    c.stays_at("dh", 1)
}

fn only_the_chain_changes(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    let pair = c.pair(&ca)?;
    c.put_pair(&c.secret, &pair, ca.certificate())?;
    c.provided()?;
    c.settled()?;
    c.deploy("app", json!({}))?;
    c.put(
        &c.secret,
        json!({"tls.crt": pair.chain().to_pem() + &ca.certificate().to_pem()}),
    )?;
    c.started("app", 2)
}

fn an_endpoint_changes(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    let variable = json!([{"name": "ENDPOINT", "valueFrom": {"configMapKeyRef": {"name": "otel-ca-bundle", "key": "telemetry.endpoint"}}}]);
    let fields = with(
        workload(&c.app("app"), 1, ""),
        "/spec/template/spec/containers/0",
        "env",
        variable,
    );
    c.apply(&c.id("Deployment", "app"), fields)?;
    c.started("app", 1)?;
    c.stays_at("app", 1)?;
    let moved = json!([{"name": "telemetry", "service": {"name": "otel-collector", "port": 4318}}]);
    c.patch(&c.object, json!({"spec": {"certificates": moved}}))?;
    c.started("app", 2)
}

fn a_pod_starts_while_the_secret_is_damaged(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    let pair = c.pair(&ca)?;
    c.put_pair(&c.secret, &pair, ca.certificate())?;
    c.provided()?;
    c.settled()?;
    c.deploy("before", json!({}))?;
    throughout(1, || Ok(()))?;
    c.put(
        &c.secret,
        json!({"tls.crt": c.pair(&test_ca()?)?.chain().to_pem()}),
    )?;
    c.reads(&c.object, "CertificatesValid", "CertificateKeyMismatch")?;
    c.deploy("during", json!({}))?;
    c.put_pair(&c.secret, &pair, ca.certificate())?;
    c.started("during", 2)?;
    c.stays_at("before", 1)
}

fn an_immutable_secret_is_made_again(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    let create = || {
        let pair = c.pair(&ca)?;
        let data = json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "ca.crt": ca.certificate().to_pem()});
        c.create(&c.secret, json!({"immutable": true, "stringData": data}))
    };
    create()?;
    c.provided()?;
    c.settled()?;
    c.deploy("app", json!({}))?;
    c.delete(&c.secret)?;
    create()?;
    c.started("app", 2)?;
    c.says(
        "WorkloadsCurrent",
        "AwaitingConsumers",
        "a drain or a scale to zero",
    )?;
    c.stays_at("app", 2)?;
    ensure!(!c.get(&c.object)?.is("WorkloadsCurrent"));

    let deployment = c.id("Deployment", "app");
    c.patch(&deployment, json!({"spec": {"replicas": 0}}))?;
    c.settled()?;
    c.patch(&deployment, json!({"spec": {"replicas": 1}}))?;
    c.started("app", 3)?;
    c.stays_at("app", 3).and(c.settled())
}

fn the_policy_is_none(c: &Case<'_>) -> Result<()> {
    c.declare(json!({"rollout": {"policy": "None"}}))?;
    c.settled()?;
    c.deploy("app", json!({}))?;
    c.renew()?;
    c.says(
        "WorkloadsCurrent",
        "WorkloadsCurrent",
        "Left alone on older material, under the policy None: Deployment none/app.",
    )?;
    c.stays_at("app", 1)
}
