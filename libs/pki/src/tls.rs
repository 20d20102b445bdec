//! rustls configurations, all on the one crypto provider. None trusts a system root or resumes a session, so every
//! connection proves itself with the certificate that it has now.

use std::{
    fmt, io,
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;
use rustls::{
    CertificateError, ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName,
    OtherError, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    server::{
        NoServerSessionStorage, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

use crate::{Bundle, Chain, Error, KeyAlgorithm, KeyPair, PeerError, check_server};

/// The crypto provider of the whole tree.
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
    PROVIDER.clone()
}

/// A client that accepts a server whose chain leads to `trust` and covers the name that it dials.
pub fn client_config(
    trust: &Bundle,
    identity: Option<&KeyPair>,
) -> Result<Arc<ClientConfig>, Error> {
    let trust = trust.clone();
    client_config_checking(identity, move |chain, host, now| {
        check_server(chain, &trust, host, now)
    })
}

/// A client that accepts a server if it holds its leaf's key and `check` passes. `check` is given the server's chain,
/// the name that was dialled, and the time. [`peer_error`] gets its result back out of a failed handshake.
pub fn client_config_checking(
    identity: Option<&KeyPair>,
    check: impl Fn(&Chain, &str, Timestamp) -> Result<(), PeerError> + Send + Sync + 'static,
) -> Result<Arc<ClientConfig>, Error> {
    let schemes = algorithms().supported_schemes();
    client_config_with(identity, Checking { check, schemes }).map(Arc::new)
}

/// The same with no identity. It offers only the signatures that a key of that algorithm makes, so a server with
/// several leaves shows the one with such a key.
pub fn client_config_asking_for(
    key: Option<KeyAlgorithm>,
    check: impl Fn(&Chain, &str, Timestamp) -> Result<(), PeerError> + Send + Sync + 'static,
) -> Result<ClientConfig, Error> {
    use SignatureScheme::*;
    let schemes = match key {
        None => algorithms().supported_schemes(),
        Some(KeyAlgorithm::P256) => vec![ECDSA_NISTP256_SHA256],
        Some(KeyAlgorithm::P384) => vec![ECDSA_NISTP384_SHA384],
        Some(KeyAlgorithm::RSA2048 | KeyAlgorithm::RSA3072 | KeyAlgorithm::RSA4096) => {
            vec![RSA_PSS_SHA256, RSA_PKCS1_SHA256]
        }
    };
    client_config_with(None, Checking { check, schemes })
}

fn client_config_with(
    identity: Option<&KeyPair>,
    verifier: impl ServerCertVerifier + 'static,
) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(resolver(identity)),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Whom a server lets in.
#[derive(Clone, Copy, Debug)]
pub enum Clients<'a> {
    /// Anyone. No certificate is asked for.
    Anonymous,
    /// Only those with a current certificate from one of these CAs.
    IssuedBy(&'a Bundle),
    /// Anyone. A client that presents a certificate proves that it holds the key, and nothing more: the
    /// application must validate [`peer_chain`] itself.
    VerifiedByCaller,
}

/// A server that presents `identity`.
pub fn server_config(identity: &KeyPair, clients: Clients<'_>) -> Result<Arc<ServerConfig>, Error> {
    let verifier: Arc<dyn ClientCertVerifier> = match clients {
        Clients::Anonymous => WebPkiClientVerifier::no_client_auth(),
        Clients::VerifiedByCaller => Arc::new(KeyHolder),
        Clients::IssuedBy(trust) => {
            let mut roots = RootCertStore::empty();
            trust
                .iter()
                .try_for_each(|ca| roots.add(ca.der().clone()))?;
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            builder
                .build()
                .map_err(|error| Error::Tls(error.to_string()))?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(resolver(identity));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

/// What the other end of a finished handshake presented, if that can be read.
pub fn peer_chain(connection: &CommonState) -> Option<Chain> {
    Chain::from_der(connection.peer_certificates()?).ok()
}

/// Why we refused the server, if that is how a client's handshake failed.
pub fn peer_error(error: &io::Error) -> Option<PeerError> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => Some(
            other
                .0
                .downcast_ref()
                .copied()
                .unwrap_or(PeerError::Untrusted),
        ),
        rustls::Error::InvalidCertificate(_) => Some(PeerError::Untrusted),
        _ => None,
    }
}

/// Presents that pair, which may have an X.509 v1 certificate.
pub fn resolver(pair: &KeyPair) -> Arc<SingleCertAndKey> {
    let chain = pair
        .chain()
        .iter()
        .map(|certificate| certificate.der().clone())
        .collect();
    Arc::new(CertifiedKey::new(chain, pair.key().signer().clone()).into())
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

/// The part of a verifier that makes the other end prove that it holds its leaf's key.
macro_rules! verify_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            verify_tls12_signature(message, leaf, signature, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            verify_tls13_signature(message, leaf, signature, &algorithms())
        }
    };
}

struct Checking<F> {
    check: F,
    /// The signatures that it offers to verify.
    schemes: Vec<SignatureScheme>,
}

impl<F> fmt::Debug for Checking<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Checking")
    }
}

impl<F: Fn(&Chain, &str, Timestamp) -> Result<(), PeerError> + Send + Sync> ServerCertVerifier
    for Checking<F>
{
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let now = Timestamp::UNIX_EPOCH.checked_add(std::time::Duration::from_secs(now.as_secs()));
        let now = now.map_err(|_| rustls::Error::FailedToGetCurrentTime)?;
        Chain::from_der(std::iter::once(leaf).chain(intermediates))
            .map_err(|_| PeerError::Untrusted)
            .and_then(|chain| (self.check)(&chain, &name.to_str(), now))
            .map(|()| ServerCertVerified::assertion())
            .map_err(|error| CertificateError::Other(OtherError(Arc::new(error))).into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }

    verify_handshake_signatures!();
}

#[derive(Debug)]
struct KeyHolder;

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }

    verify_handshake_signatures!();
}
