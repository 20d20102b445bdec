//! `bundle.targets`: the bundle under the user's names, in each namespace that takes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use pki::Bundle;
use shared_api::names::annotation;
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::workloads::DeclaredConsumer;
use shared_api::{Event, MetadataExt, controller_of};
use tls_secrets::{Mountable, targets};
use trust::{Cause, Gate};

use super::snapshot::{Snapshot, Target};
use crate::write::Write;

/// trust-manager's labels and annotations begin so.
const TRUST_MANAGER: &str = "trust.cert-manager.io/";

/// The CAs that every bundle is to hold.
pub struct Contents {
    pub cas: Bundle,
    pub pem: String,
}

/// The writes, and why the first target that is someone else's is left as it is.
pub fn publish(
    snapshot: &Snapshot,
    contents: &Contents,
    now: Timestamp,
) -> (Vec<Write>, Option<String>) {
    let mut writes = Vec::new();
    let mut foreign = None;
    if contents.cas.is_empty() {
        return (writes, foreign);
    }
    let config_maps = snapshot.target_config_maps.iter().map(|it| {
        let wanted = wanted::<ConfigMap>(snapshot, it, contents, now)?;
        Ok(wanted.map(|(it, event)| Write::ConfigMap(it.into(), event)))
    });
    let secrets = snapshot.target_secrets.iter().map(|it| {
        let wanted = wanted::<Secret>(snapshot, it, contents, now)?;
        Ok(wanted.map(|(it, event)| Write::Secret(it.into(), Vec::from_iter(event))))
    });
    for result in config_maps.chain(secrets) {
        match result {
            Ok(write) => writes.extend(write),
            Err(message) => foreign = foreign.or(Some(message)),
        }
    }
    (writes, foreign)
}

/// Whether every target that exists holds these CAs. The clients of one that is someone else's get no new CA.
pub fn outdated(snapshot: &Snapshot, contents: &Contents) -> Gate {
    let config_maps = snapshot.target_config_maps.iter();
    let secrets = snapshot.target_secrets.iter();
    config_maps
        .map(|it| gate(snapshot, it, contents))
        .chain(secrets.map(|it| gate(snapshot, it, contents)))
        .collect()
}

fn gate<K: Mountable>(snapshot: &Snapshot, target: &Target<K>, contents: &Contents) -> Gate {
    match target.existing.as_deref() {
        Some(it) if !snapshot.owner.owns(it) => Gate::closed_by(&target.child, Cause::Foreign),
        Some(it) if !holds(it, &keys(target), contents) => {
            Gate::closed_by(&target.child, Cause::Outdated)
        }
        Some(_) | None => Gate::default(),
    }
}

/// The target as it is to be, unless it is so already. An error says why it is not taken.
fn wanted<K: Mountable>(
    snapshot: &Snapshot,
    target: &Target<K>,
    contents: &Contents,
    now: Timestamp,
) -> Result<Option<(K, Option<Event>)>, String> {
    let Target {
        child, existing, ..
    } = target;
    let keys = keys(target);
    let mut wanted = existing
        .clone()
        .map(Arc::unwrap_or_clone)
        .unwrap_or_default();
    let mut event = None;
    if existing.is_some() && !snapshot.owner.owns(&wanted) {
        if let Some(obstacle) = obstacle(snapshot, target, &wanted, &contents.cas, now) {
            return Err(format!(
                "{child} is someone else's, and is left as it is. {obstacle}"
            ));
        }
        wanted
            .labels_mut()
            .retain(|key, _| !key.starts_with(TRUST_MANAGER));
        wanted
            .annotations_mut()
            .retain(|key, _| !key.starts_with(TRUST_MANAGER) && key != annotation::ADOPT);
        event = Some(Event::normal(
            IssuingEvent::Adopted,
            format!("{child} was taken over."),
        ));
    }
    if existing.is_some() && !holds(&wanted, &keys, contents) {
        wanted.set_annotation(annotation::MATERIAL_CHANGED_AT, Some(&now.to_string()));
    }
    mark(snapshot, &child.namespace, &child.name, &mut wanted);
    for key in &keys {
        wanted.put_text(key, &contents.pem);
    }
    wanted.set_annotation(
        annotation::BUNDLE_KEYS,
        Some(&Vec::from_iter(keys).join(" ")),
    );
    Ok((existing.as_deref() != Some(&wanted)).then_some((wanted, event)))
}

/// Gives a target, or the bundle ConfigMap, its name, its owner and the consumers that are declared.
pub fn mark(snapshot: &Snapshot, namespace: &str, name: &str, bundle: &mut impl Mountable) {
    let object = &snapshot.object;
    bundle.meta_mut().namespace = Some(namespace.into());
    bundle.meta_mut().name = Some(name.into());
    snapshot.owner.adopt(bundle, false);
    DeclaredConsumer::note(
        &object.spec.rollout.consumers,
        object.namespace_name(),
        None,
        bundle,
    );
}

/// What keeps a target that is someone else's from being taken over, as a sentence.
fn obstacle<K: Mountable>(
    snapshot: &Snapshot,
    target: &Target<K>,
    theirs: &K,
    cas: &Bundle,
    now: Timestamp,
) -> Option<String> {
    let name = snapshot.object.name_any();
    let full_name = format!("{}/{name}", snapshot.object.namespace_name());
    let other = target.other_owner.as_ref();
    if let Some(other) = other.filter(|it| it.asks) {
        return Some(format!("It belongs to {}. Choose another name.", other.id));
    }
    let is_annotated = theirs
        .annotation(annotation::ADOPT)
        .is_some_and(|it| it == name || it == full_name);
    if !is_annotated && !other.is_some_and(|it| it.is_neighbour) {
        return Some(format!(
            "Annotate it {}={name}, or choose another name.",
            annotation::ADOPT
        ));
    }
    if let Some(owner) = controller_of(theirs.meta()) {
        return Some(format!(
            "{} {} controls it. Have that let go of it.",
            owner.kind, owner.name
        ));
    }
    targets::loss(theirs, &keys(target), cas, now)
}

fn keys<K: Mountable>(target: &Target<K>) -> BTreeSet<String> {
    let written = target
        .existing
        .iter()
        .flat_map(|it| targets::written_keys(&**it));
    written.chain(target.keys.clone()).collect()
}

/// Whether each key has exactly these CAs. Its text is nearly always the same, which saves parsing it.
fn holds(target: &impl Mountable, keys: &BTreeSet<String>, contents: &Contents) -> bool {
    let data = target.data();
    keys.iter().all(|key| {
        data.get(key.as_str()) == Some(&contents.pem.as_bytes())
            || targets::cas_under(target, key) == contents.cas
    })
}
