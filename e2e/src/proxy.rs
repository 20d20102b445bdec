//! A proxy that makes faults, in front of the signer or the API server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use pki::tls::Clients;
use pki::{Bundle, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::api::Api;
use crate::cluster::serving_pair;
use crate::grid::{Hub, IDENTITY};
use crate::{Cluster, Context, Result, Value, bail, block_on, ensure, json, lock};

/// A request that has arrived whole.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub token: String,
    pub accept: String,
    pub body: Bytes,
}

impl Call {
    /// Whether it changes anything but a Lease.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.contains("/leases")
    }
}

pub enum Fault {
    Pass,
    DropRequest,
    /// Passes the request on, runs this once it has taken effect, and drops the answer.
    DropAnswer(Box<dyn FnOnce() + Send>),
    Delay(Duration),
    /// Answers by itself, with these headers.
    Answer(u16, Vec<(&'static str, String)>, Vec<u8>),
    /// Edits the JSON of the answer.
    Rewrite(Box<dyn FnOnce(&mut Value) + Send>),
}

impl Fault {
    pub fn drop_answer() -> Self {
        Self::DropAnswer(Box::new(|| {}))
    }

    /// An error as the API server words one.
    pub fn api_error(code: u16) -> Self {
        Self::Answer(code, Vec::new(), api_status(code).to_string().into())
    }

    /// A watch that starts, and ends with that error as its only event.
    pub fn watch_error(code: u16) -> Self {
        let event = json!({"type": "ERROR", "object": api_status(code)});
        Self::Answer(200, Vec::new(), format!("{event}\n").into())
    }

    pub fn status(status: u16, code: &str) -> Self {
        Self::Answer(
            status,
            Vec::new(),
            json!({"error": code, "message": "said by the proxy"})
                .to_string()
                .into(),
        )
    }
}

fn api_status(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "said by the proxy"})
}

type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    task: AbortHandle,
}

struct Shared {
    upstream: u16,
    trust: Bundle,
    /// Where to find the key of a client that presents a certificate, so that mutual TLS can be passed on.
    site: Mutex<Option<Api>>,
    /// Without one, every connection is closed at once.
    front: Mutex<Option<KeyPair>>,
    rule: Mutex<Rule>,
    calls: Mutex<Vec<Call>>,
    connections: Mutex<JoinSet<Result<()>>>,
    is_stalled: tokio::sync::watch::Sender<bool>,
    watch_cuts: tokio::sync::watch::Sender<()>,
}

impl Proxy {
    pub fn to_api_server(cluster: &Cluster) -> Result<Self> {
        Self::start(cluster.port, &cluster.ca, None)
    }

    /// For the site on that cluster.
    pub fn to_signer(hub: &Hub<'_>, site: &Api) -> Result<Self> {
        Self::start(hub.signer_port, &hub.ca()?, Some(site.clone()))
    }

    pub fn start(upstream: u16, ca: &pki::Ca, site: Option<Api>) -> Result<Self> {
        let shared = Arc::new(Shared {
            upstream,
            trust: ca.certificate().clone().into(),
            site: Mutex::new(site),
            front: Mutex::new(Some(serving_pair(ca)?)),
            rule: Mutex::new(Box::new(|_| Fault::Pass)),
            calls: Mutex::default(),
            connections: Mutex::default(),
            is_stalled: tokio::sync::watch::Sender::new(false),
            watch_cuts: tokio::sync::watch::Sender::new(()),
        });
        block_on(async {
            let (listener, serving) = (TcpListener::bind("127.0.0.1:0").await?, shared.clone());
            let port = listener.local_addr()?.port();
            let task = tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    let mut connections = lock(&serving.connections);
                    while connections.try_join_next().is_some() {}
                    connections.spawn(serving.clone().converse(stream));
                }
            });
            Ok(Self {
                port,
                shared,
                task: task.abort_handle(),
            })
        })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Decides the fate of each request from now on. The rule may block.
    pub fn rule(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        *lock(&self.shared.rule) = Box::new(rule);
    }

    pub fn pass(&self) {
        self.rule(|_| Fault::Pass);
    }

    /// Serves with this certificate from now on, or with `None` not at all. Open connections are cut.
    pub fn present(&self, pair: Option<KeyPair>) {
        *lock(&self.shared.front) = pair;
        lock(&self.shared.connections).abort_all();
    }

    /// Cuts the watches that are open. A client's idle connections stay, so that its next request can't fail on one.
    pub fn cut_watches(&self) {
        self.shared.watch_cuts.send_replace(());
    }

    /// Passes on the client certificates of that site, or with `None` ends TLS as a gateway would.
    pub fn pass_identity(&self, site: Option<Api>) {
        *lock(&self.shared.site) = site;
    }

    /// Makes every connection go silent, open watches too, without closing it.
    pub fn stall(&self, is_stalled: bool) {
        self.shared.is_stalled.send_replace(is_stalled);
    }

    /// The requests since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut lock(&self.shared.calls))
    }

    pub fn count(&self, path: &str) -> usize {
        self.count_where(|call| call.path.contains(path))
    }

    pub fn count_where(&self, is_counted: impl Fn(&Call) -> bool) -> usize {
        lock(&self.shared.calls)
            .iter()
            .filter(|call| is_counted(call))
            .count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
        self.present(None);
    }
}

impl Shared {
    async fn converse(self: Arc<Self>, stream: TcpStream) -> Result<()> {
        let config = pki::tls::server_config(
            lock(&self.front).as_ref().context("the proxy is down")?,
            Clients::VerifiedByCaller,
        )?;
        stream.set_nodelay(true)?;
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let has_identity = stream.get_ref().1.peer_certificates().is_some();
        let is_watch = Mutex::new(false);
        let service = service_fn(|request: Request<Incoming>| {
            *lock(&is_watch) = request
                .uri()
                .query()
                .is_some_and(|it| it.contains("watch=true"));
            self.clone().relay(request, has_identity)
        });
        let mut watch_cuts = self.watch_cuts.subscribe();
        let mut connection = Box::pin(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
        let mut is_stalled = self.is_stalled.subscribe();
        loop {
            is_stalled.wait_for(|is_stalled| !is_stalled).await?;
            tokio::select! {
                ended = &mut connection => return Ok(ended?),
                _ = is_stalled.changed() => {}
                _ = watch_cuts.changed() => ensure!(!*lock(&is_watch), "cut"),
            }
        }
    }

    async fn relay(
        self: Arc<Self>,
        request: Request<Incoming>,
        has_identity: bool,
    ) -> Result<Response<Either<Incoming, Full<Bytes>>>> {
        let (head, body) = request.into_parts();
        let header = |name| {
            head.headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.to_string(),
            token: header("authorization")
                .strip_prefix("Bearer ")
                .unwrap_or_default()
                .into(),
            accept: header("accept").into(),
            body: body.collect().await?.to_bytes(),
        };
        let (shared, request) = (
            self.clone(),
            Request::from_parts(head, Full::new(call.body.clone())),
        );
        let (fault, identity) = spawn_blocking(move || {
            let site = lock(&shared.site).clone().filter(|_| has_identity);
            let identity = site.and_then(|site| site.get(IDENTITY).ok()?.pair().ok());
            let fault = lock(&shared.rule)(&call);
            lock(&shared.calls).push(call);
            (fault, identity)
        })
        .await?;
        let forward = async {
            let tcp = TcpStream::connect(("127.0.0.1", self.upstream)).await?;
            tcp.set_nodelay(true)?;
            let tls = TlsConnector::from(pki::tls::client_config(&self.trust, identity.as_ref())?)
                .connect("127.0.0.1".try_into()?, tcp)
                .await?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(tls)).await?;
            tokio::spawn(connection);
            anyhow::Ok(sender.send_request(request).await?)
        };
        let (status, headers, body) = match fault {
            Fault::Pass => return Ok(forward.await?.map(Either::Left)),
            Fault::Delay(delay) => {
                tokio::time::sleep(delay).await;
                return Ok(forward.await?.map(Either::Left));
            }
            Fault::DropRequest => bail!("dropped"),
            Fault::DropAnswer(then) => {
                forward.await?.collect().await?;
                spawn_blocking(then).await?;
                bail!("dropped")
            }
            Fault::Answer(status, headers, body) => (status, headers, body),
            Fault::Rewrite(edit) => {
                let answer = forward.await?;
                let status = answer.status().as_u16();
                let mut body = serde_json::from_slice(&answer.collect().await?.to_bytes())?;
                edit(&mut body);
                (status, Vec::new(), body.to_string().into())
            }
        };
        let response = headers.into_iter().fold(
            Response::builder().status(status),
            |response, (name, value)| response.header(name, value),
        );
        Ok(response.body(Either::Right(Full::new(body.into())))?)
    }
}
