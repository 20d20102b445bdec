//! Which Secrets and ConfigMaps a pod needs, or the pods that a workload may yet make.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;

use super::metadata::{controller, workload_of};
use super::pod_spec::PodSpec;
use super::status::has_ended;
use crate::model::Name;

/// What one pod or workload uses.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    /// The object that a person would edit to end that use.
    pub workload: Name,
    /// Empty for an object that has ended, and will start no pod.
    pub sources: BTreeSet<Name>,
}

/// Reads a pod, or an object of any of Kubernetes' own kinds that has a pod template.
pub fn usage(kind: &str, object: &DynamicObject) -> Result<Usage, serde_json::Error> {
    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let name = object.name_any();
    let workload = match (kind, controller(&object.metadata)) {
        ("Pod", _) => workload_of(object, namespace, &name),
        ("ReplicaSet" | "ReplicationController" | "Job", Some(owner)) => owner.name,
        _ => Name::new(kind, namespace, &name),
    };
    let pointer = match kind {
        "Pod" => "/spec",
        "CronJob" => "/spec/jobTemplate/spec/template/spec",
        _ => "/spec/template/spec",
    };
    let mut sources = BTreeSet::new();
    if !is_over(kind, object) {
        let spec = PodSpec::deserialize(field(object, pointer))?;
        sources.extend(spec.uses(namespace).into_iter().map(|it| it.source));
    }
    Ok(Usage { workload, sources })
}

fn is_over(kind: &str, object: &DynamicObject) -> bool {
    match kind {
        "Pod" => has_ended(object),
        "Job" => {
            let conditions = field(object, "/status/conditions").as_array();
            conditions.into_iter().flatten().any(is_end_of_job)
        }
        // A Deployment keeps its earlier templates in such ReplicaSets.
        "ReplicaSet" | "ReplicationController" => {
            controller(&object.metadata).is_some() && field(object, "/spec/replicas") == 0
        }
        _ => false,
    }
}

fn is_end_of_job(condition: &Value) -> bool {
    let text = |key| condition.get(key).and_then(Value::as_str);
    matches!(text("type"), Some("Complete" | "Failed")) && text("status") == Some("True")
}

fn field<'a>(object: &'a DynamicObject, pointer: &str) -> &'a Value {
    object.data.pointer(pointer).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_runs_or_may_yet_run_uses_a_secret() {
        let pod = json!({"volumes": [{"name": "a", "secret": {"secretName": "tls"}}]});
        let template = |replicas| json!({"replicas": replicas, "template": {"spec": pod}});
        let ended = |status| json!({"conditions": [{"type": "Complete", "status": status}]});
        let none = Value::Null;
        let cases = [
            (
                "Pod",
                false,
                pod.clone(),
                json!({"phase": "Pending"}),
                Some("Pod n/a"),
            ),
            (
                "Pod",
                false,
                pod.clone(),
                json!({"phase": "Succeeded"}),
                None,
            ),
            (
                "Deployment",
                true,
                template(0),
                none.clone(),
                Some("Deployment n/a"),
            ),
            (
                "ReplicaSet",
                true,
                template(1),
                none.clone(),
                Some("Rollout n/top"),
            ),
            ("ReplicaSet", true, template(0), none.clone(), None),
            (
                "ReplicaSet",
                false,
                template(0),
                none.clone(),
                Some("ReplicaSet n/a"),
            ),
            ("Job", false, template(1), ended("False"), Some("Job n/a")),
            ("Job", false, template(1), ended("True"), None),
            (
                "CronJob",
                false,
                json!({"jobTemplate": {"spec": template(1)}}),
                none,
                Some("CronJob n/a"),
            ),
        ];
        for (kind, is_controlled, spec, status, expected) in cases {
            let owner = json!({"apiVersion": "v1", "kind": "Rollout", "name": "top", "uid": "u", "controller": is_controlled});
            let metadata = json!({"namespace": "n", "name": "a", "ownerReferences": [owner]});
            let object = json!({"metadata": metadata, "spec": spec, "status": status});
            let usage = usage(kind, &serde_json::from_value(object).unwrap()).unwrap();
            let user = usage
                .sources
                .contains(&Name::new("Secret", "n", "tls"))
                .then(|| usage.workload.to_string());
            assert_eq!(user.as_deref(), expected, "{kind} {spec} {status}");
        }
    }

    #[test]
    fn a_pod_that_cannot_be_read_is_not_taken_for_one_that_uses_nothing() {
        let object = json!({"metadata": {}, "spec": {"volumes": 7}});
        assert!(usage("Pod", &serde_json::from_value(object).unwrap()).is_err());
    }
}
