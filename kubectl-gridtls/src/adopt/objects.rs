//! The TelemetryTLS objects of a plan, each with its steps, and names for them that are free.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kube::api::{DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared_api::Name;
use shared_api::names::{self, annotation};
use shared_api::telemetry::{TelemetryTLS, bundle_name, ca_secret_name};
use tls_secrets::Owner;

use super::change::{Action, Change, Marks};
use super::inventory::Inventory;

/// One TelemetryTLS.
pub struct Planned {
    pub name: Name,
    pub role: Role,
    /// It, and whatever else goes into Git with it.
    pub manifests: Vec<Value>,
    /// These take nothing from cert-manager.
    pub preparation: Vec<Step>,
    pub hand_over: Vec<Step>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Role {
    /// It offers the CA in that Secret.
    Owner { ca_secret: Name },
    /// It uses the CA of that owner. With none, it takes over a Bundle.
    User { owner: Option<Name> },
    /// It takes over SelfSigned Certificates, and moves them to a CA of its own.
    SelfSigned,
}

/// A change, and the one that takes it back.
pub struct Step {
    pub change: Change,
    pub back: Option<Change>,
}

impl Step {
    pub fn new(object: &Name, action: Action, back: Option<Action>) -> Self {
        Self {
            change: Change::new(object, action),
            back: back.map(|it| Change::new(object, it)),
        }
    }

    /// Sets annotations, and going back gives each the value that it has now.
    pub fn annotate(object: &Name, meta: &ObjectMeta, marks: Marks) -> Self {
        let old = |key: &String| {
            (
                key.clone(),
                meta.annotations
                    .as_ref()
                    .and_then(|it| it.get(key))
                    .cloned(),
            )
        };
        let back = marks.keys().map(old).collect();
        Self::new(
            object,
            Action::Annotate(marks),
            Some(Action::Annotate(back)),
        )
    }

    /// Adds an item to the list at a JSON pointer. Going back removes just that item.
    pub fn add_item(object: &Name, list: &str, item: Value) -> Self {
        let back = Action::RemoveItem(list.into(), item.clone());
        Self::new(object, Action::AddItem(list.into(), item), Some(back))
    }

    /// Hands a Secret or ConfigMap to the TelemetryTLS that `value` names. gridtls removes cert-manager's annotations.
    pub fn hand_over(object: &Name, meta: &ObjectMeta, value: &str) -> Self {
        let theirs = meta
            .annotations
            .iter()
            .flatten()
            .filter(|(key, _)| key.starts_with("cert-manager.io/"));
        let back = theirs
            .map(|(key, value)| (key.clone(), Some(value.clone())))
            .collect();
        let marks = Marks::from([(annotation::ADOPT.into(), Some(value.into()))]);
        Self::new(object, Action::Annotate(marks), Some(Action::Release(back)))
    }

    /// Deletes a Certificate or Bundle. Going back creates it with that spec.
    pub fn delete(object: &Name, action: Action, old: &DynamicObject, spec: &Value) -> Self {
        let ObjectMeta {
            name,
            namespace,
            labels,
            annotations,
            owner_references,
            ..
        } = old.metadata.clone();
        let metadata = ObjectMeta {
            name,
            namespace,
            labels,
            annotations,
            owner_references,
            ..ObjectMeta::default()
        };
        let api_version = old.types.as_ref().map(|it| &it.api_version);
        let back = json!({"apiVersion": api_version, "kind": object.kind, "metadata": metadata, "spec": spec});
        Self::new(object, action, Some(Action::Create(back)))
    }
}

impl Planned {
    /// An object that doesn't exist yet.
    pub fn new(name: Name, role: Role, annotations: BTreeMap<String, String>, spec: Value) -> Self {
        let manifest = manifest(&name, annotations, spec);
        let create = Step::new(
            &name,
            Action::Create(manifest.clone()),
            Some(Action::Delete),
        );
        Self {
            name,
            role,
            manifests: vec![manifest],
            preparation: vec![create],
            hand_over: Vec::new(),
        }
    }

    /// One that exists, and stays as it is.
    pub fn existing(name: &Name, role: Role, inventory: &Inventory) -> Result<Self> {
        let object = inventory
            .objects
            .get(name)
            .context("an object was not read")?;
        let mut annotations = object.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| key == annotation::OLD_ISSUERS);
        Ok(Self {
            manifests: vec![manifest(name, annotations, json!(object.spec))],
            name: name.clone(),
            role,
            preparation: Vec::new(),
            hand_over: Vec::new(),
        })
    }

    pub fn object(&self) -> Result<TelemetryTLS> {
        Ok(TelemetryTLS::deserialize(
            self.manifests.first().unwrap_or_default(),
        )?)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.preparation.iter().chain(&self.hand_over)
    }
}

pub fn manifest(name: &Name, annotations: BTreeMap<String, String>, spec: Value) -> Value {
    let metadata = ObjectMeta {
        name: Some(name.name.clone()),
        namespace: Some(name.namespace.clone()),
        annotations: Some(annotations).filter(|it| !it.is_empty()),
        ..ObjectMeta::default()
    };
    json!({"apiVersion": "gridtls.dev/v1alpha1", "kind": "TelemetryTLS", "metadata": metadata, "spec": spec})
}

/// `spec.issuer`, for the CA of that owner.
pub fn shared(owner: &Name) -> Value {
    json!({"shared": {"namespace": owner.namespace, "name": owner.name}})
}

/// The object whose shared CA it uses.
pub fn owner_of(object: &TelemetryTLS) -> Option<Name> {
    let shared = object.spec.issuer.as_ref()?.shared.as_ref()?;
    Some(Name::new("TelemetryTLS", &shared.namespace, &shared.name))
}

/// Gives each new object a name under which it, its CA's Secret and its bundle are nobody else's.
pub struct FreeNames<'a> {
    inventory: &'a Inventory,
    given: BTreeSet<Name>,
}

impl<'a> FreeNames<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        Self {
            inventory,
            given: BTreeSet::new(),
        }
    }

    pub fn take(&mut self, namespace: &str, wanted: &str) -> Name {
        let mut name = Name::new("TelemetryTLS", namespace, wanted);
        for number in 1.. {
            if self.is_free(&name) {
                break;
            }
            let suffix = match number {
                1 => "-tls".into(),
                _ => format!("-tls-{number}"),
            };
            name.name = names::derived(wanted, &suffix, names::MAX_NAME);
        }
        self.given.insert(name.clone());
        name
    }

    fn is_free(&self, object: &Name) -> bool {
        let Name {
            namespace, name, ..
        } = object;
        let owner = Owner::named::<TelemetryTLS>(namespace, name);
        let secret =
            self.inventory
                .secrets
                .get(&Name::new("Secret", namespace, &ca_secret_name(name)));
        let bundle =
            self.inventory
                .config_maps
                .get(&Name::new("ConfigMap", namespace, &bundle_name(name)));
        let is_target = |name: String| {
            self.inventory
                .bundles
                .contains_key(&Name::new("Bundle", "", &name))
        };
        !self.given.contains(object)
            && !is_target(bundle_name(name))
            && !is_target(ca_secret_name(name))
            && !self.inventory.objects.contains_key(object)
            && secret.is_none_or(|it| owner.owns(it))
            && bundle.is_none_or(|it| owner.owns(it))
    }
}
