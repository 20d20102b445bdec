//! Reads a Deployment, a StatefulSet or a DaemonSet.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::DynamicObject;
use serde::Deserialize;
use shared_api::names::annotation;

use super::metadata::{annotated, controller};
use super::pod_spec::PodSpec;
use super::status::{Condition, quoted};
use crate::model::{Members, Name, Strategy, Workload};

/// `None` if it lacks what the API server gives every object.
pub fn workload(kind: &str, object: &DynamicObject) -> Option<Workload> {
    let meta = &object.metadata;
    let namespace = meta.namespace.as_deref()?;
    let fields = WorkloadFields::deserialize(&object.data);
    let is_unreadable = fields.is_err();
    let WorkloadFields { mut spec, status } = fields.unwrap_or_default();
    let wanted = spec
        .replicas
        .or(status.desired_number_scheduled)
        .filter(|_| meta.deletion_timestamp.is_none())
        .unwrap_or(0);
    let UpdateStrategy {
        type_,
        rolling_update,
    } = &spec.update_strategy;
    let has_surge = match &rolling_update.max_surge {
        None | Some(IntOrString::Int(0)) => false,
        Some(IntOrString::Int(_)) => true,
        Some(IntOrString::String(share)) => share != "0%",
    };
    let is_at_rest = status.observed_generation == meta.generation
        && status.updated_replicas >= wanted.saturating_sub(rolling_update.partition)
        && status.available_replicas >= wanted;
    let failure = Condition::find(&status.conditions, "ReplicaFailure", "True")
        .or(Condition::find(&status.conditions, "Progressing", "False"));
    let annotations = &mut spec.template.metadata.annotations;
    Some(Workload {
        name: Name::new(kind, namespace, meta.name.as_deref()?),
        uid: meta.uid.clone()?,
        resource_version: meta.resource_version.clone()?,
        template_hash: annotations.remove(annotation::TLS_HASH),
        uses: spec.template.spec.uses(namespace),
        annotated: annotated(object),
        is_unreadable,
        wanted,
        ready: status.ready_replicas.or(status.number_ready).unwrap_or(0),
        report: failure.map(|it| quoted(&it.reason, &it.message)),
        controller: controller(meta).map(|it| it.name),
        is_paused: spec.paused,
        strategy: match rolling_update.partition {
            _ if type_ == "OnDelete" => Strategy::OnDelete,
            0 => Strategy::All,
            first => Strategy::Partition(first),
        },
        members: match spec.pod_management_policy.as_str() {
            "OrderedReady" => Some(Members::Ordered),
            "Parallel" => Some(Members::Parallel { is_at_rest }),
            _ => None,
        },
        // Even with no `maxSurge`, a ReplicaSet replaces a pod while that is still terminating.
        surges: if kind == "Deployment" {
            type_ != "Recreate"
        } else {
            has_surge
        },
        progress_deadline: spec
            .progress_deadline_seconds
            .map(SignedDuration::from_secs),
    })
}

/// A Deployment, a StatefulSet or a DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadFields {
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<i32>,
    template: Template,
    paused: bool,
    #[serde(alias = "strategy")]
    update_strategy: UpdateStrategy,
    pod_management_policy: String,
    progress_deadline_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: TemplateMetadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMetadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    #[serde(rename = "type")]
    type_: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    partition: i32,
    max_surge: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    desired_number_scheduled: Option<i32>,
    ready_replicas: Option<i32>,
    number_ready: Option<i32>,
    available_replicas: i32,
    updated_replicas: i32,
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
}
