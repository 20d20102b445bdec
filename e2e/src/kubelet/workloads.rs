//! The workloads that the stand-in for a node can run.

use std::time::Duration;

use super::{SERVING, Serving};
use crate::api::Api;
use crate::process::free_port;
use crate::server::Program;
use crate::{Result, Value, json};

/// Applies a Deployment whose pods run that server on that Secret, and a Service of the same name with port 443.
pub fn serving(
    api: &Api,
    (namespace, app): (&str, &str),
    secret: &str,
    program: Program,
    rereads_after: Option<Duration>,
) -> Result<()> {
    let port = free_port()?;
    let serving = serde_json::to_string(&Serving {
        program,
        port,
        rereads_after,
    })?;
    let mut deployment = workload(app, 1, secret);
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["annotations"] = json!({SERVING: serving});
    template["spec"]["containers"][0]["ports"] = json!([{"name": "tls", "containerPort": port}]);
    api.apply(&format!("Deployment {namespace}/{app}"), deployment)?;
    let service = json!({"selector": {"app": app}, "ports": [{"port": 443, "targetPort": "tls"}]});
    api.apply(
        &format!("Service {namespace}/{app}"),
        json!({"spec": service}),
    )
    .map(drop)
}

/// The fields of a Deployment or StatefulSet whose pods mount that Secret, or none if it is empty.
pub fn workload(app: &str, replicas: u32, secret: &str) -> Value {
    let mut pod = json!({"containers": [{"name": "app", "image": "none"}]});
    if !secret.is_empty() {
        pod["volumes"] = json!([{"name": "tls", "secret": {"secretName": secret}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "tls", "mountPath": "/tls"}]);
    }
    let labels = json!({"app": app});
    json!({"spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}

/// The same with one pod, which takes its CAs from that key of a ConfigMap.
pub fn workload_trusting(app: &str, secret: &str, config_map: &str, key: &str) -> Value {
    let mut workload = workload(app, 1, secret);
    let pod = &mut workload["spec"]["template"]["spec"];
    let roots = json!({"name": config_map, "items": [{"key": key, "path": key}]});
    pod["volumes"] = json!([pod["volumes"][0], {"name": "roots", "configMap": roots}]);
    let mounts = &mut pod["containers"][0]["volumeMounts"];
    *mounts = json!([mounts[0], {"name": "roots", "mountPath": "/roots"}]);
    workload
}
