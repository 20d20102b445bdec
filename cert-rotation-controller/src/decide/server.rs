//! What a server that has loaded an entry's Secret shows in a handshake.

use k8s_openapi::api::core::v1::ServiceSpec;
use pki::{Bundle, Certificate, Chain};
use rollout::{Endpoint, Name, Served, Service};
use shared_api::telemetry::{Leaf, ServiceRef, TelemetryTLS};

/// An entry that has a `service`.
pub struct Server {
    pub secret: Name,
    pub service: ServiceRef,
    server_name: String,
    ca_name: String,
    /// Absent while the Secret fails its checks.
    expected: Option<Served>,
}

impl Server {
    /// `None` for an entry with no `service`.
    pub fn new(object: &TelemetryTLS, leaf: &Leaf) -> Option<Self> {
        let service = leaf.service.clone()?;
        let (host, _) = leaf.endpoint.as_ref()?.rsplit_once(':')?;
        Some(Self {
            secret: Name::new("Secret", &leaf.namespace, &leaf.secret_name),
            service,
            server_name: host.into(),
            ca_name: issuer::of(object).ca_name(object),
            expected: None,
        })
    }

    /// Its Secret holds this chain, and its clients come from these CAs.
    pub fn holds(&mut self, chain: &Chain, bundle: &Bundle) {
        let ca_names = bundle.iter().map(Certificate::subject).collect();
        self.expected = Some(Served::new(chain, Some(ca_names)));
    }

    /// `spec` is that of its Service, if that exists.
    pub fn endpoint(&self, spec: Option<&ServiceSpec>) -> Endpoint {
        // A long name is cut, and what is left may begin those of another object's CAs.
        let stem = format!("{} ", self.ca_name);
        let is_whole = pki::common_name(&format!("{stem}01234567")).starts_with(&stem);
        Endpoint {
            source: self.secret.clone(),
            service: spec.map(|spec| Service::new(spec, self.service.port)),
            server_name: self.server_name.clone(),
            protocol: self.service.protocol.unwrap_or_default(),
            expected: self.expected.clone(),
            own_ca_prefix: is_whole.then(|| format!("\"CN={stem}")),
        }
    }
}
