//! Listening, and `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context as _;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use crate::{Manager, lock};

const BACKLOG: i32 = 1024;
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Listens on an address. `[::]` is every IPv4 and IPv6 address, or every IPv4 address on a kernel
/// without IPv6.
pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    bind_or_fall_back(address, bind).with_context(|| format!("cannot listen on {address}"))
}

fn bind_or_fall_back<T>(
    address: SocketAddr,
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    match bind(address) {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && error.kind() != io::ErrorKind::AddrInUse =>
        {
            tracing::info!("cannot listen on {address}, so only IPv4 is served: {error}");
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        outcome => outcome,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Otherwise the sysctl net.ipv6.bindv6only would decide.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub(crate) async fn serve(manager: Manager, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_connection(manager.clone(), stream))),
            Err(error) => {
                tracing::warn!("cannot accept a probe: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_connection(manager: Manager, stream: TcpStream) {
    let routes = service_fn(|request| ready(Ok::<_, Infallible>(answer(&manager, &request))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), routes);
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_LIMIT, connection).await {
        tracing::debug!("a probe's connection failed: {error}");
    }
}

fn answer(manager: &Manager, request: &Request<Incoming>) -> Response<String> {
    let text =
        |status, body: &str| respond(status, "text/plain; charset=utf-8", format!("{body}\n"));
    match request.uri().path() {
        "/healthz" => text(StatusCode::OK, "ok"),
        "/readyz" => match &*lock(&manager.process.unready) {
            None => text(StatusCode::OK, "ok"),
            Some(cause) => text(StatusCode::SERVICE_UNAVAILABLE, cause),
        },
        "/metrics" => match manager.encode_metrics() {
            Ok(metrics) => respond(StatusCode::OK, OPENMETRICS, metrics),
            Err(_) => text(
                StatusCode::INTERNAL_SERVER_ERROR,
                "cannot encode the metrics",
            ),
        },
        _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wildcard_falls_back_to_ipv4_and_not_for_a_port_that_is_taken() {
        let bound = |address: &str, ipv6_error: io::ErrorKind| {
            let bind = |address: SocketAddr| {
                if address.is_ipv6() {
                    Err(ipv6_error.into())
                } else {
                    Ok(address)
                }
            };
            bind_or_fall_back(address.parse().unwrap(), bind)
                .ok()
                .map(|address| address.to_string())
        };
        assert_eq!(
            bound("[::]:80", io::ErrorKind::Unsupported).as_deref(),
            Some("0.0.0.0:80")
        );
        assert_eq!(bound("[::]:80", io::ErrorKind::AddrInUse), None);
        assert_eq!(bound("[::1]:80", io::ErrorKind::Unsupported), None);
    }
}
