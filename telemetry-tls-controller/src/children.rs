//! The Secrets, ConfigMaps and Certificates that are made for our objects.

use std::fmt;
use std::sync::Arc;

use issuer::cert_manager::Certificate;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::reflector::ObjectRef;
use operator::Kind;
use pki::Bundle;
use shared_api::names::{self, annotation};
use shared_api::telemetry::{ISSUED_SUFFIX, Leaf, TelemetryTLS, ca_secret_name};
use shared_api::{MetadataExt, controller_of};
use tls_secrets::{Owner, TlsSecret, cas_in, is_cert_managers, targets};

/// Certificates sort first, so that no Secret is deleted and then issued again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum ChildKind {
    Certificate,
    ConfigMap,
    Secret,
}

/// Something that is made for one of our objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Child {
    pub kind: ChildKind,
    pub namespace: String,
    pub name: String,
}

impl Child {
    pub fn new(kind: ChildKind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Secret `<object>-ca`.
    pub fn ca_of(object: &ObjectRef<TelemetryTLS>) -> Self {
        let namespace = object.namespace.as_deref().unwrap_or_default();
        Self::new(ChildKind::Secret, namespace, &ca_secret_name(&object.name))
    }

    /// The Secret of an entry.
    pub fn of_leaf(leaf: &Leaf) -> Self {
        Self::new(ChildKind::Secret, &leaf.namespace, &leaf.secret_name)
    }

    pub fn of(kind: ChildKind, meta: &ObjectMeta) -> Self {
        Self::new(
            kind,
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }
}

impl fmt::Display for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Whether a child is still that TelemetryTLS's to keep or delete. It is not if it is a copy that someone made, or
/// if another program has taken it over.
pub fn is_child_of(owner: &Owner, meta: &ObjectMeta) -> bool {
    let name = meta.name.as_deref().unwrap_or_default();
    let is_controlled = controller_of(meta).is_some() && !name.ends_with(ISSUED_SUFFIX);
    let is_taken_over = is_controlled || is_cert_managers(meta);
    (owner.wrote(meta) || owner.is_issued_for(meta)) && !is_taken_over
}

/// Whether the clean-up has recorded who uses it, or that nothing does.
pub fn is_marked_as_orphan(child: &impl Resource) -> bool {
    child.annotation(annotation::USED_BY).is_some()
        || child.annotation(annotation::UNUSED_SINCE).is_some()
}

/// A child as the API server has it.
pub enum Stored {
    Certificate(Arc<Certificate>),
    ConfigMap(Arc<ConfigMap>),
    Secret(Arc<Secret>),
}

impl Stored {
    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Certificate(it) => &it.metadata,
            Self::ConfigMap(it) => &it.metadata,
            Self::Secret(it) => &it.metadata,
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata().annotations.as_ref()?.get(key)?)
    }

    /// The CAs in its `ca.crt` or under a target's keys, or those of the rotation that it stores.
    pub fn cas(&self) -> Bundle {
        match self {
            Self::Certificate(_) => Bundle::default(),
            Self::ConfigMap(it) => cas_in(it).union(&targets::cas(&**it)),
            Self::Secret(it) => it.authorities().map_or_else(
                |_| it.bundle().union(&targets::cas(&**it)),
                |it| it.bundle(),
            ),
        }
    }
}

/// The object with that owner ID, if it is of this kind. Anyone may have written the ID, and it goes into a URL.
pub fn reference<K: Kind>(id: &str) -> Option<ObjectRef<K>> {
    let (namespace, name) = Owner::parse::<K>(id)?;
    let is_valid = names::is_dns_label(namespace) && names::is_object_name(name);
    is_valid.then(|| ObjectRef::new(name).within(namespace))
}
