//! Reading and editing the few parts of an object that every controller touches.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::ObjectMeta;

use crate::names::{self, annotation};

/// Labels and annotations, by key.
pub trait MetadataExt: Resource {
    /// The label's value.
    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    /// The annotation's value.
    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta()
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    /// Sets one label.
    fn set_label(&mut self, key: &str, value: &str) {
        self.meta_mut()
            .labels
            .get_or_insert_default()
            .insert(key.into(), value.into());
    }

    /// Removes one label.
    fn remove_label(&mut self, key: &str) {
        if let Some(labels) = &mut self.meta_mut().labels {
            labels.remove(key);
        }
    }

    /// Sets one annotation, or removes it.
    fn set_annotation(&mut self, key: &str, value: Option<&str>) {
        let annotations = &mut self.meta_mut().annotations;
        match value {
            Some(value) => annotations
                .get_or_insert_default()
                .insert(key.into(), value.into()),
            None => annotations
                .as_mut()
                .and_then(|annotations| annotations.remove(key)),
        };
    }
}

impl<K: Resource> MetadataExt for K {}

/// The reference to the object that controls this one.
pub fn controller_of(meta: &ObjectMeta) -> Option<&OwnerReference> {
    let mut references = meta.owner_references.iter().flatten();
    references.find(|it| it.controller == Some(true))
}

/// An empty Secret that is yet to be created.
pub fn new_secret(namespace: &str, name: &str, type_: &str) -> Secret {
    let metadata = ObjectMeta {
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        ..ObjectMeta::default()
    };
    Secret {
        metadata,
        type_: Some(type_.into()),
        ..Secret::default()
    }
}

/// A Secret's data, by key.
pub trait SecretData {
    /// The value under that key. A key that is missing reads as empty.
    fn bytes(&self, key: &str) -> &[u8];

    /// Sets one key, and leaves the others.
    fn put(&mut self, key: &str, value: impl AsRef<[u8]>);

    /// Sets `tls.crt` or `ca.crt`. If that replaces other material, it records when, so that consumers are rolled.
    fn put_material(&mut self, key: &str, value: &str, now: Timestamp);

    /// Records that `tls.crt` or `ca.crt` is replaced now.
    fn record_change(&mut self, key: &str, now: Timestamp);

    /// Removes one key.
    fn remove(&mut self, key: &str);
}

impl SecretData for Secret {
    fn bytes(&self, key: &str) -> &[u8] {
        self.data
            .as_ref()
            .and_then(|data| data.get(key))
            .map_or(&[], |value| value.0.as_slice())
    }

    fn put(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.data
            .get_or_insert_default()
            .insert(key.into(), ByteString(value.as_ref().to_vec()));
    }

    fn put_material(&mut self, key: &str, value: &str, now: Timestamp) {
        if !self.bytes(key).is_empty() && self.bytes(key) != value.as_bytes() {
            self.record_change(key, now);
        }
        self.put(key, value);
    }

    fn record_change(&mut self, key: &str, now: Timestamp) {
        let bundle_changed_at = self
            .annotation(annotation::BUNDLE_CHANGED_AT)
            .or(self.annotation(annotation::MATERIAL_CHANGED_AT))
            .map_or_else(|| Timestamp::UNIX_EPOCH.to_string(), Into::into);
        let is_leaf = key != names::key::CA_CRT;
        self.set_annotation(
            annotation::BUNDLE_CHANGED_AT,
            is_leaf.then_some(&bundle_changed_at),
        );
        self.set_annotation(annotation::MATERIAL_CHANGED_AT, Some(&now.to_string()));
    }

    fn remove(&mut self, key: &str) {
        if let Some(data) = &mut self.data {
            data.remove(key);
        }
    }
}

/// Implements `kube::Resource` for a struct with a `metadata` field, which has the name of another
/// project's namespaced kind.
#[macro_export]
macro_rules! foreign_resource {
    ($kind:ident, $group:literal, $version:literal, $plural:literal) => {
        impl kube::Resource for $kind {
            type DynamicType = ();
            type Scope = kube::core::NamespaceResourceScope;

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                $version.into()
            }

            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::api::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::api::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
