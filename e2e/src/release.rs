//! A Helm release whose Deployments run as local processes, each under its own ServiceAccount.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::api::Api;
use crate::process::{Process, cap_data, free_port, output};
use crate::{
    Cluster, Context, Object, Result, Value, ensure, eventually, https, released, root, tools,
};

pub const ENROLLMENT: &str = "enrollment-controller";
pub const RENEWAL: &str = "renewal-controller";
pub const TELEMETRY: &str = "telemetry-tls-controller";
pub const ROTATION: &str = "cert-rotation-controller";
pub const ROLLUP: &str = "rollup-controller";
pub const INJECTOR: &str = "ca-injector-controller";
pub const SHIM: &str = "shim-controller";
pub const SIGNER: &str = "signer";
/// Those that are on by default.
pub const CONTROLLERS: [&str; 5] = [ENROLLMENT, RENEWAL, TELEMETRY, ROTATION, ROLLUP];

pub struct Release<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
    chart: &'static str,
    /// By binary.
    pub replicas: BTreeMap<String, Vec<Replica>>,
    /// Where the first replica of the signer listens.
    pub signer_port: u16,
}

/// One pod's worth. It keeps its ports when it is started again.
pub struct Replica {
    /// As the Deployment has it.
    container: Object,
    account: String,
    kubeconfig: PathBuf,
    pub http_port: u16,
    pub listen_port: u16,
    pub process: Option<Process>,
}

impl<'a> Release<'a> {
    /// `helm install`, then its Deployments. With [`released::TAG`] as `image.tag`, the chart is the released one.
    pub fn install(
        cluster: &'a Cluster,
        chart: &'static str,
        namespace: &str,
        signer_port: u16,
        values: Value,
    ) -> Result<Self> {
        let mut release = Self {
            cluster,
            namespace: namespace.into(),
            chart,
            replicas: BTreeMap::new(),
            signer_port,
        };
        let source = match values["image"]["tag"] == released::TAG {
            true => released::version()?.source.join("charts").join(chart),
            false => chart_path(chart),
        };
        run_helm(
            cluster,
            &format!("install {chart} --create-namespace"),
            &source,
            namespace,
            &values,
        )?;
        let kinds: &[_] = if chart == "gridtls" {
            &["GridNetwork", "GridSite", "TelemetryTLS", "IngressTLS"]
        } else {
            &["SiteInvite", "SiteEnrollment", "GridCA"]
        };
        kinds
            .iter()
            .try_for_each(|kind| eventually(|| cluster.list(kind)).map(drop))?;
        release.follow_deployments()?;
        Ok(release)
    }

    /// `helm upgrade --reuse-values` to the checkout's chart. Only a Deployment that changed is restarted.
    pub fn upgrade(&mut self, values: Value) -> Result<()> {
        helm(
            self.cluster,
            &format!("upgrade {} --reuse-values", self.chart),
            self.chart,
            &self.namespace,
            &values,
        )?;
        self.follow_deployments()
    }

    pub fn uninstall(mut self) -> Result<()> {
        self.replicas.clear();
        output(self.cluster.command("helm")?.args([
            "uninstall",
            self.chart,
            "--namespace",
            &self.namespace,
        ]))
        .map(drop)
    }

    fn follow_deployments(&mut self) -> Result<()> {
        let mut wanted = BTreeMap::new();
        for deployment in self.cluster.list(&format!(
            "Deployment {}/?labelSelector=app.kubernetes.io/instance={}",
            self.namespace, self.chart
        ))? {
            let binary = deployment["metadata"]["labels"]["app.kubernetes.io/component"]
                .as_str()
                .context("no component")?;
            let container = Object(deployment["spec"]["template"]["spec"]["containers"][0].clone());
            let account = deployment.text("/spec/template/spec/serviceAccountName");
            let mut replicas = self.replicas.remove(binary).unwrap_or_default();
            replicas.truncate(
                deployment["spec"]["replicas"]
                    .as_u64()
                    .context("no replicas")?
                    .try_into()?,
            );
            while deployment["spec"]["replicas"] != replicas.len() {
                let kubeconfig =
                    self.cluster
                        .kubeconfig_of(&self.namespace, account, &self.cluster.url())?;
                let listen_port = if replicas.is_empty() {
                    self.signer_port
                } else {
                    free_port()?
                };
                replicas.push(Replica {
                    container: Object::default(),
                    account: account.into(),
                    kubeconfig,
                    http_port: free_port()?,
                    listen_port,
                    process: None,
                });
            }
            for replica in replicas
                .iter_mut()
                .filter(|replica| replica.container.0 != container.0)
            {
                replica.process.take().map(Process::stop).transpose()?;
                replica.container.clone_from(&container);
                replica.start(self.cluster, binary)?;
            }
            wanted.insert(binary.to_owned(), replicas);
        }
        self.replicas = wanted;
        Ok(())
    }

    fn of(&mut self, binary: &str) -> Result<&mut Vec<Replica>> {
        self.replicas
            .get_mut(binary)
            .with_context(|| format!("{binary} is not deployed"))
    }

    /// Starts those of its replicas that don't run.
    pub fn start(&mut self, binary: &str) -> Result<()> {
        let cluster = self.cluster;
        let mut stopped = self
            .of(binary)?
            .iter_mut()
            .filter_map(|it| (!it.process.as_mut().is_some_and(Process::is_running)).then_some(it));
        stopped.try_for_each(|replica| replica.start(cluster, binary))
    }

    /// SIGTERM.
    pub fn stop(&mut self, binary: &str) -> Result<()> {
        self.of(binary)?
            .iter_mut()
            .filter_map(|replica| replica.process.take())
            .try_for_each(Process::stop)
    }

    /// SIGKILL.
    pub fn kill(&mut self, binary: &str) -> Result<()> {
        self.of(binary)?
            .iter_mut()
            .for_each(|replica| replica.process = None);
        Ok(())
    }

    pub fn crash(&mut self, binary: &str) -> Result<()> {
        self.kill(binary).and_then(|()| self.start(binary))
    }

    /// Restarts it with another URL for the API server.
    pub fn reroute(&mut self, binary: &str, server: &str) -> Result<()> {
        let (cluster, namespace) = (self.cluster, self.namespace.clone());
        for replica in self.of(binary)? {
            replica.kubeconfig = cluster.kubeconfig_of(&namespace, &replica.account, server)?;
        }
        self.crash(binary)
    }

    /// Restarts it with another value for a flag that the chart passes.
    pub fn set_flag(&mut self, binary: &str, flag: &str, value: &str) -> Result<()> {
        let prefix = format!("{flag}=");
        for replica in self.of(binary)? {
            let mut arguments = replica.container.0["args"]
                .as_array_mut()
                .into_iter()
                .flatten();
            let argument = arguments
                .find(|it| it.as_str().is_some_and(|text| text.starts_with(&prefix)))
                .with_context(|| format!("{binary} has no {flag}"))?;
            *argument = format!("{prefix}{value}").into();
        }
        self.crash(binary)
    }

    /// The process of each binary's first replica. It fails if one has ended by itself.
    pub fn pids(&mut self) -> Result<BTreeMap<String, u32>> {
        let mut pids = BTreeMap::new();
        for (binary, replicas) in &mut self.replicas {
            if let Some(process) = replicas
                .first_mut()
                .and_then(|replica| replica.process.as_mut())
            {
                ensure!(process.is_running(), "{binary} has ended");
                pids.insert(binary.clone(), process.id());
            }
        }
        Ok(pids)
    }

    /// Caps the memory of each process at its container's limit, and returns that in MiB, by binary. The cap is on
    /// the data segment, which needs no root. An allocation past it ends the process.
    pub fn cap_memory(&mut self) -> Result<BTreeMap<String, f64>> {
        let mut limits = BTreeMap::new();
        for (binary, pid) in self.pids()? {
            let container = &self.replica(&binary, 0)?.container;
            let limit = container.text("/resources/limits/memory");
            let mib: u32 = limit.strip_suffix("Mi").context("no limit")?.parse()?;
            cap_data(pid, u64::from(mib) << 20)?;
            limits.insert(binary, mib.into());
        }
        Ok(limits)
    }

    /// A client with only that binary's rights.
    pub fn client_of(&mut self, binary: &str) -> Result<Api> {
        Api::connect(&self.of(binary)?.first().context("no replica")?.kubeconfig)
    }

    pub fn replica(&self, binary: &str, index: usize) -> Result<&Replica> {
        self.replicas
            .get(binary)
            .and_then(|replicas| replicas.get(index))
            .with_context(|| format!("{binary} has no replica {index}"))
    }

    /// The value of one series of its first replica.
    pub fn metric(&self, binary: &str, series: &str) -> Result<f64> {
        self.replica(binary, 0)?.metric(series)
    }
}

impl Replica {
    fn start(&mut self, cluster: &Cluster, binary: &str) -> Result<()> {
        let program = match self.container.text("/image").rsplit_once(':') {
            Some((_, released::TAG)) => released::version()?.binaries.join(binary),
            _ => tools::binary(binary)?,
        };
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(
                self.container
                    .items("/env")
                    .iter()
                    .map(|variable| (variable.text("/name"), variable.text("/value"))),
            )
            .env("KUBECONFIG", &self.kubeconfig)
            .args(
                self.container
                    .items("/args")
                    .iter()
                    .map(|argument| argument.text("")),
            )
            .arg(format!("--http-addr=127.0.0.1:{}", self.http_port));
        if binary == SIGNER {
            command.arg(format!("--listen-addr=127.0.0.1:{}", self.listen_port));
        }
        self.process = Some(cluster.sandbox.spawn(binary, &mut command)?);
        Ok(())
    }

    /// The status and body of `/healthz`, `/readyz` or `/metrics`.
    pub fn probe(&self, path: &str) -> Result<(u16, String)> {
        https::exchange(
            std::net::TcpStream::connect(("127.0.0.1", self.http_port))?,
            format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"),
        )
    }

    pub fn wait_ready(&self) -> Result<()> {
        eventually(|| {
            self.probe("/readyz")
                .and_then(|(status, body)| (status == 200).then_some(()).context(body))
        })
    }

    /// The value of the first series that starts so.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let (_, metrics) = self.probe("/metrics")?;
        let line = metrics
            .lines()
            .find(|line| line.starts_with(series))
            .with_context(|| format!("there is no {series}"))?;
        Ok(line.rsplit(' ').next().unwrap_or_default().parse()?)
    }
}

/// Runs `helm <verb> <chart>`.
pub fn helm(api: &Api, verb: &str, chart: &str, namespace: &str, values: &Value) -> Result<String> {
    run_helm(api, verb, &chart_path(chart), namespace, values)
}

/// `GRIDTLS_CHARTS` may name a folder of packaged charts to use instead of the checkout's.
fn chart_path(chart: &str) -> PathBuf {
    match std::env::var_os("GRIDTLS_CHARTS") {
        Some(folder) => {
            PathBuf::from(folder).join(format!("{chart}-{}.tgz", env!("CARGO_PKG_VERSION")))
        }
        None => root().join("charts").join(chart),
    }
}

fn run_helm(
    api: &Api,
    verb: &str,
    source: &Path,
    namespace: &str,
    values: &Value,
) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    output(
        api.command("helm")?
            .args(verb.split(' '))
            .arg(source)
            .args(["--namespace", namespace, "--values"])
            .arg(file.path()),
    )
}
