//! One mutual TLS handshake with a peer.

use std::io;
use std::time::Duration;

use pki::{Certificate, PeerError};
use rustls::{AlertDescription as Alert, ProtocolVersion};
use rustls_pki_types::ServerName;
use shared_api::grid::PeerTrustMode;
use shared_api::reasons::validation::Peer as Reason;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::decide::Target;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
/// The least time that a refusal is waited for.
const LISTEN: Duration = Duration::from_secs(1);

/// The peer's leaf, if each end accepts the other.
pub async fn probe(target: &Target<'_>) -> Result<Certificate, Reason> {
    let Target {
        site,
        address,
        fingerprints,
        credentials,
        ..
    } = target;
    let (site, fingerprints, trust, mode) = (
        site.clone(),
        fingerprints.clone(),
        credentials.trust.clone(),
        credentials.mode,
    );
    let config =
        pki::tls::client_config_checking(
            Some(&credentials.pair),
            move |chain, _, now| match mode {
                PeerTrustMode::Spiffe => pki::check_peer(chain, &trust, &site, now),
                PeerTrustMode::Pin => pki::check_pinned_peer(chain, &fingerprints, &site, now),
            },
        );
    let started = Instant::now();
    let handshake = async {
        let name = ServerName::try_from(target.server_name.clone()).map_err(io::Error::other)?;
        TlsConnector::from(config.map_err(io::Error::other)?)
            .connect(name, TcpStream::connect(address).await?)
            .await
    };
    let mut stream = timeout(HANDSHAKE_LIMIT, handshake)
        .await
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|error| {
            tracing::debug!("{address}: {error}");
            match pki::tls::peer_fault(&error) {
                Some(PeerError::Untrusted) => Reason::PeerUntrusted,
                Some(PeerError::NameMismatch) => Reason::PeerNameMismatch,
                Some(PeerError::Expired) => Reason::PeerCertificateExpired,
                None if alert(&error).is_some_and(is_about_us) => Reason::PeerRefusedIdentity,
                None => Reason::PeerUnreachable,
            }
        })?;
    let leaf = pki::tls::peer_chain(stream.get_ref().1)
        .ok_or(Reason::PeerUntrusted)?
        .leaf()
        .clone();

    // Under TLS 1.3 our handshake is over before the peer has seen our certificate, so its refusal comes after.
    if stream.get_ref().1.protocol_version() == Some(ProtocolVersion::TLSv1_3)
        && let Ok(Err(error)) = timeout(LISTEN.max(started.elapsed()), stream.read_u8()).await
        && (alert(&error).is_some() || error.kind() == io::ErrorKind::ConnectionReset)
    {
        return Err(Reason::PeerRefusedIdentity);
    }
    // The peer would otherwise log a connection that was cut off.
    let _ = timeout(LISTEN, tokio::io::AsyncWriteExt::shutdown(&mut stream)).await;
    Ok(leaf)
}

fn alert(error: &io::Error) -> Option<Alert> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}

fn is_about_us(alert: Alert) -> bool {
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
