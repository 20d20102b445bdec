//! One mutual TLS handshake, to see what a server presents and whether it accepts our certificate.
//!
//! The caller decides which server certificates are acceptable.

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use pki::{Chain, KeyPair, PeerError};
use rustls::{AlertDescription as Alert, ProtocolVersion};
use rustls_pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time to wait for the server to refuse our certificate.
const REFUSAL_WAIT: Duration = Duration::from_secs(1);

/// The server to probe, and the certificate to present to it.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// `host:port`.
    pub address: &'a str,
    /// The name to send as SNI.
    pub server_name: &'a str,
    pub identity: &'a KeyPair,
}

/// Why a probe failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There was no connection, or the handshake failed for a reason other than a certificate.
    #[error("it doesn't answer over TLS: {0}")]
    Unreachable(io::Error),
    /// We refused the server's certificate.
    #[error(transparent)]
    ServerCertificate(PeerError),
    /// The server refused our certificate.
    #[error("it refuses our certificate")]
    IdentityRefused,
}

/// Returns the server's chain, if each end accepts the other.
///
/// `verify` is given the server's chain, [`Request::server_name`] and the time. That the server holds the key of its
/// leaf is always checked.
pub async fn probe(
    request: Request<'_>,
    verify: impl Fn(&Chain, &str, Timestamp) -> Result<(), PeerError> + Send + Sync + 'static,
) -> Result<Chain, Error> {
    let started = Instant::now();
    let mut stream = timeout(HANDSHAKE_TIMEOUT, connect(request, verify))
        .await
        .map_err(|elapsed| Error::Unreachable(elapsed.into()))?
        .map_err(handshake_error)?;
    let (_, connection) = stream.get_ref();
    let chain =
        pki::tls::peer_chain(connection).ok_or(Error::ServerCertificate(PeerError::Untrusted))?;

    // Under TLS 1.3 our handshake is over before the server has seen our certificate, so its refusal comes after.
    if connection.protocol_version() == Some(ProtocolVersion::TLSv1_3)
        && let Ok(Err(error)) = timeout(REFUSAL_WAIT.max(started.elapsed()), stream.read_u8()).await
        && (alert(&error).is_some() || error.kind() == io::ErrorKind::ConnectionReset)
    {
        return Err(Error::IdentityRefused);
    }
    // The server would otherwise log a connection that was cut off.
    let _ = timeout(REFUSAL_WAIT, stream.shutdown()).await;
    Ok(chain)
}

async fn connect(
    request: Request<'_>,
    verify: impl Fn(&Chain, &str, Timestamp) -> Result<(), PeerError> + Send + Sync + 'static,
) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(request.server_name.to_owned()).map_err(io::Error::other)?;
    let config = pki::tls::client_config_checking(Some(request.identity), verify)
        .map_err(io::Error::other)?;
    let tcp = TcpStream::connect(request.address).await?;
    TlsConnector::from(config).connect(name, tcp).await
}

fn handshake_error(error: io::Error) -> Error {
    if let Some(error) = pki::tls::peer_error(&error) {
        Error::ServerCertificate(error)
    } else if alert(&error).is_some_and(is_about_our_certificate) {
        Error::IdentityRefused
    } else {
        Error::Unreachable(error)
    }
}

fn alert(error: &io::Error) -> Option<Alert> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}

fn is_about_our_certificate(alert: Alert) -> bool {
    use Alert::*;
    matches!(
        alert,
        BadCertificate
            | UnsupportedCertificate
            | CertificateRevoked
            | CertificateExpired
            | CertificateUnknown
            | UnknownCA
            | AccessDenied
            | DecryptError
            | CertificateRequired
    )
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use pki::tls::Clients;
    use pki::{Bundle, Ca, KeyAlgorithm, Site};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    /// A site's identity, and the CA that issued it.
    fn site(name: &str) -> (KeyPair, Bundle) {
        let life = SignedDuration::from_hours(1);
        let now = Timestamp::now();
        let ca = Ca::generate(name, KeyAlgorithm::P256, life, now).unwrap();
        let spec = Site::new(name, "test").leaf_spec(life);
        let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, now).unwrap();
        (pair, ca.certificate().clone().into())
    }

    #[tokio::test]
    async fn each_end_may_refuse_the_other() {
        let (client, client_ca) = site("client");
        let (server, server_ca) = site("server");
        let cases = [
            (&client_ca, &server_ca, "Ok(true)"),
            (&server_ca, &server_ca, "Err(IdentityRefused)"),
            (&client_ca, &client_ca, "Err(ServerCertificate(Untrusted))"),
        ];
        for (server_trusts, client_trusts, expected) in cases {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap().to_string();
            let config =
                pki::tls::server_config(&server, Clients::IssuedBy(server_trusts)).unwrap();
            let serve = async {
                let (tcp, _) = listener.accept().await.unwrap();
                if let Ok(mut stream) = TlsAcceptor::from(config).accept(tcp).await {
                    stream.shutdown().await.unwrap();
                }
            };
            let request = Request {
                address: &address,
                server_name: "server.test",
                identity: &client,
            };
            let trust = client_trusts.clone();
            let verify =
                move |chain: &Chain, name: &str, now| pki::check_server(chain, &trust, name, now);
            let (result, ()) = tokio::join!(probe(request, verify), serve);
            let result = result.map(|chain| chain == *server.chain());
            assert_eq!(format!("{result:?}"), expected);
        }
    }
}
