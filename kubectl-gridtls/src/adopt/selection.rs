//! Which Certificates move, on which CA, and why each of the others stays. There is no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::DynamicObject;
use pki::{Bundle, Certificate, SigningCa};
use serde::Deserialize;
use serde_json::{Value, json};
use shared_api::Name;
use shared_api::names::{self, annotation};
use shared_api::telemetry::{ServiceRef, SharedIssuer, TelemetryTLS};
use tls_secrets::TlsSecret;

use super::entry::{Lost, Spec};
use super::inventory::{Inventory, text};

/// The CA of one or more CA issuers.
pub struct Ca {
    /// A ClusterIssuer comes first.
    pub issuers: Vec<Name>,
    /// The first issuer's.
    pub secret: Name,
    pub signing: SigningCa,
    /// The TelemetryTLS that offers it already.
    pub owner: Option<Name>,
}

/// A Certificate that moves.
pub struct Moved {
    pub name: Name,
    pub spec: Spec,
    pub secret: Name,
    /// The place of its CA in [`Selection::cas`]. A SelfSigned Certificate has none.
    pub ca: Option<usize>,
    /// Its entry in `spec.certificates`.
    pub entry: Value,
    pub lost: Lost,
    /// The TelemetryTLS that asks for its Secret already.
    pub object: Option<Name>,
}

pub struct Selection {
    pub cas: Vec<Ca>,
    pub moved: Vec<Moved>,
    /// Each Certificate that stays, with the reason.
    pub staying: BTreeMap<Name, String>,
}

impl Ca {
    pub fn root(&self) -> &Certificate {
        self.signing.chain.top()
    }
}

/// `named` are Certificates of the inventory's namespace. With none, all are meant.
pub fn select(inventory: &Inventory, named: &[String], now: Timestamp) -> Result<Selection> {
    let cas = cas(inventory, now);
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

/// The CAs that gridtls can sign with. Issuers with copies of one CA share it, or its rotation would split their users.
fn cas(inventory: &Inventory, now: Timestamp) -> Vec<Ca> {
    let mut all = Vec::<Ca>::new();
    for issuer in inventory.issuers.keys() {
        let Ok((secret, signing)) = read_ca(inventory, issuer, now) else {
            continue;
        };
        match all
            .iter_mut()
            .find(|it| it.signing.ca.certificate() == signing.ca.certificate())
        {
            Some(same) => same.issuers.push(issuer.clone()),
            None => all.push(Ca {
                issuers: vec![issuer.clone()],
                owner: owner(inventory, &secret, signing.chain.top()),
                secret,
                signing,
            }),
        }
    }
    all
}

fn read_ca(inventory: &Inventory, issuer: &Name, now: Timestamp) -> Result<(Name, SigningCa)> {
    let Some(name) = inventory.ca_secret(issuer) else {
        bail!("{issuer} is no CA or SelfSigned issuer");
    };
    let Some(secret) = inventory.secrets.get(&name) else {
        let advice = match issuer.namespace.as_str() {
            "" => ". If it is in another namespace, give --cluster-resource-namespace",
            _ => "",
        };
        bail!("{name}, the CA of {issuer}, is missing or may not be read{advice}");
    };
    match issuer::read_ca(&name.name, Some(secret), now) {
        Ok(signing) => Ok((name, signing)),
        Err(refusal) => bail!(
            "gridtls can't sign with the CA of {issuer}. {}",
            refusal.message.trim_end_matches('.')
        ),
    }
}

/// The object beside the CA's Secret that offers that CA, or is rotating away from it.
fn owner(inventory: &Inventory, secret: &Name, root: &Certificate) -> Option<Name> {
    let mut objects = inventory.objects.iter();
    let (name, _) = objects.find(|(name, it)| {
        let has_ca = match issuer::of(it).ca_secret() {
            Some(named) => named == secret.name,
            None => it
                .trusted_sha256()
                .iter()
                .any(|it| it == root.fingerprint()),
        };
        name.namespace == secret.namespace && it.spec.shared_with.is_some() && has_ca
    })?;
    Some(name.clone())
}

fn secret_of(name: &Name, certificate: &DynamicObject) -> Name {
    let secret = text(&certificate.data, "/spec/secretName");
    Name::new("Secret", &name.namespace, secret.unwrap_or_default())
}

fn secrets_of(object: &TelemetryTLS) -> Vec<Name> {
    let secrets = object
        .spec
        .certificates
        .iter()
        .map(|it| object.secret_of(it));
    secrets
        .map(|(namespace, name)| Name::new("Secret", namespace, &name))
        .collect()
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

/// An error says why the Certificate stays.
fn examine(
    inventory: &Inventory,
    cas: &[Ca],
    name: &Name,
    certificate: &DynamicObject,
    is_named: bool,
    now: Timestamp,
) -> Result<Moved> {
    let spec = Spec::deserialize(certificate.data.get("spec").unwrap_or_default())?;
    ensure!(
        !spec.is_ca,
        "it is a CA. Keep it for as long as anything signs with it"
    );
    let ca = ca_of(inventory, cas, &spec.issuer(&name.namespace), now)?;
    let mut owners = certificate.owner_references().iter();
    if let Some(owner) = owners.find(|it| {
        it.controller == Some(true) && !["Ingress", "Gateway"].contains(&it.kind.as_str())
    }) {
        bail!(
            "{} {} made it, and would make it again",
            owner.kind,
            owner.name
        );
    }
    let (entry, lost) = spec.to_entry(&name.name);
    ensure!(
        lost.formats.is_empty(),
        "gridtls can't write {}",
        lost.formats.join(", ")
    );
    ensure!(
        is_named || lost.contents.is_empty(),
        "it would lose {}. To move it all the same, name it",
        lost.contents.join(", ")
    );
    let secret = secret_of(name, certificate);
    let signing = ca.and_then(|it| cas.get(it));
    check_secret(inventory, name, &secret, signing, now)?;

    let mut objects = inventory.objects.iter();
    let object = objects.find(|(_, it)| secrets_of(it).contains(&secret));
    if let Some((other, it)) = object {
        let shared = it.spec.issuer.as_ref().and_then(|it| it.shared.as_ref());
        let shared = shared.map(|it| Name::new("TelemetryTLS", &it.namespace, &it.name));
        let keeps_ca = signing.is_none_or(|ca| shared.is_some() && shared == ca.owner);
        ensure!(
            keeps_ca && other.namespace == name.namespace,
            "{other} asks for its Secret already, with another issuer"
        );
    }
    let mut entries = with_service(inventory, &name.namespace, &entry)
        .into_iter()
        .chain([entry]);
    let mut refusal = String::new();
    let can_issue = |entry: &Value| {
        let result = signing.map_or(Ok(()), |ca| {
            try_issuing(inventory, ca, &name.namespace, entry, now)
        });
        result.map_err(|error| refusal = error.to_string()).is_ok()
    };
    let Some(entry) = entries.find(can_issue) else {
        bail!("clients would refuse its next certificate, because {refusal}");
    };
    Ok(Moved {
        name: name.clone(),
        object: object.map(|(name, _)| name.clone()),
        spec,
        secret,
        ca,
        entry,
        lost,
    })
}

/// The place of the issuer's CA, or `None` for a SelfSigned one.
fn ca_of(
    inventory: &Inventory,
    cas: &[Ca],
    issuer: &Name,
    now: Timestamp,
) -> Result<Option<usize>> {
    if let Some(place) = cas.iter().position(|it| it.issuers.contains(issuer)) {
        return Ok(Some(place));
    }
    ensure!(
        ["Issuer", "ClusterIssuer"].contains(&issuer.kind.as_str()),
        "{issuer} is an external issuer, such as a cloud's"
    );
    let Some(found) = inventory.issuers.get(issuer) else {
        bail!("{issuer} is missing, or may not be read");
    };
    let has = |field| found.data.pointer(&format!("/spec/{field}")).is_some();
    ensure!(!has("acme"), "{issuer} is an ACME issuer");
    ensure!(!has("vault"), "{issuer} is a Vault issuer");
    match has("selfSigned") {
        true => Ok(None),
        false => read_ca(inventory, issuer, now).map(|_| None),
    }
}

/// Whether the Secret can be handed over as it is.
fn check_secret(
    inventory: &Inventory,
    certificate: &Name,
    name: &Name,
    ca: Option<&Ca>,
    now: Timestamp,
) -> Result<()> {
    let secret = inventory.secrets.get(name);
    let Some((secret, pair)) = secret.zip(secret.and_then(|it: &Secret| it.pair().ok())) else {
        bail!("{name} has no certificate yet, or may not be read");
    };
    let mut others = inventory
        .certificates
        .iter()
        .filter(|(other, _)| *other != certificate);
    if let Some((other, _)) = others
        .find(|(other, it)| other.namespace == name.namespace && secret_of(other, it) == *name)
    {
        bail!("{other} writes {name} too");
    }
    ensure!(secret.immutable != Some(true), "{name} is immutable");
    let mut owners = secret.owner_references().iter();
    if let Some(owner) = owners.find(|it| it.controller == Some(true) && it.kind != "Certificate") {
        bail!("{} {} controls {name}", owner.kind, owner.name);
    }
    if let Some(ca) = ca {
        let root = Bundle::from(ca.root().clone());
        ensure!(
            root.anchor_of(pair.chain(), now).is_some() && root.includes(&secret.bundle()),
            "{name} has another CA than its issuer has now. Renew it first"
        );
    }
    Ok(())
}

/// The entry with the Service that one of its DNS names stands for, if there is one and it is a server's.
fn with_service(inventory: &Inventory, namespace: &str, entry: &Value) -> Option<Value> {
    if entry.get("usages") == Some(&json!(["Client"])) {
        return None;
    }
    let domain = inventory.cluster_domain(namespace);
    let endings = [
        format!(".{namespace}.svc"),
        format!(".{namespace}.svc.{domain}"),
        format!(".{namespace}"),
        String::new(),
    ];
    let dns_names = Vec::<String>::deserialize(entry.get("dnsNames")?).ok()?;
    let mut candidates = endings
        .iter()
        .flat_map(|end| dns_names.iter().filter_map(move |it| it.strip_suffix(end)));
    let service = candidates.find_map(|name| {
        let spec = inventory
            .services
            .get(&Name::new("Service", namespace, name))?;
        Some(ServiceRef::guess(name, spec))
    })?;
    // `service` gives the first two names under any issuer.
    let given = Vec::from_iter(
        endings
            .iter()
            .take(2)
            .map(|end| format!("{}{end}", service.name)),
    );
    let rest = Vec::from_iter(dns_names.iter().filter(|it| !given.contains(it)));
    let mut entry = entry.as_object()?.clone();
    match rest.is_empty() {
        true => entry.remove("dnsNames"),
        false => entry.insert("dnsNames".into(), json!(rest)),
    };
    let mut service = serde_json::to_value(service).ok()?;
    service.as_object_mut()?.remove("headless");
    entry.insert("service".into(), service);
    Some(entry.into())
}

/// Whether the CA's constraints allow the leaf that the entry would get from it.
fn try_issuing(
    inventory: &Inventory,
    ca: &Ca,
    namespace: &str,
    entry: &Value,
    now: Timestamp,
) -> Result<()> {
    let shared = SharedIssuer {
        namespace: ca.secret.namespace.clone(),
        name: ca.secret.name.clone(),
    };
    let spec = json!({"certificates": [entry], "issuer": {"shared": shared}});
    let object = TelemetryTLS::deserialize(
        json!({"metadata": {"namespace": namespace, "name": "any"}, "spec": spec}),
    )?;
    for leaf in issuer::leaves(&object, inventory.cluster_domain(namespace)) {
        let spec = issuer::of(&object).leaf_spec(&object, &leaf, &Default::default());
        ca.signing.try_issuing(&spec, now)?;
    }
    Ok(())
}
