//! What the first released commit stored still opens. `e2e/tests/fixtures/README.md` says how the objects were made.

use std::collections::BTreeMap;

use e2e::fleet::WORKLOADS_CA;
use e2e::grid::{self, GRID_CA, Hub, IDENTITY, NETWORK};
use e2e::kubelet::Kubelet;
use e2e::release::helm;
use e2e::{Cluster, Object, Result, Value, eventually, json, until};

use crate::ca_rotation::{no_failure, retired};
use crate::stack::stay;
use crate::telemetry::{BUNDLE, CA, OTEL, SERVER};
use crate::upgrade::{has_kept, is_protected, state};

const OBJECTS: &str = include_str!("../fixtures/first-format.json");

/// Stores each object as it was, but for its UID and its times.
fn load(c: &Cluster) -> Result<()> {
    for (chart, values) in [
        ("gridtls", json!({})),
        ("gridtls-signer", json!({"url": "https://hub"})),
    ] {
        let rendered = helm(c, "template", chart, "default", &values)?;
        let documents = rendered.split("\n---\n");
        for crd in documents.filter(|it| it.contains("\nkind: CustomResourceDefinition\n")) {
            c.apply_yaml("", crd)?;
        }
    }
    let mut uids = BTreeMap::<String, Value>::new();
    for mut object in serde_json::from_str::<Vec<Value>>(OBJECTS)? {
        let id = Object(object.clone()).id();
        let old_uid = object["metadata"]["uid"].take();
        let managers = object["metadata"]["managedFields"].take();
        let references = object["metadata"]["ownerReferences"].as_array_mut();
        for reference in references.into_iter().flatten() {
            reference["uid"] = uids[&reference["uid"].to_string()].clone();
        }
        let created = eventually(|| c.create(&id, object.clone()))?;
        uids.insert(old_uid.to_string(), created["metadata"]["uid"].clone());
        if !object["status"].is_null() {
            c.patch(&format!("{id} status"), json!({"status": object["status"]}))?;
            c.patch(&id, json!({"metadata": {"managedFields": managers}}))?;
        }
    }
    Ok(())
}

#[test]
fn a_hub_and_its_site_carry_on_from_the_first_stored_format() -> Result<()> {
    let c = Cluster::start()?;
    load(&c)?;
    c.start_manager()?;
    let node = Kubelet::start(&c);
    node.load();
    let apps = ["collector", "exporter", "chained", "gateway"];
    until("they run", || {
        Ok(apps.iter().all(|app| node.starts(app) == 1))
    })?;
    // Those records say nothing of chains. A change is dated by the Secret's last write, so the pod must be older than that.
    c.ask("Secret shop/chained", "touchedAt")?;
    let before = state(&c)?;
    let old_ca = c.get(CA)?.leaf()?.into();

    let no_crds = json!({"enabled": false});
    let mut hub = Hub::install(
        &c,
        json!({"crds": no_crds, "caValidity": "876000h", "identityValidity": "800000h", "trustCheckInterval": "1s"}),
    )?;
    let values =
        json!({"crds": no_crds, "site": {"name": "east"}, "enrollment": {"url": hub.url()}});
    let _site = grid::controllers(&c, values)?;
    c.when(grid::HELD_CA, |secret| {
        secret.data("ca.crl").contains("BEGIN X509 CRL")
    })?;
    c.rests(2)?;
    has_kept(&c, &before)?;
    is_protected(&c)?;
    for id in [NETWORK, GRID_CA, OTEL] {
        c.ready(id)?;
    }

    c.reads(
        "TelemetryTLS shop/provided",
        "WorkloadsCurrent",
        "WorkloadsCurrent",
    )?;
    assert_eq!(c.get(BUNDLE)?.bundle()?.len(), 2);
    c.patch(OTEL, json!({"spec": {"minOverlap": "0s"}}))?;
    let identity = c.get(IDENTITY)?.leaf()?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    c.new_leaf(IDENTITY, &identity)?;
    hub.upgrade(json!({"workloadCertificates": {"enabled": true}}))?;
    c.ready(WORKLOADS_CA)?;

    // That signer recorded no serial numbers.
    let gone = "SiteEnrollment grid-hub/gone";
    c.patch(gone, json!({"spec": {"state": "Revoked"}}))?;
    let message = c.reads(gone, "RevocationPublished", "NotListed")?;
    assert!(
        message.contains("not on record. The signer rotates GridCA grid"),
        "{message}"
    );
    c.told(GRID_CA, "CaRotationStarted")?;

    retired(&c, OTEL, &old_ca)?;
    c.delete(OTEL)?;
    c.told(SERVER, "OrphanInUse")?;
    stay(&c, 1, &[SERVER, CA])?;
    no_failure(&node)?;
    c.finish()
}
