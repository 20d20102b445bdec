//! nginx, HAProxy and PostgreSQL from Debian's packages, and etcd, each in a folder of its own.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::Program;
use crate::process::{Process, Sandbox, Signal, output, signal};
use crate::traffic::Loaded;
use crate::{Context, Result, ensure, fleet, root, tools};

pub struct Packaged {
    program: Program,
    address: SocketAddr,
    process: Process,
    sandbox: Sandbox,
}

impl Packaged {
    pub fn start(program: Program, address: SocketAddr, loaded: &Loaded) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        write_files(&sandbox, loaded)?;
        let has_crl = !loaded.crl.is_empty();
        let mut command = match program {
            Program::Postgres => postgres(
                &sandbox,
                address,
                "postgres",
                "trust clientcert=verify-ca",
                has_crl,
            )?,
            Program::PostgresLogin => postgres(&sandbox, address, "app_user", "cert", has_crl)?,
            Program::Haproxy => haproxy(&sandbox, address, has_crl)?,
            Program::Etcd => etcd(address)?,
            Program::Collector => fleet::command(
                &sandbox,
                &fleet::config("fleet-collector", &address.to_string())?,
            )?,
            _ => nginx(
                &sandbox,
                address,
                if has_crl { "ssl_crl ca.crl;" } else { "" },
            )?,
        };
        Ok(Self {
            program,
            address,
            process: sandbox.spawn("server", &mut command)?,
            sandbox,
        })
    }

    pub fn start_nginx_with_two(
        address: SocketAddr,
        loaded: &Loaded,
        second: &Loaded,
    ) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        write_files(&sandbox, second)?;
        fs::rename(
            sandbox.folder().join("tls.pem"),
            sandbox.folder().join("second.pem"),
        )?;
        write_files(&sandbox, loaded)?;
        let more = "ssl_certificate second.pem; ssl_certificate_key second.pem;";
        Ok(Self {
            program: Program::Nginx,
            address,
            process: sandbox.spawn("server", &mut nginx(&sandbox, address, more)?)?,
            sandbox,
        })
    }

    pub fn check_ready(&self) -> Result<()> {
        let is_ready = match self.program {
            // It listens a while before it takes clients.
            Program::Postgres | Program::PostgresLogin => {
                fs::read_to_string(self.sandbox.folder().join("data/postmaster.pid"))
                    .is_ok_and(|text| text.contains("ready"))
            }
            Program::Etcd => self
                .sandbox
                .logs()
                .iter()
                .any(|(_, log)| log.contains("ready to serve client requests")),
            _ => TcpStream::connect(self.address).is_ok(),
        };
        ensure!(
            is_ready,
            "{:?} is not ready: {:?}",
            self.program,
            self.sandbox.logs()
        );
        Ok(())
    }

    pub fn reload(&self, loaded: &Loaded) -> Result<()> {
        write_files(&self.sandbox, loaded)?;
        match self.program {
            Program::Haproxy => signal(self.process.id(), Signal::USR2),
            _ => signal(self.process.id(), Signal::HUP),
        }
    }
}

pub fn write_files(sandbox: &Sandbox, loaded: &Loaded) -> Result<()> {
    let pair = &loaded.pair;
    let combined = format!("{}{}", pair.chain().to_pem(), pair.key().to_pem().as_str());
    fs::set_permissions(
        sandbox.write("tls.pem", combined)?,
        Permissions::from_mode(0o600),
    )?;
    sandbox.write("ca.crl", &loaded.crl)?;
    sandbox.write("ca.crt", loaded.trust.to_pem()).map(drop)
}

fn nginx(sandbox: &Sandbox, address: SocketAddr, more: &str) -> Result<Command> {
    let config = format!(
        "daemon off; pid nginx.pid; events {{}}
         http {{
           access_log off;
           client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
           server {{
             listen {address} ssl;
             ssl_certificate tls.pem; ssl_certificate_key tls.pem; {more}
             ssl_client_certificate ca.crt; ssl_verify_client on; ssl_verify_depth 2;
             location / {{ return 200; }}
           }}
         }}"
    );
    let mut command = command("nginx")?;
    command.args(["-e", "stderr", "-p"]).arg(sandbox.folder());
    command.arg("-c").arg(sandbox.write("nginx.conf", config)?);
    Ok(command)
}

/// It checks its clients as the example gateway does.
fn haproxy(sandbox: &Sandbox, address: SocketAddr, has_crl: bool) -> Result<Command> {
    let example = fs::read_to_string(root().join("examples/gateway.yaml"))?;
    let checks = example
        .lines()
        .find_map(|line| line.split_once("crt /tls/identity.pem "));
    let mut checks = checks
        .context("the example has no bind line")?
        .1
        .replace("/tls/", "");
    if !has_crl {
        checks = checks.replace("crl-file ca.crl", "");
    }
    let config = format!(
        "global
           maxconn 100
           nbthread 1
         frontend tls
           mode http
           timeout client 30s
           bind {address} ssl crt tls.pem {checks}
           http-request return status 200\n"
    );
    let mut command = command("haproxy")?;
    command
        .args(["-W", "-db", "-f"])
        .arg(sandbox.write("haproxy.cfg", config)?);
    Ok(command)
}

fn postgres(
    sandbox: &Sandbox,
    address: SocketAddr,
    role: &str,
    method: &str,
    has_crl: bool,
) -> Result<Command> {
    let data = sandbox.folder().join("data");
    output(
        command("initdb")?
            .args(["--no-sync", "--no-locale", "--username", role])
            .arg(&data),
    )?;
    sandbox.write(
        "data/pg_hba.conf",
        format!("hostssl all {role} all {method}\n"),
    )?;
    let (ip, port) = (address.ip(), address.port());
    let crl = if has_crl { "../ca.crl" } else { "" };
    let config = format!(
        "listen_addresses = '{ip}'
         port = {port}
         unix_socket_directories = ''
         ssl = on
         ssl_cert_file = '../tls.pem'
         ssl_key_file = '../tls.pem'
         ssl_ca_file = '../ca.crt'
         ssl_crl_file = '{crl}'
         shared_buffers = 1MB
         dynamic_shared_memory_type = mmap
         fsync = off\n"
    );
    sandbox.write("data/postgresql.conf", config)?;
    let mut command = command("postgres")?;
    command.arg("-D").arg(data);
    Ok(command)
}

fn etcd(address: SocketAddr) -> Result<Command> {
    let peer = format!("http://{}:2380", address.ip());
    let flags = format!(
        "--listen-client-urls=https://{address} --advertise-client-urls=https://{address} --listen-peer-urls={peer} \
         --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} --cert-file=tls.pem --key-file=tls.pem \
         --client-cert-auth --trusted-ca-file=ca.crt --enable-grpc-gateway=false --unsafe-no-fsync"
    );
    let mut command = tools::command("etcd")?;
    command.args(flags.split_whitespace());
    Ok(command)
}

/// PostgreSQL refuses to run as root, so root runs each of them as another user, in a user namespace.
pub fn command(program: &str) -> Result<Command> {
    static FOLDER: OnceLock<Result<String, String>> = OnceLock::new();
    let unpack = || output(&mut Command::new(root().join("e2e/servers.sh")));
    let folder = FOLDER.get_or_init(|| unpack().map_err(|error| format!("{error:#}")));
    let folder = PathBuf::from(folder.clone().map_err(anyhow::Error::msg)?.trim());
    let path = folder.join("programs").join(program);
    let mut command = Command::new(&path);
    if rustix::process::geteuid().is_root() {
        command = Command::new("unshare");
        command.args(["--map-user=nobody", "--ipc"]).arg(path);
    }
    let triple = format!("{}-linux-gnu", std::env::consts::ARCH);
    let libraries = ["usr/lib", "lib"].map(|it| folder.join(it).join(&triple));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok(command)
}
