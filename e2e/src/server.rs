//! A server with mutual TLS, which listens at a loopback address of its own as a pod would.

mod packaged;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::{ClientConnection, ServerConfig, StreamOwned};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio_rustls::TlsAcceptor;

use self::packaged::Packaged;
pub use self::packaged::command as packaged_command;
pub(crate) use self::packaged::write_files;
use crate::java::Stores;
use crate::process::{Process, Sandbox};
use crate::traffic::Loaded;
use crate::{Context, Result, bail, block_on, ensure, eventually, lock};

const HTTP_OK: &[u8] = b"HTTP/1.1 200";
const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";
const STARTUP_MESSAGE: &[u8] = b"\0\0\0\x17\0\x03\0\0user\0postgres\0\0";
const APP_STARTUP_MESSAGE: &[u8] = b"\0\0\0\x29\0\x03\0\0user\0app_user\0database\0postgres\0\0";
const AUTHENTICATION_OK: &[u8] = b"R\0\0\0\x08\0\0\0\0";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    /// In this process.
    Rustls,
    Nginx,
    Haproxy,
    Postgres,
    /// PostgreSQL, where only a certificate for `app_user` logs in.
    PostgresLogin,
    /// A Go program, which reads no CRL.
    Etcd,
    /// These two run on keystores. The second is no server.
    Java,
    JavaClient,
    /// The OpenTelemetry Collector, as a server and as its client.
    Collector,
    Exporter,
    Curl,
}

impl Program {
    pub fn is_client(self) -> bool {
        matches!(self, Self::JavaClient | Self::Exporter | Self::Curl)
    }
}

/// It stops when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    program: Program,
    /// A name in its leaf.
    pub name: String,
    running: Running,
    is_paused: Arc<AtomicBool>,
}

enum Running {
    Task(Arc<Mutex<Arc<ServerConfig>>>, AbortHandle),
    Process(Packaged),
    Java { _process: (Process, Sandbox) },
}

/// A loopback address that no other pod has.
pub fn pod_ip() -> Ipv4Addr {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let [.., process] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, process % 250 + 1, high, low)
}

impl Server {
    /// Returns once it listens.
    pub fn start(program: Program, port: u16, loaded: &Loaded) -> Result<Self> {
        let address = SocketAddr::from((pod_ip(), port));
        let is_paused = Arc::<AtomicBool>::default();
        let running = match program {
            Program::Rustls => {
                let config = Arc::new(Mutex::new(loaded.server()?));
                let task = block_on(async {
                    let listener = TcpListener::bind(address).await?;
                    Ok(tokio::spawn(serve(
                        listener,
                        config.clone(),
                        is_paused.clone(),
                    )))
                })?;
                Running::Task(config, task.abort_handle())
            }
            _ => {
                let process = Packaged::start(program, address, loaded)?;
                eventually(|| process.check_ready())?;
                Running::Process(process)
            }
        };
        let names = loaded.pair.leaf().dns_names();
        Ok(Self {
            address,
            program,
            name: names.first().context("the server has no name")?.to_string(),
            running,
            is_paused,
        })
    }

    /// nginx with two leaves on one port. Returns once it listens.
    pub fn start_nginx_with_two(port: u16, loaded: &Loaded, second: &Loaded) -> Result<Self> {
        let address = SocketAddr::from((pod_ip(), port));
        let process = Packaged::start_nginx_with_two(address, loaded, second)?;
        eventually(|| process.check_ready())?;
        Ok(Self {
            address,
            program: Program::Nginx,
            name: String::new(),
            running: Running::Process(process),
            is_paused: Arc::default(),
        })
    }

    /// Returns once it listens.
    pub fn start_java(port: u16, stores: &Stores) -> Result<Self> {
        let address = SocketAddr::from((pod_ip(), port));
        let leaf = stores.secret.leaf()?;
        Ok(Self {
            address,
            program: Program::Java,
            name: leaf
                .dns_names()
                .last()
                .context("the server has no name")?
                .clone(),
            running: Running::Java {
                _process: stores.serve(address)?,
            },
            is_paused: Arc::default(),
        })
    }

    /// While it is paused, [`Program::Rustls`] closes each connection at once.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    /// Has it reread its certificate and its CAs.
    pub fn reload(&self, loaded: &Loaded) -> Result<()> {
        match &self.running {
            Running::Task(config, _) => *lock(config) = loaded.server()?,
            Running::Process(process) => process.reload(loaded)?,
            Running::Java { .. } => {}
        }
        Ok(())
    }

    /// One request on a new connection. It fails unless each end accepts the other.
    pub fn call(&self, client: &Loaded) -> Result<()> {
        self.target().call(client)
    }

    pub fn target(&self) -> Target {
        Target {
            address: self.address,
            program: self.program,
            name: self.name.clone(),
        }
    }
}

/// What a client must know of a server.
#[derive(Clone)]
pub struct Target {
    address: SocketAddr,
    program: Program,
    name: String,
}

impl Target {
    /// As [`Server::call`].
    pub fn call(&self, client: &Loaded) -> Result<()> {
        let mut tcp = TcpStream::connect(self.address)?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(Duration::from_secs(30)))?;
        let (request, expected): (&[u8], _) = match self.program {
            Program::Rustls | Program::Java => (b"", HTTP_OK),
            Program::JavaClient | Program::Collector | Program::Exporter | Program::Curl => {
                bail!("only its own client calls {:?}", self.program)
            }
            Program::Nginx | Program::Haproxy => (b"GET / HTTP/1.0\r\n\r\n", HTTP_OK),
            Program::Etcd => (b"GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n", HTTP_OK),
            Program::Postgres | Program::PostgresLogin => {
                tcp.write_all(SSL_REQUEST)?;
                expect(&mut tcp, b"S")?;
                match self.program {
                    Program::Postgres => (STARTUP_MESSAGE, AUTHENTICATION_OK),
                    _ => (APP_STARTUP_MESSAGE, AUTHENTICATION_OK),
                }
            }
        };
        let connection = ClientConnection::new(client.client()?, self.name.clone().try_into()?)?;
        let mut stream = StreamOwned::new(connection, tcp);
        stream.write_all(request)?;
        expect(&mut stream, expected)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Running::Task(_, task) = &self.running {
            task.abort();
        }
    }
}

fn expect(stream: &mut impl Read, expected: &[u8]) -> Result<()> {
    let mut answer = vec![0; expected.len()];
    stream.read_exact(&mut answer)?;
    ensure!(answer == expected, "it answered {}", answer.escape_ascii());
    Ok(())
}

async fn serve(
    listener: TcpListener,
    config: Arc<Mutex<Arc<ServerConfig>>>,
    is_paused: Arc<AtomicBool>,
) {
    while let Ok((tcp, _)) = listener.accept().await {
        if is_paused.load(Ordering::Relaxed) {
            continue;
        }
        let acceptor = TlsAcceptor::from(lock(&config).clone());
        tokio::spawn(async move {
            let mut stream = acceptor.accept(tcp).await?;
            stream.write_all(HTTP_OK).await?;
            stream.shutdown().await
        });
    }
}
