//! Telemetry from one site to another, by `examples/fleet-*.yaml`.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::api::Api;
use crate::kubelet::Kubelet;
use crate::process::Sandbox;
use crate::server::Program;
use crate::{Context, Object, Result, Value, json, root};

pub const OBJECT: &str = "TelemetryTLS observability/fleet";
pub const WORKLOADS_CA: &str = "GridCA grid-hub/workloads";

/// Applies the examples, and has the exporter call the collector without pause. Returns what they run, too.
pub fn start(collector: &Api, exporter: &Api) -> Result<(Kubelet, &'static str)> {
    collector.kubectl("apply -f examples/fleet-collector.yaml")?;
    exporter.kubectl("apply -f examples/fleet-exporter.yaml")?;
    let (server, client, name) = if binary().is_some() {
        (
            Program::Collector,
            Program::Exporter,
            "the OpenTelemetry Collector",
        )
    } else {
        writeln!(
            std::io::stderr(),
            "SKIPPED the OpenTelemetry Collector, for nginx and curl: set OTELCOL_BIN"
        )?;
        (Program::Nginx, Program::Curl, "nginx and curl")
    };
    let apps = [("collector", Some(server)), ("exporter", Some(client))];
    let node = Kubelet::start_across(&[collector, exporter], 4318, &apps);
    node.load();
    Ok((node, name))
}

fn binary() -> Option<PathBuf> {
    std::env::var_os("OTELCOL_BIN").map(Into::into)
}

/// The Collector's configuration in an example, with the files of the working folder, and listening at `address`.
pub(crate) fn config(example: &str, address: &str) -> Result<Value> {
    let yaml = std::fs::read_to_string(root().join(format!("examples/{example}.yaml")))?;
    let documents = serde_saphyr::from_multiple::<Value>(&yaml)?;
    let config_map = documents.into_iter().find(|it| it["kind"] == "ConfigMap");
    let text = Object(config_map.context("no ConfigMap")?).data("config.yaml");
    let text = text
        .replace("/tls/tls.crt", "tls.pem")
        .replace("/tls/tls.key", "tls.pem")
        .replace("/tls/", "");
    let mut config: Value = serde_saphyr::from_str(&text)?;
    config["receivers"]["otlp"]["protocols"]["http"]["endpoint"] = address.into();
    config["service"]["telemetry"] = json!({"metrics": {"level": "none"}});
    Ok(config)
}

pub(crate) fn command(sandbox: &Sandbox, config: &Value) -> Result<Command> {
    let file = sandbox.write(&format!("{:x}.yaml", fastrand::u32(..)), config.to_string())?;
    let mut command = Command::new(binary().context("OTELCOL_BIN is not set")?);
    command
        .env_clear()
        .arg(format!("--config=file:{}", file.display()));
    Ok(command)
}
