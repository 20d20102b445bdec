//! Which Certificates move, on which CA, and why each of the others stays. There is no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use shared_api::Name;
use shared_api::names::{self, annotation};
use shared_api::telemetry::TelemetryTLS;

use super::cas::{self, Ca};
use super::certificate::{Moved, examine, secrets_of};
use super::inventory::{Inventory, secret_of};

pub struct Selection {
    pub cas: Vec<Ca>,
    pub moved: Vec<Moved>,
    /// Each Certificate that stays, with the reason.
    pub staying: BTreeMap<Name, String>,
}

/// `named` are Certificates of the inventory's namespace. With none, all are meant.
pub fn select(inventory: &Inventory, named: &[String], now: Timestamp) -> Result<Selection> {
    let cas = cas::read(inventory, now);
    let mut moved = BTreeMap::new();
    let mut staying = BTreeMap::new();
    for (name, certificate) in asked_for(inventory, named)? {
        let is_named = named.contains(&name.name);
        match examine(inventory, &cas, name, certificate, is_named, now) {
            Ok(it) => drop(moved.insert(name.clone(), it)),
            Err(reason) => drop(staying.insert(name.clone(), reason.to_string())),
        }
    }
    // The annotation of an Ingress or Gateway stands for all its Secrets.
    while let Some((name, user)) = inventory.annotated.iter().find_map(|(user, it)| {
        let moving = |secret: &Name| moved.values().find(|it: &&Moved| it.secret == *secret);
        let first = it.secrets.iter().find_map(moving)?;
        (!it.secrets.iter().all(|it| moving(it).is_some())).then(|| (first.name.clone(), user))
    }) {
        moved.remove(&name);
        staying.insert(
            name,
            format!("{user} asks cert-manager for it, and for another that can't move"),
        );
    }
    Ok(Selection {
        cas,
        moved: moved.into_values().collect(),
        staying,
    })
}

/// The named Certificates, with those that must move with them: the others of their Ingress or Gateway, and of a move
/// that has begun. Those that gridtls itself has ordered are left out.
fn asked_for<'a>(
    inventory: &'a Inventory,
    named: &[String],
) -> Result<Vec<(&'a Name, &'a DynamicObject)>> {
    let namespace = inventory.namespace.as_deref().unwrap_or_default();
    let mut secrets = BTreeSet::new();
    for name in named {
        let name = Name::new("Certificate", namespace, name);
        let has_entry = |it: &&TelemetryTLS| {
            let mut entries = it.spec.certificates.iter();
            it.namespace_name() == namespace
                && entries.any(|it| it.name == names::label_of(&name.name))
        };
        match (
            inventory.certificates.get(&name),
            inventory.objects.values().find(has_entry),
        ) {
            (Some(certificate), _) => secrets.extend([secret_of(&name, certificate)]),
            (None, Some(object)) => secrets.extend(secrets_of(object)),
            (None, None) => bail!(
                "there is no Certificate {} in namespace {namespace}",
                name.name
            ),
        }
    }
    let groups = inventory.annotated.values().map(|it| it.secrets.clone());
    let groups = Vec::from_iter(groups.chain(inventory.objects.values().map(secrets_of)));
    while let Some(group) = groups.iter().find(|it| {
        it.iter().any(|it| secrets.contains(it)) && !it.iter().all(|it| secrets.contains(it))
    }) {
        secrets.extend(group.iter().cloned());
    }
    let certificates = inventory.certificates.iter().filter(|(name, it)| {
        it.annotations().get(annotation::OWNER).is_none()
            && (named.is_empty() || secrets.contains(&secret_of(name, it)))
    });
    Ok(certificates.collect())
}
