//! The kinds that can use an orphan, and what one object of each uses.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1 as admission;
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{ApiResource, DynamicObject};
use pki::Bundle;
use serde::Deserialize;
use serde_json::Value;

/// Those that are pods, or have a pod template. Each comes before what it makes, so that no pod is missed between two
/// lists, and a workload is watched rather than one of its pods.
pub fn workloads() -> [ApiResource; 8] {
    [
        ApiResource::erase::<apps::Deployment>(&()),
        ApiResource::erase::<apps::StatefulSet>(&()),
        ApiResource::erase::<apps::DaemonSet>(&()),
        ApiResource::erase::<batch::CronJob>(&()),
        ApiResource::erase::<batch::Job>(&()),
        ApiResource::erase::<apps::ReplicaSet>(&()),
        ApiResource::erase::<core::ReplicationController>(&()),
        ApiResource::erase::<core::Pod>(&()),
    ]
}

/// Those that ca-injector-controller puts a `caBundle` in.
pub fn injection_targets() -> [ApiResource; 4] {
    [
        ApiResource::erase::<admission::ValidatingWebhookConfiguration>(&()),
        ApiResource::erase::<admission::MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<CustomResourceDefinition>(&()),
        ApiResource::erase::<APIService>(&()),
    ]
}

/// The CAs in every `caBundle` of a target.
pub fn injected_cas(target: &DynamicObject) -> Bundle {
    let webhooks = target.data.get("webhooks").and_then(Value::as_array);
    let of_webhooks = webhooks.into_iter().flatten();
    let of_webhooks = of_webhooks.map(|it| it.pointer("/clientConfig/caBundle"));
    let of_others = [
        "/spec/conversion/webhook/clientConfig/caBundle",
        "/spec/caBundle",
    ];
    let mut cas = Bundle::default();
    for value in of_webhooks
        .chain(of_others.map(|it| target.data.pointer(it)))
        .flatten()
    {
        let pem = ByteString::deserialize(value).unwrap_or_default();
        cas = cas.union(&Bundle::from_pem(pem.0).unwrap_or_default());
    }
    cas
}
