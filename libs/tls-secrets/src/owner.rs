//! Whether an object is ours, and marking it so.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use shared_api::names::{TLS_SECRET_TYPE, annotation, label};
use shared_api::telemetry::{ISSUED_SUFFIX, TelemetryTLS};
use shared_api::{MetadataExt, controller_of};

use crate::migrations;

/// The object that Secrets, ConfigMaps and Certificates are made for.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    /// The value of `gridtls.dev/owner`: `<kind>/<namespace>/<name>`.
    pub id: String,
    /// The IDs of the deleted objects whose CA it has taken over. What they left counts as its own.
    pub predecessors: Vec<String>,
    reference: Option<OwnerReference>,
}

/// The labels and annotations that only say how long an object is kept. No change to them is a repair.
pub const LIFETIME_KEYS: [&str; 10] = [
    annotation::CONSUMERS,
    label::OWNER_UID,
    label::ORPHAN_IN_USE,
    annotation::WRITTEN_AS,
    annotation::USED_BY,
    annotation::UNUSED_SINCE,
    annotation::WAS_USED,
    annotation::MIN_OVERLAP,
    annotation::PREDECESSORS,
    annotation::OLD_ISSUERS,
];

/// Whose an object is. Its `managed-by` label says nothing of that, since admission policies set it at will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// No controller, of ours or another's, has said that it writes the object.
    Unclaimed,
    Foreign,
}

impl Owner {
    /// An object that exists.
    pub fn of<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        let namespace = object.meta().namespace.as_deref().unwrap_or_default();
        Self {
            reference: object.owner_ref(&()),
            ..Self::named::<K>(namespace, &object.name_any())
        }
    }

    /// An object by its name alone. The namespace of a cluster-scoped one is empty.
    pub fn named<K: Resource<DynamicType = ()>>(namespace: &str, name: &str) -> Self {
        Self {
            id: format!("{}/{namespace}/{name}", K::kind(&())),
            predecessors: Vec::new(),
            reference: None,
        }
    }

    /// The namespace and name in an [`Self::id`], if it is of that kind.
    pub fn parse<K: Resource<DynamicType = ()>>(id: &str) -> Option<(&str, &str)> {
        id.strip_prefix(&*K::kind(&()))?
            .strip_prefix('/')?
            .split_once('/')
    }

    /// The owner's namespace. It is empty for a cluster-scoped one.
    pub fn namespace(&self) -> &str {
        self.id.split('/').nth(1).unwrap_or_default()
    }

    /// Whose that object is.
    pub fn ownership(&self, object: &impl Resource) -> Ownership {
        let references = object.owner_references();
        let is_our_uid = |uid: &str| self.reference.as_ref().is_some_and(|us| us.uid == uid);
        let is_to_us = |it: &OwnerReference| is_our_uid(&it.uid);
        let is_controlled = references
            .iter()
            .any(|it| it.controller == Some(true) && !is_to_us(it));
        let is_issued = || object.name_any().ends_with(ISSUED_SUFFIX);
        let is_handed_back = || {
            is_cert_managers(object.meta())
                && self.reference.is_some()
                && object
                    .label(label::OWNER_UID)
                    .is_some_and(|it| !is_our_uid(it))
        };
        match object.annotation(annotation::OWNER) {
            Some(_) if is_handed_back() => Ownership::Foreign,
            // That controller would put an old identity back, and the hub would freeze the site. For
            // other owners it may be cert-manager, on a Secret that it writes for us.
            _ if is_controlled && is_network(&self.id) => Ownership::Foreign,
            // A cluster has one GridNetwork, so what an earlier one left is this one's.
            Some(id) if is_network(id) && is_network(&self.id) => Ownership::Ours,
            Some(id) if id == self.id => Ownership::Ours,
            Some(id)
                if self.predecessors.iter().any(|it| it == id)
                    && (!is_controlled || is_issued()) =>
            {
                Ownership::Ours
            }
            Some(_) => Ownership::Foreign,
            // Its annotations were wiped.
            None if references.iter().any(is_to_us) => Ownership::Ours,
            None if object.label(label::OWNER_UID).is_some_and(is_our_uid) => Ownership::Ours,
            None if is_claimed(object) => Ownership::Foreign,
            None => Ownership::Unclaimed,
        }
    }

    /// Whether the object is this owner's.
    pub fn owns(&self, object: &impl Resource) -> bool {
        self.ownership(object) == Ownership::Ours
    }

    /// Whether the Secret is this owner's, or is an empty one for it to fill.
    pub fn may_write(&self, secret: &Secret) -> bool {
        self.owns(secret) || is_stub(secret)
    }

    /// Whether we wrote the object for this owner under this very name. Nothing else is ever deleted.
    pub fn wrote(&self, meta: &ObjectMeta) -> bool {
        let value = |key: &str| meta.annotations.as_ref()?.get(key);
        value(annotation::OWNER) == Some(&self.id)
            && value(annotation::WRITTEN_AS) == Some(&full_name(meta))
    }

    /// Whether cert-manager wrote the Secret for a Certificate of this owner, and we have yet to adopt it. A copy has
    /// another name than its Certificate.
    pub fn is_issued_for(&self, meta: &ObjectMeta) -> bool {
        let value = |key: &str| meta.annotations.as_ref()?.get(key);
        value(annotation::OWNER) == Some(&self.id)
            && value(annotation::CERT_MANAGER_CERTIFICATE) == meta.name.as_ref()
            && value(annotation::WRITTEN_AS).is_none()
    }

    /// Marks the object as this owner's. A `managed-by` label that someone else has set stays.
    pub fn claim(&self, object: &mut impl Resource) {
        if object.label(label::MANAGED_BY).is_none() {
            object.set_label(label::MANAGED_BY, label::GRIDTLS);
        }
        object.set_annotation(annotation::OWNER, Some(&self.id));
    }

    /// Claims an object that the owner asks for. It is deleted after its owner, unless `retain`.
    pub fn adopt(&self, object: &mut impl Resource, retain: bool) {
        self.set_lifetime(object, retain);
        object.remove_label(label::ORPHAN_IN_USE);
        object.set_annotation(annotation::USED_BY, None);
        object.set_annotation(annotation::UNUSED_SINCE, None);
    }

    /// The same, but it leaves the record of who uses an orphan.
    pub fn set_lifetime(&self, object: &mut impl Resource, retain: bool) {
        self.claim(object);
        let name = full_name(object.meta());
        object.set_annotation(annotation::WRITTEN_AS, Some(&name));
        object.set_annotation(annotation::RETAIN, retain.then_some("true"));
        let Some(us) = &self.reference else { return };
        // The garbage collector would delete the Secrets of a TelemetryTLS while pods use them.
        let is_telemetry = us.kind == TelemetryTLS::kind(&());
        if is_telemetry {
            // An object that comes back has a new UID, so it writes its restored Secrets once. Their field
            // managers then show that they have been taken up.
            object.set_label(label::OWNER_UID, &us.uid);
            migrations::remove_uid_annotation(object);
        }
        let is_wanted = !retain && !is_telemetry;
        let meta = object.meta_mut();
        let mut references = meta.owner_references.take().unwrap_or_default();
        references.retain(|it| it.kind != us.kind || it.name != us.name || (is_wanted && it == us));
        if is_wanted && !references.contains(us) {
            references.push(us.clone());
        }
        meta.owner_references = (!references.is_empty()).then_some(references);
    }
}

/// Whether the Secret was made for an issuer to fill: no key has a value, and nobody claims it.
pub fn is_stub(secret: &Secret) -> bool {
    let is_empty = secret
        .data
        .iter()
        .flatten()
        .all(|(_, value)| value.0.trim_ascii().is_empty());
    let is_plain = matches!(
        secret.type_.as_deref(),
        None | Some("Opaque" | TLS_SECRET_TYPE)
    );
    is_empty && is_plain && !is_claimed(secret)
}

/// Whether two objects have the same labels and annotations, but for [`LIFETIME_KEYS`].
pub fn has_same_metadata(existing: &impl Resource, desired: &impl Resource) -> bool {
    fn compared(object: &impl Resource) -> impl Iterator<Item = (&String, &String)> {
        let all = object.labels().iter().chain(object.annotations());
        all.filter(|(key, _)| !LIFETIME_KEYS.contains(&key.as_str()))
    }
    compared(existing).eq(compared(desired))
}

fn is_network(id: &str) -> bool {
    id.starts_with("GridNetwork//")
}

/// Whether cert-manager writes it, other than for us. We remove its annotations from what we take over.
pub fn is_cert_managers(meta: &ObjectMeta) -> bool {
    let mut annotations = meta.annotations.iter();
    annotations.any(|it| it.contains_key(annotation::CERT_MANAGER_CERTIFICATE))
        && !meta.name.iter().any(|it| it.ends_with(ISSUED_SUFFIX))
}

fn is_claimed(object: &impl Resource) -> bool {
    controller_of(object.meta()).is_some()
        || object.annotation(annotation::OWNER).is_some()
        || object
            .annotation(annotation::CERT_MANAGER_CERTIFICATE)
            .is_some()
}

fn full_name(meta: &ObjectMeta) -> String {
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    format!("{namespace}/{}", meta.name.as_deref().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use shared_api::grid::GridNetwork;
    use shared_api::new_secret;

    use super::*;

    #[test]
    fn labels_decide_nothing_and_a_policys_label_stays() {
        let owner = Owner::named::<TelemetryTLS>("n", "o");
        let mut secret = new_secret("n", "s", "Opaque");
        secret.set_label(label::MANAGED_BY, label::GRIDTLS);
        assert_eq!(owner.ownership(&secret), Ownership::Unclaimed);
        owner.adopt(&mut secret, false);
        secret.set_label(label::MANAGED_BY, "platform");
        let admitted = secret.clone();
        owner.adopt(&mut secret, false);
        assert_eq!(
            (owner.ownership(&secret), &secret),
            (Ownership::Ours, &admitted)
        );
        assert_eq!(
            Owner::named::<TelemetryTLS>("n", "p").ownership(&secret),
            Ownership::Foreign
        );
    }

    #[test]
    fn only_a_grid_network_takes_over_from_one_of_another_name() {
        let mut secret = Secret::default();
        Owner::named::<GridNetwork>("", "old").claim(&mut secret);
        assert!(Owner::named::<GridNetwork>("", "new").owns(&secret));
        assert!(!Owner::named::<TelemetryTLS>("n", "o").owns(&secret));
    }
}
