//! An object comes back under another name or in another namespace, or an entry moves to another object.

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::kubelet::workload;
use e2e::{Cluster, Result, Value, ensure, grid, json, plugin};

use crate::ca_rotation::retired;
use crate::checks::condition_is;
use crate::prunes::start_shared;
use crate::stack::{self, Stack, spec, stay};

#[test]
fn another_object_takes_over_with_no_failed_handshake() -> Result<()> {
    let c = Cluster::start()?;
    let _cert_manager = CertManager::start(&c, "")?;
    let site = grid::controllers(&c, json!({}))?;
    stack::run(
        &site,
        &[
            ("renamed", the_new_name_is_applied_and_the_old_one_pruned),
            ("retained", the_old_one_is_retained_and_goes_first),
            ("split", it_is_split_in_two),
            (
                "owner",
                the_owner_of_a_shared_ca_is_renamed_with_its_certificate,
            ),
            ("bundle", a_pod_still_mounts_the_old_bundle),
            ("ordered", its_issuer_is_cert_manager),
            ("merged", an_entry_from_cert_manager_moves_to_another_object),
            ("moved", an_entry_moves_to_an_object_with_a_ca_of_its_own),
            ("pki", the_owner_of_a_shared_ca_is_renamed),
            ("copied", its_secrets_are_copied_to_another_namespace),
        ],
    )?;
    c.finish()
}

/// Applies the new object, and prunes the old one once the new one has said what it waits for.
fn rename(s: &Stack<'_>, object: &Value) -> Result<()> {
    s.apply(&s.new, object.clone())?;
    let message = s.reads(&s.new, "Issued", "SecretForeign")?;
    ensure!(
        message.contains("taken over once that object is deleted"),
        "{message}"
    );
    // A pod that mounted it would trust a CA that signs nothing.
    ensure!(!s.exists(&s.id("ConfigMap", "new-ca-bundle"))?);
    s.delete(&s.old)
}

fn the_new_name_is_applied_and_the_old_one_pruned(s: &Stack<'_>) -> Result<()> {
    let object = spec(json!({"minOverlap": "0s", "authKey": {"secretName": "auth"}}));
    let before = s.start(&object)?;
    let ca = s.get(&s.secret("old-ca"))?.pair()?;
    s.apply(&s.new, object.clone())?;
    s.reads(&s.new, "Issued", "SecretForeign")?;
    s.delete(&s.old)?;
    s.is_unharmed(&s.new, &before)?;
    ensure!(s.get(&s.secret("new-ca"))?.pair()? == ca);
    s.gone(&s.secret("old-ca"))?;
    s.gone(&s.id("ConfigMap", "old-ca-bundle"))?;
    plugin::run(s, "status -n renamed")?.prints(0, &[])?;

    // The rename is reverted.
    s.apply(&s.old, object)?;
    s.reads(&s.old, "Issued", "SecretForeign")?;
    s.delete(&s.new)?;
    s.is_unharmed(&s.old, &before)
}

fn the_old_one_is_retained_and_goes_first(s: &Stack<'_>) -> Result<()> {
    let object = spec(json!({"deletionPolicy": "Retain"}));
    let before = s.start(&object)?;
    s.delete(&s.old)?;
    s.gone(&s.id("ConfigMap", "old-ca-bundle"))?;
    // The annotation is not needed, and does no harm.
    s.kubectl("annotate secret web -n retained gridtls.dev/adopt=new")?;
    s.apply(&s.new, object)?;
    s.is_unharmed(&s.new, &before)
}

fn it_is_split_in_two(s: &Stack<'_>) -> Result<()> {
    let before = s.start(&spec(json!({})))?;
    let halves = ["TelemetryTLS split/a", "TelemetryTLS split/b"];
    for (index, id) in halves.into_iter().enumerate() {
        let entry = spec(json!({}))["spec"]["certificates"][index].take();
        s.apply(id, json!({"spec": {"certificates": [entry]}}))?;
    }
    s.delete(&s.old)?;
    s.ready(halves[0])?;
    s.is_unharmed(halves[1], &before)?;
    let told = [s.told(halves[0], "Adopted")?, s.told(halves[1], "Adopted")?];
    ensure!(
        told.iter().any(|it| it.contains("issuer.shared")),
        "{told:?}"
    );
    Ok(())
}

fn the_owner_of_a_shared_ca_is_renamed_with_its_certificate(s: &Stack<'_>) -> Result<()> {
    let user = "TelemetryTLS owner-too/web";
    let mut owner = start_shared(s)?;
    owner["spec"]["certificates"] = json!([{"name": "own", "secretName": "own"}]);
    s.apply(&s.old, owner.clone())?;
    s.ready(&s.old)?;
    let before = s.connect(user)?;
    for id in [user, "TelemetryTLS owner-too/client"] {
        s.patch(id, json!({"spec": {"issuer": {"shared": {"name": "new"}}}}))?;
    }
    rename(s, &owner)?;
    s.is_unharmed(user, &before)?;
    s.gone(&s.secret("old-ca"))
}

fn a_pod_still_mounts_the_old_bundle(s: &Stack<'_>) -> Result<()> {
    let object = spec(json!({"minOverlap": "0s"}));
    s.start(&object)?;
    let mount = |name: &str| {
        let mut reader = workload("reader", 0, "any");
        reader["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "tls", "configMap": {"name": name}}]);
        s.apply("Deployment bundle/reader", reader)
    };
    mount("old-ca-bundle")?;
    let old_bundle = s.id("ConfigMap", "old-ca-bundle");
    let old_ca = s.get(&old_bundle)?.bundle()?;
    rename(s, &object)?;
    s.ready(&s.new)?;
    condition_is(
        s,
        &s.new,
        "Degraded",
        "True",
        "OrphanInUse",
        &[&old_bundle, "Deployment bundle/reader"],
    )?;
    s.ask(&s.new, "caRotationRequiredAt")?;
    s.is_held_by(&s.new, "Deployment bundle/reader")?;
    mount("new-ca-bundle")?;
    s.gone(&old_bundle)?;
    retired(s, &s.new, &old_ca)?;
    s.talks()
}

fn its_issuer_is_cert_manager(s: &Stack<'_>) -> Result<()> {
    ca_issuer(s, "Issuer ordered/company")?;
    let object = spec(json!({"issuer": {"certManager": {"issuerRef": {"name": "company"}}}}));
    let before = s.start(&object)?;
    let certificate = "Certificate ordered/web-issued";
    s.delete(&s.old)?;
    s.is_kept_for(&s.secret("web"), "Deployment ordered/web")?;
    stay(s, 2, &[certificate, &s.secret("web-issued")])?;
    s.apply(&s.old, object.clone())?;
    s.is_unharmed(&s.old, &before)?;
    rename(s, &object)?;
    s.is_unharmed(&s.new, &before)?;

    s.delete(&s.new)?;
    s.kubectl("delete deployment --all -n ordered")?;
    s.gone(certificate)?;
    s.gone(&s.secret("web-issued"))
}

fn an_entry_from_cert_manager_moves_to_another_object(s: &Stack<'_>) -> Result<()> {
    ca_issuer(s, "Issuer merged/company")?;
    let mut object = spec(json!({"issuer": {"certManager": {"issuerRef": {"name": "company"}}}}));
    s.start(&object)?;
    let both = object["spec"]["certificates"].take();
    object["spec"]["certificates"] = json!([{"name": "b"}]);
    s.apply(&s.new, object.clone())?;
    s.ready(&s.new)?;
    s.delete(&s.old)?;
    object["spec"]["certificates"] = json!([{"name": "b"}, both[0], both[1]]);
    s.apply(&s.new, object)?;
    s.settled(&s.new)?;
    s.talks()
}

fn an_entry_moves_to_an_object_with_a_ca_of_its_own(s: &Stack<'_>) -> Result<()> {
    let both = spec(json!({}))["spec"]["certificates"].take();
    let unused = json!({"name": "unused", "secretName": "unused"});
    let with = |entries: Value| json!({"spec": {"certificates": entries, "minOverlap": "0s"}});
    s.start(&with(json!([both[0], both[1], unused, {"name": "a"}])))?;
    let old_ca = s.get(&s.secret("web"))?.bundle()?;
    s.apply(&s.new, with(json!([{"name": "b"}])))?;
    s.ready(&s.new)?;

    // One that nothing uses needs no stages.
    s.apply(&s.new, with(json!([{"name": "b"}, unused])))?;
    s.reads(&s.new, "Issued", "SecretForeign")?;
    s.apply(&s.old, with(json!([both[0], both[1], {"name": "a"}])))?;
    s.ready(&s.new)?;
    ensure!(s.events(&s.new, "CaRotationStarted")?.is_empty());

    s.apply(&s.new, with(json!([{"name": "b"}, both[0], both[1]])))?;
    s.apply(&s.old, with(json!([{"name": "a"}])))?;
    s.told(&s.new, "CaRotationFinished")?;
    retired(s, &s.new, &old_ca)?;
    s.ready(&s.new)?;
    s.reads(&s.old, "Degraded", "AsExpected")?;
    s.talks()
}

/// By the steps of docs/deleting.md, for an object that shares no Secret with the old one.
fn the_owner_of_a_shared_ca_is_renamed(s: &Stack<'_>) -> Result<()> {
    let users = ["TelemetryTLS pki-too/web", "TelemetryTLS pki-too/client"];
    let owner = start_shared(s)?;
    let before = s.connect(users[0])?;
    let old_ca = s.get("Secret pki-too/web")?.bundle()?;
    let mut renamed = owner.clone();
    renamed["spec"]["issuer"] = json!({"builtIn": {"caSecretRef": {"name": "old-ca"}}});
    s.apply(&s.new, renamed)?;
    s.delete(&s.old)?;
    for user in users {
        s.patch(
            user,
            json!({"spec": {"issuer": {"shared": {"name": "new"}}}}),
        )?;
    }
    s.is_unharmed(users[0], &before)?;
    s.is_kept_for(&s.secret("old-ca"), &s.new)?;
    s.apply(&s.new, owner)?;
    s.gone(&s.secret("old-ca"))?;
    retired(s, users[0], &old_ca)?;
    s.talks()
}

/// As a restore with a namespace mapping does it.
fn its_secrets_are_copied_to_another_namespace(s: &Stack<'_>) -> Result<()> {
    let moved = "TelemetryTLS copied-too/old";
    s.start(&spec(json!({})))?;
    for name in ["old-ca", "web", "client"] {
        let mut copy = s.get(&s.secret(name))?.restored();
        copy["metadata"]["namespace"] = s.other.as_str().into();
        s.create(&format!("Secret copied-too/{name}"), copy)?;
    }
    s.apply(moved, spec(json!({})))?;
    let message = s.reads(moved, "Issued", "SecretForeign")?;
    ensure!(message.contains("TelemetryTLS copied/old"), "{message}");
    s.delete(&s.old)?;
    s.ready(moved)?;
    ensure!(s.get("Secret copied-too/old-ca")?.pair()? == s.get(&s.secret("old-ca"))?.pair()?);
    ensure!(
        s.get("Secret copied-too/web")?
            .leaf()?
            .covers("web.copied-too.svc")
    );

    // A pod that has moved talks to one that has not.
    s.deploy(&s.other, "web", "web")?;
    s.settled(moved)?;
    s.talks()
}
