//! Short cases that share one control plane. Each has a namespace of its own, and they run side by side.

use std::ops::Deref;

use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Object, Result, Value, ensure, grid, json, throughout, until};
use jiff::{SignedDuration, Timestamp};
use pki::{Ca, KeyAlgorithm, KeyPair, LeafSpec, Usages};

use crate::rollouts::with;

/// The Secret of the one entry that a case's object has.
pub const SECRET: &str = "otel-telemetry-tls";

pub struct Case<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Kubelet,
    pub namespace: &'a str,
    /// Its TelemetryTLS, and that object's Secret.
    pub object: String,
    pub secret: String,
}

type Steps = fn(&Case<'_>) -> Result<()>;

/// Runs each case in the namespace of that name, and names all that fail.
pub fn run(cluster: &Cluster, cases: &[(&str, Steps)]) -> Result<()> {
    let _site = grid::controllers(cluster, json!({}))?;
    let node = Kubelet::start(cluster);
    let one = |namespace: &str, steps: Steps| {
        cluster.namespace(namespace, &[])?;
        let object = format!("TelemetryTLS {namespace}/otel");
        steps(&Case {
            cluster,
            node: &node,
            namespace,
            object,
            secret: format!("Secret {namespace}/{SECRET}"),
        })
    };
    side_by_side(cases, one)?;
    cluster.finish()
}

/// Gives each case, with its name, to `run` in a thread of its own, and names all that fail.
pub fn side_by_side<T: Copy + Sync>(
    cases: &[(&str, T)],
    run: impl Fn(&str, T) -> Result<()> + Sync,
) -> Result<()> {
    let mut failures = Vec::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = cases
            .iter()
            .map(|(name, case)| (name, scope.spawn(|| run(name, *case))))
            .collect();
        for (name, thread) in threads {
            match thread.join() {
                Ok(outcome) => failures.extend(
                    outcome
                        .err()
                        .map(|error| format!("case {name} failed: {error:#}")),
                ),
                Err(_) => failures.push(format!("case {name} failed: it panicked")),
            }
        }
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// A leaf of 10 hours for Service `otel-collector` in that namespace.
pub fn collector(namespace: &str) -> LeafSpec {
    let suffixes = [
        String::new(),
        format!(".{namespace}"),
        format!(".{namespace}.svc"),
        format!(".{namespace}.svc.cluster.local"),
    ];
    let dns_names = suffixes
        .map(|suffix| format!("otel-collector{suffix}"))
        .into();
    LeafSpec {
        dns_names,
        usages: Usages::BOTH,
        validity: SignedDuration::from_hours(10),
        ..LeafSpec::default()
    }
}

impl Deref for Case<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

impl Case<'_> {
    pub fn id(&self, kind: &str, name: &str) -> String {
        format!("{kind} {}/{name}", self.namespace)
    }

    /// Applies the object, with these other fields of the spec.
    pub fn declare(&self, mut spec: Value) -> Result<Object> {
        spec["certificates"] =
            json!([{"name": "telemetry", "service": {"name": "otel-collector", "port": 4317}}]);
        self.apply(&self.object, json!({"spec": spec}))
    }

    pub fn provided(&self) -> Result<Object> {
        self.declare(json!({"issuer": {"provided": {}}}))
    }

    pub fn pair(&self, ca: &Ca) -> Result<KeyPair> {
        Ok(ca.issue_pair(
            &collector(self.namespace),
            KeyAlgorithm::P256,
            Timestamp::now(),
        )?)
    }

    /// The fields of a workload whose pods mount the Secret, with these other fields of the volume.
    pub fn consumer(&self, app: &str, replicas: u32, mut volume: Value) -> Value {
        volume["secretName"] = SECRET.into();
        with(
            workload(&self.app(app), replicas, SECRET),
            "/spec/template/spec/volumes/0",
            "secret",
            volume,
        )
    }

    /// Starts a Deployment of one such pod.
    pub fn deploy(&self, app: &str, volume: Value) -> Result<()> {
        self.apply(&self.id("Deployment", app), self.consumer(app, 1, volume))?;
        self.started(app, 1)
    }

    /// The label of an app's pods, which no other case has.
    pub fn app(&self, app: &str) -> String {
        format!("{}-{app}", self.namespace)
    }

    pub fn pods(&self, app: &str) -> Result<Vec<Object>> {
        self.list(&format!("Pod?labelSelector=app={}", self.app(app)))
    }

    pub fn started(&self, app: &str, count: usize) -> Result<()> {
        until(&format!("{app} has had {count} pods started"), || {
            Ok(self.node.starts(&self.app(app)) == count)
        })
    }

    /// Fails unless it has had that many pods started, for longer than a rollout takes to begin.
    pub fn stays_at(&self, app: &str, count: usize) -> Result<()> {
        throughout(5, || {
            let starts = self.node.starts(&self.app(app));
            ensure!(
                starts == count,
                "{app} has had {starts} pods started, not {count}"
            );
            Ok(())
        })
    }

    /// Waits until the object is ready and every pod is up to date, then until a new pod is newer than its Secret.
    pub fn settled(&self) -> Result<()> {
        self.when(&self.object, |it| {
            it.is("Ready") && it.is("WorkloadsCurrent")
        })?;
        throughout(1, || Ok(()))
    }

    /// Waits until a condition has that reason, and that text in its message.
    pub fn says(&self, type_: &str, reason: &str, text: &str) -> Result<()> {
        let says = |object: &Object| {
            let condition = object.condition(type_);
            condition["reason"] == reason && condition.text("/message").contains(text)
        };
        e2e::Context::with_context(self.when(&self.object, says), || {
            format!("{type_} must say {reason}: {text}")
        })
        .map(drop)
    }

    pub fn renew(&self) -> Result<()> {
        self.ask(&self.object, "certRotationRequiredAt")
    }
}
