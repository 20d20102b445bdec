//! The HTTPS client. It follows no redirect, trusts no system root, and honours `HTTPS_PROXY` and `NO_PROXY`.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Csr, KeyPair, PeerError};
use rustls::ClientConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{Service, ServiceExt};

use crate::error::{CallError, ConnectError};
use crate::signer::Signer;
use crate::wire::{
    self, Crls, Issued, Problem, Request, Trust, TrustRequest, WorkloadCertificate, WorkloadRequest,
};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

type BoxError = Box<dyn Error + Send + Sync>;
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// A connection to a signer whose certificate has been verified.
///
/// There is no pooling client, which would connect and send in one step. A caller must know that the server was
/// verified before it counts a token as sent.
pub struct Connection {
    stream: Stream,
    url: Uri,
}

impl Connection {
    /// Connects to `url`, which `trust` must vouch for, and presents `identity` if there is one.
    pub async fn open(
        url: &str,
        trust: &Bundle,
        identity: Option<&KeyPair>,
    ) -> Result<Self, ConnectError> {
        let unreachable = |error: &dyn Error| ConnectError::Unreachable(causes(error));
        let url: Uri = url.parse().map_err(|error| unreachable(&error))?;
        let config =
            pki::tls::client_config(trust, identity).map_err(|error| unreachable(&error))?;
        let stream = timeout(CONNECT_LIMIT, connect(&url, config))
            .await
            .map_err(|error| unreachable(&error))?
            .map_err(|error| connect_error(&*error))?;
        Ok(Self { stream, url })
    }

    /// What the server presented.
    pub fn server(&self) -> Option<pki::Chain> {
        match &self.stream {
            MaybeHttpsStream::Https(tls) => pki::tls::peer_chain(tls.inner().get_ref().1),
            MaybeHttpsStream::Http(_) => None,
        }
    }

    async fn post<T: DeserializeOwned>(
        self,
        route: &str,
        token: Option<&str>,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        let lost = |error: &dyn Error| CallError::NoAnswer(causes(error));
        let unsendable = |_| CallError::Invalid("the request can't be written".into());
        let mut request =
            http::Request::post(format!("{}{route}", self.url.path().trim_end_matches('/')))
                .header(
                    HOST,
                    self.url
                        .authority()
                        .map_or("", |authority| authority.as_str()),
                )
                .header(CONTENT_TYPE, "application/json");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request
            .body(serde_json::json!(body).to_string())
            .map_err(unsendable)?;

        let (mut sender, connection) = hyper::client::conn::http1::handshake(self.stream)
            .await
            .map_err(|error| lost(&error))?;
        let limit = match route {
            wire::TRUST | wire::CRLS => wire::MAX_WITH_CRLS,
            _ => wire::MAX_ANSWER,
        };
        let exchange = async move {
            let (head, body) = sender
                .send_request(request)
                .await
                .map_err(|error| lost(&error))?
                .into_parts();
            let body = Limited::new(body, limit)
                .collect()
                .await
                .map(|body| body.to_bytes());
            match (head.status.as_u16(), body) {
                (status @ 400.., body) => {
                    Err(refusal(status, &head.headers, &body.unwrap_or_default()))
                }
                (300.., _) => Err(CallError::Invalid(
                    "it is a redirect, which is never followed".into(),
                )),
                (_, Err(error)) if error.is::<LengthLimitError>() => Err(CallError::Invalid(
                    format!("it is larger than {} KiB", limit / 1024),
                )),
                (_, Err(error)) => Err(lost(&*error)),
                (_, Ok(body)) => {
                    serde_json::from_slice(&body).map_err(|error| match error.is_eof() {
                        true => CallError::NoAnswer("the body is cut short".into()),
                        false => CallError::Invalid("it is not the JSON of a signer".into()),
                    })
                }
            }
        };
        // The exchange reports whatever ends the connection.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        let both = async {
            tokio::select! {
                outcome = exchange => outcome,
                never = drive => never,
            }
        };
        timeout(REQUEST_LIMIT, both)
            .await
            .map_err(|error| lost(&error))?
    }
}

impl Signer for Connection {
    async fn enroll(self, token: &str, csr: &Csr) -> Result<Issued, CallError> {
        self.post(
            wire::ENROLLMENTS,
            Some(token),
            &Request { csr: csr.to_pem() },
        )
        .await
    }

    async fn renew(self, csr: &Csr) -> Result<Issued, CallError> {
        self.post(wire::ROTATIONS, None, &Request { csr: csr.to_pem() })
            .await
    }

    async fn check_trust(self, request: &TrustRequest) -> Result<Trust, CallError> {
        self.post(wire::TRUST, None, request).await
    }

    async fn send_crls(self, held: &Crls) -> Result<Crls, CallError> {
        self.post(wire::CRLS, None, held).await
    }

    async fn certify(self, request: &WorkloadRequest) -> Result<WorkloadCertificate, CallError> {
        self.post(wire::CERTIFICATES, None, request).await
    }
}

/// Returns once the TLS handshake is over. A URL that is not `https` is refused.
async fn connect(url: &Uri, config: Arc<ClientConfig>) -> Result<Stream, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = Matcher::from_env().intercept(url) else {
        return https_only(tcp, config).call(url.clone()).await;
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let tunnel = tunnel.map_err(|error| match error.source() {
        Some(_) => ConnectError::Proxy("can't be reached".into()),
        None => ConnectError::Proxy(format!("refused the connection ({error})")),
    });
    https_only(tunnel, config).call(url.clone()).await
}

fn https_only<T>(transport: T, config: Arc<ClientConfig>) -> HttpsConnector<T> {
    let mut connector = HttpsConnector::from((transport, config));
    connector.enforce_https();
    connector
}

fn connect_error(error: &(dyn Error + 'static)) -> ConnectError {
    if let Some(ConnectError::Proxy(cause)) = error.downcast_ref() {
        return ConnectError::Proxy(cause.clone());
    }
    // hyper-rustls wraps the handshake's `io::Error` in another.
    let handshake = error
        .downcast_ref::<io::Error>()
        .and_then(|outer| outer.get_ref()?.downcast_ref::<io::Error>());
    match handshake.and_then(pki::tls::peer_error) {
        Some(PeerError::Expired) => ConnectError::Lapsed,
        Some(_) => ConnectError::Untrusted,
        None => ConnectError::Unreachable(causes(error)),
    }
}

fn refusal(status: u16, headers: &HeaderMap, body: &[u8]) -> CallError {
    let Problem { error, .. } = serde_json::from_slice(body).unwrap_or_default();
    let is_word = error.len() <= 40
        && error
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let code = if is_word { error } else { String::new() };
    CallError::Refused {
        status,
        code,
        retry_after: headers.get(RETRY_AFTER).and_then(wait),
    }
}

/// `Retry-After` is a number of seconds, or a date.
fn wait(header: &HeaderValue) -> Option<SignedDuration> {
    let text = header.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse::<u32>() {
        return Some(SignedDuration::from_secs(seconds.into()));
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(text)
        .ok()?;
    Some(date.duration_since(Timestamp::now()))
}

fn causes(error: &dyn Error) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

#[cfg(test)]
mod tests {
    use pki::tls::Clients;
    use pki::{Ca, KeyAlgorithm, LeafSpec, Usages};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    #[tokio::test]
    async fn a_connection_opens_only_to_a_verified_server() {
        let now = Timestamp::now();
        let new_ca = || Ca::generate("test", KeyAlgorithm::P256, HOUR * 9, now - HOUR * 3).unwrap();
        let ca = new_ca();
        let stranger = new_ca();
        let trust = Bundle::from(ca.certificate().clone());
        let cases = [
            ("https", &ca, "127.0.0.1", now, "Ok(true)"),
            ("https", &stranger, "127.0.0.1", now, "Err(Untrusted)"),
            ("https", &ca, "127.0.0.2", now, "Err(Untrusted)"),
            ("https", &ca, "127.0.0.1", now - HOUR * 2, "Err(Lapsed)"),
            ("http", &ca, "127.0.0.1", now, "Err(Unreachable"),
        ];
        for (scheme, issuer, certified, issued, expected) in cases {
            let spec = LeafSpec {
                ip_addresses: vec![certified.parse().unwrap()],
                usages: Usages::SERVER,
                validity: HOUR,
                ..LeafSpec::default()
            };
            let pair = issuer
                .issue_pair(&spec, KeyAlgorithm::P256, issued)
                .unwrap();
            let config = pki::tls::server_config(&pair, Clients::Anonymous).unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("{scheme}://{}", listener.local_addr().unwrap());
            tokio::spawn(async move {
                let (tcp, _) = listener.accept().await?;
                TlsAcceptor::from(config).accept(tcp).await
            });

            let result = Connection::open(&url, &trust, None).await;
            let result = result.map(|open| open.server().as_ref() == Some(pair.chain()));
            let result = format!("{result:?}");
            assert!(result.starts_with(expected), "{result} is not {expected}");
        }
    }
}
