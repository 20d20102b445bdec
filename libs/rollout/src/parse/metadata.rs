//! What the metadata of a pod or workload says: who controls it, and which policies it asks for.

use kube::api::{DynamicObject, ObjectMeta};
use shared_api::MetadataExt;
use shared_api::names::annotation;

use crate::model::{Annotated, Name, Owner};

/// The kinds that name their ReplicaSets `<name>-<hash>`, each with the pod label that has the hash.
const HASH_LABELS: [(&str, &str); 2] = [
    ("Rollout", "rollouts-pod-template-hash"),
    ("Deployment", "pod-template-hash"),
];

/// The object that controls the one with that metadata.
pub fn controller(meta: &ObjectMeta) -> Option<Owner> {
    let reference = shared_api::controller_of(meta)?;
    Some(Owner {
        name: Name::new(&reference.kind, meta.namespace.as_deref()?, &reference.name),
        api_version: reference.api_version.clone(),
        uid: reference.uid.clone(),
    })
}

/// The workload that a pod belongs to, or the pod itself.
pub fn workload_of(pod: &DynamicObject, namespace: &str, name: &str) -> Name {
    // A static pod is the node's, and can't be evicted.
    let Some(owner) = controller(&pod.metadata).filter(|owner| owner.name.kind != "Node") else {
        return Name::new("Pod", namespace, name);
    };
    for (kind, label) in HASH_LABELS {
        if owner.name.kind == "ReplicaSet"
            && let Some(hash) = pod.label(label)
            && let Some(name) = owner.name.name.strip_suffix(&format!("-{hash}"))
        {
            return Name::new(kind, namespace, name);
        }
    }
    owner.name
}

pub fn annotated(object: &DynamicObject) -> Annotated {
    let read = |key| Some(object.annotation(key)?.trim().parse().ok());
    let policy = read(annotation::ROLLOUT);
    let on_trust_change = read(annotation::ROLLOUT_ON_TRUST_CHANGE);
    Annotated {
        policy: policy.flatten(),
        on_trust_change: on_trust_change.flatten(),
        is_invalid: [policy, on_trust_change].contains(&Some(None)),
    }
}
