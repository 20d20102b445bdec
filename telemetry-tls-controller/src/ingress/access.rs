//! A client for a guest's API server.

use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use pki::{Bundle, KeyPair};
use rustls_pki_types::ServerName;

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
    pub fn client(&self) -> anyhow::Result<kube::Client> {
        let tls = pki::tls::client_config(&self.trust, self.pair.as_ref())?;
        let mut config = kube::Config::new(self.server.clone());
        config.tls_server_name = self.server_name.as_ref().map(|it| it.to_str().into());
        config.connect_timeout = Some(CONNECT_LIMIT);
        config.read_timeout = Some(operator::READ_TIMEOUT);
        config.write_timeout = Some(operator::READ_TIMEOUT);
        config.default_retry = false;
        config.auth_info.token = self.token.clone().map(Into::into);
        config.headers.clone_from(&self.headers);
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        operator::client_over(tcp, (*tls).clone(), &config)
    }
}
