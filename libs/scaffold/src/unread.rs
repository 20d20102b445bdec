//! An object as it arrives, with nothing parsed but its metadata.
//!
//! So one that doesn't fit its Rust type can't stop a watch, and no time goes to what nobody reads: `managedFields`
//! alone is often half of an object.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Key;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object of any kind, without `managedFields` and kubectl's last-applied annotation.
#[derive(Clone)]
pub struct Unread {
    metadata: ObjectMeta,
    rest: BTreeMap<String, Box<RawValue>>,
}

impl Unread {
    /// The object as a `K`.
    pub(crate) fn read<K: Resource + DeserializeOwned>(mut self) -> serde_json::Result<K> {
        self.rest
            .insert("metadata".into(), RawValue::from_string("{}".into())?);
        let mut object = K::deserialize(MapDeserializer::new(
            self.rest.iter().map(|(name, json)| (&**name, &**json)),
        ))?;
        *object.meta_mut() = self.metadata;
        Ok(object)
    }
}

impl From<ObjectMeta> for Unread {
    fn from(mut metadata: ObjectMeta) -> Self {
        slim(&mut metadata);
        Self {
            metadata,
            rest: BTreeMap::new(),
        }
    }
}

impl<'de> Deserialize<'de> for Unread {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rest = BTreeMap::<String, Box<RawValue>>::deserialize(deserializer)?;
        let metadata = rest
            .remove("metadata")
            .ok_or_else(|| D::Error::missing_field("metadata"))?;
        let fields: BTreeMap<&str, &RawValue> =
            serde_json::from_str(metadata.get()).map_err(D::Error::custom)?;
        let fields = MapDeserializer::new(
            fields
                .into_iter()
                .filter(|(name, _)| *name != "managedFields"),
        );
        Ok(Self {
            rest,
            ..ObjectMeta::deserialize(fields)
                .map_err(D::Error::custom)?
                .into()
        })
    }
}

/// It may be a Secret.
impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Unread({})", Key::of(&self.metadata))
    }
}

impl Resource for Unread {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub(crate) fn slim(meta: &mut ObjectMeta) {
    meta.managed_fields = None;
    meta.annotations
        .iter_mut()
        .for_each(|annotations| drop(annotations.remove(LAST_APPLIED)));
    // An emptied map would keep its node.
    meta.annotations
        .take_if(|annotations| annotations.is_empty());
}
