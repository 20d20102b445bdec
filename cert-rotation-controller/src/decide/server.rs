//! What a server that has loaded an entry's Secret shows in a handshake.

use k8s_openapi::api::core::v1::ServiceSpec;
use pki::{Bundle, Certificate, Chain};
use rollout::{Endpoint, Name, Served, Service};
use shared_api::telemetry::{Leaf, Protocol, ServiceRef, TelemetryTLS};

/// An entry, which some pod, Ingress or Gateway may serve.
pub struct Server {
    pub entry: String,
    pub secret: Name,
    pub service: Option<ServiceRef>,
    /// The name in the entry's endpoint.
    server_name: Option<String>,
    ca_name: String,
    /// The Secret's chain, and the CAs of its clients. Absent while the Secret fails its checks.
    pub held: Option<(Chain, Bundle)>,
}

impl Server {
    pub fn new(object: &TelemetryTLS, leaf: &Leaf) -> Self {
        Self {
            entry: leaf.name.clone(),
            secret: Name::new("Secret", &leaf.namespace, &leaf.secret_name),
            service: leaf.service.clone(),
            server_name: leaf.host.clone(),
            ca_name: issuer::of(object).ca_name(object),
            held: None,
        }
    }

    /// The pods behind the entry's own `service`, if it has one. `spec` is that Service's, if it exists.
    pub fn own_endpoint(&self, spec: Option<&ServiceSpec>) -> Option<Endpoint> {
        let service = self.service.as_ref()?;
        Some(Endpoint {
            service: spec.map(|spec| Service::new(spec, service.port.as_ref())),
            protocol: service.protocol.unwrap_or_default(),
            ..self.endpoint(self.server_name.as_deref()?)
        })
    }

    /// A listener for that host. One with none, or with a wildcard, is asked for a name that the leaf has.
    pub fn listener(&self, host: Option<&str>) -> Endpoint {
        let names = self
            .held
            .iter()
            .flat_map(|(chain, _)| chain.leaf().dns_names());
        let suffix = host.map_or(Some(""), |it| it.strip_prefix('*'));
        let mut names = names
            .map(String::as_str)
            .filter(|it| suffix.is_some_and(|end| it.ends_with(end)));
        self.endpoint(&names.next().or(host).unwrap_or("*").replace('*', "gridtls"))
    }

    /// Those that serve the entry under that name.
    pub fn endpoint(&self, server_name: &str) -> Endpoint {
        // A long name is cut, and what is left may begin those of another object's CAs.
        let stem = format!("{} ", self.ca_name);
        let is_whole = pki::common_name(&format!("{stem}01234567")).starts_with(&stem);
        let served = |(chain, cas): &(Chain, Bundle)| {
            Served::new(chain, Some(cas.iter().map(Certificate::subject).collect()))
        };
        Endpoint {
            source: self.secret.clone(),
            service: None,
            server_name: server_name.into(),
            protocol: Protocol::Tls,
            expected: self.held.as_ref().map(served),
            own_ca_prefix: is_whole.then(|| format!("\"CN={stem}")),
        }
    }
}
