//! The objects and the steps of a move. There is no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use shared_api::names::{self, annotation};
use shared_api::telemetry::{
    CertManagerIssuers, Grant, NamespaceSelector, SharedWith, default_min_overlap,
};
use shared_api::{GoDuration, Name};

use super::bundles;
use super::cas::Ca;
use super::certificate::Moved;
use super::change::{Action, Marks};
use super::inventory::{
    ASKS_FOR_CERTIFICATES, INJECT_FROM_CERTIFICATE, INJECT_FROM_SECRET, Inventory, secret_of,
};
use super::new_cas::NewCas;
use super::objects::{FreeNames, Planned, Role, Step, manifest, shared};
use super::selection::Selection;

/// The most entries of one object, and the most names of one grant.
const MAX_ITEMS: usize = 100;

/// Owners come first, and those that take over Certificates last.
pub struct Plan {
    pub objects: Vec<Planned>,
    /// What stays, and what will differ.
    pub notes: Vec<String>,
}

impl Plan {
    /// In the order in which they are taken.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let preparation = self.objects.iter().flat_map(|it| &it.preparation);
        preparation.chain(self.objects.iter().flat_map(|it| &it.hand_over))
    }
}

pub fn make(
    inventory: &Inventory,
    selection: Selection,
    chosen_name: Option<&str>,
    now: Timestamp,
) -> Result<Plan> {
    let Selection {
        mut cas,
        moved,
        staying,
    } = selection;
    let mut notes = notes(inventory, &moved, &staying);
    let mut free = FreeNames::new(inventory);
    for place in moved.iter().filter_map(|it| it.ca) {
        if let Some(Ca {
            owner,
            issuers,
            secret,
            ..
        }) = cas.get_mut(place)
            && let Some(issuer) = issuers.first()
        {
            owner.get_or_insert_with(|| free.take(&secret.namespace, &issuer.name));
        }
    }
    let mut users = Vec::new();
    for group in groups(&moved) {
        users.push(user(inventory, &cas, &group, chosen_name, &mut free)?);
    }
    let mut new_cas = NewCas::new(inventory, &cas);
    new_cas.add_to_earlier_moves(&mut free);
    let bundles = bundles::plan(inventory, &mut new_cas, &mut free, &mut notes, now);
    let mut objects = Vec::new();
    for (ca, name) in cas.iter().filter_map(|ca| Some((ca, ca.owner.as_ref()?))) {
        let role = Role::User {
            owner: Some(name.clone()),
        };
        let users = Vec::from_iter(
            new_cas
                .objects
                .iter()
                .chain(&users)
                .filter(|it| it.role == role),
        );
        let steps = Vec::from_iter(new_cas.steps.extract_if(.., |(owner, _)| owner == name));
        if users.is_empty() && steps.is_empty() {
            continue;
        }
        let mut planned = owner(inventory, &cas, ca, name, &users)?;
        planned
            .hand_over
            .extend(steps.into_iter().map(|(_, step)| step));
        objects.push(planned);
        notes.extend(notes_on_owner(inventory, ca, name));
    }
    objects.extend(new_cas.objects.into_iter().chain(bundles).chain(users));
    Ok(Plan { objects, notes })
}

fn notes_on_owner(inventory: &Inventory, ca: &Ca, name: &Name) -> Vec<String> {
    let mut notes = Vec::new();
    if inventory
        .objects
        .get(name)
        .is_none_or(|it| issuer::of(it).ca_secret().is_some())
    {
        notes.push(format!(
            "{name} is the owner of the CA in {}. To rotate to a CA of its own later, remove its spec.issuer.",
            ca.secret
        ));
    }
    if ca.root() != ca.signing.ca.certificate() {
        notes.push(format!(
            "That CA is an intermediate of {}. Such a rotation leaves that root, and cuts its users off from all others under it. To stay under it, put another intermediate in the Secret.",
            ca.root().subject()
        ));
    }
    if inventory.namespace.is_some() {
        notes.push(format!(
            "{name} has the grants of every namespace that has moved. Keep only its newest copy in Git, and print the next plan after you have applied this one."
        ));
    }
    notes
}

fn notes(inventory: &Inventory, moved: &[Moved], staying: &BTreeMap<Name, String>) -> Vec<String> {
    let mut notes = Vec::new();
    if !inventory.refused.is_empty() {
        let kinds = Vec::from_iter(inventory.refused.iter().copied()).join(", ");
        notes.push(format!(
            "The plan leaves out what you may not list: {kinds}."
        ));
    }
    notes.extend(
        staying
            .iter()
            .map(|(name, reason)| format!("{name} stays with cert-manager: {reason}.")),
    );
    if moved.iter().any(|it| it.ca.is_some()) {
        notes.push("Each leaf on a CA that is kept is reissued once. It gains a spiffe:// URI unless it has one, and both .svc names of its Service.".into());
    }
    let mut encodings = BTreeMap::<_, Vec<_>>::new();
    for it in moved {
        if !it.lost.contents.is_empty() {
            notes.push(format!(
                "{} will lose {}.",
                it.name,
                it.lost.contents.join(", ")
            ));
        }
        if it.ca.is_none() {
            notes.push(format!(
                "{} is SelfSigned, so it moves to a new CA, in stages. A client with a copy of it has 24 hours to get the new ca.crt.",
                it.name
            ));
        }
        for encoding in &it.lost.encodings {
            encodings
                .entry(encoding)
                .or_default()
                .push(it.secret.to_string());
        }
    }
    notes.extend(
        encodings
            .iter()
            .map(|(change, secrets)| format!("{change}: {}.", names::listed(secrets))),
    );
    for (name, user) in &inventory.annotated {
        if moved.iter().any(|it| user.secrets.contains(&it.secret)) {
            notes.push(format!("{name} will no longer ask cert-manager. Add any new host of it to its entry's dnsNames, and to the owner's sharedWith.allowedNames."));
        }
    }
    notes
}

/// The Certificates of each object: those of a namespace with one CA and one lifetime.
fn groups(moved: &[Moved]) -> Vec<Vec<&Moved>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for it in moved {
        let schedule = it.object.is_none().then(|| it.spec.schedule());
        groups
            .entry((&it.name.namespace, &it.object, it.ca, schedule))
            .or_default()
            .push(it);
    }
    groups
        .values()
        .flat_map(|it| it.chunks(MAX_ITEMS))
        .map(Vec::from)
        .collect()
}

fn user(
    inventory: &Inventory,
    cas: &[Ca],
    group: &[&Moved],
    chosen_name: Option<&str>,
    free: &mut FreeNames<'_>,
) -> Result<Planned> {
    let first = group.first().context("a group is empty")?;
    let owner = first.ca.and_then(|it| cas.get(it)?.owner.clone());
    let (validity, refresh) = first.spec.schedule();
    let mut spec = serde_json::Map::new();
    spec.insert(
        "certificates".into(),
        group.iter().map(|it| it.entry.clone()).collect(),
    );
    spec.insert(
        "certValidity".into(),
        json!(GoDuration::whole_seconds(validity)),
    );
    spec.extend(refresh.map(|age| ("certRefresh".into(), json!(GoDuration::whole_seconds(age)))));
    spec.extend(owner.as_ref().map(|it| ("issuer".into(), shared(it))));
    // One that joins during the owner's rotation has stages of its own.
    let existing = owner.as_ref().and_then(|it| inventory.objects.get(it));
    let overlap = existing
        .map(|it| it.spec.min_overlap)
        .filter(|it| *it != default_min_overlap());
    spec.extend(overlap.map(|it| ("minOverlap".into(), json!(it))));
    let role = match owner {
        Some(_) => Role::User { owner },
        None => Role::SelfSigned,
    };
    let mut planned = match &first.object {
        Some(name) => Planned::existing(name, role, inventory)?,
        None => {
            let name = free.take(
                &first.name.namespace,
                chosen_name.unwrap_or(&first.name.name),
            );
            Planned::new(name, role, BTreeMap::new(), spec.into())
        }
    };
    let secrets = Vec::from_iter(group.iter().map(|it| &it.secret));
    planned.hand_over = webhooks(inventory, &secrets, &planned.name);
    for (name, user) in &inventory.annotated {
        if user.secrets.iter().any(|it| secrets.contains(&it)) {
            let marks = removal(&user.metadata, &ASKS_FOR_CERTIFICATES);
            planned
                .hand_over
                .push(Step::annotate(name, &user.metadata, marks));
        }
    }
    for it in group {
        let secret = inventory
            .secrets
            .get(&it.secret)
            .context("a Secret was not read")?;
        let certificate = inventory
            .certificates
            .get(&it.name)
            .context("a Certificate was not read")?;
        // Without `--enable-certificate-owner-ref` it owns only its requests, which would be in the way of going back.
        let action = match secret
            .owner_references()
            .iter()
            .any(|it| it.kind == "Certificate")
        {
            true => Action::Orphan,
            false => Action::Delete,
        };
        let spec = certificate.data.get("spec").unwrap_or_default();
        planned.hand_over.extend([
            Step::hand_over(&it.secret, &secret.metadata, &planned.name.name),
            Step::delete(&it.name, action, certificate, spec),
        ]);
    }
    Ok(planned)
}

/// Gives the object each webhook, CRD and APIService that cainjector fills from one of these Secrets.
fn webhooks(inventory: &Inventory, secrets: &[&Name], object: &Name) -> Vec<Step> {
    let mut steps = Vec::new();
    for (name, target) in inventory
        .annotated
        .iter()
        .filter(|(name, _)| name.namespace.is_empty())
    {
        let named = |key, kind| {
            let (namespace, name) = target
                .metadata
                .annotations
                .as_ref()?
                .get::<str>(key)?
                .split_once('/')?;
            Some(Name::new(kind, namespace, name))
        };
        let of_certificate = named(INJECT_FROM_CERTIFICATE, "Certificate")
            .and_then(|name| Some(secret_of(&name, inventory.certificates.get(&name)?)));
        let source = of_certificate.or(named(INJECT_FROM_SECRET, "Secret"));
        if source.is_some_and(|it| secrets.contains(&&it)) {
            let mut marks = removal(
                &target.metadata,
                &[INJECT_FROM_CERTIFICATE, INJECT_FROM_SECRET],
            );
            marks.insert(
                annotation::INJECT_CA_FROM.into(),
                Some(format!("{}/{}", object.namespace, object.name)),
            );
            steps.push(Step::annotate(name, &target.metadata, marks));
        }
    }
    steps
}

/// Removes those of the annotations that the object has.
fn removal(meta: &ObjectMeta, keys: &[&str]) -> Marks {
    let all = meta.annotations.iter().flatten();
    all.filter(|(key, _)| keys.contains(&key.as_str()))
        .map(|(key, _)| (key.clone(), None))
        .collect()
}

/// The object that offers the CA to these users. One that exists keeps all that it offers already.
fn owner(
    inventory: &Inventory,
    all: &[Ca],
    ca: &Ca,
    name: &Name,
    users: &[&Planned],
) -> Result<Planned> {
    let existing = inventory.objects.get(name);
    let before = existing.and_then(|it| it.spec.shared_with.as_deref());
    let offer = offer(inventory, before, users)?;
    let old_issuers = existing
        .map(CertManagerIssuers::left_by)
        .unwrap_or_default();
    let mut issuers = old_issuers.clone();
    let same_root = all.iter().filter(|it| it.root() == ca.root());
    issuers.0.extend(
        same_root
            .flat_map(|it| &it.issuers)
            .map(|it| format!("{}/{}/{}", it.kind, it.namespace, it.name)),
    );
    let annotations =
        BTreeMap::from([(annotation::OLD_ISSUERS.into(), json!(issuers.0).to_string())]);
    let role = Role::Owner {
        ca_secret: ca.secret.clone(),
    };
    let mut planned = match existing {
        None => {
            let spec = json!({"issuer": ca_issuer(&ca.secret), "sharedWith": offer});
            Planned::new(name.clone(), role, annotations, spec)
        }
        Some(existing) => {
            let mut planned = Planned::existing(name, role, inventory)?;
            if before != Some(&offer) || issuers != old_issuers {
                let patch = json!({"metadata": {"annotations": annotations}, "spec": {"sharedWith": offer}});
                planned
                    .preparation
                    .push(Step::new(name, Action::Patch(patch), None));
                let mut spec = existing.spec.clone();
                spec.shared_with = Some(offer.into());
                planned.manifests = vec![manifest(name, annotations, json!(spec))];
            }
            planned
        }
    };
    planned.hand_over = webhooks(inventory, &[&ca.secret], name);
    Ok(planned)
}

/// `spec.issuer`, for the CA in that Secret.
pub fn ca_issuer(secret: &Name) -> Value {
    json!({"builtIn": {"caSecretRef": {"name": secret.name}}})
}

/// `before`, with the namespaces and the names that the users need.
fn offer(
    inventory: &Inventory,
    before: Option<&SharedWith>,
    users: &[&Planned],
) -> Result<SharedWith> {
    let mut offer = before.cloned().unwrap_or(SharedWith {
        namespace_selector: NamespaceSelector::of_names([]),
        allowed_names: Vec::new(),
    });
    let mut needed = BTreeMap::<_, BTreeSet<_>>::new();
    for user in users {
        let namespace = &user.name.namespace;
        let domain = inventory.cluster_domain(namespace);
        let granted = offer.names_for(namespace);
        let is_missing =
            |name: &String| !granted.iter().any(|it| issuer::grants::matches(it, name));
        let leaves = issuer::leaves(&user.object()?, domain);
        let names = leaves
            .iter()
            .flat_map(|it| issuer::grants::needed(it, namespace, domain));
        needed
            .entry(namespace.clone())
            .or_default()
            .extend(names.filter(is_missing));
    }
    // Any other selector is its author's choice.
    if let Some(names) = offer.namespace_selector.names() {
        let more = needed.keys().filter(|it| !names.contains(it));
        offer.namespace_selector = NamespaceSelector::of_names(names.iter().chain(more).cloned());
    }
    for (namespace, names) in needed {
        for names in Vec::from_iter(names).chunks(MAX_ITEMS) {
            offer.allowed_names.push(Grant {
                namespace: namespace.clone(),
                names: names.into(),
            });
        }
    }
    Ok(offer)
}
