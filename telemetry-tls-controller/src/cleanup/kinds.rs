//! The kinds that can use an orphan, beside those of `rollout::referrers`.

use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use kube::api::ApiResource;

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

/// The kind of that name, if `rollout.consumers` can have it.
pub fn declared(kind: &str) -> Option<ApiResource> {
    let mut all = workloads()
        .into_iter()
        .chain([ApiResource::erase::<core::Service>(&())]);
    all.find(|it| it.kind == kind)
}
