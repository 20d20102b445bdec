//! Real pods, from our images. `e2e/pods/run.sh` starts their cluster, and runs these.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use e2e::api::Api;
use e2e::grid::NETWORK;
use e2e::kubelet::workload;
use e2e::release::helm;
use e2e::traffic::{Loaded, handshake};
use e2e::{Context, Result, Value, ensure, eventually, json, lock, until};

use crate::ca_rotation::{retired, stage};
use crate::rollouts::rotate;

const SIGNER: &str = "https://gridtls-signer.grid-hub.svc:8443";

/// The cluster, with both charts installed once for all tests.
fn cluster() -> Result<Api> {
    static INSTALLED: LazyLock<Result<Api, String>> =
        LazyLock::new(|| install().map_err(|error| format!("{error:#}")));
    INSTALLED.clone().map_err(anyhow::Error::msg)
}

fn install() -> Result<Api> {
    let api = Api::connect(
        std::env::var("GRIDTLS_PODS_KUBECONFIG")
            .context("run `make test-pods`")?
            .as_ref(),
    )?;
    let charts = [
        ("gridtls-signer", "grid-hub", json!({"url": SIGNER})),
        (
            "gridtls",
            "grid-system",
            json!({"site": {"name": "east"}, "enrollment": {"url": SIGNER}}),
        ),
    ];
    for (chart, namespace, values) in charts {
        api.apply(
            &format!("Namespace {namespace}"),
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        )?;
        helm(
            &api,
            &format!("install {chart} --wait --timeout=3m"),
            chart,
            namespace,
            &values,
        )?;
    }
    Ok(api)
}

/// Two servers in `<name>`, and a client in `<name>-clients` that connects to them without pause.
struct Stack {
    api: Api,
    name: String,
    object: String,
    /// Every pod that each app has had.
    seen: Mutex<BTreeMap<String, String>>,
}

impl Stack {
    fn start(name: &str, policy: &str) -> Result<Self> {
        let (api, clients) = (cluster()?, format!("{name}-clients"));
        api.namespace(name, &[])?;
        api.namespace(&clients, &[name])?;
        let deploy = |namespace: &str,
                      app: &str,
                      replicas,
                      secret: &str,
                      mut arguments: Vec<String>| {
            arguments.extend((policy == "Reload" && app != "tally").then(|| "--reload".into()));
            let mut fields = workload(app, replicas, secret);
            let pod = &mut fields["spec"]["template"]["spec"];
            // As process 1 it ignores SIGTERM, so it serves on while the Service forgets it.
            pod["terminationGracePeriodSeconds"] = if app == "server" { 5 } else { 1 }.into();
            let container = &mut pod["containers"][0];
            (container["image"], container["args"]) = (
                format!("localhost/gridtls/traffic:{}", env!("CARGO_PKG_VERSION")).into(),
                json!(arguments),
            );
            if app != "client" {
                container["readinessProbe"] =
                    json!({"tcpSocket": {"port": 4317}, "periodSeconds": 1, "timeoutSeconds": 10});
                api.apply(
                    &format!("Service {namespace}/{app}"),
                    json!({"spec": {"selector": {"app": app}, "ports": [{"port": 4317}]}}),
                )?;
            }
            api.apply(&format!("Deployment {namespace}/{app}"), fields)
                .map(drop)
        };
        deploy(name, "tally", 1, "", vec!["tally".into()])?;
        deploy(name, "server", 2, "otel-server-tls", vec!["server".into()])?;
        let object = format!("TelemetryTLS {name}/otel");
        let certificates = json!([{"name": "server", "service": {"name": "server", "port": 4317}}, {"name": "client", "namespace": clients}]);
        api.apply(
            &object,
            json!({"spec": {"certificates": certificates, "minOverlap": "4s", "rollout": {"policy": policy}}}),
        )?;
        for (app, replicas) in [("server", 2), ("tally", 1)] {
            api.when(&format!("Deployment {name}/{app}"), |it| {
                it["status"]["readyReplicas"] == replicas
            })?;
        }
        let arguments = vec![
            "client".into(),
            format!("server.{name}.svc"),
            format!("tally.{name}.svc"),
        ];
        deploy(
            &clients,
            "client",
            1,
            &format!("{name}.otel-client-tls"),
            arguments,
        )?;
        let stack = Self {
            api,
            name: name.into(),
            object,
            seen: Mutex::default(),
        };
        stack.serves_its_leaf().map(|()| stack)
    }

    /// How often each outcome has been seen: `ok <leaf>`, `failed <why>` or `unreachable <why>`.
    fn tally(&self, kind: &str) -> Result<BTreeMap<String, u64>> {
        let pod = self
            .api
            .list(&format!("Pod {}/?labelSelector=app=tally", self.name))?
            .pop()
            .context("no tally")?;
        let mut all: BTreeMap<String, u64> = eventually(|| {
            Ok(serde_json::from_str(&self.api.text(&format!(
                "{}/log?tailLines=1",
                e2e::api::path(&pod.id())?
            ))?)?)
        })?;
        all.retain(|outcome, _| outcome.starts_with(kind));
        Ok(all)
    }

    fn loaded(&self, id: String) -> Result<Loaded> {
        let secret = self.api.get(&id)?;
        Ok(Loaded {
            crl: String::new(),
            pair: secret.pair()?,
            trust: secret.bundle()?,
        })
    }

    fn server(&self) -> Result<Loaded> {
        self.loaded(format!("Secret {}/otel-server-tls", self.name))
    }

    fn serves_its_leaf(&self) -> Result<()> {
        let wanted = format!("ok {}", self.server()?.pair.leaf().fingerprint());
        until("the client is served the leaf in the Secret", || {
            Ok(!self.tally(&wanted)?.is_empty())
        })
    }

    /// How many pods of the server, the client and the bystander have ever been made.
    fn pods_made(&self) -> Result<[usize; 3]> {
        let mut seen = lock(&self.seen);
        for event in self.api.list("Event?fieldSelector=reason=Scheduled")? {
            let namespace = event.text("/involvedObject/namespace");
            if namespace.strip_suffix("-clients").unwrap_or(namespace) == self.name {
                seen.insert(
                    event.text("/involvedObject/uid").into(),
                    event.text("/involvedObject/name").into(),
                );
            }
        }
        Ok(["server", "client", "tally"]
            .map(|app| seen.values().filter(|pod| pod.starts_with(app)).count()))
    }

    fn no_failure(&self) -> Result<u64> {
        let (failed, made) = (self.tally("failed")?, self.tally("ok")?.values().sum());
        ensure!(failed.is_empty(), "{}: {failed:?}", self.name);
        println!(
            "{}: {made} handshakes, none failed; connections that reached no pod: {:?}",
            self.name,
            self.tally("unreachable")?
        );
        Ok(made)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // Its load would slow the other tests. The cluster is thrown away in any case.
        let _ = self
            .api
            .delete(&format!("Deployment {}-clients/client", self.name));
    }
}

#[test]
#[ignore = "needs real pods: make test-pods"]
fn the_site_enrolls_through_the_signers_service() -> Result<()> {
    let api = cluster()?;
    api.apply("SiteInvite grid-hub/east", json!({}))?;
    api.ready("SiteInvite grid-hub/east")?;
    api.apply_yaml(
        "grid-system",
        &api.get("Secret grid-hub/grid-invite-east")?
            .data("join.yaml"),
    )?;
    api.ready(NETWORK)
}

#[test]
#[ignore = "needs real pods: make test-pods"]
fn three_leaf_rotations_fail_no_handshake_under_any_policy() -> Result<()> {
    let run = |policy: &'static str| {
        let stack = Stack::start(&format!("leaf-{}", policy.to_lowercase()), policy)?;
        stack.api.namespace("untrusting", &[])?;
        for rotations in 0..=3 {
            if rotations > 0 {
                rotate(&stack.api, &stack.object)?;
            }
            stack.serves_its_leaf()?;
            let each = if policy == "Reload" { 1 } else { rotations + 1 };
            ensure!(
                stack.pods_made()? == [2 * each, each, 1],
                "{policy}: {:?} pods after {rotations} rotations",
                stack.pods_made()?
            );
        }
        if policy == "Restart" {
            // An owner that puts its template back as soon as we have changed it.
            let (server, old) = (format!("Deployment {}/server", stack.name), stack.server()?);
            let hash = |it: &e2e::Object| it["spec"]["template"]["metadata"]["annotations"].clone();
            let before: Value = hash(&stack.api.get(&server)?);
            stack.api.ask(&stack.object, "certRotationRequiredAt")?;
            stack.api.when(&server, |it| hash(it) != before)?;
            stack.api.patch(
                &server,
                json!({"spec": {"template": {"metadata": {"annotations": before}}}}),
            )?;
            stack.api.when(&stack.object, |it| {
                it.is("WorkloadsCurrent") && it["status"]["workloads"]["rollouts"].is_null()
            })?;
            ensure!(hash(&stack.api.get(&server)?) == before && stack.server()?.pair != old.pair);
            stack.serves_its_leaf()?;
        }
        ensure!(
            stack.api.list("Secret untrusting/")?.is_empty()
                && stack.api.list("ConfigMap untrusting/")?.len() <= 1
        );
        stack.no_failure().map(drop)
    };
    let runs = ["Restart", "Evict", "Reload"].map(|policy| std::thread::spawn(move || run(policy)));
    runs.into_iter()
        .try_for_each(|run| run.join().ok().context("it panicked")?)
}

#[test]
#[ignore = "needs real pods: make test-pods"]
fn three_ca_rotations_fail_no_handshake_though_the_controllers_are_killed() -> Result<()> {
    let run = |policy: &'static str| {
        let stack = Stack::start(&format!("ca-{}", policy.to_lowercase()), policy)?;
        let (api, object) = (&stack.api, &stack.object);
        let old_client = stack.loaded(format!(
            "Secret {0}-clients/{0}.otel-client-tls",
            stack.name
        ))?;
        for round in 0..3 {
            let old = stack.server()?.trust;
            // The last round begins with the CA's Secret lost.
            if round == 2 {
                api.delete(&format!("Secret {}/otel-ca", stack.name))
            } else {
                api.ask(object, "caRotationRequiredAt")
            }?;
            for name in ["Trusting", "Reissuing", "Stable"] {
                stage(api, object, name)?;
                if round == 1 && policy == "Restart" {
                    let both = "app.kubernetes.io/component in (telemetry-tls-controller,cert-rotation-controller)";
                    e2e::process::output(api.command("kubectl")?.args([
                        "delete",
                        "pod",
                        "-n",
                        "grid-system",
                        "--force",
                        "--grace-period=0",
                        "-l",
                        both,
                    ]))?;
                }
            }
            retired(api, object, &old)?;
        }
        stack.serves_its_leaf()?;
        until("there were enough handshakes", || {
            Ok(stack.tally("ok")?.values().sum::<u64>() >= 5_000)
        })?;
        stack.no_failure()?;
        let server = stack.server()?;
        let address = format!(
            "{}:4317",
            api.get(&format!("Service {}/server", stack.name))?
                .text("/spec/clusterIP")
        );
        let with_old_leaf = Loaded {
            trust: server.trust.clone(),
            ..old_client
        };
        ensure!(handshake(&with_old_leaf, &server).is_err());
        // Only the tier's own cluster has addresses that this process can reach.
        if std::env::var_os("GRIDTLS_PODS_LOCAL").is_some() {
            let call = |client: &Loaded| {
                e2e::traffic::call(
                    client.client()?,
                    std::net::TcpStream::connect(&address)?,
                    "server",
                )
            };
            ensure!(
                call(&server).is_ok() && call(&with_old_leaf).is_err(),
                "a leaf of the old CA is not refused"
            );
        }

        // The control: the same load, with the CA swapped in one step.
        api.patch(object, json!({"spec": {"managementState": "Unmanaged"}}))?;
        api.reads(object, "Accepted", "Unmanaged")?;
        let ca = e2e::cluster::test_ca()?;
        let spec = pki::LeafSpec {
            dns_names: server.pair.leaf().dns_names().into(),
            ..e2e::cluster::loopback()
        };
        api.put_pair(
            &format!("Secret {}/otel-server-tls", stack.name),
            &ca.issue_pair(&spec, pki::KeyAlgorithm::P256, jiff::Timestamp::now())?,
            ca.certificate(),
        )?;
        api.kubectl(&format!(
            "rollout restart -n {} deployment/server",
            stack.name
        ))?;
        until("handshakes fail", || Ok(!stack.tally("failed")?.is_empty()))
    };
    let runs = ["Restart", "Reload"].map(|policy| std::thread::spawn(move || run(policy)));
    runs.into_iter()
        .try_for_each(|run| run.join().ok().context("it panicked")?)
}
