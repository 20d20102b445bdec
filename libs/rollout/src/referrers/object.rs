//! An object of any kind, less the schemas of a CRD. As JSON values, those would take ten times the size of their text.

use std::borrow::Cow;

use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: ObjectMeta,
    pub(super) webhooks: Value,
    spec: Spec,
    pub(super) status: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Spec {
    #[serde(default)]
    versions: Vec<Version>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Clone, Debug, Deserialize)]
struct Version {
    name: String,
    served: bool,
}

impl Object {
    pub(super) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(super) fn spec(&self) -> &Value {
        &self.spec.rest
    }

    /// For a CRD: whether the API server has its objects in that version.
    pub fn serves(&self, version: &str) -> bool {
        let is_established = |it: &Value| {
            it.get("type").is_some_and(|it| it == "Established")
                && it.get("status").is_some_and(|it| it == "True")
        };
        let conditions = self.status.get("conditions").and_then(Value::as_array);
        conditions.into_iter().flatten().any(is_established)
            && self
                .spec
                .versions
                .iter()
                .any(|it| it.served && it.name == version)
    }
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.kind).into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.group).into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.version).into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.plural).into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
