//! The HTTPS client. It follows no redirect, trusts no system root, and honours `HTTPS_PROXY` and `NO_PROXY`.

use std::error::Error;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Csr, KeyPair, PeerError};
use rustls_pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower_service::Service;

use crate::wire::{self, Issued, Problem, Request, Trust, TrustReport};
use crate::{CallError, ConnectError, Signer};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// A connection to a signer whose certificate has been verified.
pub struct Connection {
    stream: TlsStream<TcpStream>,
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
        let name =
            ServerName::try_from(host(&url).to_owned()).map_err(|error| unreachable(&error))?;
        let tls = TlsConnector::from(
            pki::tls::client_config(trust, identity).map_err(|error| unreachable(&error))?,
        );
        let connect = async {
            let tcp = dial(&url).await.map_err(|error| unreachable(&*error))?;
            tls.connect(name, tcp)
                .await
                .map_err(|error| match pki::tls::peer_error(&error) {
                    Some(PeerError::Expired) => ConnectError::Lapsed,
                    Some(_) => ConnectError::Untrusted,
                    None => unreachable(&error),
                })
        };
        let stream = timeout(CONNECT_LIMIT, connect)
            .await
            .map_err(|error| unreachable(&error))??;
        Ok(Self { stream, url })
    }

    /// What the server presented.
    pub fn server(&self) -> Option<pki::Chain> {
        pki::tls::peer_chain(self.stream.get_ref().1)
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

        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.stream))
                .await
                .map_err(|error| lost(&error))?;
        let exchange = async move {
            let (head, body) = sender
                .send_request(request)
                .await
                .map_err(|error| lost(&error))?
                .into_parts();
            let body = Limited::new(body, wire::MAX_ANSWER)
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
                (_, Err(error)) if error.is::<LengthLimitError>() => {
                    Err(CallError::Invalid("it is larger than 64 KiB".into()))
                }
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

    async fn check_trust(self, report: &TrustReport) -> Result<Trust, CallError> {
        self.post(wire::TRUST, None, report).await
    }
}

async fn dial(url: &Uri) -> Result<TcpStream, Box<dyn Error + Send + Sync>> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    let Some(proxy) = Matcher::from_env().intercept(url) else {
        return Ok(direct.call(url.clone()).await?.into_inner());
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(tunnel.call(url.clone()).await?.into_inner())
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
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
