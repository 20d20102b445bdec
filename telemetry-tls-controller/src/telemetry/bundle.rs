//! The ConfigMap with the CAs and the endpoints, in each namespace that takes it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use pki::Bundle;
use shared_api::ConditionType::BundlePublished;
use shared_api::names::{annotation, key};
use shared_api::reasons::issuing::Issuing;
use shared_api::{Condition, Marks, Verdict};

use super::observe::Snapshot;
use crate::write::{Change, Write};

/// On a bundle: the endpoint keys that are ours, so that one can go without touching what others added.
const ENDPOINTS: &str = "gridtls.dev/endpoints";

pub fn publish(snapshot: &Snapshot, trust: &Bundle, now: Timestamp) -> (Vec<Write>, Verdict) {
    let (object, pem) = (&snapshot.object, trust.to_pem());
    let endpoints: BTreeMap<_, _> = snapshot
        .entries
        .iter()
        .filter_map(|entry| Some((format!("{}.endpoint", entry.leaf.name), entry.leaf.endpoint.clone()?)))
        .collect();
    let (mut writes, mut foreign) = (Vec::new(), None);
    for (namespace, held) in &snapshot.bundles {
        let (held, name) = (held.as_deref(), format!("ConfigMap {namespace}/{}", object.bundle_name(namespace)));
        if held.is_some_and(|held| !snapshot.owner.owns(held)) {
            foreign.get_or_insert(name);
            continue;
        }
        let mut wanted = held.cloned().unwrap_or_default();
        (wanted.metadata.namespace, wanted.metadata.name) =
            (Some(namespace.clone()), Some(object.bundle_name(namespace)));
        snapshot.owner.adopt(&mut wanted, false);
        let mut data = wanted.data.take().unwrap_or_default();
        wanted.annotation(ENDPOINTS).unwrap_or_default().split_whitespace().for_each(|old| drop(data.remove(old)));
        wanted.set_annotation(ENDPOINTS, Some(&endpoints.keys().cloned().collect::<Vec<_>>().join(" ")));
        data.extend(endpoints.clone());
        if data.remove(key::CA_CRT).is_some_and(|old| old != pem) {
            wanted.set_annotation(annotation::MATERIAL_CHANGED_AT, Some(&now.to_string()));
        }
        data.extend((!trust.is_empty()).then(|| (key::CA_CRT.into(), pem.clone())));
        wanted.data = (!data.is_empty()).then_some(data);
        if held == Some(&wanted) {
            continue;
        }
        // A namespace that has only just opted in has lost nothing.
        let said = object.status.as_ref().and_then(|status| Condition::find(&status.conditions, BundlePublished));
        let was_there = held.is_some() || said.is_some_and(|said| said.message == published(snapshot));
        let event = snapshot.healed(&name, trust).filter(|_| was_there);
        writes.push(Write::new(Change::ConfigMap(wanted.into()), event));
    }

    let verdict = match foreign {
        Some(name) => Verdict::fails(
            BundlePublished,
            Issuing::ConfigMapForeign,
            format!("{name} is someone else's, and is left as it is. Delete it."),
        ),
        None if trust.is_empty() => {
            let source = object
                .issuer()
                .ca_secret_ref()
                .map_or("a ca.crt beside a good certificate, or for caSecretRef".into(), |it| {
                    format!("Secret {}", it.name)
                });
            Verdict::fails(
                BundlePublished,
                Issuing::AwaitingCa,
                format!("The bundle has only endpoints. It waits for {source}."),
            )
        }
        None => Verdict::holds(BundlePublished, published(snapshot)),
    };
    (writes, verdict)
}

/// The bundles of ours that don't hold `trust` yet.
pub fn outdated(snapshot: &Snapshot, trust: &Bundle) -> Vec<String> {
    let is_outdated =
        |held: Option<&ConfigMap>| held.is_none_or(|held| snapshot.owner.owns(held) && cas_in(held) != *trust);
    let outdated = snapshot.bundles.iter().filter(|(_, held)| is_outdated(held.as_deref()));
    outdated.map(|(namespace, _)| format!("ConfigMap {namespace}/{}", snapshot.object.bundle_name(namespace))).collect()
}

fn cas_in(held: &ConfigMap) -> Bundle {
    held.data.as_ref().and_then(|data| Bundle::from_pem(data.get(key::CA_CRT)?).ok()).unwrap_or_default()
}

fn published(snapshot: &Snapshot) -> String {
    let name = snapshot.object.bundle_name(snapshot.object.home());
    match snapshot.bundles.len().saturating_sub(1) {
        0 => format!("ConfigMap {name} holds the CA and the endpoints."),
        copies => {
            format!("ConfigMap {name} holds the CA and the endpoints, and is copied to {copies} more namespace(s).")
        }
    }
}
