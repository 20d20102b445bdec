//! The ConfigMap with the CAs and the endpoints, in each namespace that takes it.

use std::collections::BTreeMap;

use issuer::Crl;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use pki::{Authorities, Bundle, Certificate, Chain};
use shared_api::ConditionType::BundlePublished;
use shared_api::names::{annotation, key};
use shared_api::reasons::issuing::Issuing;
use shared_api::{DesiredCondition, MetadataExt, SecretData};
use tls_secrets::formats::{self, Truststore};
use tls_secrets::{Ownership, cas_in, has_same_metadata};
use trust::{Cause, Gate};

use super::snapshot::{Entry, Snapshot};
use super::targets::{self, Contents};
use crate::write::Write;

pub fn publish(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    now: Timestamp,
) -> Result<(Vec<Write>, DesiredCondition), pki::Error> {
    let object = &snapshot.object;
    let trust = &ca_set.bundle();
    let contents = contents(snapshot, ca_set, now);
    let (mut writes, foreign_target) = targets::publish(snapshot, &contents, now);
    let Contents { cas: all, pem } = contents;
    let password = object
        .bundle_password_ref()
        .map(|it| snapshot.references.password(it));
    let Ok(password) = password.transpose() else {
        let message = "The bundle waits for the password of its truststore. See ResolvedRefs.";
        let condition =
            DesiredCondition::new_false(BundlePublished, Issuing::AwaitingPassword, message);
        let bundles = snapshot.bundles.values().flatten();
        writes.extend(bundles.filter_map(|it| with_new_crls(snapshot, it, now)));
        return Ok((writes, condition));
    };
    let mut truststore = object
        .bundle_truststore()
        .map(|_| Truststore::new(&all, password));
    let endpoints = other_keys(snapshot, &all, now);
    let endpoint_keys = endpoints.keys().cloned().collect::<Vec<_>>().join(" ");
    let mut foreign = None;
    for (namespace, existing) in &snapshot.bundles {
        let existing = existing.as_deref();
        let name = format!("ConfigMap {namespace}/{}", object.bundle_name(namespace));
        if existing.is_some_and(|existing| !may_write(snapshot, existing)) {
            foreign.get_or_insert(name);
            continue;
        }
        let mut wanted = existing.cloned().unwrap_or_default();
        targets::mark(
            snapshot,
            namespace,
            &object.bundle_name(namespace),
            &mut wanted,
        );
        let mut data = wanted.data.take().unwrap_or_default();
        for old in wanted
            .annotation(annotation::ENDPOINTS)
            .unwrap_or_default()
            .split_whitespace()
        {
            data.remove(old);
        }
        wanted.set_annotation(annotation::ENDPOINTS, Some(&endpoint_keys));
        data.extend(endpoints.clone());
        data.remove(key::CA_CRT);
        if existing.is_some_and(|existing| !holds(existing, &all, &pem)) {
            wanted.set_annotation(annotation::MATERIAL_CHANGED_AT, Some(&now.to_string()));
        }
        data.extend((!all.is_empty()).then(|| (key::CA_CRT.into(), pem.clone())));
        wanted.data = (!data.is_empty()).then_some(data);
        // The bundle's additional CAs, password and CRLs may change with no edit of the object.
        let may_have_changed =
            (object.spec.bundle.is_some() || snapshot.offer.hub.is_some()) && existing.is_some();
        formats::put_in_config_map(&mut wanted, truststore.as_mut())?;
        if existing == Some(&wanted) {
            continue;
        }
        // A namespace that has only just opted in has lost nothing.
        let status = object.status.as_ref();
        let was_there =
            existing.is_some() || status.is_some_and(|it| it.bundle_copies == copies(snapshot));
        let event = snapshot
            .healed(&name, trust)
            .filter(|_| was_there && !may_have_changed && !is_intact(existing, &wanted));
        writes.push(Write::ConfigMap(wanted.into(), event));
    }

    let condition = match foreign {
        Some(name) => DesiredCondition::new_false(
            BundlePublished,
            Issuing::ConfigMapForeign,
            format!(
                "{name} is someone else's, and is left as it is. Rename this object, or delete that ConfigMap if nothing needs it."
            ),
        ),
        None if let Some(message) = foreign_target => {
            DesiredCondition::new_false(BundlePublished, Issuing::TargetForeign, message)
        }
        None if let Some(message) = snapshot.issuer().missing_ca(&snapshot.found(now), trust) => {
            DesiredCondition::new_false(BundlePublished, Issuing::AwaitingCa, message)
        }
        None if let Some(unknown) = snapshot.unreadable_condition(BundlePublished) => unknown,
        None => DesiredCondition::new_true(BundlePublished, published(snapshot)),
    };
    Ok((writes, condition))
}

/// The write that gives a bundle the hub's new CRLs, and nothing else.
fn with_new_crls(snapshot: &Snapshot, existing: &ConfigMap, now: Timestamp) -> Option<Write> {
    let hub = snapshot.offer.hub.as_ref()?;
    let mut wanted = snapshot.owner.owns(existing).then(|| existing.clone())?;
    let file = wanted.data.as_mut()?.get_mut(key::CA_CRL)?;
    *file = hub.updated_crls(file.as_bytes(), &cas_in(existing), now)?;
    Some(Write::ConfigMap(wanted.into(), None))
}

/// The endpoints, and from the hub the names to verify and the CRLs of `cas`.
fn other_keys(snapshot: &Snapshot, cas: &Bundle, now: Timestamp) -> BTreeMap<String, String> {
    let object = &snapshot.object;
    // While a port or the hub's names and CRLs are not known, the old values stay, since a change would restart the consumers.
    let own = snapshot
        .bundles
        .get(object.namespace_name())
        .and_then(Option::as_ref);
    let existing = |key: &str| own?.data.as_ref()?.get(key).cloned();
    let mut keys = BTreeMap::new();
    for Entry { leaf, port, .. } in &snapshot.entries {
        if let Some(host) = &leaf.host {
            let key = format!("{}.endpoint", leaf.name);
            let value = port.map(|port| format!("{host}:{port}"));
            keys.extend(value.or_else(|| existing(&key)).map(|value| (key, value)));
        }
        if let Some((key, value)) = snapshot.issuer().bundle_key(object, leaf, &snapshot.offer) {
            keys.extend(value.or_else(|| existing(&key)).map(|value| (key, value)));
        }
    }
    let crl = match snapshot.issuer().crl(&snapshot.offer, cas) {
        Crl::Absent => None,
        Crl::Unchanged => existing(key::CA_CRL).map(|held| {
            let hub = snapshot.offer.hub.as_ref();
            let updated = hub.and_then(|it| it.updated_crls(held.as_bytes(), cas, now));
            updated.unwrap_or(held)
        }),
        Crl::Is(pem) => Some(pem.into()),
    };
    keys.extend(crl.map(|pem| (key::CA_CRL.into(), pem)));
    keys
}

/// Every CA of the ConfigMap, and its `ca.crt`.
fn contents(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Contents {
    let cas = ca_set.bundle().union(&snapshot.additional_cas());
    let pem = cas.to_pem_with_first(&signing_cas(snapshot, ca_set, now));
    Contents { cas, pem }
}

/// Whether every bundle of ours holds these CAs. A copy that another namespace lacks holds nothing up: if pods there
/// use it, cert-rotation-controller waits for them.
pub fn outdated(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Gate {
    let contents = contents(snapshot, ca_set, now);
    let mut gate = targets::outdated(snapshot, &contents);
    for (namespace, bundle) in &snapshot.bundles {
        let is_outdated = match bundle {
            Some(bundle) => {
                may_write(snapshot, bundle) && !holds(bundle, &contents.cas, &contents.pem)
            }
            None => namespace == snapshot.object.namespace_name(),
        };
        if is_outdated {
            let name = snapshot.object.bundle_name(namespace);
            gate.add(Gate::closed_by(
                format!("ConfigMap {namespace}/{name}"),
                Cause::Outdated,
            ));
        }
    }
    gate
}

/// Whether the ConfigMap has exactly these CAs. Its text nearly always equals `pem`, which saves parsing it.
fn holds(bundle: &ConfigMap, trust: &Bundle, pem: &str) -> bool {
    let text = bundle.data.as_ref().and_then(|data| data.get(key::CA_CRT));
    text.is_some_and(|text| text == pem) || cas_in(bundle) == *trust
}

/// The CAs that go first in the bundle, for programs that read only one. An outside issuer may give several, of which
/// only some have signed our leaves.
fn signing_cas(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Bundle {
    let all = &ca_set.signing.certificates;
    if all.len() <= 1 {
        return all.clone();
    }
    let chains = snapshot
        .secrets()
        .filter_map(|secret| Chain::from_pem(secret.bytes(key::TLS_CRT)).ok());
    let used: Bundle = chains
        .filter_map(|chain| all.anchor_of(&chain, now).cloned())
        .collect();
    if !used.is_empty() {
        return used;
    }
    // A leaf that is missing or damaged is no reason to change the order.
    let own = snapshot
        .bundles
        .get(snapshot.object.namespace_name())
        .and_then(Option::as_ref);
    let first = own.and_then(|it| Certificate::from_pem(it.data.as_ref()?.get(key::CA_CRT)?).ok());
    first
        .filter(|ca| all.contains(ca))
        .map_or_else(|| all.clone(), Bundle::from)
}

/// `status.bundleCopies`.
pub fn copies(snapshot: &Snapshot) -> Option<i32> {
    let copies = snapshot.bundles.len().saturating_sub(1);
    i32::try_from(copies).ok().filter(|copies| *copies > 0)
}

/// Whether it is ours, or is an empty one for us to fill.
fn may_write(snapshot: &Snapshot, existing: &ConfigMap) -> bool {
    let is_empty = existing.binary_data.is_none()
        && existing
            .data
            .iter()
            .flatten()
            .all(|(_, value)| value.trim().is_empty());
    match snapshot.owner.ownership(existing) {
        Ownership::Ours => true,
        Ownership::Unclaimed => is_empty,
        Ownership::Foreign => false,
    }
}

/// Whether it differs from what is wanted only in the order of its CAs.
fn is_intact(existing: Option<&ConfigMap>, wanted: &ConfigMap) -> bool {
    let rest = |it: &ConfigMap| {
        it.data
            .clone()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name != key::CA_CRT)
    };
    existing.is_some_and(|existing| {
        has_same_metadata(existing, wanted)
            && cas_in(existing) == cas_in(wanted)
            && rest(existing).eq(rest(wanted))
    })
}

fn published(snapshot: &Snapshot) -> String {
    let name = snapshot
        .object
        .bundle_name(snapshot.object.namespace_name());
    match snapshot.bundles.len().saturating_sub(1) {
        0 => format!("ConfigMap {name} holds the CA and the endpoints."),
        copies => {
            format!(
                "ConfigMap {name} holds the CA and the endpoints, and is copied to {copies} more namespace(s)."
            )
        }
    }
}
