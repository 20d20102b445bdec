//! A real Prometheus scrapes a target with mutual TLS, on the copies that Prometheus Operator makes.
//!
//! The operator is a stand-in, unless `GRIDTLS_PROMETHEUS_OPERATOR` names its program and
//! `GRIDTLS_PROMETHEUS_OPERATOR_CRDS` the folder of its CRDs.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use e2e::https::exchange;
use e2e::kubelet::{Kubelet, workload};
use e2e::process::{Process, Sandbox, Signal, free_port, signal};
use e2e::server::packaged_command;
use e2e::{Cluster, Object, Result, Value, ensure, eventually, json, lock, plugin, until};

use crate::ca_rotation::{is_held, retired};
use crate::service::{Service, while_calling};

const OBJECT: &str = "TelemetryTLS shop/metrics";
const MONITOR: &str = "ServiceMonitor shop/app";
const ASSETS: &str = "Secret monitoring/prometheus-main-tls-assets-0";
/// Each key of the operator's Secret, and what it is a copy of.
const COPIES: [(&str, &str, &str); 3] = [
    (
        "1_shop_metrics-ca-bundle_ca.crt",
        "ConfigMap shop/metrics-ca-bundle",
        "ca.crt",
    ),
    ("0_shop_scraper_tls.crt", "Secret shop/scraper", "tls.crt"),
    ("0_shop_scraper_tls.key", "Secret shop/scraper", "tls.key"),
];

/// The operator, and the kubelet of its Prometheus.
struct Operator<'a> {
    c: &'a Cluster,
    real: Option<Process>,
    is_stopped: AtomicBool,
    /// Prometheus runs here, on the files in `certs`.
    sandbox: Sandbox,
}

impl<'a> Operator<'a> {
    fn start(c: &'a Cluster) -> Result<Self> {
        let mut real = None;
        if let Some(program) = env::var_os("GRIDTLS_PROMETHEUS_OPERATOR") {
            c.kubectl(&format!(
                "create -f {}",
                env::var("GRIDTLS_PROMETHEUS_OPERATOR_CRDS")?
            ))?;
            c.kubectl("wait --for=condition=Established crd --all")?;
            let all = json!({"serviceMonitorSelector": {}, "serviceMonitorNamespaceSelector": {}});
            c.apply("Prometheus monitoring/main", json!({"spec": all}))?;
            let mut command = Command::new(program);
            command.env_clear().env("KUBECONFIG", &c.kubeconfig);
            command.arg(format!("--web.listen-address=127.0.0.1:{}", free_port()?));
            real = Some(c.sandbox.spawn(
                "operator",
                command.arg("--watch-referenced-objects-in-all-namespaces"),
            )?);
        } else {
            writeln!(
                std::io::stderr(),
                "SKIPPED the real Prometheus Operator: GRIDTLS_PROMETHEUS_OPERATOR is not set"
            )?;
            c.define("ServiceMonitor", "Namespaced")?;
        }
        Ok(Self {
            c,
            real,
            is_stopped: AtomicBool::new(false),
            sandbox: Sandbox::new()?,
        })
    }

    fn set_stopped(&self, is_stopped: bool) -> Result<()> {
        self.is_stopped.store(is_stopped, Ordering::Relaxed);
        let to_send = if is_stopped {
            Signal::STOP
        } else {
            Signal::CONT
        };
        self.real.iter().try_for_each(|it| signal(it.id(), to_send))
    }

    fn sync(&self) -> Result<()> {
        if self.real.is_some() || self.is_stopped.load(Ordering::Relaxed) {
            let assets = self.c.get(ASSETS)?;
            return self.mount(&COPIES.map(|(key, ..)| assets.data(key)));
        }
        let (bundle, secret) = (self.c.get(COPIES[0].1)?, self.c.get(COPIES[1].1)?);
        let files = [
            bundle.data(COPIES[0].2),
            secret.data(COPIES[1].2),
            secret.data(COPIES[2].2),
        ];
        if self
            .sandbox
            .folder()
            .join(pki::sha256_hex(files.concat()))
            .exists()
        {
            return Ok(());
        }
        self.mount(&files)?;
        let data = COPIES
            .iter()
            .zip(files)
            .map(|((key, ..), file)| (key.to_string(), file.into()));
        self.c.put(ASSETS, Value::Object(data.collect())).map(drop)
    }

    /// Replaces all the files at once.
    fn mount(&self, files: &[String; 3]) -> Result<()> {
        ensure!(
            files.iter().all(|it| !it.is_empty()),
            "the operator has yet to copy them"
        );
        let version = pki::sha256_hex(files.concat());
        let path = |name: &str| self.sandbox.folder().join(name);
        if fs::create_dir(path(&version)).is_ok() {
            for ((.., name), file) in COPIES.iter().zip(files) {
                fs::write(path(&version).join(name), file)?;
            }
        }
        std::os::unix::fs::symlink(&version, path("next"))?;
        Ok(fs::rename(path("next"), path("certs"))?)
    }

    /// Starts Prometheus, and returns it with its port.
    fn prometheus(&self, target: u16) -> Result<(Process, u16)> {
        let tls = json!({"ca_file": "certs/ca.crt", "cert_file": "certs/tls.crt", "key_file": "certs/tls.key", "server_name": "app.shop.svc"});
        let job = json!({"job_name": "app", "scheme": "https", "tls_config": tls, "static_configs": [{"targets": [format!("127.0.0.1:{target}")]}]});
        let config = json!({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]});
        self.sandbox.write("prometheus.yaml", config.to_string())?;
        let port = free_port()?;
        let flags = format!(
            "--config.file=prometheus.yaml --storage.tsdb.path=data --web.listen-address=127.0.0.1:{port}"
        );
        Ok((
            self.sandbox.spawn(
                "prometheus",
                packaged_command("prometheus")?.args(flags.split(' ')),
            )?,
            port,
        ))
    }
}

/// How many scrapes have succeeded.
fn scrapes(port: u16) -> Result<u32> {
    let request = "GET /api/v1/query?query=count_over_time(orders_total%5B1h%5D) HTTP/1.0\r\n\r\n";
    let (_, body) = exchange(TcpStream::connect(("127.0.0.1", port))?, request)?;
    Ok(Object(body.parse()?)
        .text("/data/result/0/value/1")
        .parse()?)
}

pub fn scrapes_through_a_rotation(c: &Cluster) -> Result<()> {
    c.namespace("shop", &[])?;
    c.namespace("monitoring", &[])?;
    let operator = Operator::start(c)?;
    let certificates = json!([{"name": "app", "secretName": "app", "service": {"name": "app", "port": 443}}, {"name": "scraper", "secretName": "scraper"}]);
    let of_secret = |key| json!({"name": "scraper", "key": key});
    let ca = json!({"configMap": {"name": "metrics-ca-bundle", "key": "ca.crt"}});
    let tls = json!({"ca": ca, "cert": {"secret": of_secret("tls.crt")}, "keySecret": of_secret("tls.key")});
    // The monitor is there before anyone follows what it names.
    c.apply(MONITOR, json!({"spec": {"selector": {}, "endpoints": [{"port": "metrics", "scheme": "https", "tlsConfig": tls}]}}))?;
    c.apply(
        OBJECT,
        json!({"spec": {"certificates": certificates, "minOverlap": "2s"}}),
    )?;
    c.ready(OBJECT)?;
    let node = Arc::new(Kubelet::start_in(c, "shop"));
    c.apply("Deployment shop/app", workload("app", 1, "app"))?;
    let target = Service::start(&node, true, |_| {
        Ok(("text/plain", "orders_total 1\n".into()))
    })?;
    eventually(|| operator.sync())?;
    let (_prometheus, port) = operator.prometheus(target.port)?;
    eventually(|| scrapes(port))?;
    let verified = format!("{MONITOR}: verified by Prometheus Operator's copy");
    eventually(|| plugin::run(c, "status metrics -n shop")?.prints(0, &[&verified]))?;

    let first = COPIES.map(|(_, id, key)| c.get(id).map(|it| it.data(key)).unwrap_or_default());
    let old = c.get(COPIES[0].1)?.bundle()?;
    operator.set_stopped(true)?;
    while_calling(
        || operator.sync(),
        || {
            c.ask(OBJECT, "caRotationRequiredAt")?;
            is_held(c, OBJECT, "Trusting", MONITOR)?;
            ensure!(
                c.reads(OBJECT, "WorkloadsCurrent", "AwaitingConsumers")?
                    .contains(ASSETS)
            );
            operator.set_stopped(false)?;
            retired(c, OBJECT, &old)?;
            let made = scrapes(port)?;
            until("it scrapes on the new CA alone", || {
                Ok(scrapes(port)? > made + 1)
            })
        },
    )?;
    ensure!(lock(&target.refusals).is_empty(), "{:?}", target.refusals);

    // The control: on its first files, Prometheus fails.
    operator.mount(&first)?;
    until("a scrape fails", || Ok(!lock(&target.refusals).is_empty()))?;
    c.delete(OBJECT)?;
    c.when(COPIES[1].1, |it| {
        it.annotation("gridtls.dev/usedBy") == MONITOR
    })
    .map(drop)
}
