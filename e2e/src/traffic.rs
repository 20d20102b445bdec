//! Mutual TLS between a client and a server, a new connection each time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use pki::tls::Clients;
use pki::{Bundle, Certificate, KeyPair};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};

use crate::{Context, Result};

/// What a program has loaded.
#[derive(Clone)]
pub struct Loaded {
    pub pair: KeyPair,
    pub trust: Bundle,
    /// Empty if it has none. HAProxy, nginx and PostgreSQL read it.
    pub crl: String,
}

impl Loaded {
    pub fn server(&self) -> Result<Arc<ServerConfig>> {
        Ok(pki::tls::server_config(
            &self.pair,
            Clients::IssuedBy(&self.trust),
        )?)
    }

    pub fn client(&self) -> Result<Arc<ClientConfig>> {
        Ok(pki::tls::client_config(&self.trust, Some(&self.pair))?)
    }
}

/// Answers one client with one byte, once it has accepted its certificate.
pub fn answer(config: Arc<ServerConfig>, tcp: TcpStream) -> Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config)?, prompt(tcp)?);
    stream.write_all(b"!")?;
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}

/// The server's leaf, if each end accepts the other.
pub fn call(config: Arc<ClientConfig>, tcp: TcpStream, name: &str) -> Result<Certificate> {
    let mut stream = StreamOwned::new(
        ClientConnection::new(config, name.to_owned().try_into()?)?,
        prompt(tcp)?,
    );
    stream.read_exact(&mut [0])?;
    Ok(pki::tls::peer_chain(&stream.conn)
        .context("no certificate")?
        .leaf()
        .clone())
}

/// One connection over loopback, to the first name in the server's leaf.
pub fn handshake(client: &Loaded, server: &Loaded) -> Result<Certificate> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let (tcp, (accepted, _), config) = (
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?,
        server.server()?,
    );
    std::thread::spawn(move || answer(config, accepted));
    call(
        client.client()?,
        tcp,
        server
            .pair
            .leaf()
            .dns_names()
            .first()
            .context("the server has no name")?,
    )
}

fn prompt(tcp: TcpStream) -> Result<TcpStream> {
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(Duration::from_secs(30)))?;
    Ok(tcp)
}
