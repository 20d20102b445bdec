//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::{Context, lock};

const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn serve(ctx: &Context, listener: TcpListener) {
    let server = ctx.clone();
    ctx.spawn(async move {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a probe: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let ctx = server.clone();
            server.spawn(async move {
                let routes = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&ctx, &request))));
                let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), routes);
                if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_LIMIT, connection).await {
                    tracing::debug!("a probe's connection failed: {error}");
                }
            });
        }
    });
}

fn answer(ctx: &Context, request: &Request<Incoming>) -> Response<String> {
    let text = |status, body: &str| respond(status, "text/plain; charset=utf-8", format!("{body}\n"));
    match request.uri().path() {
        "/healthz" => text(StatusCode::OK, "ok"),
        "/readyz" => match &*lock(&ctx.process.unready) {
            None => text(StatusCode::OK, "ok"),
            Some(cause) => text(StatusCode::SERVICE_UNAVAILABLE, cause),
        },
        "/metrics" => match ctx.encode_metrics() {
            Ok(metrics) => respond(StatusCode::OK, OPENMETRICS, metrics),
            Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
        },
        _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
