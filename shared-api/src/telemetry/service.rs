//! The Service that a certificate is for.

use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::DNS_LABEL_PATTERN;
use crate::port::{Port, tcp_ports};
use crate::workloads::Protocol;

const POSTGRES_PORT: i32 = 5432;

/// A Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceRef {
    /// The Service's name. It need not exist if `port` is a number.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub name: String,
    /// The port of the endpoint in the bundle, by number or by name. It may be left out if the Service has one port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// Also covers each pod of a headless Service: `*.<name>.<namespace>.svc` and its long form.
    #[serde(default)]
    pub headless: bool,
    /// How a TLS handshake begins on that port, for checking what the pods serve. `tls`, the default, is at once.
    /// `postgres` is after PostgreSQL's SSLRequest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
}

impl ServiceRef {
    /// That Service, with the port that is likeliest to have TLS. It is 443 if the Service lists no TCP port.
    pub fn guess(name: &str, spec: &ServiceSpec) -> Self {
        let is_named = |port: &ServicePort, words: &[&str]| {
            let mut names = port.name.iter().chain(&port.app_protocol);
            names.any(|name| name.split(['-', '/']).any(|part| words.contains(&part)))
        };
        let is_postgres = |it: &ServicePort| {
            it.port == POSTGRES_PORT || is_named(it, &["postgres", "postgresql"])
        };
        let has_tls = |it: &&ServicePort| {
            it.port % 1000 == 443
                || is_named(it, &["https", "tls", "grpcs", "wss"])
                || is_postgres(it)
        };
        let is_plain = |it: &ServicePort| is_named(it, &["http", "metrics"]);
        let port = tcp_ports(spec)
            .find(has_tls)
            .or_else(|| tcp_ports(spec).min_by_key(|it| is_plain(it)));
        Self {
            name: name.into(),
            port: Some(Port::Number(port.map_or(443, |it| it.port))),
            headless: false,
            protocol: port.is_some_and(is_postgres).then_some(Protocol::Postgres),
        }
    }
}
