//! The TLS listener. Every connection carries one request, and is bounded in time, size and number.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use operator::lock;
use pki::Certificate;
use protocol::wire::{self, Problem, code};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::admit::Refusal;
use crate::hub::Hub;
use crate::routes;
use crate::routes::call::{Call, LogFields};

/// Half of the usual limit on open files.
const MOST_CONNECTIONS: usize = 512;
/// For each of the handshake, the header and the body.
const STEP_LIMIT: Duration = Duration::from_secs(10);
const CONNECTION_LIMIT: Duration = Duration::from_secs(40);
const LINGER: Duration = Duration::from_secs(1);
const DRAIN: Duration = Duration::from_secs(3);

/// Serves until the process is told to stop, then lets the requests under way finish.
pub async fn serve(hub: &Arc<Hub>, listener: TcpListener) -> anyhow::Result<()> {
    let (mut tasks, mut open) = (JoinSet::new(), Open::default());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = hub.manager.stopping() => break,
        };
        match accepted {
            Ok((stream, from)) => {
                while tasks.try_join_next().is_some() {}
                if open.make_room() {
                    hub.requests.count("none", "evicted");
                }
                let task = tasks.spawn(timeout(
                    CONNECTION_LIMIT,
                    converse(hub.clone(), stream, from),
                ));
                open.0.entry(from.ip()).or_default().push_back(task);
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    // Whoever is cut off now asks again.
    let _ = timeout(DRAIN, tasks.join_all()).await;
    Ok(())
}

/// The connections of each address, oldest first.
#[derive(Default)]
struct Open(HashMap<IpAddr, VecDeque<AbortHandle>>);

impl Open {
    /// At the limit, ends the oldest connection of the address that has the most, so that a newcomer always gets in.
    fn make_room(&mut self) -> bool {
        self.0.retain(|_, tasks| {
            tasks.retain(|task| !task.is_finished());
            !tasks.is_empty()
        });
        if self.0.values().map(VecDeque::len).sum::<usize>() < MOST_CONNECTIONS {
            return false;
        }
        self.0
            .values_mut()
            .max_by_key(|tasks| tasks.len())
            .and_then(VecDeque::pop_front)
            .inspect(AbortHandle::abort)
            .is_some()
    }
}

/// A client that fails or stalls is simply dropped, and logging it would let anyone fill the log.
async fn converse(hub: Arc<Hub>, stream: TcpStream, from: SocketAddr) -> Option<()> {
    let config = lock(&hub.serving).tls.as_ref()?.1.clone();
    stream.set_nodelay(true).ok()?;
    let mut stream = timeout(STEP_LIMIT, TlsAcceptor::from(config).accept(stream))
        .await
        .ok()?
        .ok()?;
    let leaf = pki::tls::peer_chain(stream.get_ref().1).map(|chain| chain.leaf().clone());
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(respond(&hub, leaf.as_ref(), from.ip().to_canonical(), request).await)
    });
    let mut builder = http1::Builder::new();
    builder
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(STEP_LIMIT)
        .max_buf_size(wire::MAX_REQUEST);
    builder
        .serve_connection(TokioIo::new(&mut stream), service)
        .await
        .ok()?;
    // Closing with input unread would reset the connection, and the client might never see its 4xx.
    stream.shutdown().await.ok()?;
    timeout(
        LINGER,
        tokio::io::copy(stream.get_mut().0, &mut tokio::io::sink()),
    )
    .await
    .ok()?
    .ok()
    .map(drop)
}

async fn respond(
    hub: &Hub,
    leaf: Option<&Certificate>,
    source: IpAddr,
    request: Request<Incoming>,
) -> Response<String> {
    // TLS passes through unopened, so nothing on the way can take a prefix off.
    let path = request.uri().path();
    let path = path
        .strip_prefix(hub.flags.url.path())
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(path);
    let route = [
        wire::ENROLLMENTS,
        wire::ROTATIONS,
        wire::TRUST,
        wire::CRLS,
        wire::CERTIFICATES,
    ]
    .into_iter()
    .find(|route| *route == path);
    let outcome = match (route, path) {
        (Some(route), _) if request.method() == Method::POST => {
            let fields = Mutex::default();
            let outcome = call(hub, route, leaf, &fields, request).await;
            log(route, source, &lock(&fields), outcome.as_ref().err());
            outcome
        }
        (Some(_), _) => Err(Refusal::new(405, code::INVALID_REQUEST, "use POST")),
        (None, "/readyz") if lock(&hub.serving).issuer.is_none() => {
            Err(Refusal::new(503, code::INTERNAL, "no CA"))
        }
        (None, "/healthz" | "/readyz") => Ok(json!({"status": "ok"})),
        (None, _) => Err(Refusal::new(
            404,
            code::INVALID_REQUEST,
            "there is no such route",
        )),
    };
    hub.requests.count(
        route.unwrap_or("other"),
        outcome
            .as_ref()
            .map_or_else(|refusal| refusal.code, |_| "ok"),
    );
    let is_temporary = outcome
        .as_ref()
        .is_err_and(|refusal| refusal.is_temporary());
    let (status, body) = match outcome {
        Ok(body) => (
            if route == Some(wire::ENROLLMENTS) {
                201
            } else {
                200
            },
            body,
        ),
        Err(no) => (
            no.status,
            json!(Problem {
                error: no.code.into(),
                message: no.message.into()
            }),
        ),
    };
    let mut response = Response::new(body.to_string());
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if is_temporary {
        response
            .headers_mut()
            .insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// One line for each issuance and each refusal.
fn log(route: &str, source: IpAddr, fields: &LogFields, refusal: Option<&Refusal>) {
    let LogFields {
        site,
        serial,
        names,
    } = fields;
    let names = format!("{:.1000}", names.join(","));
    match (refusal, serial) {
        (Some(Refusal { code, message, .. }), _) => {
            tracing::info!(route, site, names, %source, code, cause = message, "refused");
        }
        (None, Some(serial)) => tracing::info!(route, site, serial, names, %source, "issued"),
        (None, None) => {}
    }
}

async fn call(
    hub: &Hub,
    route: &'static str,
    leaf: Option<&Certificate>,
    log: &Mutex<LogFields>,
    request: Request<Incoming>,
) -> Result<Value, Refusal> {
    let (head, body) = request.into_parts();
    let authorization = head
        .headers
        .get(AUTHORIZATION)
        .and_then(|header| header.to_str().ok()?.split_once(' '));
    let token = authorization
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map(|(_, token)| token.trim());
    let call = Call {
        route,
        token,
        leaf,
        body: &[],
        log,
    };
    let (limit, message, _guard) = match route {
        wire::CRLS => {
            let guard = routes::admit_crls(hub, &call).await?;
            (
                wire::MAX_WITH_CRLS,
                "the request is larger than 2 MiB",
                Some(guard),
            )
        }
        _ => (wire::MAX_REQUEST, "the request is larger than 32 KiB", None),
    };
    let too_large = Refusal::new(413, code::INVALID_CSR, message);
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large);
    }
    let body = match timeout(STEP_LIMIT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large),
        Ok(Err(_)) => {
            return Err(Refusal::new(
                400,
                code::INVALID_REQUEST,
                "the body is cut short",
            ));
        }
        Err(_) => {
            return Err(Refusal::new(
                408,
                code::TIMEOUT,
                "the body did not arrive in time",
            ));
        }
    };
    routes::answer(
        hub,
        &Call {
            body: &body,
            ..call
        },
    )
    .await
}
