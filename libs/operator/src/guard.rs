//! An object that may not fit its Rust type, so that it can't fail a whole list or watch.

use std::borrow::Cow;
use std::fmt;

use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::error_boundary::InvalidObject;
use serde::de::{DeserializeOwned, DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// kube's `DeserializeGuard`, but it copies no object, and skips `managedFields`. It also lets a
/// `PartialObjectMeta` ask for metadata alone.
#[derive(Clone, Debug)]
pub struct Guard<K>(pub Result<K, InvalidObject>);

impl<'de, K: DeserializeOwned> Deserialize<'de> for Guard<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Fields::OfObject.deserialize(deserializer)?;
        let error = match K::deserialize(&json) {
            Ok(object) => return Ok(Self(Ok(object))),
            Err(error) => error.to_string(),
        };
        let metadata = json.get("metadata").unwrap_or_default();
        let metadata = ObjectMeta::deserialize(metadata).map_err(D::Error::custom)?;
        Ok(Self(Err(InvalidObject { error, metadata })))
    }
}

/// Reads an object without its `managedFields`, which are half of a typical one.
#[derive(Clone, Copy)]
enum Fields {
    OfObject,
    OfMetadata,
}

impl<'de> DeserializeSeed<'de> for Fields {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = entries.next_key::<String>()? {
            let value = match (self, name.as_str()) {
                (Self::OfObject, "metadata") => entries.next_value_seed(Self::OfMetadata)?,
                (Self::OfMetadata, "managedFields") => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                _ => entries.next_value()?,
            };
            fields.insert(name, value);
        }
        Ok(fields.into())
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Guard<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        match &self.0 {
            Ok(object) => object.meta(),
            Err(invalid) => &invalid.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match &mut self.0 {
            Ok(object) => object.meta_mut(),
            Err(invalid) => &mut invalid.metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::ResourceExt;
    use kube::api::{ObjectList, PartialObjectMeta};

    use super::*;

    #[test]
    fn an_object_that_does_not_fit_keeps_its_name_and_fails_no_other() {
        let list = r#"{"metadata": {}, "items": [
            {"metadata": {"name": "bad"}, "data": 7},
            {"metadata": {"name": "good"}, "data": {"a": "b"}}
        ]}"#;
        let list: ObjectList<Guard<ConfigMap>> = serde_json::from_str(list).unwrap();
        let read = Vec::from_iter(list.iter().map(|it| (it.name_any(), it.0.is_ok())));
        assert_eq!(read, [("bad".into(), false), ("good".into(), true)]);
    }

    #[test]
    fn it_asks_for_no_more_than_its_type_holds() {
        assert!(Guard::<PartialObjectMeta<ConfigMap>>::metadata_api());
        assert!(!Guard::<ConfigMap>::metadata_api());
    }
}
