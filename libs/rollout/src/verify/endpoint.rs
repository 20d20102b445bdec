//! An entry that has a Service, and where its pods listen.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::ServiceSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use shared_api::reasons::validation::Inferred;
use shared_api::telemetry::Protocol;
use shared_api::{Port, tcp_ports};

use super::served::Served;
use crate::model::{Name, Pod};

/// An entry of a TelemetryTLS, and how to make a handshake with those that serve it.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// Its Secret.
    pub source: Name,
    /// Absent if the Service doesn't exist.
    pub service: Option<Service>,
    pub server_name: String,
    pub protocol: Protocol,
    /// What a server that has loaded the Secret shows. Absent while that fails its checks.
    pub expected: Option<Served>,
    /// How the names of the object's built-in CAs begin, if that tells them from all others.
    pub own_ca_prefix: Option<String>,
}

/// What a Service says of one of its ports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    selector: Vec<(String, String)>,
    /// Absent if it has no such port.
    target_port: Option<IntOrString>,
    is_ipv6: bool,
}

impl Service {
    pub fn new(spec: &ServiceSpec, port: Option<&Port>) -> Self {
        let port = Port::number(port, Some(spec));
        let ports = spec.ports.as_deref().unwrap_or_default();
        let found = tcp_ports(spec).find(|it| Some(it.port) == port);
        let target_port = match found {
            Some(found) => Some(
                found
                    .target_port
                    .clone()
                    .unwrap_or(IntOrString::Int(found.port)),
            ),
            // A headless Service needs no ports, since its clients connect straight to the pods.
            None => port
                .filter(|_| ports.is_empty() && spec.cluster_ip.as_deref() == Some("None"))
                .map(IntOrString::Int),
        };
        let is_external = spec.type_.as_deref() == Some("ExternalName");
        let selector = spec.selector.clone().filter(|_| !is_external);
        Self {
            selector: selector.into_iter().flatten().collect(),
            target_port,
            is_ipv6: spec
                .ip_families
                .iter()
                .flatten()
                .next()
                .is_some_and(|it| it == "IPv6"),
        }
    }

    /// A label that all its pods have. `None` if it has no selector.
    pub fn label(&self) -> Option<&(String, String)> {
        self.selector.first()
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        let labels = &pod.network.labels;
        !self.selector.is_empty() && self.selector.iter().all(|label| labels.contains(label))
    }

    fn port_of(&self, pod: &Pod) -> Option<u16> {
        match self.target_port.as_ref()? {
            IntOrString::Int(port) => u16::try_from(*port).ok(),
            IntOrString::String(wanted) => {
                let mut ports = pod.network.ports.iter();
                ports
                    .find(|(name, _)| name == wanted)
                    .map(|(_, port)| *port)
            }
        }
    }
}

impl Endpoint {
    pub(super) fn is_used_by(&self, pod: &Pod) -> bool {
        pod.uses.iter().any(|used| used.source == self.source)
    }

    /// The pod's own address, or why it can't be probed.
    pub(crate) fn address_of(&self, pod: &Pod) -> Result<SocketAddr, Inferred> {
        let service = self.service.as_ref().ok_or(Inferred::NoServicePort)?;
        if !service.selects(pod) {
            return Err(Inferred::NotServing);
        }
        let port = service.port_of(pod).ok_or(Inferred::NoServicePort)?;
        // The address of a pod that is terminating may be another's by now.
        if pod.is_pending || pod.is_terminating {
            return Err(Inferred::NotRunning);
        }
        let addresses = &pod.network.addresses;
        let of_family = addresses.iter().find(|it| it.is_ipv6() == service.is_ipv6);
        let address = of_family
            .or(addresses.first())
            .ok_or(Inferred::NotRunning)?;
        Ok(SocketAddr::new(*address, port))
    }

    pub(super) fn is_own_ca(&self, name: &str) -> bool {
        self.own_ca_prefix
            .as_ref()
            .is_some_and(|prefix| name.starts_with(prefix))
    }

    /// Whether the leaf could be a predecessor of the Secret's: it is older, has one of its names, and is from one of
    /// our CAs or the same intermediate.
    pub(super) fn could_have_held(&self, served: &Served) -> bool {
        self.expected.as_ref().is_some_and(|expected| {
            let mut issuers = expected.ca_names.iter().flatten().chain([&expected.issuer]);
            (self.is_own_ca(&served.issuer) || issuers.any(|it| *it == served.issuer))
                && served.names.iter().any(|it| expected.names.contains(it))
                && served.issued_at < expected.issued_at
        })
    }
}
