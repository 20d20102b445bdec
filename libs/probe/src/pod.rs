//! One handshake with no client certificate, to see a server's chain and the CAs that it trusts for clients.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pki::{Chain, KeyAlgorithm};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls_pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

const TIMEOUT: Duration = Duration::from_secs(3);

/// PostgreSQL's SSLRequest: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// The server to probe.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub address: SocketAddr,
    /// The name to send as SNI.
    pub server_name: &'a str,
    pub is_postgres: bool,
    /// The kind of key to ask for first, since a server may have a leaf of each kind.
    pub key_algorithm: Option<KeyAlgorithm>,
}

/// What a server showed. It has proved that it holds the key of its leaf, and nothing else was checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub chain: Chain,
    /// The CA names in its request for a client certificate. `None` if it made no such request.
    pub ca_names: Option<Vec<String>>,
}

#[derive(Debug, Default)]
struct Seen {
    chain: OnceLock<Chain>,
    ca_names: OnceLock<Vec<String>>,
}

impl ResolvesClientCert for Seen {
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let names = names.iter().copied().filter_map(pki::distinguished_name);
        self.ca_names.get_or_init(|| names.collect());
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// Connects once, and gives up after three seconds. A server that has no key of the kind that was asked for sends an
/// alert, and is then asked for any.
pub async fn probe(request: Request<'_>) -> io::Result<Answer> {
    match probe_once(request).await {
        Err(error) if request.key_algorithm.is_some() && is_alert(&error) => {
            let any_key = Request {
                key_algorithm: None,
                ..request
            };
            probe_once(any_key).await
        }
        result => result,
    }
}

fn is_alert(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|it| it.downcast_ref());
    matches!(cause, Some(rustls::Error::AlertReceived(_)))
}

async fn probe_once(request: Request<'_>) -> io::Result<Answer> {
    let seen = Arc::new(Seen::default());
    let result = timeout(TIMEOUT, handshake(request, seen.clone()))
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()));
    match (seen.chain.get(), result) {
        (_, Err(error)) if pki::tls::peer_error(&error).is_some() => Err(error),
        // A server that insists on a client certificate ends the handshake, but has shown everything by then.
        (Some(chain), _) => Ok(Answer {
            chain: chain.clone(),
            ca_names: seen.ca_names.get().cloned(),
        }),
        (None, Err(error)) => Err(error),
        (None, Ok(())) => Err(io::Error::other("it showed no certificate")),
    }
}

async fn handshake(request: Request<'_>, seen: Arc<Seen>) -> io::Result<()> {
    let name = ServerName::try_from(request.server_name.to_owned()).map_err(io::Error::other)?;
    let mut tcp = TcpStream::connect(request.address).await?;
    if request.is_postgres {
        tcp.write_all(&SSL_REQUEST).await?;
        if tcp.read_u8().await? != b'S' {
            return Err(io::Error::other("it declines PostgreSQL's SSLRequest"));
        }
    }
    let shared = seen.clone();
    let config = pki::tls::client_config_asking_for(request.key_algorithm, move |chain, _, _| {
        shared.chain.get_or_init(|| chain.clone());
        Ok(())
    });
    let mut config = config.map_err(io::Error::other)?;
    config.client_auth_cert_resolver = seen;
    let connector = TlsConnector::from(Arc::new(config));
    // The server would otherwise log a connection that was cut off.
    connector.connect(name, tcp).await?.shutdown().await
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use pki::{Bundle, Ca, KeyAlgorithm, Site};
    use rustls::server::{Acceptor, WebPkiClientVerifier};
    use rustls::version::{TLS12, TLS13};
    use rustls::{RootCertStore, ServerConfig};
    use tokio::net::TcpListener;
    use tokio_rustls::LazyConfigAcceptor;

    use super::*;

    #[tokio::test]
    async fn a_server_shows_its_chain_and_ca_names_and_gets_no_certificate_and_no_data() {
        let life = SignedDuration::from_hours(1);
        let ca = Ca::generate("a, b", KeyAlgorithm::P256, life, Timestamp::now()).unwrap();
        let spec = Site::new("server", "test").leaf_spec(life);
        let pair = ca
            .issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())
            .unwrap();
        let trust = Bundle::from(ca.certificate().clone());
        let mut roots = RootCertStore::empty();
        roots.add(ca.certificate().der().clone()).unwrap();
        let mutual = || {
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), pki::tls::provider())
        };
        let names: Vec<_> = trust.iter().map(|ca| ca.subject()).collect();
        let cases = [
            (WebPkiClientVerifier::no_client_auth(), None),
            (mutual().build().unwrap(), Some(names)),
            (
                mutual().clear_root_hint_subjects().build().unwrap(),
                Some(Vec::new()),
            ),
        ];
        let plain = pki::tls::server_config(&pair, pki::tls::Clients::Anonymous).unwrap();

        for (verifier, ca_names) in cases {
            for (version, is_postgres) in [(&TLS12, false), (&TLS13, false), (&TLS13, true)] {
                let config = ServerConfig::builder_with_provider(pki::tls::provider())
                    .with_protocol_versions(&[version])
                    .unwrap()
                    .with_client_cert_verifier(verifier.clone())
                    .with_cert_resolver(plain.cert_resolver.clone());
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let serve = async {
                    let (mut tcp, _) = listener.accept().await.unwrap();
                    if is_postgres {
                        assert_eq!(tcp.read_u64().await.unwrap(), 8 << 32 | 80_877_103);
                        tcp.write_all(b"S").await.unwrap();
                    }
                    let start = LazyConfigAcceptor::new(Acceptor::default(), tcp)
                        .await
                        .unwrap();
                    assert_eq!(start.client_hello().server_name(), Some("web.shop.svc"));
                    match start.into_stream(config.into()).await {
                        Ok(mut stream) => assert_eq!(stream.read(&mut [0]).await.unwrap(), 0),
                        Err(error) => {
                            assert!(error.to_string().contains("no certificates"), "{error}")
                        }
                    }
                };
                let request = Request {
                    address: listener.local_addr().unwrap(),
                    server_name: "web.shop.svc",
                    is_postgres,
                    key_algorithm: Some(KeyAlgorithm::P256),
                };
                let (answer, ()) = tokio::join!(probe(request), serve);
                let expected = Answer {
                    chain: pair.chain().clone(),
                    ca_names: ca_names.clone(),
                };
                assert_eq!(answer.unwrap(), expected, "{version:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_server_with_another_kind_of_key_still_shows_its_chain() {
        let (now, life) = (Timestamp::now(), SignedDuration::from_hours(1));
        let ca = Ca::generate("ca", KeyAlgorithm::P256, life, now).unwrap();
        let spec = Site::new("server", "test").leaf_spec(life);
        let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, now).unwrap();
        let config = pki::tls::server_config(&pair, pki::tls::Clients::Anonymous).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let request = Request {
            address: listener.local_addr().unwrap(),
            server_name: "web.shop.svc",
            is_postgres: false,
            key_algorithm: Some(KeyAlgorithm::RSA2048),
        };
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let _ = tokio_rustls::TlsAcceptor::from(config.clone())
                    .accept(tcp)
                    .await;
            }
        });
        assert_eq!(probe(request).await.unwrap().chain, *pair.chain());
    }
}
