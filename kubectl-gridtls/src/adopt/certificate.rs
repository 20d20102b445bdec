//! Whether one Certificate can move with nothing lost, and its entry. There is no I/O.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::DynamicObject;
use pki::Bundle;
use rollout::referrers::{KINDS, Scope};
use serde::Deserialize;
use serde_json::{Value, json};
use shared_api::telemetry::{CertificateEntry, ServiceRef, SharedIssuer, TelemetryTLS};
use shared_api::{Name, controller_of};
use tls_secrets::{TlsSecret, formats};

use super::entry::{Lost, Spec};
use super::inventory::{Inventory, secret_of};
use super::objects::owner_of;

use super::cas::{Ca, ca_of};

/// A Certificate that moves.
pub struct Moved {
    pub name: Name,
    pub spec: Spec,
    pub secret: Name,
    /// The place of its CA among all the CAs. A SelfSigned Certificate has none.
    pub ca: Option<usize>,
    /// Its entry in `spec.certificates`.
    pub entry: Value,
    pub lost: Lost,
    /// The TelemetryTLS that asks for its Secret already.
    pub object: Option<Name>,
}

pub fn secrets_of(object: &TelemetryTLS) -> Vec<Name> {
    let secrets = object
        .spec
        .certificates
        .iter()
        .map(|it| object.secret_of(it));
    secrets
        .map(|(namespace, name)| Name::new("Secret", namespace, &name))
        .collect()
}

/// An error says why the Certificate stays.
pub fn examine(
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
        "it is a CA, and goes on being renewed there. Keep it for as long as anything signs with it"
    );
    let ca = ca_of(inventory, cas, &spec.issuer(&name.namespace), now)?;
    let secret = secret_of(name, certificate);
    check_users(inventory, certificate, &secret, ca.is_none())?;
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
    let signing = ca.and_then(|it| cas.get(it));
    let asked = CertificateEntry::deserialize(&entry)?;
    check_secret(inventory, name, &secret, &asked, signing, now)?;

    let mut objects = inventory.objects.iter();
    let object = objects.find(|(_, it)| secrets_of(it).contains(&secret));
    if let Some((other, it)) = object {
        let keeps_ca = signing.is_none_or(|ca| ca.owner.is_some() && owner_of(it) == ca.owner);
        ensure!(
            keeps_ca && other.namespace == name.namespace,
            "{other} asks for its Secret already, with another issuer"
        );
        let lacking = lacking(it, &asked, inventory.cluster_domain(&name.namespace));
        ensure!(
            lacking.is_empty(),
            "its entry in {other} lacks {}. Add that",
            lacking.join(", ")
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

/// Whether all that made the Certificate, or follows it, can be seen and changed for good.
fn check_users(
    inventory: &Inventory,
    certificate: &DynamicObject,
    secret: &Name,
    is_self_signed: bool,
) -> Result<()> {
    if let Some(OwnerReference { kind, name, .. }) = controller_of(&certificate.metadata) {
        let is_seen = ["Ingress", "Gateway"].contains(&kind.as_str())
            && !inventory.refused.contains(kind.as_str());
        ensure!(is_seen, "{kind} {name} made it, and would make it again");
    }
    for (user, it) in inventory
        .annotated
        .iter()
        .filter(|(_, it)| it.secrets.contains(secret))
    {
        if let Some(OwnerReference { kind, name, .. }) = controller_of(&it.metadata) {
            bail!("{kind} {name} controls {user}, and would ask cert-manager again");
        }
    }
    // A webhook that isn't switched keeps its `caBundle`, which does no harm only while the CA stays.
    let unseen = KINDS
        .iter()
        .find(|it| it.scope == Scope::Cluster && inventory.refused.contains(it.kind));
    if let Some(kind) = unseen.filter(|_| is_self_signed) {
        bail!(
            "it would get a new CA, and you may not list the {}s that may need that",
            kind.kind
        );
    }
    Ok(())
}

/// What a Certificate asks for, and the object's entry for the same Secret doesn't give.
fn lacking(object: &TelemetryTLS, asked: &CertificateEntry, domain: &str) -> Vec<String> {
    let parts = |object: &TelemetryTLS| {
        let leaves = issuer::leaves(object, domain);
        let leaf = leaves
            .into_iter()
            .find(|it| Some(&it.secret_name) == asked.secret_name.as_ref())?;
        let flags = [
            (leaf.server, "the usage Server"),
            (leaf.client_if_possible, "the usage Client"),
            (leaf.formats.combined_pem, "formats.combinedPem"),
            (leaf.formats.pkcs12.is_some(), "formats.pkcs12"),
        ];
        let flags = flags
            .into_iter()
            .filter(|(is_set, _)| *is_set)
            .map(|(_, name)| name.to_owned());
        let addresses = leaf.ip_addresses.iter().map(ToString::to_string);
        let uris = leaf
            .uris
            .iter()
            .filter(|it| **it != leaf.spiffe_id)
            .cloned();
        let names = [
            leaf.dns_names.clone(),
            leaf.organizations.clone(),
            Vec::from_iter(leaf.common_name.clone()),
        ];
        Some(BTreeSet::from_iter(
            flags.chain(addresses).chain(uris).chain(names.concat()),
        ))
    };
    let mut fresh = object.clone();
    fresh.spec.certificates = vec![asked.clone()];
    let given = parts(object).unwrap_or_default();
    parts(&fresh)
        .unwrap_or_default()
        .difference(&given)
        .cloned()
        .collect()
}

/// Whether the Secret can be handed over as it is.
fn check_secret(
    inventory: &Inventory,
    certificate: &Name,
    name: &Name,
    entry: &CertificateEntry,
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
    if let Some(key) = formats::unkept(&entry.formats.clone().unwrap_or_default(), secret) {
        bail!("the key {key} of {name} would go stale");
    }
    if let Some(damage) = secret.bundle_damage() {
        bail!("in {name}, {}", damage.trim_end_matches('.'));
    }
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
