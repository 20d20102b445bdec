//! A Kubernetes object, as JSON.

use std::ops::Deref;

use base64::{Engine, engine::general_purpose::STANDARD};
use pki::{Bundle, Certificate, KeyPair};

use crate::{Result, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(pub Value);

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    /// `Kind namespace/name`.
    pub fn id(&self) -> String {
        match self.text("/metadata/namespace") {
            "" => format!("{} {}", self.text("/kind"), self.name()),
            namespace => format!("{} {namespace}/{}", self.text("/kind"), self.name()),
        }
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn version(&self) -> &str {
        self.text("/metadata/resourceVersion")
    }

    /// The string at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// The items of the list at a JSON pointer.
    pub fn items(&self, pointer: &str) -> Vec<Object> {
        self.pointer(pointer)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .cloned()
            .map(Object)
            .collect()
    }

    pub fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key]
            .as_str()
            .unwrap_or_default()
    }

    /// A condition. One that is missing reads as empty.
    pub fn condition(&self, type_: &str) -> Object {
        self.items("/status/conditions")
            .into_iter()
            .find(|condition| condition["type"] == type_)
            .unwrap_or_default()
    }

    pub fn is(&self, type_: &str) -> bool {
        self.condition(type_)["status"] == "True"
    }

    /// One key of a Secret or ConfigMap.
    pub fn data(&self, key: &str) -> String {
        let value = self["data"][key].as_str().unwrap_or_default();
        match self.text("/kind") {
            "Secret" => String::from_utf8_lossy(&STANDARD.decode(value).unwrap_or_default()).into(),
            _ => value.into(),
        }
    }

    /// One key of a Secret, or of a ConfigMap's `binaryData`.
    pub fn bytes(&self, key: &str) -> Vec<u8> {
        let value = self["binaryData"][key]
            .as_str()
            .or(self["data"][key].as_str());
        STANDARD
            .decode(value.unwrap_or_default())
            .unwrap_or_default()
    }

    pub fn pair(&self) -> Result<KeyPair> {
        Ok(KeyPair::from_pem(
            self.data("tls.crt"),
            self.data("tls.key"),
        )?)
    }

    pub fn leaf(&self) -> Result<Certificate> {
        Ok(Certificate::from_pem(self.data("tls.crt"))?)
    }

    pub fn bundle(&self) -> Result<Bundle> {
        Ok(Bundle::from_pem(self.data("ca.crt"))?)
    }

    /// As a backup tool would bring it back: no status, owner references or identity of its own.
    pub fn restored(&self) -> Value {
        let mut copy = self.0.clone();
        copy.as_object_mut().map(|fields| fields.remove("status"));
        copy["metadata"]
            .as_object_mut()
            .into_iter()
            .for_each(|meta| {
                meta.retain(|key, _| {
                    ["name", "namespace", "labels", "annotations"].contains(&&**key)
                })
            });
        copy
    }
}
