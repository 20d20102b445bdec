//! Restarts, evicts and reloads.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use rollout::{Action, Consumer, Name, Operation, ReloadedPod, TOO_MANY_REQUESTS, Workload};
use serde_json::{Value, json};
use shared_api::Event;
use shared_api::names::annotation::{TLS_HASH, TLS_PARTS};
use shared_api::reasons::validation::RotationEvent;
use shared_api::workloads::Refusal;

use super::objects::ParsedPod;
use super::{Consumers, reference};

impl Consumers {
    /// Takes the action, and publishes an Event on the workload and on `owner`.
    pub async fn take(
        &self,
        action: &Action,
        consumer: &Consumer,
        owner: &ObjectReference,
    ) -> Result<(), ApiError> {
        let name = &consumer.name;
        let (reason, doing) = match &action.operation {
            Operation::Restart { hash } => {
                let Some(workload) = &consumer.workload else {
                    return Ok(());
                };
                self.restart(workload, hash).await?;
                (RotationEvent::Restarting, "Restarting")
            }
            Operation::Evict { pod, uid } => {
                ignore_not_found(self.evict(&name.namespace, pod, uid).await)?;
                (RotationEvent::Evicting, "Evicting the pods of")
            }
            Operation::Reload { pods } => {
                for pod in pods {
                    ignore_not_found(self.reload(&name.namespace, pod).await)?;
                }
                (RotationEvent::Reloading, "Refreshing the files of")
            }
        };
        if let Some(cause) = &action.cause {
            let event = Event::normal(reason, format!("{doing} {name}, because {cause} changed."));
            for target in [Some(owner.clone()), event_target(consumer)]
                .into_iter()
                .flatten()
            {
                for event in action.warnings.iter().chain([&event]) {
                    self.manager
                        .recorder()
                        .publish(event.clone(), target.clone())
                        .await;
                }
            }
        }
        Ok(())
    }

    async fn restart(&self, workload: &Workload, hash: &str) -> Result<(), ApiError> {
        let patch = json!({
            "metadata": {"uid": workload.uid, "resourceVersion": workload.resource_version},
            "spec": {"template": {"metadata": {"annotations": {TLS_HASH: hash}}}},
        });
        let name = &workload.name;
        match &*name.kind {
            "Deployment" => self.deployments.merge(&reference(name), &patch).await,
            "StatefulSet" => self.stateful_sets.merge(&reference(name), &patch).await,
            _ => self.daemon_sets.merge(&reference(name), &patch).await,
        }
    }

    async fn evict(&self, namespace: &str, pod: &str, uid: &str) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let pods = Api::<ParsedPod>::namespaced(self.manager.client(), namespace);
        let params = self.manager.post_params();
        let result: kube::Result<Value> = pods
            .create_subresource("eviction", pod, &params, &eviction)
            .await;
        result
            .map(drop)
            .map_err(|error| ApiError::new::<ParsedPod>("evict", Some(namespace), pod, error))
    }

    /// Any change to a pod has the kubelet refresh its mounted files.
    async fn reload(&self, namespace: &str, pod: &ReloadedPod) -> Result<(), ApiError> {
        let annotations = json!({TLS_HASH: pod.hash, TLS_PARTS: pod.parts});
        let patch = json!({"metadata": {"uid": pod.uid, "annotations": annotations}});
        self.pods
            .merge(&ObjectRef::new(&pod.name).within(namespace), &patch)
            .await
    }
}

/// What to say of an action that failed, unless it only needs another try.
pub fn refusal(action: &Action, error: &ApiError) -> Option<Refusal> {
    let code = i32::from(error.code().filter(|_| !error.is_conflict())?);
    let message = match (&action.operation, code) {
        (Operation::Evict { pod, .. }, TOO_MANY_REQUESTS) => {
            format!("A PodDisruptionBudget allows no eviction of pod {pod}. Give it room.")
        }
        (_, TOO_MANY_REQUESTS) => return None,
        // A pod under two PodDisruptionBudgets gets a 500, and only its message says so.
        (Operation::Evict { pod, .. }, 500) => {
            format!("The eviction of pod {pod} is refused: {}", error.detail())
        }
        _ => error.summary(),
    };
    Some(Refusal { code, message })
}

fn event_target(consumer: &Consumer) -> Option<ObjectReference> {
    let (api_version, uid) = match (&consumer.workload, &consumer.owner) {
        (Some(workload), _) => ("apps/v1", &workload.uid),
        (None, Some(owner)) => (owner.api_version.as_str(), &owner.uid),
        (None, None) => return None,
    };
    let Name {
        kind,
        namespace,
        name,
    } = consumer.name.clone();
    Some(ObjectReference {
        api_version: Some(api_version.into()),
        uid: Some(uid.clone()),
        kind: Some(kind),
        namespace: Some(namespace),
        name: Some(name),
        ..ObjectReference::default()
    })
}

fn ignore_not_found(result: Result<(), ApiError>) -> Result<(), ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}
