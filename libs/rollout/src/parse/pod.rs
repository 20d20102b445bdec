//! Reads a pod.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;
use shared_api::MetadataExt;
use shared_api::names::{self, annotation};

use super::metadata::{annotated, controller, workload_of};
use super::pod_spec::PodSpec;
use super::status::{Condition, has_ended, quoted};
use crate::model::{Name, Network, Owner, Pod, Use};

const CRASH_LOOP: &str = "CrashLoopBackOff";
/// Why a container waits, where waiting longer won't help.
const FAILING: [&str; 5] = [
    CRASH_LOOP,
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "RunContainerError",
];

/// `None` if it has ended.
pub fn pod(object: &DynamicObject) -> Option<Pod> {
    if has_ended(object) {
        return None;
    }
    let known = from_metadata(object);
    let namespace = &known.workload.namespace;
    let Ok(PodFields { spec, status }) = PodFields::deserialize(&object.data) else {
        return Some(Pod {
            is_unreadable: true,
            uses: possible_uses(&object.data, namespace),
            ..known
        });
    };
    let containers = status.container_statuses.iter();
    let states = containers
        .chain(&status.init_container_statuses)
        .map(|it| &it.state);
    let started = states
        .clone()
        .filter_map(|state| state.running.as_ref()?.started_at)
        .min();
    let failure = states
        .filter_map(|state| state.waiting.as_ref())
        .find(|it| FAILING.contains(&it.reason.as_str()));
    let report = match Condition::find(&status.conditions, "PodScheduled", "False") {
        Some(unscheduled) => Some(quoted(&unscheduled.reason, &unscheduled.message)),
        // The message of a crash loop only gives the present backoff.
        None => failure
            .filter(|it| it.reason != CRASH_LOOP && !it.message.is_empty())
            .map(|it| quoted(&it.reason, &it.message)),
    };
    let mut addresses: Vec<_> = std::iter::once(&status.pod_ip)
        .chain(status.pod_ips.iter().map(|it| &it.ip))
        .filter_map(|address| address.parse().ok())
        .collect();
    addresses.dedup();
    let labels = object.metadata.labels.clone();
    Some(Pod {
        network: Network {
            labels: labels.into_iter().flatten().collect(),
            addresses,
            ports: spec.named_ports(),
        },
        uses: spec.uses(namespace),
        started,
        is_ready: Condition::find(&status.conditions, "Ready", "True").is_some(),
        failure: failure.map(|it| it.reason.clone()),
        report,
        is_pending: status.phase == "Pending" && started.is_none(),
        runs_to_completion: matches!(spec.restart_policy.as_str(), "Never" | "OnFailure"),
        node: spec.node_name,
        ..known
    })
}

fn from_metadata(object: &DynamicObject) -> Pod {
    let meta = &object.metadata;
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    let name = meta.name.as_deref().unwrap_or_default();
    let uid = meta.uid.clone().unwrap_or_default();
    let itself = || Owner {
        name: Name::new("Pod", namespace, name),
        api_version: "v1".into(),
        uid: uid.clone(),
    };
    let created = meta.creation_timestamp.as_ref();
    Pod {
        name: name.into(),
        workload: workload_of(object, namespace, name),
        owner: controller(meta).unwrap_or_else(itself),
        uid,
        created: created.map(|it| it.0).unwrap_or_default(),
        hash: object.annotation(annotation::TLS_HASH).map(Into::into),
        parts: object
            .annotation(annotation::TLS_PARTS)
            .unwrap_or_default()
            .into(),
        annotated: annotated(object),
        is_terminating: meta.deletion_timestamp.is_some(),
        ..Pod::default()
    }
}

/// What a pod uses, if its spec can be read. If not, any text in its spec may name a Secret or a ConfigMap.
fn possible_uses(pod: &Value, namespace: &str) -> Vec<Use> {
    let spec = pod.get("spec").unwrap_or_default();
    if let Ok(spec) = PodSpec::deserialize(spec) {
        return spec.uses(namespace);
    }
    let mut uses = BTreeSet::new();
    let mut values = vec![spec];
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.values()),
            Value::String(name) if names::is_object_name(name) => {
                uses.extend(["Secret", "ConfigMap"].map(|kind| Use {
                    source: Name::new(kind, namespace, name),
                    ..Use::default()
                }));
            }
            Value::String(_) | Value::Number(_) | Value::Bool(_) | Value::Null => {}
        }
    }
    uses.into_iter().collect()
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
    conditions: Vec<Condition>,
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
    message: String,
}
