//! trust-manager's Bundles. Each becomes an object that is a bundle alone, and writes the same targets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DynamicObject, ObjectMeta};
use pki::Bundle;
use serde_json::{Value, json};
use shared_api::names::{self, annotation, key};
use shared_api::telemetry::{TelemetryTLS, trust_label};
use shared_api::{MetadataExt, Name};
use tls_secrets::{Mountable, targets};

use super::change::{Action, Marks};
use super::inventory::{BUNDLE_LABEL, Inventory, text};
use super::new_cas::{NewCas, Source};
use super::objects::{FreeNames, Planned, Role, Step};

const SOURCES: &str = "/spec/sources";

/// A source that is missing, so that trust-manager leaves the targets alone. While a Bundle is being deleted, it would
/// put its owner reference back on them, and the garbage collector would then delete them.
fn stopper() -> Value {
    json!({"configMap": {"name": "handed-over-to-gridtls", "key": "none"}})
}

/// One Bundle.
struct Found<'a> {
    inventory: &'a Inventory,
    name: &'a Name,
    object: &'a DynamicObject,
    sources: Vec<Value>,
    /// Those that take the place of its sources with an owner's CA.
    new_sources: Vec<Source<'a>>,
}

/// For the Bundles that have one of the CAs that move, and with `-A` for all.
pub fn plan(
    inventory: &Inventory,
    new_cas: &mut NewCas<'_>,
    free: &mut FreeNames<'_>,
    notes: &mut Vec<String>,
    now: Timestamp,
) -> Vec<Planned> {
    let mut all = Vec::new();
    for (name, object) in &inventory.bundles {
        let sources = object.data.pointer(SOURCES).and_then(Value::as_array);
        let sources = sources.into_iter().flatten().filter(|it| **it != stopper());
        let mut found = Found {
            inventory,
            name,
            object,
            sources: sources.cloned().collect(),
            new_sources: Vec::new(),
        };
        let trusted = found
            .trusted(&inventory.config_maps)
            .union(&found.trusted(&inventory.secrets));
        found.new_sources = new_cas.sources(&trusted, free);
        if found.new_sources.is_empty() && inventory.namespace.is_some() {
            continue;
        }
        for Source { ca, .. } in found
            .new_sources
            .iter()
            .filter(|it| !trusted.contains(it.ca.root()))
        {
            notes.push(format!(
                "The clients of {name} will also trust {}, the root of a CA that they have.",
                ca.root().subject()
            ));
        }
        match found.replacement(free, now) {
            Ok(planned) => {
                let label = trust_label(&inventory.trust_namespace);
                notes.push(format!("{name} becomes {}, which writes to every namespace that is labelled {label}=true.", planned.name));
                all.push(planned);
            }
            Err(reason) => {
                notes.push(format!("{name} stays with trust-manager: {reason}."));
                for source in &found.new_sources {
                    let owner = source.owner;
                    notes.push(format!("{name} gets each new CA of {owner}, but a rotation gives its clients only minOverlap to load it."));
                    let item = source.for_trust_manager();
                    if !found.sources.contains(&item) {
                        new_cas
                            .steps
                            .push((owner.clone(), Step::add_item(name, SOURCES, item)));
                    }
                }
            }
        }
    }
    all
}

impl Found<'_> {
    /// The key of its targets of one kind, if it has such targets.
    fn key<K: Mountable>(&self) -> Option<&str> {
        text(
            &self.object.data,
            &format!("/spec/target/{}/key", field::<K>()),
        )
    }

    fn targets<'a, K: Mountable>(
        &self,
        all: &'a BTreeMap<Name, K>,
    ) -> impl Iterator<Item = (&'a Name, &'a K)> {
        let bundle = &self.name.name;
        all.iter().filter(move |(name, it)| {
            name.name == *bundle && it.label(BUNDLE_LABEL) == Some(bundle)
        })
    }

    fn trusted<K: Mountable>(&self, all: &BTreeMap<Name, K>) -> Bundle {
        let first = self.targets(all).next().zip(self.key::<K>());
        first
            .map(|((_, it), key)| targets::cas_under(it, key))
            .unwrap_or_default()
    }

    /// An error says why the Bundle stays.
    fn replacement(&self, free: &mut FreeNames<'_>, now: Timestamp) -> Result<Planned> {
        let Self {
            inventory, name, ..
        } = self;
        let namespace = &inventory.trust_namespace;
        let formats = self.object.data.pointer("/spec/target/additionalFormats");
        ensure!(
            formats.is_none_or(|it| *it == json!({})),
            "gridtls writes a target only as PEM"
        );
        let mut additional = Vec::from_iter(self.new_sources.iter().map(Source::for_gridtls));
        let owners = || self.new_sources.iter().map(|it| it.ca);
        let mut cas = Bundle::from_iter(owners().map(|it| it.root().clone()));
        // The root above an intermediate signs for others too, and must outlast the owner's rotation.
        let replaced = Bundle::from_iter(owners().map(|it| it.signing.ca.certificate().clone()));
        let mut inline = Bundle::default();
        for source in &self.sources {
            let (reference, theirs) = self.read(source)?;
            match reference {
                _ if replaced.includes(&theirs) && cas.includes(&theirs) => {}
                _ if self
                    .new_sources
                    .iter()
                    .any(|it| it.for_trust_manager() == *source) => {}
                Some(reference) => additional.push(reference),
                None => inline = inline.union(&theirs),
            }
            cas = cas.union(&theirs);
        }
        let inline_name = Name::new(
            "ConfigMap",
            namespace,
            &names::derived(&name.name, "-inline", names::MAX_NAME),
        );
        let inline = (!inline.is_empty()).then(|| inline.to_pem());
        if let Some(pem) = &inline {
            let existing = inventory.config_maps.get(&inline_name);
            let is_same = |it: &ConfigMap| it.data().get(key::CA_CRT) == Some(&pem.as_bytes());
            ensure!(
                existing.is_none_or(is_same),
                "its inLine CAs need {inline_name}, which is taken"
            );
            additional.push(json!({"configMapRef": {"name": inline_name.name}}));
        }
        let mut named = Vec::new();
        let mut existing = self.check_targets(&inventory.config_maps, &cas, &mut named, now)?;
        existing.extend(self.check_targets(&inventory.secrets, &cas, &mut named, now)?);
        ensure!(!existing.is_empty(), "it has no target");

        let is_its = |(other, it): &(&Name, &TelemetryTLS)| {
            other.namespace == *namespace
                && (targets::named::<ConfigMap>(it).contains_key(&*name.name)
                    || targets::named::<Secret>(it).contains_key(&*name.name))
        };
        let role = Role::User { owner: None };
        let mut planned = match inventory.objects.iter().find(is_its) {
            Some((object, _)) => Planned::existing(object, role, inventory)?,
            None => {
                let spec = json!({"bundle": {"additionalCAs": additional, "targets": named}});
                Planned::new(
                    free.take(namespace, &name.name),
                    role,
                    BTreeMap::new(),
                    spec,
                )
            }
        };
        if let Some(pem) = inline {
            let metadata = json!({"namespace": namespace, "name": inline_name.name});
            let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key::CA_CRT: pem}});
            planned.manifests.push(manifest.clone());
            planned.preparation.insert(
                0,
                Step::new(&inline_name, Action::Create(manifest), Some(Action::Delete)),
            );
        }
        self.add_steps(&mut planned, &existing);
        Ok(planned)
    }

    /// One of `additionalCAs`, unless the source is `inLine`, and its CAs.
    fn read(&self, source: &Value) -> Result<(Option<Value>, Bundle)> {
        if let Some(pem) = text(source, "/inLine") {
            return Ok((None, Bundle::from_pem(pem)?));
        }
        if source.get("useDefaultCAs").is_some_and(|it| *it == true) {
            bail!("it has the public CAs, which trust-manager keeps current");
        }
        match source.get("secret") {
            Some(_) => self.read_named(source, &self.inventory.secrets),
            None => self.read_named(source, &self.inventory.config_maps),
        }
    }

    fn read_named<K: Mountable>(
        &self,
        source: &Value,
        all: &BTreeMap<Name, K>,
    ) -> Result<(Option<Value>, Bundle)> {
        let field = field::<K>();
        let part = |part| text(source, &format!("/{field}/{part}"));
        let (name, key) = part("name")
            .zip(part("key"))
            .context("a source has a selector, or takes all keys")?;
        let name = Name::new(&K::kind(&()), &self.inventory.trust_namespace, name);
        let cas = all
            .get(&name)
            .map(|it| targets::cas_under(it, key))
            .filter(|it| !it.is_empty());
        let cas = cas.with_context(|| format!("its source {name} can't be read. If it is in another namespace, give --trust-namespace"))?;
        Ok((
            Some(json!({format!("{field}Ref"): {"name": name.name, "key": key}})),
            cas,
        ))
    }

    /// Adds the target of one kind to `named`, and returns those that exist.
    fn check_targets<'a, K: Mountable>(
        &self,
        all: &'a BTreeMap<Name, K>,
        cas: &Bundle,
        named: &mut Vec<Value>,
        now: Timestamp,
    ) -> Result<Vec<(&'a Name, &'a ObjectMeta)>> {
        let Some(key) = self.key::<K>() else {
            return Ok(Vec::new());
        };
        ensure!(
            !self.inventory.refused.contains(&*K::kind(&())),
            "you may not list its targets"
        );
        named.push(json!({field::<K>(): {"name": self.name.name, "key": key}}));
        let is_in_the_way = |(name, it): &(&Name, &K)| {
            name.name == self.name.name
                && it
                    .label(BUNDLE_LABEL)
                    .or(it.annotation(annotation::BUNDLE_KEYS))
                    .is_none()
                && self.inventory.takes_bundles(&name.namespace)
        };
        if let Some((other, _)) = all.iter().find(is_in_the_way) {
            bail!("{other} is someone else's, and gridtls would write there too");
        }
        let mut existing = Vec::new();
        for (name, target) in self.targets(all) {
            if let Some(loss) = targets::loss(target, &BTreeSet::from([key.into()]), cas, now) {
                bail!("{name} can't be taken over. {}", loss.trim_end_matches('.'));
            }
            existing.push((name, target.meta()));
        }
        Ok(existing)
    }

    fn add_steps(&self, planned: &mut Planned, targets: &[(&Name, &ObjectMeta)]) {
        let object = &planned.name;
        let label = |value: Option<&str>| {
            Action::Label(Marks::from([(
                trust_label(&object.namespace),
                value.map(Into::into),
            )]))
        };
        let namespaces = BTreeSet::from_iter(targets.iter().map(|(name, _)| &name.namespace));
        for namespace in namespaces.into_iter().filter(|it| **it != object.namespace) {
            let namespace = Name::new("Namespace", "", namespace);
            planned.preparation.push(Step::new(
                &namespace,
                label(Some("true")),
                Some(label(None)),
            ));
        }
        let value = format!("{}/{}", object.namespace, object.name);
        planned.hand_over.extend(
            targets
                .iter()
                .map(|(name, meta)| Step::hand_over(name, meta, &value)),
        );
        planned
            .hand_over
            .push(Step::add_item(self.name, SOURCES, stopper()));
        let mut spec = self.object.data.get("spec").cloned().unwrap_or_default();
        if let Some(sources) = spec.get_mut("sources") {
            *sources = json!(self.sources);
        }
        planned
            .hand_over
            .push(Step::delete(self.name, Action::Orphan, self.object, &spec));
    }
}

/// The field for that kind, in a Bundle and in `bundle.targets`.
fn field<K: Mountable>() -> &'static str {
    match &*K::kind(&()) {
        "Secret" => "secret",
        _ => "configMap",
    }
}
