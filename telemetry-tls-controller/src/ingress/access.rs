//! A client for a guest's API server.

use std::time::Duration;

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use pki::{Bundle, KeyPair};
use rustls_pki_types::ServerName;
use tower::{BoxError, ServiceBuilder};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// How to reach a guest. It has no `Debug`, for the token's sake.
#[derive(Clone, PartialEq)]
pub struct Access {
    pub server: Uri,
    pub server_name: Option<ServerName<'static>>,
    pub trust: Bundle,
    pub pair: Option<KeyPair>,
    /// Valid as the value of a header.
    pub token: Option<String>,
    /// The `Impersonate-*` headers.
    pub headers: Vec<(http::HeaderName, http::HeaderValue)>,
}

impl Access {
    /// kube's own TLS set-up refuses an X.509 v1 client certificate, which kubectl and the API server take.
    pub fn client(&self) -> anyhow::Result<kube::Client> {
        let tls = pki::tls::client_config(&self.trust, self.pair.as_ref())?;
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config((*tls).clone())
            .https_only();
        if let Some(name) = &self.server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let mut connector = TimeoutConnector::new(https.enable_http1().build());
        connector.set_connect_timeout(Some(CONNECT_LIMIT));
        connector.set_read_timeout(Some(operator::READ_TIMEOUT));
        connector.set_write_timeout(Some(operator::READ_TIMEOUT));
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector);

        let mut config = kube::Config::new(self.server.clone());
        config.auth_info.token = self.token.clone().map(Into::into);
        config.headers.clone_from(&self.headers);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(kube::Client::new(service, config.default_namespace))
    }
}
