//! The real API server calls webhooks whose CA ca-injector-controller keeps, or a person pastes.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::api::Api;
use e2e::cluster::test_ca;
use e2e::kubelet::Kubelet;
use e2e::release::INJECTOR;
use e2e::{
    Cluster, Object, Result, Value, ensure, eventually, grid, json, plugin, throughout, until,
};
use pki::Bundle;

use crate::ca_rotation::{is_held, retired};
use crate::service::{Service, while_calling};

const OBJECT: &str = "TelemetryTLS widgets/webhook";
const SECRET: &str = "Secret widgets/webhook-server-tls";
const VALIDATING: &str = "ValidatingWebhookConfiguration widgets";
const CRD: &str = "CustomResourceDefinition widgets.example.com";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/widgets/widgets";

/// Allows or converts anything.
pub fn answer(body: &[u8]) -> Result<(&'static str, String)> {
    let mut review: Value = serde_json::from_slice(body)?;
    let request = Object(review["request"].take());
    let mut objects: Vec<_> = request
        .items("/objects")
        .into_iter()
        .map(|it| it.0)
        .collect();
    for object in &mut objects {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
    }
    review["response"] = json!({"uid": request["uid"], "allowed": true, "result": {"status": "Success"}, "convertedObjects": objects});
    Ok(("application/json", review.to_string()))
}

/// Applies the example, after `edit`, and starts its pod.
fn install(
    c: &Cluster,
    min_overlap: &str,
    edit: impl FnOnce(String) -> String,
) -> Result<Arc<Kubelet>> {
    let node = Arc::new(Kubelet::start_in(c, "widgets"));
    let port = Service::start(&node, false, answer)?.port;
    let example = std::fs::read_to_string(e2e::root().join("examples/webhooks.yaml"))?;
    let example = edit(example.replace("port: 443, path", &format!("port: {port}, path")));
    c.kubectl(&format!(
        "apply -f {}",
        c.sandbox.write("webhooks.yaml", example)?.display()
    ))?;
    c.patch(
        "Service widgets/webhook",
        json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}),
    )?;
    c.patch(OBJECT, json!({"spec": {"minOverlap": min_overlap}}))?;
    Ok(node)
}

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}})
}

/// One admission and one conversion.
fn call(api: &Api) -> Result<()> {
    api.post(&format!("{WIDGETS}?dryRun=All"), &widget("new"))?;
    api.text(&format!("{}/stored", WIDGETS.replace("/v1/", "/v2/")))
        .map(drop)
}

pub fn injected(target: &Object, pointer: &str) -> Bundle {
    Bundle::from_pem(STANDARD.decode(target.text(pointer)).unwrap_or_default()).unwrap_or_default()
}

#[test]
fn the_api_server_fails_no_call_to_a_webhook_in_a_renewal_and_a_ca_rotation() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({"caInjector": {"enabled": true}}))?;
    let node = install(&c, "0s", |it| it)?;
    let message = c.reads(OBJECT, "CaInjected", "CaInjected")?;
    assert!(message.contains(VALIDATING), "{message}");
    eventually(|| c.post(WIDGETS, &widget("stored")))?;
    eventually(|| call(&c))?;

    while_calling(
        || call(&c),
        || {
            c.ask(OBJECT, "certRotationRequiredAt")?;
            until("it has been rolled", || Ok(node.starts("webhook") == 2))?;
            // No stage ends while the injector is away.
            let old = c.get(SECRET)?.bundle()?;
            site.stop(INJECTOR)?;
            c.ask(OBJECT, "caRotationRequiredAt")?;
            c.when(OBJECT, |it| {
                it["status"]["caRotation"]["waitingFor"] == "a report from ca-injector-controller"
            })?;
            throughout(2, || {
                ensure!(c.get(OBJECT)?["status"]["caRotation"]["stage"] == "Trusting");
                Ok(())
            })?;
            site.start(INJECTOR)?;
            retired(&c, OBJECT, &old)?;
            let new = c.get(SECRET)?.bundle()?;
            c.when(VALIDATING, |it| {
                injected(it, "/webhooks/0/clientConfig/caBundle") == new
            })?;
            c.when(CRD, |it| {
                injected(it, "/spec/conversion/webhook/clientConfig/caBundle") == new
            })?;
            throughout(1, || Ok(()))
        },
    )?;

    // The control: with another CA the calls fail, until that is put right.
    site.stop(INJECTOR)?;
    let stranger = STANDARD.encode(test_ca()?.certificate().to_pem());
    c.patch(
        CRD,
        json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": stranger}}}}}),
    )?;
    until("a call fails", || Ok(call(&c).is_err()))?;
    site.start(INJECTOR)?;
    eventually(|| call(&c))?;

    other_targets(&c)?;
    assert!(site.client_of(INJECTOR)?.get(SECRET).is_err());
    c.finish()
}

fn other_targets(c: &Cluster) -> Result<()> {
    let bundle = c.get(SECRET)?.bundle()?;
    let naming = |object: &str| json!({"annotations": {"gridtls.dev/inject-ca-from": object}});
    let mutating = "MutatingWebhookConfiguration widgets";
    let webhooks = ["b.example.com", "a.example.com"].map(|name| {
        json!({"name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}})
    });
    let mut before = c.apply(
        mutating,
        json!({"metadata": naming("widgets/missing"), "webhooks": webhooks}),
    )?;
    assert!(
        c.told(mutating, "SourceNotFound")?
            .contains("widgets/missing")
    );
    c.patch(mutating, json!({"metadata": naming("widgets/webhook")}))?;
    let after = c.when(mutating, |it| {
        injected(it, "/webhooks/1/clientConfig/caBundle") == bundle
    })?;
    for index in [0, 1] {
        before.0["webhooks"][index]["clientConfig"]["caBundle"] =
            STANDARD.encode(bundle.to_pem()).into();
    }
    assert_eq!(after["webhooks"], before["webhooks"]);

    let aggregated = "APIService v1.other.example.com";
    let spec = json!({"group": "other.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1});
    c.apply(
        aggregated,
        json!({"metadata": naming("widgets/webhook"), "spec": spec}),
    )?;
    let message = c.reads(OBJECT, "Ready", "TargetUnusable")?;
    assert!(
        message.contains(aggregated) && message.contains("no service"),
        "{message}"
    );
    c.patch(
        aggregated,
        json!({"spec": {"service": {"namespace": "widgets", "name": "missing"}}}),
    )?;
    c.when(aggregated, |it| injected(it, "/spec/caBundle") == bundle)?;
    c.ready(OBJECT)?;
    c.delete(aggregated)?;

    c.patch(
        mutating,
        json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "a/b"}}}),
    )?;
    assert!(
        c.reads(OBJECT, "CaInjected", "WriterConflict")?
            .contains("cainjector")
    );
    c.delete(mutating)?;
    c.ready(OBJECT)
}

fn set_ca_bundle(c: &Cluster, target: &str, pem: &str) -> Result<()> {
    let mut fields = c.get(target)?.0;
    let config = match target {
        CRD => &mut fields["spec"]["conversion"]["webhook"]["clientConfig"],
        _ => &mut fields["webhooks"][0]["clientConfig"],
    };
    config["caBundle"] = STANDARD.encode(pem).into();
    fields["metadata"] = json!({});
    c.patch(target, fields).map(drop)
}

/// Someone takes the old CA out of a `caBundle` in `Reissuing`, and then aborts.
fn abort_without_the_old_ca(c: &Cluster, node: &Kubelet) -> Result<()> {
    let has_caught_up = |stage: &str| {
        c.when(OBJECT, |it| {
            it["status"]["caRotation"]["stage"] == stage
                && it["status"]["caRotation"]["endsAt"].is_string()
        })
    };
    let old = c.get(SECRET)?.bundle()?;
    c.patch(OBJECT, json!({"spec": {"minOverlap": "1h"}}))?;
    c.ask(OBJECT, "caRotationRequiredAt")?;
    let both = c
        .when(SECRET, |it| it.bundle().is_ok_and(|it| it != old))?
        .bundle()?;
    set_ca_bundle(c, VALIDATING, &both.to_pem())?;
    set_ca_bundle(c, CRD, &both.to_pem())?;
    has_caught_up("Trusting")?;
    c.ask(OBJECT, "advanceCaRotation")?;
    has_caught_up("Reissuing")?;

    let leaf = c.get(SECRET)?.leaf()?;
    // The node stops a pod a moment after its object has gone.
    until("the old pod has stopped", || {
        Ok(node.running().iter().all(|it| *it.pair.leaf() == leaf))
    })?;
    let new = Bundle::from_iter(both.issuer_of(&leaf).cloned());
    set_ca_bundle(c, VALIDATING, &new.to_pem())?;
    c.when(OBJECT, |it| {
        it["status"]["workloads"]["missingCas"].is_array()
    })?;
    c.ask(OBJECT, "abortCaRotation")?;
    ensure!(
        c.reads(OBJECT, "WorkloadsCurrent", "TrustingOldBundle")?
            .contains(VALIDATING)
    );
    throughout(3, || {
        ensure!(
            c.get(SECRET)?.leaf()? == leaf,
            "the webhook got a leaf that the API server refuses"
        );
        Ok(())
    })?;
    set_ca_bundle(c, VALIDATING, &both.to_pem())?;
    c.patch(OBJECT, json!({"spec": {"minOverlap": "0s"}}))?;
    retired(c, OBJECT, &new).map(drop)
}

/// With the injector off, and no annotation.
pub fn pasted(c: &Cluster) -> Result<()> {
    let node = install(c, "2s", |it| {
        it.replace("gridtls.dev/inject-ca-from", "example.com/for")
    })?;
    let gridtls = |arguments: &str| plugin::run(c, &format!("{arguments} -n widgets"));
    let paste = |target: &str| {
        let pem = gridtls("bundle webhook")?.prints(0, &["BEGIN CERTIFICATE"])?;
        set_ca_bundle(c, target, &pem)
    };
    // They are found by their Service, and have no CA yet.
    c.reads(OBJECT, "WorkloadsCurrent", "TrustingOldBundle")?;
    paste(VALIDATING).and(paste(CRD))?;
    eventually(|| c.post(WIDGETS, &widget("stored")))?;
    eventually(|| call(c))?;
    c.reads(OBJECT, "WorkloadsCurrent", "WorkloadsCurrent")?;
    gridtls("rotate-ca webhook --dry-run")?
        .prints(0, &[VALIDATING, CRD, "waited for", "by its caBundle"])?;
    gridtls("scan")?.prints(0, &[VALIDATING])?;

    let old = c.get(SECRET)?.bundle()?;
    while_calling(
        || call(c),
        || {
            c.ask(OBJECT, "caRotationRequiredAt")?;
            is_held(c, OBJECT, "Trusting", &format!("{CRD}, {VALIDATING}"))?;
            gridtls("status webhook")?.prints(
                1,
                &[
                    "kubectl gridtls bundle webhook -n widgets",
                    "caInjector.enabled",
                ],
            )?;
            paste(VALIDATING)?;
            is_held(c, OBJECT, "Trusting", CRD)?;
            paste(CRD)?;
            retired(c, OBJECT, &old)?;
            abort_without_the_old_ca(c, &node)
        },
    )?;

    // One that has a URL is found by a CA that was the object's, and keeps the present one from being deleted.
    let by_url = "MutatingWebhookConfiguration by-url";
    let config = json!({"url": "https://127.0.0.1:1", "caBundle": STANDARD.encode(old.to_pem())});
    let webhook = json!({"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": config});
    c.apply(by_url, json!({"webhooks": [webhook]}))?;
    assert!(
        c.reads(OBJECT, "WorkloadsCurrent", "TrustingOldBundle")?
            .contains(by_url)
    );
    let left_alone =
        json!({"kind": "MutatingWebhookConfiguration", "name": "by-url", "policy": "None"});
    c.patch(
        OBJECT,
        json!({"spec": {"rollout": {"overrides": [left_alone]}}}),
    )?;
    assert!(
        c.reads(OBJECT, "WorkloadsCurrent", "WorkloadsCurrent")?
            .contains(by_url)
    );
    let ca = "Secret widgets/webhook-ca";
    for id in ["Deployment widgets/webhook", OBJECT] {
        c.delete(id)?;
    }
    c.when(ca, |it| {
        it.annotation("gridtls.dev/usedBy") == format!("{CRD}, {VALIDATING}")
    })?;
    c.delete(VALIDATING).and(c.delete(CRD))?;
    c.gone(ca)
}
