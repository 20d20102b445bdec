//! Admission and other programs change our Secrets. We converge with them, or back off and say who is in the way.

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::cluster::test_ca;
use e2e::proxy::{Call, Fault, Proxy};
use e2e::{Cluster, Context, Result, Value, ensure, eventually, json, throughout, until};

use crate::cases::{self, Case};
use crate::checks::{condition_is, heals};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[test]
fn a_webhook_a_replicator_and_a_policy_start_no_fight() -> Result<()> {
    cases::run(
        &Cluster::start()?,
        &[
            ("webhook", a_webhook_may_set_managed_by),
            ("reverted", a_program_that_reverts_a_secret_is_named),
            ("refused", a_refused_ca_write_stops_no_healing),
        ],
    )
}

fn a_webhook_may_set_managed_by(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    let leaf = c.get(&c.secret)?.leaf()?;
    let webhook = start_webhook(c)?;
    let outcome = converges_with(&webhook, c);
    c.delete("MutatingWebhookConfiguration platform")?;
    outcome?;
    ensure!(c.get(&c.secret)?.leaf()? == leaf, "the leaf was reissued");
    Ok(())
}

fn converges_with(webhook: &Proxy, c: &Case<'_>) -> Result<()> {
    // The webhook sees every write of a Secret in the namespace, also one that ends up changing nothing.
    webhook.take_calls();
    for secret in [c.secret.clone(), c.id("Secret", "otel-ca")] {
        c.ask(&secret, "touched")?;
    }
    let new = c.id("TelemetryTLS", "new");
    let new_leaf = c.id("Secret", "new-a-tls");
    c.apply(&new, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
    throughout(5, || Ok(()))?;
    let writes = webhook.count("");
    ensure!(
        writes <= 15,
        "{writes} writes of Secrets, and the new object has a leaf: {}",
        c.exists(&new_leaf)?
    );

    c.ready(&new)?;
    heals(c, &new_leaf)?;
    eventually(|| {
        webhook.take_calls();
        throughout(5, || Ok(()))?;
        ensure!(webhook.count("") == 0, "it goes on writing");
        Ok(())
    })?;
    for id in [&c.object, &new] {
        let object = c.get(id)?;
        ensure!(
            object.is("Ready") && !object.is("Degraded"),
            "{id} has {}",
            object["status"]["conditions"]
        );
    }
    Ok(())
}

/// A webhook that labels every Secret of the case's namespace as the platform's.
fn start_webhook(c: &Case<'_>) -> Result<Proxy> {
    let webhook = Proxy::start(0, &c.ca, None)?;
    webhook.rule(review);
    let ca = STANDARD.encode(c.ca.certificate().to_pem());
    let config = json!({
        "name": "platform.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {"url": webhook.url(), "caBundle": ca},
        "namespaceSelector": namespace_selector(c),
        "rules": [secret_writes()],
    });
    c.apply(
        "MutatingWebhookConfiguration platform",
        json!({"webhooks": [config]}),
    )?;
    until("the webhook is in force", || {
        let admitted = c.dry_run(&c.id("Secret", "probe"), json!({}))?;
        Ok(admitted["metadata"]["labels"][MANAGED_BY] == "platform")
    })?;
    Ok(webhook)
}

fn review(call: &Call) -> Fault {
    let mut review: Value = serde_json::from_slice(&call.body).unwrap_or_default();
    let mut request = review["request"].take();
    let mut labels = request["object"]["metadata"]["labels"].take();
    labels[MANAGED_BY] = "platform".into();
    let patch = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]);
    review["response"] = json!({
        "uid": request["uid"],
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": STANDARD.encode(patch.to_string()),
    });
    let headers = vec![("content-type", "application/json".into())];
    Fault::Answer(200, headers, review.to_string().into())
}

fn namespace_selector(c: &Case<'_>) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": c.namespace}})
}

fn secret_writes() -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["secrets"]})
}

fn a_program_that_reverts_a_secret_is_named(c: &Case<'_>) -> Result<()> {
    const MANAGER: &str = "acme-replicator";
    c.declare(json!({}))?;
    c.settled()?;
    let theirs = c.pair(&test_ca()?)?;
    let path = format!("{}?fieldManager={MANAGER}", e2e::api::path(&c.secret)?);
    let data = json!({"tls.crt": theirs.chain().to_pem(), "tls.key": theirs.key().to_pem()});
    let patch = json!({"stringData": data});
    // Returns whether there was a repair to revert.
    let revert = || {
        if c.get(&c.secret)?.leaf()? == *theirs.leaf() {
            return Ok(false);
        }
        let content_type = "application/merge-patch+json";
        c.request(http::Method::PATCH, &path, content_type, &patch)?;
        anyhow::Ok(true)
    };

    let mut reverts = 0;
    throughout(8, || {
        reverts += usize::from(revert()?);
        Ok(())
    })?;
    ensure!(reverts <= 10, "it was repaired {reverts} times");
    eventually(|| {
        revert()?;
        let object = c.get(&c.object)?;
        for (type_, status) in [("Issued", "False"), ("Degraded", "True")] {
            let condition = object.condition(type_);
            ensure!(
                condition["status"] == status
                    && condition["reason"] == "WriterConflict"
                    && condition.text("/message").contains(MANAGER),
                "{type_} is {}",
                condition.0
            );
        }
        Ok(())
    })?;

    // The other program gives up.
    c.new_leaf(&c.secret, theirs.leaf())?;
    c.ready(&c.object)?;
    c.reads(&c.object, "Degraded", "AsExpected").map(drop)
}

fn a_refused_ca_write_stops_no_healing(c: &Case<'_>) -> Result<()> {
    const BINDING: &str = "ValidatingAdmissionPolicyBinding frozen-ca";
    c.declare(json!({}))?;
    c.settled()?;
    let ca = c.id("Secret", "otel-ca");
    let trusted = c.get(&c.secret)?.bundle()?;
    let matching =
        json!({"namespaceSelector": namespace_selector(c), "resourceRules": [secret_writes()]});
    let rule = json!({"expression": "!object.metadata.name.endsWith('-ca')"});
    c.apply(
        "ValidatingAdmissionPolicy frozen-ca",
        json!({"spec": {"matchConstraints": matching, "validations": [rule]}}),
    )?;
    c.apply(
        BINDING,
        json!({"spec": {"policyName": "frozen-ca", "validationActions": ["Deny"]}}),
    )?;
    until("the policy is in force", || {
        Ok(c.dry_run(&c.id("Secret", "probe-ca"), json!({})).is_err())
    })?;

    c.ask(&c.object, "caRotationRequiredAt")?;
    condition_is(c, &c.object, "Issued", "False", "WriteRefused", &[])?;
    heals(c, &c.secret)?;
    // The new CA's key was never stored, so nothing may trust it or come from it.
    let healed = c.get(&c.secret)?;
    ensure!(healed.bundle()? == trusted && healed.leaf()?.issued_by(&c.get(&ca)?.leaf()?));
    condition_is(c, &c.object, "Issued", "False", "WriteRefused", &[])?;

    c.delete(BINDING)?;
    c.when(&c.secret, |it| it.bundle().is_ok_and(|cas| cas.len() == 2))
        .context("the rotation must begin once it is allowed")?;
    c.ready(&c.object)
}
