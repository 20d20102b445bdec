//! Stands in for a node, on a control plane that has none.
//!
//! It "starts" each pod that has the label `app`: it loads the pod's first Secret volume, as a program would at its
//! start, and marks the pod ready. When the pod is annotated, it rereads the leaf but not the CA file. Meanwhile every
//! pod that can be a client connects to every pod that can be a server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::api::Api;
use crate::traffic::{Loaded, handshake};
use crate::{Object, Result, Value, json, lock, ms};

/// Where a DaemonSet's pod names its node.
const NODE: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";

pub struct Kubelet(Arc<Mutex<Node>>);

#[derive(Default)]
struct Node {
    /// By UID, with the hash that it was last loaded for.
    running: BTreeMap<String, (Option<Loaded>, String)>,
    /// How many pods each app has had started.
    starts: BTreeMap<String, usize>,
    broken: BTreeSet<String>,
    never_rereads: BTreeSet<String>,
    is_loaded: bool,
    made: usize,
    failures: Vec<String>,
}

impl Kubelet {
    /// Runs until it is dropped.
    pub fn start(api: &Api) -> Self {
        let (node, api) = (Arc::new(Mutex::new(Node::default())), api.clone());
        let alive = Arc::downgrade(&node);
        thread::spawn(move || {
            while let Some(node) = alive.upgrade() {
                // The API server may be away, and the next round starts over.
                let _ = sync(&api, &node);
                connect(&node);
                thread::sleep(ms(100));
            }
        });
        Self(node)
    }

    /// How many pods of that app have started so far.
    pub fn starts(&self, app: &str) -> usize {
        lock(&self.0).starts.get(app).copied().unwrap_or(0)
    }

    /// While an app or a DaemonSet's node is broken, its new pods don't start.
    pub fn set_broken(&self, app: &str, is_broken: bool) {
        let broken = &mut lock(&self.0).broken;
        if is_broken {
            broken.insert(app.into())
        } else {
            broken.remove(app)
        };
    }

    /// The pods of that app keep the leaf that they started with, as nginx does.
    pub fn never_rereads(&self, app: &str) {
        lock(&self.0).never_rereads.insert(app.into());
    }

    /// Has the pods connect to each other from now on.
    pub fn load(&self) {
        lock(&self.0).is_loaded = true;
    }

    /// How many handshakes were made, and why any of them failed.
    pub fn handshakes(&self) -> (usize, Vec<String>) {
        let node = lock(&self.0);
        (node.made, node.failures.clone())
    }
}

fn sync(api: &Api, node: &Mutex<Node>) -> Result<()> {
    let pods = api.list("Pod?labelSelector=app")?;
    lock(node)
        .running
        .retain(|uid, _| pods.iter().any(|pod| pod.text("/metadata/uid") == uid));
    for pod in &pods {
        let (uid, app, hash) = (
            pod.text("/metadata/uid"),
            pod.text("/metadata/labels/app"),
            pod.annotation("gridtls.dev/tls-hash"),
        );
        let held = lock(node).running.get(uid).cloned();
        if held
            .as_ref()
            .is_some_and(|(_, loaded_for)| loaded_for == hash)
            || (held.is_none()
                && [app, pod.text(NODE)]
                    .iter()
                    .any(|name| lock(node).broken.contains(*name)))
        {
            continue;
        }
        let Ok(mut loaded) = load(api, pod) else {
            continue;
        };
        match held {
            Some((before, _)) if lock(node).never_rereads.contains(app) => loaded = before,
            Some((before, _)) => {
                loaded = loaded.zip(before).map(|(now, before)| Loaded {
                    pair: now.pair,
                    ..before
                })
            }
            None => {
                let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": pod["metadata"]["creationTimestamp"]}]);
                let running =
                    json!({"running": {"startedAt": format!("{:.0}", jiff::Timestamp::now())}});
                let containers = json!([{"name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": running}]);
                let status = json!({"phase": "Running", "conditions": ready, "containerStatuses": containers});
                api.patch(
                    &format!("{} status", pod.id()),
                    json!({"metadata": {"uid": uid}, "status": status}),
                )?;
                *lock(node).starts.entry(app.into()).or_default() += 1;
            }
        }
        lock(node).running.insert(uid.into(), (loaded, hash.into()));
    }
    Ok(())
}

/// An error while its Secret is missing and not optional, as a pod then waits.
fn load(api: &Api, pod: &Object) -> Result<Option<Loaded>> {
    if let Some(name) = pod["spec"]["containers"][0]["envFrom"][0]["secretRef"]["name"].as_str() {
        api.get(&format!(
            "Secret {}/{name}",
            pod.text("/metadata/namespace")
        ))?;
    }
    let volume = &pod["spec"]["volumes"][0]["secret"];
    let Some(name) = volume["secretName"].as_str() else {
        return Ok(None);
    };
    let id = format!("Secret {}/{name}", pod.text("/metadata/namespace"));
    if volume["optional"] == true && !api.exists(&id)? {
        return Ok(None);
    }
    let secret = api.get(&id)?;
    Ok(secret
        .pair()
        .ok()
        .zip(secret.bundle().ok())
        .map(|(pair, trust)| Loaded { pair, trust }))
}

fn connect(node: &Mutex<Node>) {
    let all: Vec<_> = {
        let node = lock(node);
        node.running
            .values()
            .filter(|_| node.is_loaded)
            .filter_map(|(loaded, _)| loaded.clone())
            .collect()
    };
    let (servers, clients): (Vec<_>, Vec<_>) = all
        .iter()
        .partition(|loaded| loaded.pair.leaf().usages().server);
    for (client, server) in clients
        .iter()
        .flat_map(|client| servers.iter().map(move |server| (client, server)))
    {
        let (outcome, mut node) = (handshake(client, server), lock(node));
        node.made += 1;
        node.failures
            .extend(outcome.err().map(|error| format!("{error:#}")));
    }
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
