//! How a bundle that has an owner's CA gets that owner's next one: a ConfigMap in the trust namespace is one more source.

use std::collections::BTreeMap;

use pki::Bundle;
use serde_json::{Value, json};
use shared_api::Name;
use shared_api::names::{self, key};
use shared_api::telemetry::{TelemetryTLS, bundle_name};
use tls_secrets::TlsSecret;

use super::cas::Ca;
use super::inventory::Inventory;
use super::objects::{FreeNames, Planned, Role, Step, owner_of, shared};

pub struct NewCas<'a> {
    inventory: &'a Inventory,
    cas: &'a [Ca],
    /// For each owner in another namespace, a new object that is only its bundle.
    pub objects: Vec<Planned>,
    /// Each with the owner whose bundle it adds.
    pub steps: Vec<(Name, Step)>,
}

/// An owner, and the ConfigMap with its CAs.
pub struct Source<'a> {
    pub ca: &'a Ca,
    pub owner: &'a Name,
    pub config_map: String,
}

impl Source<'_> {
    /// As one of `additionalCAs`.
    pub fn for_gridtls(&self) -> Value {
        json!({"configMapRef": {"name": self.config_map, "key": key::CA_CRT}})
    }

    pub fn for_trust_manager(&self) -> Value {
        json!({"configMap": {"name": self.config_map, "key": key::CA_CRT}})
    }
}

impl<'a> NewCas<'a> {
    pub fn new(inventory: &'a Inventory, cas: &'a [Ca]) -> Self {
        Self {
            inventory,
            cas,
            objects: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// One for each owner whose CA, or a CA above that, is among `trusted`.
    pub fn sources(&mut self, trusted: &Bundle, free: &mut FreeNames<'_>) -> Vec<Source<'a>> {
        let cas = self
            .cas
            .iter()
            .filter(|ca| ca.signing.chain.iter().any(|it| trusted.contains(it)));
        let source = |ca: &'a Ca| {
            let owner = ca.owner.as_ref()?;
            let config_map = bundle_name(&self.object_with_bundle(owner, free));
            Some(Source {
                ca,
                owner,
                config_map,
            })
        };
        cas.filter_map(source).collect()
    }

    /// Gives the objects that have replaced a Bundle in an earlier move the CAs of each owner that is new.
    pub fn add_to_earlier_moves(&mut self, free: &mut FreeNames<'_>) {
        let inventory = self.inventory;
        for (name, object) in &inventory.objects {
            let stored = Name::new("Secret", &name.namespace, &object.ca_secret_name());
            let stored = inventory.secrets.get(&stored);
            if name.namespace != inventory.trust_namespace || object.bundle_targets().is_empty() {
                continue;
            }
            for source in self.sources(
                &stored.map(TlsSecret::additional_cas).unwrap_or_default(),
                free,
            ) {
                let item = source.for_gridtls();
                if !inventory.objects.contains_key(source.owner)
                    && !object.additional_cas().iter().any(|it| json!(it) == item)
                {
                    let step = Step::add_item(name, "/spec/bundle/additionalCAs", item);
                    self.steps.push((source.owner.clone(), step));
                }
            }
        }
    }

    /// The name of an object in the trust namespace whose bundle has just the owner's CAs.
    fn object_with_bundle(&mut self, owner: &Name, free: &mut FreeNames<'_>) -> String {
        let namespace = &self.inventory.trust_namespace;
        if owner.namespace == *namespace {
            return owner.name.clone();
        }
        let role = Role::User {
            owner: Some(owner.clone()),
        };
        let is_it = |(name, it): &(&Name, &TelemetryTLS)| {
            name.namespace == *namespace
                && owner_of(it).as_ref() == Some(owner)
                && it.additional_cas().is_empty()
        };
        let existing = self
            .inventory
            .objects
            .iter()
            .find(is_it)
            .map(|(name, _)| name);
        let planned = self
            .objects
            .iter()
            .find(|it| it.role == role)
            .map(|it| &it.name);
        if let Some(name) = existing.or(planned) {
            return name.name.clone();
        }
        let wanted = names::derived(
            &format!("{}-{}", owner.namespace, owner.name),
            "",
            names::MAX_NAME,
        );
        let name = free.take(namespace, &wanted);
        let spec = json!({"issuer": shared(owner), "bundle": {}});
        self.objects
            .push(Planned::new(name.clone(), role, BTreeMap::new(), spec));
        name.name
    }
}
