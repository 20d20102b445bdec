//! trust-manager's Bundles. Each becomes an object that is a bundle alone, and writes the same targets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DynamicObject, ObjectMeta};
use pki::Bundle;
use serde_json::{Value, json};
use shared_api::names::{self, key};
use shared_api::telemetry::{TelemetryTLS, bundle_name, trust_label};
use shared_api::{MetadataExt, Name};
use tls_secrets::{Mountable, targets};

use super::change::{Action, Marks};
use super::inventory::{BUNDLE_LABEL, Inventory, text};
use super::objects::{FreeNames, Planned, Role, Step};
use super::selection::Ca;

/// `spec.issuer`, for the CA of that owner.
pub fn shared(owner: &Name) -> Value {
    json!({"shared": {"namespace": owner.namespace, "name": owner.name}})
}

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
    /// Those of the CAs with an owner that its targets have, each with that owner.
    owners: Vec<(&'a Ca, &'a Name)>,
}

/// For the Bundles that have one of the CAs that move, and with `-A` for all.
pub fn plan(
    inventory: &Inventory,
    cas: &[Ca],
    free: &mut FreeNames<'_>,
    notes: &mut Vec<String>,
    now: Timestamp,
) -> Result<Vec<Planned>> {
    let mut all = Vec::new();
    for (name, object) in &inventory.bundles {
        let sources = object
            .data
            .pointer("/spec/sources")
            .and_then(Value::as_array);
        let sources = sources.into_iter().flatten().filter(|it| **it != stopper());
        let mut found = Found {
            inventory,
            name,
            object,
            sources: sources.cloned().collect(),
            owners: Vec::new(),
        };
        let trusted = found
            .trusted(&inventory.config_maps)
            .union(&found.trusted(&inventory.secrets));
        let owners = cas.iter().filter_map(|ca| Some((ca, ca.owner.as_ref()?)));
        found.owners = owners
            .filter(|(ca, _)| trusted.contains(ca.root()))
            .collect();
        if found.owners.is_empty() && inventory.namespace.is_some() {
            continue;
        }
        match found.replacement(free, now) {
            Ok(planned) => {
                let label = trust_label(&inventory.trust_namespace);
                notes.push(format!(
                    "{name} becomes {}. A new namespace gets it once you label that {label}=true.",
                    planned.name
                ));
                all.push(planned);
            }
            Err(reason) => {
                notes.push(format!("{name} stays with trust-manager: {reason}."));
                if !found.owners.is_empty() {
                    notes.push(format!(
                        "{name} gets each new CA from gridtls, but a rotation gives its clients only minOverlap to load it."
                    ));
                    all.extend(found.sources_for_new_cas(free)?);
                }
            }
        }
    }
    Ok(all)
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
        let mut additional = Vec::new();
        for (_, owner) in self.owners.iter().skip(1) {
            ensure!(
                owner.namespace == *namespace,
                "it has several CAs, and {owner} is in another namespace"
            );
            additional.push(json!({"configMapRef": {"name": bundle_name(&owner.name)}}));
        }
        let roots = Bundle::from_iter(self.owners.iter().map(|(ca, _)| ca.root().clone()));
        let mut cas = roots.clone();
        let mut inline = Bundle::default();
        for source in &self.sources {
            let (reference, theirs) = self.read(source)?;
            match reference {
                _ if roots.includes(&theirs) => {}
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

        let mut bundle = serde_json::Map::from_iter([("targets".into(), named.into())]);
        bundle
            .extend((!additional.is_empty()).then(|| ("additionalCAs".into(), additional.into())));
        let is_its = |it: &TelemetryTLS| {
            targets::named::<ConfigMap>(it).contains_key(&*name.name)
                || targets::named::<Secret>(it).contains_key(&*name.name)
        };
        let owner = self.owners.first().map(|(_, owner)| *owner);
        let mut planned = self.object(free, owner, bundle.into(), is_its)?;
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

    /// The object in the trust namespace that `is_its`, or else a new one with that `spec.bundle`.
    fn object(
        &self,
        free: &mut FreeNames<'_>,
        owner: Option<&Name>,
        bundle: Value,
        is_its: impl Fn(&TelemetryTLS) -> bool,
    ) -> Result<Planned> {
        let namespace = &self.inventory.trust_namespace;
        let role = Role::User {
            owner: owner.cloned(),
        };
        let mut objects = self.inventory.objects.iter();
        if let Some((name, _)) =
            objects.find(|(name, it)| name.namespace == *namespace && is_its(it))
        {
            return Planned::existing(name, role, self.inventory);
        }
        let mut spec = serde_json::Map::from_iter([("bundle".into(), bundle)]);
        spec.extend(owner.map(|it| ("issuer".into(), shared(it))));
        Ok(Planned::new(
            free.take(namespace, &self.name.name),
            role,
            BTreeMap::new(),
            spec.into(),
        ))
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
        planned.hand_over.push(self.add_source(stopper()));
        let mut spec = self.object.data.get("spec").cloned().unwrap_or_default();
        if let Some(sources) = spec.get_mut("sources") {
            *sources = json!(self.sources);
        }
        planned
            .hand_over
            .push(Step::delete(self.name, Action::Orphan, self.object, &spec));
    }

    fn add_source(&self, added: Value) -> Step {
        let with = |sources: &[Value]| Action::Patch(json!({"spec": {"sources": sources}}));
        let mut sources = self.sources.clone();
        sources.retain(|it| *it != added);
        let back = with(&sources);
        sources.push(added);
        Step::new(self.name, with(&sources), Some(back))
    }

    /// For a Bundle that stays: an object with the owners' CAs, whose bundle becomes one more source.
    fn sources_for_new_cas(&self, free: &mut FreeNames<'_>) -> Result<Option<Planned>> {
        let Some(((_, first), others)) = self.owners.split_first() else {
            return Ok(None);
        };
        let others = others.iter().map(|(_, owner)| owner);
        let near = others
            .clone()
            .filter(|it| it.namespace == self.inventory.trust_namespace);
        ensure!(
            near.count() == others.len(),
            "{} has the CAs of several namespaces, and would miss a rotation of one. Split it, or adopt one namespace at a time.",
            self.name
        );
        let additional = others.map(|it| json!({"configMapRef": {"name": bundle_name(&it.name)}}));
        let bundle = json!({"additionalCAs": Vec::from_iter(additional)});
        let is_its = |it: &TelemetryTLS| {
            let shared = it.spec.issuer.as_ref().and_then(|it| it.shared.as_ref());
            it.spec.certificates.is_empty()
                && it
                    .metadata
                    .name
                    .iter()
                    .any(|it| it.starts_with(&self.name.name))
                && shared.is_some_and(|it| it.namespace == first.namespace && it.name == first.name)
        };
        let mut planned = self.object(free, Some(first), bundle, is_its)?;
        let source =
            json!({"configMap": {"name": bundle_name(&planned.name.name), "key": key::CA_CRT}});
        if self.sources.contains(&source) {
            return Ok(None);
        }
        planned.hand_over.push(self.add_source(source));
        Ok(Some(planned))
    }
}

/// The field for that kind, in a Bundle and in `bundle.targets`.
fn field<K: Mountable>() -> &'static str {
    match &*K::kind(&()) {
        "Secret" => "secret",
        _ => "configMap",
    }
}
