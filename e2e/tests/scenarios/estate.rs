//! A cluster as a platform team has it on cert-manager, under steady traffic.
//!
//! One ClusterIssuer signs for four namespaces. `shop` has a server and an Ingress behind Traefik. `billing` has a client,
//! and `reports` one that takes its CAs from a Bundle. `widgets` has a webhook. `gadgets` has one that is self-signed.

use std::net::SocketAddr;
use std::sync::Arc;

use e2e::cert_manager::{CertManager, ca_issuer, companions};
use e2e::cluster::test_ca;
use e2e::kubelet::{Kubelet, workload, workload_trusting};
use e2e::process::{Process, free_port};
use e2e::proxy::Proxy;
use e2e::server::{Program, pod_ip};
use e2e::{Cluster, Result, Value, eventually, json};
use pki::Bundle;

use crate::ca_rotation::no_failure;
use crate::service::Service;
use crate::{traefik, webhooks};

pub const INGRESS: &str = "Ingress shop/front";
pub const BUNDLE: &str = "Bundle company";
pub const STAYING_BUNDLE: &str = "Bundle java";
pub const TARGET: &str = "ConfigMap reports/company";
/// Those that can move, each with its Secret.
pub const CERTIFICATES: [(&str, &str); 6] = [
    ("Certificate shop/web", "Secret shop/web-tls"),
    ("Certificate shop/front-tls", "Secret shop/front-tls"),
    ("Certificate billing/client", "Secret billing/client-tls"),
    ("Certificate reports/client", "Secret reports/client-tls"),
    ("Certificate widgets/webhook", "Secret widgets/webhook-tls"),
    ("Certificate gadgets/webhook", "Secret gadgets/webhook-tls"),
];
/// It is on the same CA, and has a field that an entry lacks.
pub const LEGACY: &str = "Certificate billing/legacy";
const WEBHOOKS: [&str; 2] = ["widgets", "gadgets"];

pub struct Estate<'a> {
    c: &'a Cluster,
    /// The ClusterIssuer's CA.
    pub ca: Bundle,
    /// The Bundle has it too.
    pub partner: Bundle,
    node: Kubelet,
    edge: SocketAddr,
    _running: (Vec<CertManager>, Vec<Arc<Kubelet>>, Proxy, Process),
}

/// The CRDs must be there before the garbage collector starts.
pub fn define(c: &Cluster) -> Result<()> {
    CertManager::define(c).and(companions::define(c))
}

fn certificate(c: &Cluster, id: &str, mut spec: Value) -> Result<()> {
    spec["secretName"] = format!("{}-tls", id.rsplit('/').next().unwrap_or_default()).into();
    spec["privateKey"] = json!({"algorithm": "RSA", "size": 2048});
    if spec["issuerRef"].is_null() {
        spec["issuerRef"] = json!({"kind": "ClusterIssuer", "name": "internal"});
    }
    c.apply(id, json!({"spec": spec})).map(drop)
}

impl<'a> Estate<'a> {
    pub fn start(c: &'a Cluster) -> Result<Self> {
        let mut programs = vec![CertManager::start(c, "")?];
        programs.extend(companions::start(c)?);
        for name in ["shop", "billing", "reports", "widgets", "gadgets", "edge"] {
            c.namespace(name, &[])?;
        }
        let ca = Bundle::from(
            ca_issuer(c, "ClusterIssuer internal")?
                .certificate()
                .clone(),
        );
        let partner = Bundle::from(test_ca()?.certificate().clone());
        c.patch(
            "Namespace reports",
            json!({"metadata": {"labels": {"roots": "company"}}}),
        )?;
        let sources = json!([{"secret": {"name": "issuer-key", "key": "tls.crt"}}, {"inLine": partner.to_pem()}]);
        let target = json!({"configMap": {"key": "root.pem"}, "namespaceSelector": {"matchLabels": {"roots": "company"}}});
        c.apply(
            BUNDLE,
            json!({"spec": {"sources": sources, "target": target}}),
        )?;

        let mut with_keystore = target;
        with_keystore["additionalFormats"] = json!({"jks": {"key": "root.jks"}});
        c.apply(
            STAYING_BUNDLE,
            json!({"spec": {"sources": [sources[0]], "target": with_keystore}}),
        )?;

        let node = start_apps(c)?;
        let mut nodes = Vec::new();
        c.apply("ClusterIssuer self", json!({"spec": {"selfSigned": {}}}))?;
        let self_signed = json!({"kind": "ClusterIssuer", "name": "self"});
        // It stays, and holds up no other that is self-signed.
        certificate(
            c,
            "Certificate edge/root",
            json!({"isCA": true, "commonName": "root", "dnsNames": ["root"], "issuerRef": self_signed}),
        )?;
        for (namespace, issuer) in WEBHOOKS.into_iter().zip([Value::Null, self_signed]) {
            nodes.push(start_webhook(c, namespace, issuer)?);
        }
        let (edge, ping) = (SocketAddr::from((pod_ip(), free_port()?)), free_port()?);
        let proxy = Proxy::to_api_server(c)?;
        let traefik = traefik::start(c, &proxy, edge, ping)?;
        traefik::expose(c, "ping", ping)?;
        let mut ingress = traefik::ingress(c, "shop.example.com", "front-tls")?;
        ingress["metadata"]["annotations"] = json!({"cert-manager.io/cluster-issuer": "internal"});
        c.apply(INGRESS, ingress)?;

        let acme = json!({"server": format!("https://127.0.0.1:{}", free_port()?), "privateKeySecretRef": {"name": "account"}});
        c.apply("Issuer shop/public", json!({"spec": {"acme": acme}}))?;
        certificate(
            c,
            "Certificate shop/public",
            json!({"dnsNames": ["www.example.com"], "issuerRef": {"name": "public"}}),
        )?;
        certificate(
            c,
            LEGACY,
            json!({"commonName": "legacy", "emailAddresses": ["billing@example.com"]}),
        )?;
        c.ready(LEGACY).and(c.ready("Certificate edge/root"))?;
        // kubebuilder annotates a CRD that has no conversion webhook too.
        let metadata =
            json!({"annotations": {"cert-manager.io/inject-ca-from": "widgets/webhook"}});
        c.patch(
            "CustomResourceDefinition issuers.cert-manager.io",
            json!({"metadata": metadata}),
        )?;

        let estate = Self {
            c,
            ca,
            partner,
            node,
            edge,
            _running: (programs, nodes, proxy, traefik),
        };
        eventually(|| estate.call())?;
        eventually(|| estate.no_failed_handshake())?;
        Ok(estate)
    }

    /// One request to the Ingress, from a client that has just read the Bundle's target, and one call to each webhook.
    pub fn call(&self) -> Result<()> {
        let trust = Bundle::from_pem(self.c.get(TARGET)?.data("root.pem"))?;
        traefik::request(&trust, self.edge, "shop.example.com", "OK")?;
        for namespace in WEBHOOKS {
            let labels = json!({"metadata": {"labels": {"checked-by": namespace}}});
            self.c.dry_run("ConfigMap default/any", labels)?;
        }
        Ok(())
    }

    pub fn no_failed_handshake(&self) -> Result<()> {
        no_failure(&self.node)
    }
}

fn start_apps(c: &Cluster) -> Result<Kubelet> {
    let port = free_port()?;
    let node = Kubelet::start_for(
        c,
        port,
        &[
            ("web", Some(Program::Rustls)),
            ("billing", None),
            ("reports", None),
        ],
    );
    node.load();
    let ports = json!([{"name": "metrics", "port": 9090}, {"name": "https", "port": 8443, "targetPort": port}]);
    c.apply(
        "Service shop/web",
        json!({"spec": {"selector": {"app": "web"}, "ports": ports}}),
    )?;
    certificate(
        c,
        "Certificate shop/web",
        json!({"dnsNames": ["web.shop.svc", "web"], "usages": ["digital signature", "server auth"]}),
    )?;
    for namespace in ["billing", "reports"] {
        let spec = json!({"commonName": namespace, "usages": ["digital signature", "client auth"]});
        certificate(c, &format!("Certificate {namespace}/client"), spec)?;
    }
    c.apply("Deployment shop/web", workload("web", 1, "web-tls"))?;
    c.apply(
        "Deployment billing/client",
        workload("billing", 1, "client-tls"),
    )?;
    c.apply(
        "Deployment reports/client",
        workload_trusting("reports", "client-tls", "company", "root.pem"),
    )?;
    Ok(node)
}

fn start_webhook(c: &Cluster, namespace: &str, issuer: Value) -> Result<Arc<Kubelet>> {
    let node = Arc::new(Kubelet::start_in(c, namespace));
    let port = Service::start(&node, false, webhooks::answer)?.port;
    let spec = json!({"dnsNames": [format!("webhook.{namespace}.svc")], "issuerRef": issuer});
    certificate(c, &format!("Certificate {namespace}/webhook"), spec)?;
    c.apply(
        &format!("Deployment {namespace}/webhook"),
        workload("webhook", 1, "webhook-tls"),
    )?;
    let spec =
        json!({"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}]});
    c.apply(
        &format!("Service {namespace}/webhook"),
        json!({"spec": spec}),
    )?;
    let webhook = json!({
        "name": "check.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
        "clientConfig": {"service": {"namespace": namespace, "name": "webhook", "port": port}},
        "objectSelector": {"matchLabels": {"checked-by": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
    });
    let metadata =
        json!({"annotations": {"cert-manager.io/inject-ca-from": format!("{namespace}/webhook")}});
    c.apply(
        &format!("ValidatingWebhookConfiguration {namespace}"),
        json!({"metadata": metadata, "webhooks": [webhook]}),
    )?;
    Ok(node)
}
