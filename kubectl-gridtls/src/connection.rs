//! Finds the cluster and connects to it, by kubectl's rules.

mod proxy;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use kube::client::ConfigExt;
use kube::config::{AuthInfo, ExecAuthCluster, Kubeconfig};
use kube::{Client, Config};
use operator::client_over;
use pki::{Bundle, KeyPair};
use rustls::ClientConfig;
use serde_json::Value;

pub struct Connection {
    pub client: Client,
    pub server: String,
    /// The context's.
    pub namespace: String,
}

pub fn connect(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Connection> {
    // kube takes the process's default provider. An error means that it is installed already.
    let _ = Arc::unwrap_or_clone(pki::tls::provider()).install_default();
    match read(kubeconfig)? {
        Some(file) => from_file(file, context),
        None => {
            ensure!(
                context.is_none(),
                "there is no such file, and so no --context"
            );
            let config = Config::incluster()
                .ok()
                .context("there is none. Set KUBECONFIG, or give --kubeconfig")?;
            let tls = config.rustls_client_config()?;
            open(config, tls, None)
        }
    }
}

/// `None` only if no file is named and the default one is missing. Only then may a pod's own cluster be meant.
fn read(given: Option<PathBuf>) -> Result<Option<Kubeconfig>> {
    if let Some(path) = given {
        return read_file(&path).map(Some);
    }
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let paths = match listed.is_empty() {
        true => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        false => env::split_paths(&listed).collect(),
    };
    let mut merged = None::<Kubeconfig>;
    for path in paths.iter().filter(|it| it.try_exists().unwrap_or(true)) {
        merged = Some(merged.unwrap_or_default().merge(read_file(path)?)?);
    }
    ensure!(
        merged.is_some() || listed.is_empty(),
        "no file in KUBECONFIG exists: {}",
        listed.display()
    );
    Ok(merged)
}

fn read_file(path: &Path) -> Result<Kubeconfig> {
    // The later lines of a parser's error quote the file, which holds keys.
    let mut file = Kubeconfig::read_from(path).map_err(|error| {
        let error = error.to_string();
        anyhow!(
            "{}: {}",
            path.display(),
            error.lines().next().unwrap_or_default()
        )
    })?;
    // kubectl writes an empty one where there is none, and a later file may have it.
    file.current_context.take_if(|it| it.is_empty());
    Ok(file)
}

/// kube's own reading fails on values of `NO_PROXY` that kubectl takes.
fn from_file(file: Kubeconfig, context: Option<String>) -> Result<Connection> {
    let name = context
        .or(file.current_context)
        .context("it has no current-context. Give --context")?;
    let context = file.contexts.into_iter().find(|it| it.name == name);
    let context = context
        .and_then(|it| it.context)
        .with_context(|| format!("it has no context {name:?}"))?;
    let cluster = file
        .clusters
        .into_iter()
        .find(|it| it.name == context.cluster);
    let cluster = cluster
        .and_then(|it| it.cluster)
        .with_context(|| format!("it has no cluster {:?}", context.cluster))?;
    let user = file
        .auth_infos
        .into_iter()
        .find(|it| Some(&it.name) == context.user.as_ref());
    let mut user = user.and_then(|it| it.auth_info).unwrap_or_default();

    let server = cluster
        .server
        .as_deref()
        .context("its cluster has no server")?;
    let server = match server.contains("://") {
        true => server.to_owned(),
        false => format!("https://{server}"),
    };
    let ca = inline_or_file(
        "certificate-authority",
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.as_deref(),
    )?;
    let pair = take_pair(&mut user)?;
    if let Some(exec) = user.exec.as_mut().filter(|it| it.provide_cluster_info) {
        exec.cluster = Some(ExecAuthCluster::try_from(&cluster)?);
    }
    let mut config = Config::new(server.parse().context("its server is not a URL")?);
    config.auth_info = user;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name.filter(|it| !it.is_empty());
    if let Some(namespace) = context.namespace.filter(|it| !it.is_empty()) {
        config.default_namespace = namespace;
    }
    let tls = tls(&mut config, ca, pair.as_ref())?;
    open(config, tls, cluster.proxy_url.as_deref())
}

/// Takes the client certificate and its key out of the user's fields.
fn take_pair(user: &mut AuthInfo) -> Result<Option<KeyPair>> {
    // Only so can the key be read, which kube keeps from being printed.
    let fields = serde_json::to_value(&*user)?;
    let field = |name: &str| fields.get(name).and_then(Value::as_str);
    let read = |name| inline_or_file(name, field(&format!("{name}-data")), field(name));
    let (chain, key) = (read("client-certificate")?, read("client-key")?);
    user.client_certificate = None;
    user.client_certificate_data = None;
    user.client_key = None;
    user.client_key_data = None;
    let Some(chain) = chain else {
        return Ok(None);
    };
    let pair = KeyPair::from_pem(
        chain,
        key.context("its user has a client certificate and no key")?,
    );
    Ok(Some(pair.context("its client certificate and key")?))
}

fn inline_or_file(
    field: &str,
    inline: Option<&str>,
    path: Option<&str>,
) -> Result<Option<Vec<u8>>> {
    if let Some(text) = inline.filter(|it| !it.is_empty()) {
        let bytes = STANDARD.decode(text.replace(char::is_whitespace, ""));
        return bytes
            .ok()
            .with_context(|| format!("its {field}-data is not base64"))
            .map(Some);
    }
    let read = |path| std::fs::read(path).with_context(|| format!("its {field} {path}"));
    path.filter(|it| !it.is_empty()).map(read).transpose()
}

/// kube's set-up gives the system's CAs, and a client certificate from an `exec` program. The rest is ours.
fn tls(config: &mut Config, ca: Option<Vec<u8>>, pair: Option<&KeyPair>) -> Result<ClientConfig> {
    let cas = ca
        .map(Bundle::from_pem)
        .transpose()
        .context("its certificate-authority")?;
    if cas.is_some() || config.accept_invalid_certs {
        config.root_cert = Some(Vec::new());
    }
    let mut tls = config.rustls_client_config()?;
    let identity = pair.map_or(tls.client_auth_cert_resolver.clone(), |it| {
        pki::tls::resolver(it)
    });
    if let Some(cas) = cas.filter(|_| !config.accept_invalid_certs) {
        tls = Arc::unwrap_or_clone(pki::tls::client_config(&cas, None)?);
    }
    tls.client_auth_cert_resolver = identity;
    Ok(tls)
}

fn open(mut config: Config, tls: ClientConfig, proxy_url: Option<&str>) -> Result<Connection> {
    config.connect_timeout = Some(Duration::from_secs(10));
    config.read_timeout = Some(Duration::from_secs(60));
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let client = match proxy::choose(&config.cluster_url, proxy_url, |name| env::var(name).ok())? {
        None => client_over(tcp, tls, &config)?,
        Some(proxy) => match proxy.uri().scheme_str() {
            Some("http" | "https") => {
                let to_proxy = hyper_rustls::HttpsConnector::from((tcp, tls.clone()));
                let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                client_over(tunnel, tls, &config)?
            }
            Some("socks5" | "socks5h") => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                client_over(socks, tls, &config)?
            }
            _ => bail!("its proxy must be http, https or socks5"),
        },
    };
    Ok(Connection {
        client,
        server: config.cluster_url.to_string(),
        namespace: config.default_namespace,
    })
}
