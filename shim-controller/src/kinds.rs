//! The kinds that may be annotated, and the certificates that each asks for.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::networking::v1 as networking;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use operator::{Kind, Service};
use serde::Deserialize;
use serde_json::{Value, json};
use shared_api::MetadataExt;
use shared_api::names::{self, annotation};
use shared_api::telemetry::ServiceRef;

pub trait Annotated: Kind + Resource<Scope = NamespaceResourceScope> {
    /// `spec.certificates` of its TelemetryTLS. An error is a sentence.
    fn entries(&self) -> Result<Vec<Value>, String>;
}

impl Annotated for Service {
    fn entries(&self) -> Result<Vec<Value>, String> {
        let name = self.name_any();
        let secret = match self.annotation(annotation::SECRET_NAME) {
            Some(chosen) => chosen.trim().into(),
            None => format!("{name}-tls"),
        };
        if !names::is_object_name(&secret) {
            return Err(format!(
                "{} is {secret:?}, which is not the name of a Secret.",
                annotation::SECRET_NAME
            ));
        }
        let spec = self.spec.clone().unwrap_or_default();
        let service = ServiceRef {
            headless: spec.cluster_ip.as_deref() == Some("None"),
            ..ServiceRef::guess(&name, &spec)
        };
        Ok(vec![
            json!({"name": name, "secretName": secret, "service": service}),
        ])
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = networking::Ingress)]
pub struct Ingress {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: IngressSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct IngressSpec {
    tls: Vec<networking::IngressTLS>,
}

impl Annotated for Ingress {
    fn entries(&self) -> Result<Vec<Value>, String> {
        let mut hosts = Hosts::new();
        for tls in &self.spec.tls {
            if let Some(secret) = tls.secret_name.as_deref().filter(|it| !it.is_empty()) {
                hosts
                    .entry(secret)
                    .or_default()
                    .extend(tls.hosts.iter().flatten());
            }
        }
        entries(hosts, "Give spec.tls a secretName and hosts.")
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Gateway {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: GatewaySpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct GatewaySpec {
    listeners: Vec<Listener>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Listener {
    hostname: Option<String>,
    tls: ListenerTls,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListenerTls {
    mode: Option<String>,
    certificate_refs: Vec<CertificateRef>,
}

#[derive(Clone, Debug, Deserialize)]
struct CertificateRef {
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
}

impl Annotated for Gateway {
    /// A Secret in another namespace is that namespace's to fill.
    fn entries(&self) -> Result<Vec<Value>, String> {
        let is_own_secret = |it: &&CertificateRef| {
            it.kind.as_deref().is_none_or(|kind| kind == "Secret")
                && (it.namespace.is_none() || it.namespace == self.metadata.namespace)
        };
        let mut hosts = Hosts::new();
        for Listener { hostname, tls } in &self.spec.listeners {
            if tls.mode.as_deref() != Some("Passthrough") {
                for secret in tls.certificate_refs.iter().filter(is_own_secret) {
                    hosts.entry(&secret.name).or_default().extend(hostname);
                }
            }
        }
        entries(
            hosts,
            "Give a listener a hostname, and in tls.certificateRefs a Secret of this namespace.",
        )
    }
}

impl Resource for Gateway {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Gateway".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "gateway.networking.k8s.io".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "gateways".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The hosts of each Secret.
type Hosts<'a> = BTreeMap<&'a str, BTreeSet<&'a String>>;

fn entries(hosts: Hosts<'_>, fix: &str) -> Result<Vec<Value>, String> {
    if hosts.is_empty() {
        return Err(format!("It names no Secret for a certificate. {fix}"));
    }
    let entry = |(secret, hosts): (&str, BTreeSet<&String>)| match hosts.is_empty() {
        true => Err(format!("It names no host for Secret {secret}. {fix}")),
        false => Ok(
            json!({"name": names::label_of(secret), "secretName": secret, "dnsNames": hosts, "usages": ["Server"]}),
        ),
    };
    hosts.into_iter().map(entry).collect()
}
