//! An object, an entry or a namespace's label goes away while pods use what it gave them.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::kubelet::workload;
use e2e::release::TELEMETRY;
use e2e::{Cluster, Result, Value, ensure, eventually, grid, json, plugin, until};

use crate::ca_rotation::retired;
use crate::checks::condition_is;
use crate::rollouts::rotate;
use crate::stack::{self, Stack, spec, stay};

#[test]
fn what_is_in_use_outlives_its_object_and_the_rest_goes() -> Result<()> {
    let c = Cluster::start()?;
    let site = grid::controllers(&c, json!({}))?;
    stack::run(
        &site,
        &[
            ("back", an_object_is_deleted_and_comes_back),
            ("reload", it_comes_back_to_pods_that_were_reloaded),
            ("entry", an_entry_is_renamed),
            ("label", a_namespace_opts_out_and_in),
            ("owner", the_owner_of_a_shared_ca_is_deleted_and_comes_back),
            ("user", a_user_of_a_shared_ca_is_deleted),
            ("retain", retain_is_set_at_the_last_moment),
            ("last", every_kind_of_use_counts_and_the_ca_goes_last),
            ("gone", the_objects_namespace_is_deleted),
        ],
    )?;
    c.finish()
}

fn an_object_is_deleted_and_comes_back(s: &Stack<'_>) -> Result<()> {
    let before = s.start(&spec(json!({})))?;
    let (web, ca) = (s.secret("web"), s.secret("old-ca"));
    s.delete(&s.old)?;
    s.is_kept_for(&web, "Deployment back/web")?;
    s.gone(&s.id("ConfigMap", "old-ca-bundle"))?;
    s.gone("ConfigMap back-too/back.old-ca-bundle")?;
    stay(s, 2, &[&web, &s.secret("client"), &ca])?;

    let labels = r#"{kind="TelemetryTLS",namespace="back",name="old""#;
    let in_use = format!("gridtls_orphans_in_use{labels}");
    for (id, name) in [(&web, "web"), (&ca, "old-ca")] {
        let series =
            format!(r#"gridtls_certificate_expiry_timestamp_seconds{labels},secret="{name}""#);
        let expiry = s.get(id)?.leaf()?.not_after().as_second();
        ensure!(s.site.metric(TELEMETRY, &series)? == expiry as f64);
    }
    ensure!(s.site.metric(TELEMETRY, &in_use)? == 2.0);
    let rows = plugin::run(s, "status -A")?.prints(1, &[])?;
    let is_row = |row: &str| {
        ["secret/web", "OrphanInUse", "Deployment back/web"]
            .iter()
            .all(|it| row.contains(it))
    };
    ensure!(rows.lines().any(is_row), "{rows}");
    plugin::run(s, "status -n back")?.prints(1, &["Secret back/client: not renewed"])?;

    s.apply(&s.old, spec(json!({})))?;
    s.is_unharmed(&s.old, &before)?;
    until("the metric is gone", || {
        Ok(s.site.metric(TELEMETRY, &in_use).is_err())
    })?;
    plugin::run(s, "status -n back")?.prints(0, &[]).map(drop)
}

/// Status had the only record that they were reloaded.
fn it_comes_back_to_pods_that_were_reloaded(s: &Stack<'_>) -> Result<()> {
    let object =
        spec(json!({"minOverlap": "0s", "rollout": {"policy": "Reload", "maxConcurrent": 2}}));
    s.start(&object)?;
    let first_ca = s.get(&s.secret("web"))?.bundle()?;
    s.ask(&s.old, "caRotationRequiredAt")?;
    retired(s, &s.old, &first_ca)?;
    rotate(s, &s.old)?;
    let before = s.state()?;
    s.kubectl("delete telemetrytls old -n reload --cascade=foreground")?;
    s.is_kept_for(&s.secret("web"), "Deployment reload/web")?;
    s.apply(&s.old, object)?;
    s.is_unharmed(&s.old, &before)
}

fn an_entry_is_renamed(s: &Stack<'_>) -> Result<()> {
    let mut object = spec(json!({"minOverlap": "0s"}));
    s.start(&object)?;
    let old_ca = s.get(&s.secret("web"))?.bundle()?;
    object["spec"]["certificates"][1] = json!({"name": "caller"});
    s.apply(&s.old, object)?;
    s.is_kept_for(&s.secret("client"), "Deployment entry/client")?;
    let named = ["Secret entry/client", "Deployment entry/client"];
    condition_is(s, &s.old, "Degraded", "True", "OrphanInUse", &named)?;
    plugin::run(s, "status old -n entry")?.prints(1, &named)?;

    s.ask(&s.old, "caRotationRequiredAt")?;
    s.is_held_by(&s.old, "Deployment entry/client")?;
    s.deploy("entry", "client", "old-caller-tls")?;
    s.gone(&s.secret("client"))?;
    retired(s, &s.old, &old_ca)?;
    s.reads(&s.old, "Degraded", "AsExpected")?;
    s.talks()
}

/// The client is in the other namespace.
fn start_across(s: &Stack<'_>) -> Result<(Value, String)> {
    let mut object = spec(json!({}));
    object["spec"]["certificates"][1]["namespace"] = s.other.as_str().into();
    let name = format!("{}.old-client-tls", s.namespace);
    s.apply(&s.old, object.clone())?;
    s.ready(&s.old)?;
    s.deploy(s.namespace, "web", "web")?;
    s.deploy(&s.other, "client", &name)?;
    Ok((object, format!("Secret {}/{name}", s.other)))
}

fn a_namespace_opts_out_and_in(s: &Stack<'_>) -> Result<()> {
    let (_, client) = start_across(s)?;
    let before = s.connect(&s.old)?;
    s.namespace(&s.other, &[])?;
    s.is_kept_for(&client, "Deployment label-too/client")?;
    s.gone("ConfigMap label-too/label.old-ca-bundle")?;
    condition_is(s, &s.old, "Degraded", "True", "OrphanInUse", &[&client])?;
    s.namespace(&s.other, &["label"])?;
    s.reads(&s.old, "Degraded", "AsExpected")?;
    s.is_unharmed(&s.old, &before)?;

    s.namespace(&s.other, &[])?;
    s.when(&client, |it| {
        !it.annotation("gridtls.dev/usedBy").is_empty()
    })?;
    s.delete("Deployment label-too/client")?;
    s.gone(&client)
}

/// The owner has no certificates. The server and the client are each in a user of their own.
pub fn start_shared(s: &Stack<'_>) -> Result<Value> {
    let owner = json!({"spec": {"sharedWith": {"namespaceSelector": {}}, "minOverlap": "0s"}});
    s.apply(&s.old, owner.clone())?;
    for (index, app) in ["web", "client"].into_iter().enumerate() {
        let mut user =
            spec(json!({"issuer": {"shared": {"namespace": s.namespace, "name": "old"}}}));
        user["spec"]["certificates"] = json!([user["spec"]["certificates"][index]]);
        let id = format!("TelemetryTLS {}/{app}", s.other);
        s.apply(&id, user)?;
        s.ready(&id)?;
        s.deploy(&s.other, app, app)?;
    }
    Ok(owner)
}

fn the_owner_of_a_shared_ca_is_deleted_and_comes_back(s: &Stack<'_>) -> Result<()> {
    let (user, ca) = ("TelemetryTLS owner-too/web", s.secret("old-ca"));
    let owner = start_shared(s)?;
    let before = s.connect(user)?;
    let key = s.get(&ca)?.data("tls.key");
    s.delete(&s.old)?;
    s.is_kept_for(&ca, user)?;
    s.apply(&s.old, owner)?;
    s.ready(&s.old)?;
    s.is_unharmed(user, &before)?;
    ensure!(s.get(&ca)?.data("tls.key") == key);

    // All of them are pruned, and the pods run on.
    s.kubectl("delete telemetrytls --all -n owner-too")?;
    s.delete(&s.old)?;
    s.when(&ca, |it| it.annotation("gridtls.dev/usedBy").contains(user))?;
    stay(s, 2, &[&ca])?;
    s.kubectl("delete deployment --all -n owner-too")?;
    s.gone(&ca)
}

fn a_user_of_a_shared_ca_is_deleted(s: &Stack<'_>) -> Result<()> {
    let (web, client) = ("TelemetryTLS user-too/web", "TelemetryTLS user-too/client");
    start_shared(s)?;
    s.connect(web)?;
    s.delete(client)?;
    s.is_kept_for("Secret user-too/client", "Deployment user-too/client")?;
    s.ask(&s.old, "caRotationRequiredAt")?;
    s.is_held_by(&s.old, "user-too/client, which is deleted")?;
    s.talks()?;
    s.delete("Deployment user-too/client")?;
    s.told(&s.old, "CaRotationFinished").map(drop)
}

fn retain_is_set_at_the_last_moment(s: &Stack<'_>) -> Result<()> {
    let mut object = spec(json!({"authKey": {}}));
    let unused = json!({"name": "unused", "namespace": s.other});
    object["spec"]["certificates"] = json!([
        object["spec"]["certificates"][0],
        object["spec"]["certificates"][1],
        unused
    ]);
    let before = s.start(&object)?;
    let bundle = s.id("ConfigMap", "old-ca-bundle");
    let retain = || {
        s.patch(&s.old, json!({"spec": {"deletionPolicy": "Retain"}}))?;
        s.delete(&s.old)
    };
    let orphan = || {
        s.kubectl("delete telemetrytls old -n retain --cascade=orphan")
            .map(drop)
    };
    // The issuer acts on no edit of an object that is unmanaged, so it can't have been quicker than the deletion.
    let unmanaged = || {
        s.patch(&s.old, json!({"spec": {"managementState": "Unmanaged"}}))
            .and_then(|_| retain())
    };
    for delete in [&retain as &dyn Fn() -> Result<()>, &unmanaged, &orphan] {
        delete()?;
        s.gone(&bundle)?;
        stay(
            s,
            2,
            &[
                &s.secret("old-auth"),
                "Secret retain-too/retain.old-unused-tls",
            ],
        )?;
        s.apply(&s.old, object.clone())?;
        s.ready(&s.old)?;
    }
    s.is_unharmed(&s.old, &before)
}

fn every_kind_of_use_counts_and_the_ca_goes_last(s: &Stack<'_>) -> Result<()> {
    let names = ["scaled", "cron", "bare", "ended"];
    let entries = names.map(|name| json!({"name": name, "secretName": name}));
    s.apply(
        &s.old,
        json!({"spec": {"certificates": entries, "minOverlap": "4s"}}),
    )?;
    s.ready(&s.old)?;
    let (bundle, ca) = (s.id("ConfigMap", "old-ca-bundle"), s.secret("old-ca"));
    let pod = |secret: &str| {
        let mut pod = workload("", 0, secret)["spec"]["template"]["spec"].take();
        pod["restartPolicy"] = "Never".into();
        json!({"spec": pod})
    };
    let cron = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": pod("cron")}}});
    let config = json!({"url": "https://127.0.0.1:1", "caBundle": STANDARD.encode(s.get(&bundle)?.data("ca.crt"))});
    let webhook = json!({"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": config});
    let injected = json!({"metadata": {"annotations": {"gridtls.dev/inject-ca-from": "last/old"}}, "webhooks": [webhook]});
    let uses = [
        (
            "Deployment last/scaled",
            workload("scaled", 0, "scaled"),
            s.secret("scaled"),
        ),
        ("CronJob last/cron", json!({"spec": cron}), s.secret("cron")),
        ("Pod last/bare", pod("bare"), s.secret("bare")),
        ("ValidatingWebhookConfiguration last", injected, bundle),
    ];
    for (user, fields, _) in &uses {
        s.apply(user, fields.clone())?;
    }
    s.apply("Pod last/ended", pod("ended"))?;
    s.patch(
        "Pod last/ended status",
        json!({"status": {"phase": "Succeeded"}}),
    )?;

    s.delete(&s.old)?;
    s.gone(&s.secret("ended"))?;
    for (user, _, orphan) in &uses {
        s.is_kept_for(orphan, user)?;
    }
    let mut last_use = Instant::now();
    for (user, _, orphan) in &uses {
        stay(s, 1, &[orphan, &ca])?;
        last_use = Instant::now();
        s.delete(user)?;
        s.gone(orphan)?;
    }
    s.gone(&ca)?;
    ensure!(last_use.elapsed().as_secs() >= 4, "the CA went too soon");

    // A use that has ended before the object is deleted counts too.
    s.start(&spec(json!({})))?;
    s.when(&ca, |it| it.annotation("gridtls.dev/wasUsed") == "true")?;
    s.kubectl("delete deployment --all -n last --cascade=foreground")?;
    s.when(&s.old, |it| {
        it.items("/status/verification/consumers").is_empty()
    })?;
    s.delete(&s.old)?;
    s.gone(&s.secret("web"))?;
    stay(s, 2, &[&ca])?;
    eventually(|| plugin::run(s, "status -n last")?.prints(0, &[])).map(drop)
}

fn the_objects_namespace_is_deleted(s: &Stack<'_>) -> Result<()> {
    let (object, client) = start_across(s)?;
    s.connect(&s.old)?;
    s.delete("Namespace gone")?;
    s.gone("Namespace gone")?;
    s.is_kept_for(&client, "Deployment gone-too/client")?;

    // The CA went with the namespace, and a Secret elsewhere may not bring it back.
    s.namespace("gone", &[])?;
    s.apply(&s.old, object)?;
    ensure!(s.told(&s.old, "CaLost")?.contains("Handshakes fail"));
    s.settled(&s.old)?;
    ensure!(s.get(&client)?.bundle()? == s.get(&s.secret("web"))?.bundle()?);
    Ok(())
}
