//! One write to the cluster. To make it again changes nothing.

use std::collections::BTreeMap;
use std::mem::discriminant;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::{ApiResource, DeleteParams, GroupVersionKind, PartialObjectMeta};
use rollout::referrers::KINDS;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared_api::Name;
use shared_api::names::label;
use shared_api::telemetry::TelemetryTLS;

use crate::cluster::{self, Cluster};

/// Annotations or labels. `None` removes one.
pub type Marks = BTreeMap<String, Option<String>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub object: Name,
    pub action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create(Value),
    Annotate(Marks),
    Label(Marks),
    /// A JSON merge patch.
    Patch(Value),
    /// To the list at a JSON pointer, unless that has it.
    AddItem(String, Value),
    RemoveItem(String, Value),
    Delete,
    /// Deletes it, and leaves what it owns.
    Orphan,
    /// Removes every label and annotation of gridtls, and sets these annotations.
    Release(Marks),
}

pub fn resource(kind: &str) -> Result<ApiResource> {
    let of = |group, version| {
        Some(ApiResource::from_gvk(&GroupVersionKind::gvk(
            group, version, kind,
        )))
    };
    let resource = match kind {
        "TelemetryTLS" => Some(cluster::kind::<TelemetryTLS>()),
        "Secret" => Some(cluster::kind::<Secret>()),
        "ConfigMap" => Some(cluster::kind::<ConfigMap>()),
        "Namespace" => Some(cluster::kind::<Namespace>()),
        "Certificate" | "CertificateRequest" | "Issuer" | "ClusterIssuer" => {
            of("cert-manager.io", "v1")
        }
        "Bundle" => of("trust.cert-manager.io", "v1alpha1"),
        _ => KINDS
            .iter()
            .find(|it| it.kind == kind)
            .and_then(|it| it.resources().next()),
    };
    resource.with_context(|| format!("adopt doesn't know the kind {kind}"))
}

/// `None` if there is no such object.
pub async fn find<T: serde::de::DeserializeOwned>(
    cluster: &Cluster,
    object: &Name,
) -> Result<Option<T>> {
    let cluster = cluster.within(&object.namespace);
    cluster.find(&resource(&object.kind)?, &object.name).await
}

impl Change {
    pub fn new(object: &Name, action: Action) -> Self {
        Self {
            object: object.clone(),
            action,
        }
    }

    /// Whether it is a later version of the same change.
    pub fn replaces(&self, other: &Self) -> bool {
        match (&self.action, &other.action) {
            _ if self.object != other.object => false,
            (Action::RemoveItem(_, item), Action::RemoveItem(_, other)) => item == other,
            (action, other) => discriminant(action) == discriminant(other),
        }
    }

    pub fn is_deletion(&self) -> bool {
        matches!(self.action, Action::Delete | Action::Orphan)
    }

    pub async fn make(&self, cluster: &Cluster) -> Result<()> {
        let cluster = cluster.within(&self.object.namespace);
        let kind = resource(&self.object.kind)?;
        let name = &self.object.name;
        let patch = |patch| cluster.patch(&kind, name, patch);
        let result = match &self.action {
            Action::Create(object) => cluster.create(&kind, object).await,
            Action::Annotate(marks) => patch(json!({"metadata": {"annotations": marks}})).await,
            Action::Label(marks) => patch(json!({"metadata": {"labels": marks}})).await,
            Action::Patch(fields) => patch(fields.clone()).await,
            Action::AddItem(list, item) | Action::RemoveItem(list, item) => {
                match cluster.find(&kind, name).await? {
                    Some(object) => {
                        patch(with_item(
                            &object,
                            list,
                            item,
                            matches!(self.action, Action::AddItem(..)),
                        ))
                        .await
                    }
                    None => Ok(()),
                }
            }
            Action::Delete => {
                cluster
                    .delete_with(&kind, name, DeleteParams::background())
                    .await
            }
            Action::Orphan => {
                cluster
                    .delete_with(&kind, name, DeleteParams::orphan())
                    .await
            }
            Action::Release(annotations) => match cluster.find(&kind, name).await? {
                Some(object) => patch(release(&object, annotations)).await,
                None => Ok(()),
            },
        };
        let done_already = match self.action {
            Action::Create(_) => 409,
            _ => 404,
        };
        match result {
            Err(error) if cluster::code(&error) == Some(done_already) => Ok(()),
            result => result.with_context(|| format!("can't {self}")),
        }
    }

    /// The same with kubectl. `None` for a new object, which is applied from the printed YAML.
    pub fn command(&self) -> Option<String> {
        let Name {
            namespace,
            kind,
            name,
        } = &self.object;
        let resource = resource(kind).ok()?;
        let kind = format!("{}.{}", resource.plural, resource.group);
        let mut object = format!("{}/{name}", kind.trim_end_matches('.'));
        if !namespace.is_empty() {
            object += &format!(" -n {namespace}");
        }
        let words = |marks: &Marks| {
            let words = marks.iter().map(|(key, value)| match value {
                Some(value) => format!("{key}={value}"),
                None => format!("{key}-"),
            });
            Vec::from_iter(words).join(" ")
        };
        let patch = |type_: &str, patch: &Value| {
            let patch = patch.to_string().replace('\'', r"\u0027");
            format!("kubectl patch {object} --type={type_} -p '{patch}'")
        };
        match &self.action {
            Action::Create(_) | Action::Release(_) | Action::RemoveItem(..) => None,
            Action::Annotate(marks) => Some(format!(
                "kubectl annotate --overwrite {object} {}",
                words(marks)
            )),
            Action::Label(marks) => Some(format!(
                "kubectl label --overwrite {object} {}",
                words(marks)
            )),
            Action::Patch(fields) => Some(patch("merge", fields)),
            Action::AddItem(list, item) => Some(patch(
                "json",
                &json!([{"op": "add", "path": format!("{list}/-"), "value": item}]),
            )),
            Action::Delete => Some(format!("kubectl delete {object}")),
            Action::Orphan => Some(format!("kubectl delete {object} --cascade=orphan")),
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match self.action {
            Action::Create(_) => "create",
            Action::Annotate(_) => "annotate",
            Action::Label(_) => "label",
            Action::Patch(_) | Action::AddItem(..) | Action::RemoveItem(..) => "edit",
            Action::Delete | Action::Orphan => "delete",
            Action::Release(_) => "hand back",
        };
        write!(f, "{verb} {}", self.object)
    }
}

fn release(object: &PartialObjectMeta, restored: &Marks) -> Value {
    let ours = |all: &BTreeMap<String, String>| {
        let is_ours = |(key, value): &(&String, &String)| {
            key.starts_with("gridtls.dev/")
                || (*key == label::MANAGED_BY && *value == label::GRIDTLS)
        };
        Marks::from_iter(
            all.iter()
                .filter(is_ours)
                .map(|(key, _)| (key.clone(), None)),
        )
    };
    let metadata = &object.metadata;
    let mut annotations = ours(&metadata.annotations.clone().unwrap_or_default());
    // Once it has been handed back, cert-manager's own values are the newer ones.
    if !annotations.is_empty() {
        annotations.extend(restored.clone());
    }
    json!({"metadata": {"annotations": annotations, "labels": ours(&metadata.labels.clone().unwrap_or_default())}})
}

/// The merge patch after which the object's list has the item, or lacks it.
fn with_item(object: &Value, list: &str, item: &Value, is_wanted: bool) -> Value {
    let items = object
        .pointer(list)
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    let items = Value::from_iter(
        items
            .filter(|it| *it != item)
            .chain(is_wanted.then_some(item))
            .cloned(),
    );
    let fields = list.rsplit('/').filter(|it| !it.is_empty());
    fields.fold(items, |inner, field| json!({field: inner}))
}
