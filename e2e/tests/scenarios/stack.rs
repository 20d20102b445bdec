//! A server and its client under steady mutual TLS, in a namespace of their own.

use std::collections::BTreeMap;
use std::ops::Deref;

use e2e::api::Api;
use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Release, Result, Value, ensure, eventually, json, throughout, until};

use crate::ca_rotation::no_failure;
use crate::cases::side_by_side;

pub struct Stack<'a> {
    pub site: &'a Release<'a>,
    pub namespace: &'a str,
    /// A second namespace, which has opted in to the first.
    pub other: String,
    pub node: Kubelet,
    /// The first TelemetryTLS. Its Secrets are `web` and `client`.
    pub old: String,
    /// The same under another name.
    pub new: String,
}

/// The private keys that pods may mount, how many pods have been started, and the Events that tell of harm.
#[derive(Debug, PartialEq)]
pub struct State {
    keys: BTreeMap<String, String>,
    starts: [usize; 2],
    events: Vec<String>,
}

pub type Steps = fn(&Stack<'_>) -> Result<()>;

/// Runs each case in the namespace of that name, and names all that fail.
pub fn run(site: &Release<'_>, cases: &[(&str, Steps)]) -> Result<()> {
    side_by_side(cases, |name, steps| steps(&Stack::new(site, name)?))
}

impl Deref for Stack<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.site.cluster
    }
}

/// A server and a client with names of their own, and these other fields of the spec.
pub fn spec(mut more: Value) -> Value {
    more["certificates"] = json!([
        {"name": "web", "secretName": "web", "service": {"name": "web", "port": 443}},
        {"name": "client", "secretName": "client"},
    ]);
    json!({"spec": more})
}

/// Fails as soon as one of them is missing, within that time.
pub fn stay(api: &Api, seconds: u64, ids: &[&str]) -> Result<()> {
    throughout(seconds, || {
        ids.iter().try_for_each(|id| api.get(id).map(drop))
    })
}

impl<'a> Stack<'a> {
    pub fn new(site: &'a Release<'a>, namespace: &'a str) -> Result<Self> {
        let other = format!("{namespace}-too");
        site.cluster.namespace(namespace, &[])?;
        site.cluster.namespace(&other, &[namespace])?;
        let apps = ["web", "client"].map(|app| format!("{namespace}-{app}"));
        Ok(Self {
            node: Kubelet::start_for(site.cluster, 0, &[(&apps[0], None), (&apps[1], None)]),
            old: format!("TelemetryTLS {namespace}/old"),
            new: format!("TelemetryTLS {namespace}/new"),
            site,
            namespace,
            other,
        })
    }

    pub fn id(&self, kind: &str, name: &str) -> String {
        format!("{kind} {}/{name}", self.namespace)
    }

    pub fn secret(&self, name: &str) -> String {
        self.id("Secret", name)
    }

    /// Applies Deployment `web` or `client`, in that namespace and on that Secret.
    pub fn deploy(&self, namespace: &str, app: &str, secret: &str) -> Result<()> {
        let fields = workload(&format!("{}-{app}", self.namespace), 1, secret);
        self.apply(&format!("Deployment {namespace}/{app}"), fields)
            .map(drop)
    }

    /// Applies the first object, and starts both pods on its Secrets.
    pub fn start(&self, object: &Value) -> Result<State> {
        self.apply(&self.old, object.clone())?;
        self.ready(&self.old)?;
        for app in ["web", "client"] {
            self.deploy(self.namespace, app, app)?;
        }
        self.connect(&self.old)
    }

    /// Waits until both pods run and talk.
    pub fn connect(&self, object: &str) -> Result<State> {
        self.node.load();
        until("they connect", || Ok(self.node.handshakes().0 > 0))?;
        self.settled(object)?;
        self.state()
    }

    /// Waits until the object is ready, has seen a consumer, and rolls none.
    pub fn settled(&self, object: &str) -> Result<()> {
        self.ready(object)?;
        self.when(object, |it| {
            it.is("WorkloadsCurrent")
                && it["status"]["workloads"]["rollouts"].is_null()
                && !it.items("/status/verification/consumers").is_empty()
        })
        .map(drop)
    }

    pub fn state(&self) -> Result<State> {
        let mut keys = BTreeMap::new();
        let mut events = Vec::new();
        for namespace in [self.namespace, &self.other] {
            for event in self.list(&format!("Event {namespace}/"))? {
                if ["CaLost", "CaRotationStarted", "Healed"].contains(&event.text("/reason")) {
                    events.push(event.text("/message").into());
                }
            }
            for secret in self.list(&format!("Secret {namespace}/"))? {
                if !secret.name().ends_with("-ca") {
                    let key = secret.data("tls.key") + &secret.data("privateKey");
                    keys.insert(secret.id(), pki::sha256_hex(key));
                }
            }
        }
        let starts = self.starts();
        Ok(State {
            keys,
            starts,
            events,
        })
    }

    /// How many servers and clients have been started.
    pub fn starts(&self) -> [usize; 2] {
        ["web", "client"].map(|app| self.node.starts(&format!("{}-{app}", self.namespace)))
    }

    /// Fails if a key has changed or a pod has started, for longer than a rollout takes to begin, or if any handshake
    /// has failed.
    pub fn is_unharmed(&self, object: &str, before: &State) -> Result<()> {
        self.settled(object)?;
        throughout(5, || Ok(()))?;
        let now = self.state()?;
        ensure!(now == *before, "{before:#?} has become {now:#?}");
        self.talks()
    }

    /// Fails if any handshake has failed, once enough have been made.
    pub fn talks(&self) -> Result<()> {
        let made = self.node.handshakes().0;
        until("they go on", || Ok(self.node.handshakes().0 > made.max(20)))?;
        no_failure(&self.node)
    }

    /// Waits until the orphan is said to be kept for that user.
    pub fn is_kept_for(&self, orphan: &str, user: &str) -> Result<()> {
        eventually(|| {
            // This ends the wait, since it can only be told as long as it exists.
            if !self.exists(orphan)? {
                return Ok(Err(anyhow::anyhow!("{orphan} was deleted")));
            }
            let events = self.events(orphan, "OrphanInUse")?;
            ensure!(events.iter().any(|it| it.contains(user)), "{events:?}");
            Ok(Ok(()))
        })?
    }

    /// Waits until the object's CA rotation is in `Trusting`, and waits for nothing but that.
    pub fn is_held_by(&self, object: &str, text: &str) -> Result<()> {
        self.when(object, |it| {
            it.is("WorkloadsCurrent") && it.text("/status/caRotation/waitingFor").contains(text)
        })?;
        throughout(6, || {
            let stage = self
                .get(object)?
                .text("/status/caRotation/stage")
                .to_owned();
            ensure!(stage == "Trusting", "the stage is {stage}");
            Ok(())
        })
    }
}
