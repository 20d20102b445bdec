//! The few fields of a pod or workload that a rollout needs.

mod pod_spec;
mod usage;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::DynamicObject;
use serde::Deserialize;
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::workloads::Policy;

use self::pod_spec::PodSpec;
pub use self::usage::{Usage, usage};
use crate::model::{Name, Network, Owner, Pod, Strategy, Workload};

/// Why a container waits, where waiting longer won't help.
const FAILING: [&str; 4] = [
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "CreateContainerConfigError",
    "RunContainerError",
];

/// Reads a pod. `None` if it has ended, or can't be read.
pub fn pod(object: &DynamicObject) -> Option<Pod> {
    let meta = &object.metadata;
    let namespace = meta.namespace.as_deref()?;
    let name = meta.name.as_deref()?;
    let PodFields { spec, status } = PodFields::deserialize(&object.data).ok()?;
    if has_ended(&status.phase) {
        return None;
    }
    let uid = meta.uid.clone()?;
    let owner = match controller(object) {
        Some(owner) => Owner {
            api_version: owner.api_version.clone(),
            uid: owner.uid.clone(),
        },
        None => Owner {
            api_version: "v1".into(),
            uid: uid.clone(),
        },
    };
    let states = || {
        status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses)
            .map(|it| &it.state)
    };
    let started = states()
        .filter_map(|state| state.running.as_ref()?.started_at)
        .min();
    let mut waits = states().filter_map(|state| Some(&state.waiting.as_ref()?.reason));
    let mut addresses: Vec<_> = std::iter::once(&status.pod_ip)
        .chain(status.pod_ips.iter().map(|it| &it.ip))
        .filter_map(|address| address.parse().ok())
        .collect();
    addresses.dedup();
    Some(Pod {
        network: Network {
            labels: meta.labels.clone().into_iter().flatten().collect(),
            addresses,
            ports: spec.named_ports(),
        },
        name: name.into(),
        uid,
        workload: workload_of(object, namespace, name),
        owner,
        uses: spec.uses(namespace),
        created: meta.creation_timestamp.as_ref()?.0,
        started,
        hash: object.annotation(annotation::TLS_HASH).map(Into::into),
        parts: object
            .annotation(annotation::TLS_PARTS)
            .unwrap_or_default()
            .into(),
        policy: policy(object),
        is_ready: status
            .conditions
            .iter()
            .any(|it| it.type_ == "Ready" && it.status == "True"),
        failure: waits
            .find(|reason| FAILING.contains(&reason.as_str()))
            .cloned(),
        is_pending: status.phase == "Pending" && started.is_none(),
        is_terminating: meta.deletion_timestamp.is_some(),
        runs_to_completion: matches!(spec.restart_policy.as_str(), "Never" | "OnFailure"),
        node: spec.node_name,
    })
}

/// Reads a Deployment, a StatefulSet or a DaemonSet.
pub fn workload(kind: &str, object: &DynamicObject) -> Option<Workload> {
    let meta = &object.metadata;
    let namespace = meta.namespace.as_deref()?;
    let WorkloadFields { mut spec, status } = WorkloadFields::deserialize(&object.data).ok()?;
    let wanted = spec
        .replicas
        .or(status.desired_number_scheduled)
        .filter(|_| meta.deletion_timestamp.is_none());
    let UpdateStrategy {
        type_,
        rolling_update,
    } = &spec.update_strategy;
    let has_surge = match &rolling_update.max_surge {
        None | Some(IntOrString::Int(0)) => false,
        Some(IntOrString::Int(_)) => true,
        Some(IntOrString::String(share)) => share != "0%",
    };
    Some(Workload {
        name: Name::new(kind, namespace, meta.name.as_deref()?),
        uid: meta.uid.clone()?,
        resource_version: meta.resource_version.clone()?,
        uses: spec.template.spec.uses(namespace),
        template_hash: spec
            .template
            .metadata
            .annotations
            .remove(annotation::TLS_HASH),
        policy: policy(object),
        wanted: wanted.unwrap_or(0),
        ready: status.ready_replicas.or(status.number_ready).unwrap_or(0),
        is_controlled: controller(object).is_some(),
        is_paused: spec.paused,
        strategy: match rolling_update.partition {
            _ if type_ == "OnDelete" => Strategy::OnDelete,
            0 => Strategy::All,
            first => Strategy::Partition(first),
        },
        is_ordered: spec.pod_management_policy == "OrderedReady",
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

fn has_ended(pod_phase: &str) -> bool {
    matches!(pod_phase, "Succeeded" | "Failed")
}

/// The workload that a pod belongs to, or the pod itself.
fn workload_of(pod: &DynamicObject, namespace: &str, name: &str) -> Name {
    // A static pod is the node's, and can't be evicted.
    let Some(owner) = controller(pod).filter(|owner| owner.kind != "Node") else {
        return Name::new("Pod", namespace, name);
    };
    if owner.kind == "ReplicaSet"
        && let Some(hash) = pod.label("pod-template-hash")
        && let Some(deployment) = owner.name.strip_suffix(&format!("-{hash}"))
    {
        return Name::new("Deployment", namespace, deployment);
    }
    Name::new(&owner.kind, namespace, &owner.name)
}

fn policy(object: &DynamicObject) -> Option<Policy> {
    object.annotation(annotation::ROLLOUT)?.trim().parse().ok()
}

fn controller(object: &DynamicObject) -> Option<&OwnerReference> {
    object
        .metadata
        .owner_references
        .iter()
        .flatten()
        .find(|owner| owner.controller == Some(true))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodFields {
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<Running>,
    waiting: Option<Waiting>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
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
}
