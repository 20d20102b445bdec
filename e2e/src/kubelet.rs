//! Stands in for a node, on a control plane that has none.
//!
//! It "starts" each pod that has the label `app`: it loads the pod's first Secret volume, as a program would at its
//! start, and marks the pod ready. When the pod is annotated, it rereads the leaf but not the CA file. Meanwhile every
//! pod that can be a client connects to every pod that can be a server.
//!
//! A pod made by [`serving`], or named in [`Kubelet::start_for`], runs a real [`Server`] at its IP, which rereads both of its files or neither.

mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::workloads::{serving, workload, workload_trusting};
use crate::api::Api;
use crate::clients::Client;
use crate::grid::HELD_CA;
use crate::server::{Program, Server, Target};
use crate::traffic::{Loaded, handshake};
use crate::{Object, Result, java, json, lock, ms};

/// The annotation that holds a pod's [`Serving`].
const SERVING: &str = "example.com/serving";
/// Where a DaemonSet's pod names its node.
const NODE: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";

pub struct Kubelet(Arc<Mutex<Node>>);

#[derive(Default)]
struct Node {
    /// How many pods each app has had started.
    starts: BTreeMap<String, usize>,
    broken: BTreeSet<String>,
    never_rereads: BTreeSet<String>,
    /// For each app, what its last pod started with, and whether the next gets that too.
    cache: BTreeMap<String, Option<Loaded>>,
    cached: BTreeSet<String>,
    silent: BTreeSet<String>,
    paused: BTreeSet<String>,
    /// What the pods of an app run, where they have no annotation that says so.
    programs: BTreeMap<String, Serving>,
    /// What each running pod has loaded.
    running: Vec<Loaded>,
    servers: Vec<Target>,
    is_loaded: bool,
    made: usize,
    failures: Vec<String>,
}

/// What a pod's container runs.
#[derive(Clone, Serialize, Deserialize)]
struct Serving {
    program: Program,
    port: u16,
    /// How long after its files change it rereads them, if it ever does.
    rereads_after: Option<Duration>,
}

struct Running {
    app: String,
    /// The hash that it was last refreshed for.
    hash: String,
    /// For a server, these are its files.
    loaded: Option<Loaded>,
    serving: Option<Serving>,
    server: Option<Server>,
    client: Option<Client>,
    rereads_at: Option<Instant>,
}

impl Kubelet {
    /// Runs until it is dropped.
    pub fn start(api: &Api) -> Self {
        Self::start_with(&[api], "Pod?labelSelector=app".into(), Node::default())
    }

    /// The same for the pods of one namespace.
    pub fn start_in(api: &Api, namespace: &str) -> Self {
        Self::start_with(
            &[api],
            format!("Pod {namespace}/?labelSelector=app"),
            Node::default(),
        )
    }

    /// The same for some apps, each with any program that it runs on that port. None rereads its files.
    pub fn start_for(api: &Api, port: u16, apps: &[(&str, Option<Program>)]) -> Self {
        Self::start_across(&[api], port, apps)
    }

    /// The same for the pods of several clusters, which reach each other.
    pub fn start_across(clusters: &[&Api], port: u16, apps: &[(&str, Option<Program>)]) -> Self {
        let mut node = Node::default();
        for (app, program) in apps {
            let serving = program.map(|program| Serving {
                program,
                port,
                rereads_after: None,
            });
            node.programs
                .extend(serving.map(|it| (app.to_string(), it)));
        }
        let names: Vec<_> = apps.iter().map(|(app, _)| *app).collect();
        Self::start_with(
            clusters,
            format!("Pod?labelSelector=app+in+({})", names.join(",")),
            node,
        )
    }

    fn start_with(clusters: &[&Api], pods: String, node: Node) -> Self {
        let node = Arc::new(Mutex::new(node));
        let clusters: Vec<_> = clusters.iter().map(|api| (*api).clone()).collect();
        let alive = Arc::downgrade(&node);
        thread::spawn(move || {
            let mut clusters: Vec<_> = clusters
                .into_iter()
                .map(|api| (api, BTreeMap::new()))
                .collect();
            while let Some(node) = alive.upgrade() {
                for (api, running) in &mut clusters {
                    // The API server may be away, and the next round starts over.
                    let _ = sync(api, &pods, &node, running);
                }
                let running: Vec<_> = clusters
                    .iter()
                    .flat_map(|(_, running)| running.values())
                    .collect();
                lock(&node).running = running.iter().filter_map(|it| it.loaded.clone()).collect();
                lock(&node).servers = running
                    .iter()
                    .filter_map(|it| Some(it.server.as_ref()?.target()))
                    .collect();
                // A list of pods costs the API server more than the handshakes cost, so it is read less often.
                let listed = Instant::now();
                while listed.elapsed() < ms(250) {
                    connect(&node, &running);
                    thread::sleep(ms(100));
                }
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
        set(&mut lock(&self.0).broken, app, is_broken);
    }

    /// While an app's Secret is cached, its new pods get what the last one started with.
    pub fn set_cached(&self, app: &str, is_cached: bool) {
        set(&mut lock(&self.0).cached, app, is_cached);
    }

    /// While an app is silent, its servers are stopped for good, though its pods stay ready.
    pub fn set_silent(&self, app: &str, is_silent: bool) {
        set(&mut lock(&self.0).silent, app, is_silent);
    }

    /// While an app is paused, its servers in this process close each connection, and no client calls them.
    pub fn set_paused(&self, app: &str, is_paused: bool) {
        set(&mut lock(&self.0).paused, app, is_paused);
    }

    /// The pods of that app keep the leaf that they started with, as nginx does.
    pub fn never_rereads(&self, app: &str) {
        lock(&self.0).never_rereads.insert(app.into());
    }

    /// What each pod that runs has loaded.
    pub fn running(&self) -> Vec<Loaded> {
        lock(&self.0).running.clone()
    }

    /// The servers that run.
    pub fn servers(&self) -> Vec<Target> {
        lock(&self.0).servers.clone()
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

fn set(apps: &mut BTreeSet<String>, app: &str, is_member: bool) {
    if is_member {
        apps.insert(app.into());
    } else {
        apps.remove(app);
    }
}

/// `running` is by UID.
fn sync(
    api: &Api,
    pods: &str,
    node: &Mutex<Node>,
    running: &mut BTreeMap<String, Running>,
) -> Result<()> {
    let pods = api.list(pods)?;
    running.retain(|uid, _| pods.iter().any(|pod| pod.text("/metadata/uid") == uid));
    for pod in &pods {
        let uid = pod.text("/metadata/uid");
        match running.get_mut(uid) {
            Some(it) => refresh(api, pod, node, it)?,
            None => running.extend(start(api, pod, node)?.map(|it| (uid.into(), it))),
        }
    }
    Ok(())
}

/// `None` if the pod can't start yet.
fn start(api: &Api, pod: &Object, node: &Mutex<Node>) -> Result<Option<Running>> {
    let app = pod.text("/metadata/labels/app");
    if [app, pod.text(NODE)]
        .iter()
        .any(|name| lock(node).broken.contains(*name))
    {
        return Ok(None);
    }
    let Ok(mut loaded) = load(api, pod) else {
        return Ok(None);
    };
    if lock(node).cached.contains(app) {
        loaded = lock(node).cache.get(app).cloned().flatten();
    }
    lock(node).cache.insert(app.into(), loaded.clone());
    let serving: Option<Serving> = serde_json::from_str(pod.annotation(SERVING)).ok();
    let serving = serving.or_else(|| lock(node).programs.get(app).cloned());
    let mut client = None;
    let server = match serving.as_ref().zip(loaded.as_ref()) {
        None => None,
        Some((it, loaded)) if it.program.is_client() => {
            client = Some(match it.program {
                Program::Curl => Client::curl(loaded)?,
                Program::Exporter => Client::exporter(loaded)?,
                _ => Client::Java(java::Client::start(&stores(api, pod)?)?),
            });
            None
        }
        Some((it, _)) if it.program == Program::Java => {
            Some(Server::start_java(it.port, &stores(api, pod)?))
        }
        Some((it, loaded)) => Some(Server::start(it.program, it.port, loaded)),
    };
    let server = server
        .transpose()
        .inspect_err(|error| lock(node).failures.push(format!("{app}: {error:#}")))?;
    let ip = server.as_ref().map(|it| it.address.ip());
    let server = server.filter(|_| !lock(node).silent.contains(app));
    set_running(api, pod, ip)?;
    *lock(node).starts.entry(app.into()).or_default() += 1;
    Ok(Some(Running {
        app: app.into(),
        hash: pod.annotation("gridtls.dev/tls-hash").into(),
        loaded,
        serving,
        server,
        client,
        rereads_at: None,
    }))
}

/// Its first volume, with the password from its first variable.
fn stores(api: &Api, pod: &Object) -> Result<java::Stores> {
    let get = |pointer| {
        api.get(&format!(
            "Secret {}/{}",
            pod.text("/metadata/namespace"),
            pod.text(pointer)
        ))
    };
    let key = pod.text("/spec/containers/0/env/0/valueFrom/secretKeyRef/key");
    Ok(java::Stores {
        secret: get("/spec/volumes/0/secret/secretName")?,
        password: get("/spec/containers/0/env/0/valueFrom/secretKeyRef/name")?.data(key),
    })
}

/// Marks a pod as running and ready.
pub fn set_running(api: &Api, pod: &Object, ip: Option<std::net::IpAddr>) -> Result<()> {
    let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": pod["metadata"]["creationTimestamp"]}]);
    let running = json!({"running": {"startedAt": format!("{:.0}", jiff::Timestamp::now())}});
    let containers = json!([{"name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": running}]);
    let status = json!({"phase": "Running", "conditions": ready, "containerStatuses": containers, "podIP": ip});
    let patch = json!({"metadata": {"uid": pod.text("/metadata/uid")}, "status": status});
    api.patch(&format!("{} status", pod.id()), patch).map(drop)
}

fn refresh(api: &Api, pod: &Object, node: &Mutex<Node>, running: &mut Running) -> Result<()> {
    let hash = pod.annotation("gridtls.dev/tls-hash");
    if running.hash != hash
        && let Ok(loaded) = load(api, pod)
    {
        running.hash = hash.into();
        if let Some(serving) = &running.serving {
            running.loaded = loaded;
            running.rereads_at = serving.rereads_after.map(|delay| Instant::now() + delay);
        } else if !lock(node).never_rereads.contains(&running.app) {
            let both = loaded.zip(running.loaded.take());
            running.loaded = both.map(|(now, before)| Loaded {
                pair: now.pair,
                ..before
            });
        }
    }
    running
        .server
        .take_if(|_| lock(node).silent.contains(&running.app));
    if let Some(server) = &running.server {
        server.set_paused(lock(node).paused.contains(&running.app));
    }
    if running
        .rereads_at
        .take_if(|time| *time <= Instant::now())
        .is_some()
        && let (Some(server), Some(loaded)) = (&running.server, &running.loaded)
    {
        server.reload(loaded)?;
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
    // A site's identity has its CAs in another Secret.
    let second = &pod["spec"]["volumes"][1];
    let cas = if second["name"] == "grid-ca" {
        api.get(HELD_CA)?
    } else {
        secret.clone()
    };
    let crl = cas.data("ca.crl");
    let trust = match second["configMap"]["name"]
        .as_str()
        .filter(|_| second["name"] == "roots")
    {
        Some(name) => {
            let bundle = api.get(&format!(
                "ConfigMap {}/{name}",
                pod.text("/metadata/namespace")
            ))?;
            pki::Bundle::from_pem(bundle.data(pod.text("/spec/volumes/1/configMap/items/0/key")))
                .ok()
        }
        None => cas.bundle().ok(),
    };
    Ok(secret
        .pair()
        .ok()
        .zip(trust)
        .map(|(pair, trust)| Loaded { pair, trust, crl }))
}

fn connect(node: &Mutex<Node>, running: &[&Running]) {
    if !lock(node).is_loaded {
        return;
    }
    let has_programs = !lock(node).programs.is_empty();
    let (servers, clients): (Vec<_>, Vec<_>) = running
        .iter()
        .filter_map(|pod| Some((pod, pod.loaded.as_ref()?)))
        .partition(|(pod, loaded)| {
            pod.client.is_none()
                && loaded.pair.leaf().usages().server
                && (pod.serving.is_some() || !has_programs)
        });
    for (caller, client) in &clients {
        for (pod, loaded) in &servers {
            let outcome = match (&pod.serving, &pod.server) {
                (None, _) => handshake(client, loaded).map(drop),
                (_, Some(server)) if server.is_paused() => continue,
                (_, Some(server)) => match &caller.client {
                    Some(program) => program.call(server),
                    None => server.call(client),
                },
                (_, None) => continue,
            };
            let mut node = lock(node);
            node.made += 1;
            node.failures
                .extend(outcome.err().map(|error| format!("{}: {error:#}", pod.app)));
        }
    }
}
