//! What Secrets and ConfigMaps have in common.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use shared_api::SecretData;

/// A Secret or a ConfigMap.
pub trait Mountable: Resource<DynamicType = ()> + Clone + Default + PartialEq {
    fn data(&self) -> BTreeMap<&str, &[u8]>;

    fn put_text(&mut self, key: &str, text: &str);

    fn is_immutable(&self) -> bool;

    /// Goes into the digest of each other key, so that status doesn't let anyone test a guess at a password.
    fn salt(&self) -> &str;
}

impl Mountable for Secret {
    fn put_text(&mut self, key: &str, text: &str) {
        self.put(key, text);
    }

    fn data(&self) -> BTreeMap<&str, &[u8]> {
        self.data
            .iter()
            .flatten()
            .map(|(name, value)| (name.as_str(), value.0.as_slice()))
            .collect()
    }

    fn is_immutable(&self) -> bool {
        self.immutable == Some(true)
    }

    fn salt(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }
}

impl Mountable for ConfigMap {
    fn put_text(&mut self, key: &str, text: &str) {
        if let Some(binary) = &mut self.binary_data {
            binary.remove(key);
        }
        self.data
            .get_or_insert_default()
            .insert(key.into(), text.into());
    }

    fn data(&self) -> BTreeMap<&str, &[u8]> {
        let text = self
            .data
            .iter()
            .flatten()
            .map(|(name, value)| (name.as_str(), value.as_bytes()));
        let binary = self
            .binary_data
            .iter()
            .flatten()
            .map(|(name, value)| (name.as_str(), value.0.as_slice()));
        text.chain(binary).collect()
    }

    fn is_immutable(&self) -> bool {
        self.immutable == Some(true)
    }

    fn salt(&self) -> &str {
        ""
    }
}
