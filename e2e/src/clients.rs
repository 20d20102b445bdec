//! Real programs that call a server with the files that their pod started with.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Mutex;

use crate::https::exchange;
use crate::process::{Process, Sandbox, free_port, output};
use crate::server::{Server, write_files};
use crate::traffic::Loaded;
use crate::{Result, ensure, eventually, fleet, java, json, lock};

pub enum Client {
    Java(java::Client),
    Curl(Sandbox),
    /// An OpenTelemetry Collector for each server, and the port that it takes logs at.
    Exporter(Mutex<HashMap<SocketAddr, (Process, u16)>>, Sandbox),
}

impl Client {
    pub fn curl(loaded: &Loaded) -> Result<Self> {
        files(loaded).map(Self::Curl)
    }

    pub fn exporter(loaded: &Loaded) -> Result<Self> {
        Ok(Self::Exporter(Mutex::default(), files(loaded)?))
    }

    /// One request on a new connection. It fails unless each end accepts the other.
    pub fn call(&self, server: &Server) -> Result<()> {
        match self {
            Self::Java(java) => java.call(server),
            Self::Curl(sandbox) => {
                let (name, address) = (&server.name, server.address);
                let arguments = format!(
                    "-sS --fail --noproxy * --cacert ca.crt --cert tls.pem --connect-to ::{address} https://{name}/"
                );
                output(
                    Command::new("curl")
                        .args(arguments.split(' '))
                        .current_dir(sandbox.folder()),
                )
                .map(drop)
            }
            Self::Exporter(exporters, sandbox) => {
                let mut exporters = lock(exporters);
                let port = match exporters.get(&server.address) {
                    Some((_, port)) => *port,
                    None => {
                        exporters
                            .entry(server.address)
                            .or_insert(start_exporter(sandbox, server)?)
                            .1
                    }
                };
                let body = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hello"}}]}]}]}).to_string();
                let head = "POST /v1/logs HTTP/1.1\r\nHost: test\r\nContent-Type: application/json";
                let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                let (status, _) = exchange(TcpStream::connect(("127.0.0.1", port))?, request)?;
                ensure!(status == 200, "the exporter answered {status}");
                Ok(())
            }
        }
    }
}

fn files(loaded: &Loaded) -> Result<Sandbox> {
    let sandbox = Sandbox::new()?;
    write_files(&sandbox, loaded)?;
    Ok(sandbox)
}

/// With no queue and no retry, it answers only once the collector has.
fn start_exporter(sandbox: &Sandbox, server: &Server) -> Result<(Process, u16)> {
    let port = free_port()?;
    let mut config = fleet::config("fleet-exporter", &format!("127.0.0.1:{port}"))?;
    let exporter = &mut config["exporters"]["otlp_http"];
    exporter["endpoint"] = format!("https://{}", server.address).into();
    exporter["headers"] = json!({"Connection": "close"});
    exporter["sending_queue"] = json!({"enabled": false});
    exporter["retry_on_failure"] = json!({"enabled": false});
    let process = sandbox.spawn("exporter", &mut fleet::command(sandbox, &config)?)?;
    eventually(|| {
        ensure!(
            TcpStream::connect(("127.0.0.1", port)).is_ok(),
            "{:?}",
            sandbox.logs()
        );
        Ok(())
    })?;
    Ok((process, port))
}
