//! Where each kind names a Secret or ConfigMap, or holds a `caBundle`.

use std::net::IpAddr;

use k8s_openapi::ByteString;
use pki::{Bundle, Certificate};
use serde::Deserialize;
use serde_json::Value;
use shared_api::MetadataExt;
use shared_api::names::annotation::INJECT_CA_FROM;

use super::object::Object;
use crate::model::Name;

/// An ingress controller that runs on every node may list them all.
const MAX_ADDRESSES: usize = 16;

/// One way in which an object uses a certificate or a CA.
#[derive(Clone, Debug, PartialEq)]
pub enum Reference {
    CaBundle(CaBundle),
    /// A controller serves the leaf in that Secret.
    Listener {
        secret: Name,
        /// It may be a wildcard.
        host: Option<String>,
        /// Each host and port. The hosts come from the object's status, and never from its spec.
        addresses: Vec<(String, u16)>,
    },
    /// A controller reads that Secret or ConfigMap.
    Read(Name),
    /// Prometheus Operator copies one key of it.
    Copied {
        source: Name,
        key: String,
    },
}

/// The CAs by which the API server verifies a server that it calls.
#[derive(Clone, Debug, PartialEq)]
pub struct CaBundle {
    /// The TelemetryTLS that the object's annotation names.
    pub inject_from: Option<Name>,
    /// Absent if it calls a URL.
    pub service: Option<Name>,
    /// The name or address that the server's certificate must have.
    pub host: String,
    pub cas: Bundle,
}

impl Reference {
    /// The Secret or ConfigMap that it names.
    pub fn source(&self) -> Option<&Name> {
        match self {
            Self::CaBundle(_) => None,
            Self::Listener { secret: source, .. }
            | Self::Read(source)
            | Self::Copied { source, .. } => Some(source),
        }
    }
}

impl CaBundle {
    /// Whether the server may have that leaf, from a Secret in that namespace and under those CAs. Many servers have a
    /// name such as `localhost`, so for a URL the name alone is not enough.
    pub fn may_be_served(&self, leaf: &Certificate, namespace: &str, cas: &Bundle) -> bool {
        let wildcard = self
            .host
            .split_once('.')
            .map(|(_, parent)| format!("*.{parent}"));
        let has_name = |name: &String| *name == self.host || Some(name) == wildcard.as_ref();
        let has_host = leaf.dns_names().iter().any(has_name)
            || self
                .host
                .parse()
                .is_ok_and(|ip| leaf.ip_addresses().contains(&ip));
        has_host && (self.service.iter().any(|it| it.namespace == namespace) || self.has_any(cas))
    }

    pub fn has_any(&self, cas: &Bundle) -> bool {
        self.cas.iter().any(|ca| cas.contains(ca))
    }

    /// Whether it has a CA that gridtls made under that name, which may be retired by now.
    pub fn has_ca_named(&self, ca_name: &str) -> bool {
        self.cas.iter().any(|ca| pki::is_generated_as(ca, ca_name))
    }
}

pub fn webhooks(object: &Object) -> Vec<Reference> {
    let configs = items(&object.webhooks, "").filter_map(|it| it.get("clientConfig"));
    configs.filter_map(|it| ca_bundle(object, it)).collect()
}

pub fn conversion(object: &Object) -> Vec<Reference> {
    let config = object.spec().pointer("/conversion/webhook/clientConfig");
    Vec::from_iter(config.and_then(|it| ca_bundle(object, it)))
}

pub fn api_service(object: &Object) -> Vec<Reference> {
    let is_verified = object.spec().get("insecureSkipTLSVerify") != Some(&Value::Bool(true));
    Vec::from_iter(ca_bundle(object, object.spec()).filter(|_| is_verified))
}

/// `config` has a `caBundle`, and a `service` or a `url`.
fn ca_bundle(object: &Object, config: &Value) -> Option<Reference> {
    let service = text(config, "/service/namespace").zip(text(config, "/service/name"));
    let host = match service {
        Some((namespace, name)) => format!("{name}.{namespace}.svc"),
        None => {
            let url: http::Uri = text(config, "/url")?.parse().ok()?;
            url.host()?.trim_matches(['[', ']']).to_lowercase()
        }
    };
    let pem = config
        .get("caBundle")
        .and_then(|it| ByteString::deserialize(it).ok());
    let named = object
        .annotation(INJECT_CA_FROM)
        .and_then(|it| it.split_once('/'));
    Some(Reference::CaBundle(CaBundle {
        inject_from: named.map(|(namespace, name)| Name::new("TelemetryTLS", namespace, name)),
        service: service.map(|(namespace, name)| Name::new("Service", namespace, name)),
        host,
        cas: cas_for_api_server(&pem.unwrap_or_default().0),
    }))
}

/// The CAs that the API server finds in a `caBundle`. Go skips a damaged block, and one whose BEGIN or END doesn't have
/// a line to itself from the first column. A CA that only we could read would be reported as trusted while calls fail.
fn cas_for_api_server(pem: &[u8]) -> Bundle {
    const BEGIN: &str = "\n-----BEGIN CERTIFICATE-----";
    const END: &str = "\n-----END CERTIFICATE-----";
    let read = |block: &str| {
        let (body, after) = block.split_once(END)?;
        let ends_its_line = after.lines().next().is_none_or(|it| it.trim().is_empty());
        let bundle = Bundle::from_pem([BEGIN, body, END].concat()).ok()?;
        let ca = bundle.iter().next().cloned();
        ca.filter(|_| ends_its_line && body.is_ascii())
    };
    let text = format!("\n{}", String::from_utf8_lossy(pem));
    text.split(BEGIN).skip(1).filter_map(read).collect()
}

pub fn ingress(object: &Object) -> Vec<Reference> {
    let addresses = items(&object.status, "/loadBalancer/ingress").filter_map(|it| {
        // The ports are listed with no sign of which one has TLS.
        let ports = Vec::from_iter(items(it, "/ports").filter_map(port));
        let other = ports
            .iter()
            .rfind(|port| **port != 80 && !ports.contains(&443));
        let host = text(it, "/ip").or(text(it, "/hostname"))?;
        Some((host.to_owned(), other.copied().unwrap_or(443)))
    });
    let addresses = Vec::from_iter(addresses.take(MAX_ADDRESSES));
    let listener = |tls| {
        Some(Reference::Listener {
            secret: Name::new("Secret", object.namespace(), text(tls, "/secretName")?),
            host: text(tls, "/hosts/0").map(Into::into),
            addresses: addresses.clone(),
        })
    };
    items(object.spec(), "/tls").filter_map(listener).collect()
}

pub fn gateway(object: &Object) -> Vec<Reference> {
    let spec = object.spec();
    let hosts = gateway_hosts(object);
    let mut references = Vec::new();
    let mut read = Vec::from_iter(spec.pointer("/tls/backend/clientCertificateRef"));
    read.extend(items(
        spec,
        "/tls/frontend/default/validation/caCertificateRefs",
    ));
    for it in items(spec, "/tls/frontend/perPort") {
        read.extend(items(it, "/tls/validation/caCertificateRefs"));
    }
    for listener in items(spec, "/listeners") {
        // Before Gateway API 1.4, the CAs for clients were on the listener.
        read.extend(items(listener, "/tls/frontendValidation/caCertificateRefs"));
        let terminates = text(listener, "/tls/mode") != Some("Passthrough");
        let secrets = items(listener, "/tls/certificateRefs").filter(|_| terminates);
        let address = |host: &&str| Some((host.to_string(), port(listener)?));
        let is_granted =
            |it: &Name| it.namespace == object.namespace() || !lacks_grant(object, listener);
        for secret in secrets
            .filter_map(|it| source(object, it))
            .filter(is_granted)
        {
            references.push(Reference::Listener {
                secret,
                host: text(listener, "/hostname").map(Into::into),
                addresses: hosts.iter().filter_map(address).collect(),
            });
        }
    }
    let read = read.into_iter().filter_map(|it| source(object, it));
    references.extend(read.map(Reference::Read));
    references
}

/// The addresses in a Gateway's status, but for those that its author asked for. Some controllers copy these there
/// unchecked.
fn gateway_hosts(object: &Object) -> Vec<&str> {
    let same_form = |host: &str| match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().to_string(),
        Err(_) => host.trim_end_matches('.').to_lowercase(),
    };
    let asked = items(object.spec(), "/addresses").filter_map(|it| text(it, "/value"));
    let asked = Vec::from_iter(asked.map(same_form));
    items(&object.status, "/addresses")
        .filter(|it| matches!(text(it, "/type"), None | Some("IPAddress" | "Hostname")))
        .filter_map(|it| text(it, "/value"))
        .filter(|host| !asked.contains(&same_form(host)))
        .take(MAX_ADDRESSES)
        .collect()
}

/// Whether the Gateway's controller refuses the listener a Secret of another namespace, for want of a ReferenceGrant.
fn lacks_grant(object: &Object, listener: &Value) -> bool {
    items(&object.status, "/listeners")
        .filter(|it| text(it, "/name") == text(listener, "/name"))
        .flat_map(|it| items(it, "/conditions"))
        .any(|it| text(it, "/reason") == Some("RefNotPermitted"))
}

pub fn backend_policy(object: &Object) -> Vec<Reference> {
    let cas = items(object.spec(), "/validation/caCertificateRefs");
    cas.filter_map(|it| source(object, it))
        .map(Reference::Read)
        .collect()
}

/// The Secret or ConfigMap in an object reference of the Gateway API.
fn source(object: &Object, reference: &Value) -> Option<Name> {
    let kind = text(reference, "/kind").unwrap_or("Secret");
    let is_core = matches!(text(reference, "/group"), None | Some("core"));
    let namespace = text(reference, "/namespace").unwrap_or(object.namespace());
    let name = Name::new(kind, namespace, text(reference, "/name")?);
    (is_core && matches!(kind, "Secret" | "ConfigMap")).then_some(name)
}

pub fn monitor(object: &Object) -> Vec<Reference> {
    const SELECTORS: [(&str, &str); 5] = [
        ("Secret", "/ca/secret"),
        ("ConfigMap", "/ca/configMap"),
        ("Secret", "/cert/secret"),
        ("ConfigMap", "/cert/configMap"),
        ("Secret", "/keySecret"),
    ];
    let spec = object.spec();
    let endpoints = items(spec, "/endpoints").chain(items(spec, "/podMetricsEndpoints"));
    let configs = endpoints.flat_map(|it| [it.get("tlsConfig"), it.pointer("/oauth2/tlsConfig")]);
    let mut references = Vec::new();
    for config in configs.flatten() {
        references.extend(SELECTORS.iter().filter_map(|(kind, pointer)| {
            let selector = config.pointer(pointer)?;
            Some(Reference::Copied {
                source: Name::new(kind, object.namespace(), text(selector, "/name")?),
                key: text(selector, "/key")?.into(),
            })
        }));
    }
    references
}

fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
}

fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|it| !it.is_empty())
}

fn port(value: &Value) -> Option<u16> {
    value.get("port")?.as_u64()?.try_into().ok()
}
