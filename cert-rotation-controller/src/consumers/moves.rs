//! Restarts, evicts and reloads.

use k8s_openapi::api::core::v1::{self as core, ObjectReference};
use kube::api::ApiResource;
use rollout::{Action, Consumer, Operation, ReloadedPod, TLS_PARTS, TOO_MANY_REQUESTS};
use scaffold::{Context, Event, StoreError};
use serde_json::json;
use shared_api::names::annotation::TLS_HASH;
use shared_api::reasons::validation::RotationEvent;
use shared_api::workloads::Refusal;

use super::Consumers;

impl Consumers {
    /// Makes the move, and tells of it on the workload and on `object`.
    pub async fn carry_out(
        &self,
        ctx: &Context,
        object: ObjectReference,
        consumer: &Consumer,
        action: &Action,
    ) -> Result<(), StoreError> {
        let (name, workload) = (
            &consumer.name,
            consumer
                .workload
                .as_ref()
                .zip(self.cache_of(&consumer.name)),
        );
        let pods = ctx
            .store()
            .dynamic(&ApiResource::erase::<core::Pod>(&()), &name.namespace);
        let (reason, doing) = match &action.operation {
            Operation::Restart { hash } => {
                let Some((workload, (resource, cache))) = workload else {
                    return Ok(());
                };
                let patch = json!({
                    "metadata": {"uid": workload.uid, "resourceVersion": workload.resource_version},
                    "spec": {"template": {"metadata": {"annotations": {TLS_HASH: hash}}}},
                });
                cache.absorb_kept(
                    ctx.store()
                        .dynamic(resource, &name.namespace)
                        .merge(&name.name, "", &patch)
                        .await?,
                );
                (RotationEvent::Restarting, "Restarting")
            }
            Operation::Evict { pod, uid } => {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": pod},
                    "deleteOptions": {"preconditions": {"uid": uid}},
                });
                gone_is_done(pods.post(pod, "eviction", &eviction).await)?;
                (RotationEvent::Evicting, "Evicting the pods of")
            }
            Operation::Reload { pods: stale } => {
                for ReloadedPod {
                    name: pod,
                    uid,
                    hash,
                    parts,
                } in stale
                {
                    let patch = json!({"metadata": {"uid": uid, "annotations": {TLS_HASH: hash, TLS_PARTS: parts}}});
                    gone_is_done(
                        pods.merge(pod, "", &patch)
                            .await
                            .map(|written| self.pods.absorb_kept(written)),
                    )?;
                }
                (RotationEvent::Reloading, "Refreshing the files of")
            }
        };

        let Some(cause) = &action.cause else {
            return Ok(());
        };
        let event = Event::normal(reason, format!("{doing} {name}, because {cause} changed."));
        ctx.emit_on(object, event.clone()).await;
        if let Some(rollout::Owner { api_version, uid }) =
            consumer.pods.first().map(|pod| &pod.owner)
        {
            let (api_version, uid) = workload
                .map_or((api_version, uid), |(workload, (resource, _))| {
                    (&resource.api_version, &workload.uid)
                });
            let [api_version, uid, kind, namespace, name] =
                [api_version, uid, &name.kind, &name.namespace, &name.name]
                    .map(|text| Some(text.clone()));
            ctx.emit_on(
                ObjectReference {
                    api_version,
                    uid,
                    kind,
                    namespace,
                    name,
                    ..ObjectReference::default()
                },
                event,
            )
            .await;
        }
        Ok(())
    }
}

/// What to say of a move that failed, unless it only needs another try.
pub fn refusal(action: &Action, error: &StoreError) -> Option<Refusal> {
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

fn gone_is_done(outcome: Result<(), StoreError>) -> Result<(), StoreError> {
    outcome.or_else(|error| {
        if error.is_not_found() {
            Ok(())
        } else {
            Err(error)
        }
    })
}
