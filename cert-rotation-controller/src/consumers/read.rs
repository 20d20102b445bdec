//! The few fields of a pod or workload that a rollout needs.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;
use serde_json::Value;
use shared_api::Marks;
use shared_api::names::{annotation, key};
use shared_api::workloads::Policy;

use crate::rollout::{Name, Pod, TLS_PARTS, Use, Workload};

/// Why a container waits, where waiting longer won't help.
const FAILING: [&str; 4] = ["CrashLoopBackOff", "ImagePullBackOff", "CreateContainerConfigError", "RunContainerError"];

/// Nothing, for one that has ended.
pub fn pod(object: &DynamicObject) -> Option<Pod> {
    let (meta, data) = (&object.metadata, &object.data);
    let (namespace, name) = (meta.namespace.as_deref()?, meta.name.as_deref()?);
    if matches!(text(data, "/status/phase"), Some("Succeeded" | "Failed")) {
        return None;
    }
    let deployment =
        |set: &str| Some(set.strip_suffix(object.label("pod-template-hash")?)?.strip_suffix('-')?.to_owned());
    let workload = match controller(object) {
        Some(owner) if owner.kind == "ReplicaSet" => deployment(&owner.name)
            .map_or(Name::new(&owner.kind, namespace, &owner.name), |name| Name::new("Deployment", namespace, &name)),
        // A static pod is the node's, and can't be evicted.
        Some(owner) if owner.kind != "Node" => Name::new(&owner.kind, namespace, &owner.name),
        _ => Name::new("Pod", namespace, name),
    };
    let mut containers = list(data, "/status/containerStatuses").chain(list(data, "/status/initContainerStatuses"));
    Some(Pod {
        name: name.into(),
        uid: meta.uid.clone()?,
        workload,
        owner: controller(object)
            .map_or(("v1".into(), meta.uid.clone()?), |it| (it.api_version.clone(), it.uid.clone())),
        uses: uses(namespace, data.get("spec")?),
        created: meta.creation_timestamp.as_ref()?.0,
        hash: object.annotation(annotation::TLS_HASH).map(Into::into),
        parts: object.annotation(TLS_PARTS).unwrap_or_default().into(),
        policy: policy(object),
        is_ready: list(data, "/status/conditions")
            .any(|it| text(it, "/type") == Some("Ready") && text(it, "/status") == Some("True")),
        is_failing: containers
            .any(|it| text(it, "/state/waiting/reason").is_some_and(|reason| FAILING.contains(&reason))),
        is_terminating: meta.deletion_timestamp.is_some(),
    })
}

pub fn workload(kind: &str, object: &DynamicObject) -> Option<Workload> {
    let (meta, data) = (&object.metadata, &object.data);
    let number = |path| data.pointer(path).and_then(Value::as_i64).and_then(|number| i32::try_from(number).ok());
    let template_hash =
        data.pointer("/spec/template/metadata/annotations").and_then(|marks| marks.get(annotation::TLS_HASH)?.as_str());
    let wanted = number("/spec/replicas")
        .or(number("/status/desiredNumberScheduled"))
        .filter(|_| meta.deletion_timestamp.is_none());
    Some(Workload {
        name: Name::new(kind, meta.namespace.as_deref()?, meta.name.as_deref()?),
        uid: meta.uid.clone()?,
        resource_version: meta.resource_version.clone()?,
        uses: uses(meta.namespace.as_deref()?, data.pointer("/spec/template/spec")?),
        template_hash: template_hash.map(Into::into),
        policy: policy(object),
        wanted: wanted.unwrap_or(0),
        ready: number("/status/readyReplicas").or(number("/status/numberReady")).unwrap_or(0),
        is_controlled: controller(object).is_some(),
        is_held: data.pointer("/spec/paused").is_some_and(|paused| *paused == true)
            || text(data, "/spec/updateStrategy/type") == Some("OnDelete")
            || number("/spec/updateStrategy/rollingUpdate/partition").is_some_and(|partition| partition > 0),
        progress_deadline: number("/spec/progressDeadlineSeconds")
            .map(|seconds| SignedDuration::from_secs(seconds.into())),
    })
}

/// Every Secret and ConfigMap that a pod's spec takes in, with the parts of it that it takes.
fn uses(namespace: &str, spec: &Value) -> Vec<Use> {
    let containers =
        || ["/containers", "/initContainers", "/ephemeralContainers"].into_iter().flat_map(|path| list(spec, path));
    let mut uses = Vec::new();
    let mut add = |kind: &str, name: Option<&str>, keys: Vec<&str>, is_refreshed| {
        let takes = |wanted: &[&str]| keys.is_empty() || keys.iter().any(|key| wanted.contains(key));
        let (leaf, bundle) =
            (takes(&[key::TLS_CRT, key::TLS_KEY, key::PRIVATE_KEY, key::PUBLIC_KEY]), takes(&[key::CA_CRT]));
        if let Some(name) = name.filter(|name| (leaf || bundle) && *name != "kube-root-ca.crt") {
            uses.push(Use { source: Name::new(kind, namespace, name), leaf, bundle, is_refreshed });
        }
    };
    for volume in list(spec, "/volumes") {
        let mut mounts = containers()
            .flat_map(|it| list(it, "/volumeMounts"))
            .filter(|mount| mount.get("name") == volume.get("name"));
        let is_refreshed = !mounts.any(|mount| {
            ["/subPath", "/subPathExpr"].iter().any(|path| text(mount, path).is_some_and(|it| !it.is_empty()))
        });
        for holder in list(volume, "/projected/sources").chain([volume]) {
            for (kind, source) in [("Secret", holder.get("secret")), ("ConfigMap", holder.get("configMap"))] {
                let Some(source) = source else { continue };
                let keys = list(source, "/items").filter_map(|item| text(item, "/key")).collect();
                add(kind, text(source, "/secretName").or(text(source, "/name")), keys, is_refreshed);
            }
        }
    }
    for container in containers() {
        for (kind, whole, one) in [
            ("Secret", "/secretRef/name", "/valueFrom/secretKeyRef"),
            ("ConfigMap", "/configMapRef/name", "/valueFrom/configMapKeyRef"),
        ] {
            list(container, "/envFrom").for_each(|source| add(kind, text(source, whole), Vec::new(), false));
            for source in list(container, "/env").filter_map(|variable| variable.pointer(one)) {
                add(kind, text(source, "/name"), text(source, "/key").into_iter().collect(), false);
            }
        }
    }
    uses.sort();
    uses.dedup();
    uses
}

fn policy(object: &DynamicObject) -> Option<Policy> {
    object.annotation(annotation::ROLLOUT)?.trim().parse().ok()
}

fn controller(object: &DynamicObject) -> Option<&OwnerReference> {
    object.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

fn text<'a>(value: &'a Value, path: &str) -> Option<&'a str> {
    value.pointer(path)?.as_str()
}

fn list<'a>(value: &'a Value, path: &str) -> std::slice::Iter<'a, Value> {
    value.pointer(path).and_then(Value::as_array).map(|items| items.iter()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_take_in_a_source_is_found() {
        let spec = json!({
            "volumes": [
                {"name": "a", "secret": {"secretName": "whole"}},
                {"name": "b", "projected": {"sources": [{"configMap": {"name": "ca", "items": [{"key": "ca.crt"}]}}]}},
                {"name": "c", "configMap": {"name": "endpoint", "items": [{"key": "otel.endpoint"}]}},
                {"name": "d", "secret": {"secretName": "sub"}},
            ],
            "containers": [{"volumeMounts": [{"name": "d", "subPath": "tls.crt"}], "envFrom": [{"secretRef": {"name": "env"}}]}],
            "initContainers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "key", "key": "tls.key"}}}]}],
        });
        let found: Vec<_> =
            uses("n", &spec).into_iter().map(|it| (it.source.name, it.leaf, it.bundle, it.is_refreshed)).collect();
        let expected = [
            ("ca", false, true, true),
            ("env", true, true, false),
            ("key", true, false, false),
            ("sub", true, true, false),
            ("whole", true, true, true),
        ];
        assert_eq!(
            found,
            expected.map(|(name, leaf, bundle, is_refreshed)| (name.to_owned(), leaf, bundle, is_refreshed))
        );
    }
}
