//! A control plane of its own: `etcd`, `kube-apiserver` and `kube-controller-manager`, with no node and no root.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use pki::{Ca, KeyAlgorithm, KeyPair, LeafSpec, Usages};

use crate::api::Api;
use crate::etcd::Etcd;
use crate::process::{Process, Sandbox, free_port};
use crate::{Result, Value, eventually, json, lock, tools};

const CONTROLLERS: &str = "garbagecollector,namespace,deployment,replicaset,statefulset,daemonset,job,disruption,resourcequota,clusterrole-aggregation";
/// Scenarios read `/metrics` often, to count requests. These histograms are most of its 3 MB.
const UNREAD_METRICS: [&str; 9] = [
    "apiserver_admission_controller_admission_duration_seconds",
    "apiserver_request_body_size_bytes",
    "apiserver_request_duration_seconds",
    "apiserver_request_sli_duration_seconds",
    "apiserver_response_sizes",
    "apiserver_watch_cache_read_wait_seconds",
    "apiserver_watch_events_sizes",
    "etcd_request_duration_seconds",
    "workqueue_work_duration_seconds",
];

pub struct Cluster {
    api: Api,
    pub port: u16,
    /// Vouches for the API server, and for its clients.
    pub ca: Ca,
    /// The admin's token.
    pub token: String,
    pub api_server: Mutex<Option<Process>>,
    manager: Mutex<Option<Process>>,
    etcd: Etcd,
    has_passed: AtomicBool,
    pub sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let (sandbox, port, ca, token) = (
            Sandbox::new()?,
            free_port()?,
            test_ca()?,
            pki::random_token()?,
        );
        let serving = serving_pair(&ca)?;
        sandbox.write("serving.crt", serving.chain().to_pem())?;
        sandbox.write("serving.key", serving.key().to_pem())?;
        sandbox.write("clients.crt", ca.certificate().to_pem())?;
        sandbox.write(
            "tokens.csv",
            format!("{token},admin,admin,system:masters\n"),
        )?;
        let etcd = Etcd::start(&sandbox)?;
        let admin = sandbox.write(
            "admin.kubeconfig",
            kubeconfig(&format!("https://127.0.0.1:{port}"), &ca, &token),
        )?;
        let (api_server, manager, has_passed) = Default::default();
        let cluster = Self {
            api: Api::connect(&admin)?,
            port,
            ca,
            token,
            api_server,
            manager,
            etcd,
            has_passed,
            sandbox,
        };
        cluster.start_api_server()?;
        Ok(cluster)
    }

    /// Starts the API server, after killing the one that runs.
    pub fn start_api_server(&self) -> Result<()> {
        self.stop_api_server();
        let flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --tls-cert-file=serving.crt --tls-private-key-file=serving.key --token-auth-file=tokens.csv \
             --service-account-key-file=serving.crt --service-account-signing-key-file=serving.key \
             --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/16 \
             --client-ca-file=clients.crt \
             --authorization-mode=RBAC --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount \
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement --disabled-metrics={}",
            self.etcd.url(),
            self.port,
            UNREAD_METRICS.join(",")
        );
        let mut command = tools::command("kube-apiserver")?;
        *lock(&self.api_server) = Some(self.sandbox.spawn(
            "kube-apiserver",
            command.args(flags.split_whitespace()).env("GOGC", "300"),
        )?);
        eventually(|| self.text("/readyz").and(self.get("Namespace default"))).map(drop)
    }

    pub fn stop_api_server(&self) {
        lock(&self.api_server).take();
    }

    /// Takes a backup of etcd. The API server is away meanwhile.
    pub fn back_up_etcd(&self) -> Result<()> {
        self.stop_api_server();
        self.etcd.back_up(&self.sandbox)?;
        self.start_api_server()
    }

    /// Goes back to that backup, with no revision bump, and restarts Kubernetes' own programs.
    pub fn restore_etcd(&self) -> Result<()> {
        lock(&self.manager).take();
        self.stop_api_server();
        self.etcd.restore(&self.sandbox)?;
        self.start_api_server()?;
        self.start_manager()
    }

    /// Starts the controller manager, unless it runs. Its garbage collector is slow to notice CRDs that come later.
    pub fn start_manager(&self) -> Result<()> {
        let mut manager = lock(&self.manager);
        if manager.is_none() {
            let mut command = tools::command("kube-controller-manager")?;
            command.args([
                "--kubeconfig=admin.kubeconfig",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=200",
                "--controllers",
                CONTROLLERS,
            ]);
            *manager = Some(
                self.sandbox
                    .spawn("kube-controller-manager", &mut command)?,
            );
        }
        Ok(())
    }

    /// The processes of the API server and etcd.
    pub fn pids(&self) -> Vec<u32> {
        lock(&self.api_server)
            .iter()
            .map(Process::id)
            .chain(self.etcd.pid())
            .collect()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// A kubeconfig file for a ServiceAccount, with `server` as the API server's URL.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str, server: &str) -> Result<PathBuf> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 86_400}});
        let granted = self.post(
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"),
            &request,
        )?;
        self.sandbox.write(
            &format!("{account}-{:x}.kubeconfig", fastrand::u32(..)),
            kubeconfig(server, &self.ca, granted.text("/status/token")),
        )
    }

    /// Registers a `Mutating` or `Validating` webhook with these fields, whose certificate is from [`Self::ca`].
    pub fn webhook(&self, kind: &str, url: &str, mut fields: Value) -> Result<()> {
        fields["name"] = "test.example.com".into();
        fields["admissionReviewVersions"] = json!(["v1"]);
        fields["sideEffects"] = "None".into();
        let ca_bundle = STANDARD.encode(self.ca.certificate().to_pem());
        fields["clientConfig"] = json!({"url": url, "caBundle": ca_bundle});
        let id = format!("{kind}WebhookConfiguration test");
        self.apply(&id, json!({"webhooks": [fields]})).map(drop)
    }

    /// Ends a scenario with the checks that every one must pass.
    pub fn finish(&self) -> Result<()> {
        crate::check::rules(self)?;
        self.excuse();
        Ok(())
    }

    /// Keeps the logs from being shown at the end.
    pub fn excuse(&self) {
        self.has_passed.store(true, Ordering::Relaxed);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let is_started = lock(&self.api_server)
            .as_mut()
            .is_some_and(Process::is_running);
        for (name, log) in self
            .sandbox
            .logs()
            .into_iter()
            .filter(|_| !self.has_passed.load(Ordering::Relaxed))
        {
            if !is_started || !(name.starts_with("kube-") || name == "etcd") {
                let lines: Vec<_> = log.lines().collect();
                eprintln!(
                    "--- the end of {name}.log\n{}",
                    lines[lines.len().saturating_sub(12)..].join("\n")
                );
            }
        }
    }
}

pub fn kubeconfig(server: &str, ca: &Ca, token: &str) -> String {
    let cluster = json!({"server": server, "certificate-authority-data": STANDARD.encode(ca.certificate().to_pem())});
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    file.to_string()
}

/// A CA that began a day ago, so that it can issue a leaf that has expired.
pub fn test_ca() -> Result<Ca> {
    Ok(Ca::generate(
        "test",
        KeyAlgorithm::P256,
        SignedDuration::from_hours(24_000),
        hours(-24),
    )?)
}

/// That many hours from now.
pub fn hours(hours: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(hours)
}

/// What a server on loopback needs, for 12 hours.
pub fn loopback() -> LeafSpec {
    let (ip_addresses, validity) = (vec![[127, 0, 0, 1].into()], SignedDuration::from_hours(12));
    LeafSpec {
        ip_addresses,
        usages: Usages::SERVER,
        validity,
        ..LeafSpec::default()
    }
}

pub fn serving_pair(ca: &Ca) -> Result<KeyPair> {
    Ok(ca.issue_pair(&loopback(), KeyAlgorithm::P256, Timestamp::now())?)
}
