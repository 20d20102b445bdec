//! A Java server and a Java client, on the keystores of a Secret.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::process::{Process, Sandbox, output};
use crate::server::Server;
use crate::{Context, Object, Result, ensure, eventually, root};

/// Whether this machine has a JDK. If not, it says that `what` is skipped.
pub fn is_installed(what: &str) -> Result<bool> {
    let is_installed = output(Command::new("javac").arg("--version")).is_ok();
    if !is_installed {
        writeln!(
            std::io::stderr(),
            "SKIPPED {what}: install a JDK, 11 or later"
        )?;
    }
    Ok(is_installed)
}

/// A Secret with `keystore.p12` and `truststore.p12`, and their password.
pub struct Stores {
    pub secret: Object,
    pub password: String,
}

impl Stores {
    fn command(&self, sandbox: &Sandbox) -> Result<Command> {
        let mut command = Command::new("java");
        command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
        for (property, key) in [
            ("keyStore", "keystore.p12"),
            ("trustStore", "truststore.p12"),
        ] {
            let path = sandbox.write(key, self.secret.bytes(key))?;
            command.arg(format!("-Djavax.net.ssl.{property}={}", path.display()));
            command.arg(format!(
                "-Djavax.net.ssl.{property}Password={}",
                self.password
            ));
        }
        command.arg(root().join("e2e/java/Peer.java"));
        Ok(command)
    }

    /// Returns once it listens.
    pub(crate) fn serve(&self, address: SocketAddr) -> Result<(Process, Sandbox)> {
        let sandbox = Sandbox::new()?;
        let mut command = self.command(&sandbox)?;
        command.args([address.ip().to_string(), address.port().to_string()]);
        let process = sandbox.spawn("java", &mut command)?;
        eventually(|| {
            TcpStream::connect(address).with_context(|| format!("{:?}", sandbox.logs()))
        })?;
        Ok((process, sandbox))
    }
}

/// It ends when its standard input closes.
pub struct Client {
    process: RefCell<Child>,
    _sandbox: Sandbox,
}

impl Client {
    pub fn start(stores: &Stores) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let process = stores
            .command(&sandbox)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Self {
            process: process.into(),
            _sandbox: sandbox,
        })
    }

    /// One new connection. It fails unless each end accepts the other.
    pub fn call(&self, server: &Server) -> Result<()> {
        let process = &mut *self.process.borrow_mut();
        let (ip, port) = (server.address.ip(), server.address.port());
        writeln!(
            process.stdin.as_mut().context("no input")?,
            "{ip} {port} {}",
            server.name
        )?;
        let mut answer = String::new();
        BufReader::new(process.stdout.as_mut().context("no output")?).read_line(&mut answer)?;
        ensure!(answer == "HTTP/1.1 200\n", "Java says {answer:?}");
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes its standard input. There is nobody left to tell of an error.
        let _ = self.process.get_mut().wait();
    }
}
