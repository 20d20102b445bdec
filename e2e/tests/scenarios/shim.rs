//! One annotation gives a Service, an Ingress or a Gateway its certificate.

use std::net::SocketAddr;

use e2e::kubelet::{Kubelet, serving, workload};
use e2e::process::free_port;
use e2e::proxy::Proxy;
use e2e::release::SHIM;
use e2e::server::{Program, pod_ip};
use e2e::{Cluster, Result, Value, eventually, grid, json, plugin, until};

use crate::ca_rotation::no_failure;
use crate::traefik::{self, state};

const SERVICE: &str = "Service shop/web";
const FOR_SERVICE: &str = "TelemetryTLS shop/web-service";
const INGRESS: &str = "Ingress shop/web";
const GATEWAY: &str = "Gateway shop/web";

fn annotate(c: &Cluster, id: &str, key: &str, value: impl Into<Value>) -> Result<()> {
    c.patch(
        id,
        json!({"metadata": {"annotations": {format!("gridtls.dev/{key}"): value.into()}}}),
    )
    .map(drop)
}

fn is_told(c: &Cluster, id: &str, reason: &str, text: &str) -> Result<()> {
    until(text, || {
        Ok(c.events(id, reason)?.iter().any(|it| it.contains(text)))
    })
}

#[test]
fn an_annotation_gives_a_working_certificate_and_a_mistake_an_event() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({}))?;
    for name in ["pki", "shop", "edge"] {
        c.namespace(name, &[])?;
    }
    let grants = json!([{"namespace": "shop", "names": ["*.example.com"]}]);
    c.apply(
        "TelemetryTLS pki/internal",
        json!({"spec": {"sharedWith": {"namespaceSelector": {}, "allowedNames": grants}}}),
    )?;
    let shared = json!({"shared": {"namespace": "pki", "name": "internal"}});
    let client =
        json!({"issuer": shared, "certificates": [{"name": "client", "secretName": "client"}]});
    c.apply("TelemetryTLS shop/client", json!({"spec": client}))?;
    let node = Kubelet::start_in(&c, "shop");
    node.load();
    c.apply("Deployment shop/client", workload("client", 1, "client"))?;
    serving(&c, ("shop", "web"), "web-tls", Program::Rustls, None)?;
    annotate(&c, SERVICE, "issuer", "pki/internal")?;
    let unserved = || {
        plugin::run(&c, "scan -A").map(|it| {
            it.err
                .contains("Service shop/web has gridtls.dev/issuer, and nobody")
        })
    };
    assert!(unserved()?);

    site.upgrade(json!({"shim": {"enabled": true}}))?;
    c.when(FOR_SERVICE, |it| {
        it.is("Ready") && state(it, "Deployment shop/web") == "Verified"
    })?;
    eventually(|| no_failure(&node))?;
    assert!(!unserved()? && site.client_of(SHIM)?.get("Secret shop/web-tls").is_err());
    drop(node);

    // The Gateway's CRD comes after the shim has started.
    let (address, ping) = (SocketAddr::from((pod_ip(), free_port()?)), free_port()?);
    let proxy = Proxy::to_api_server(&c)?;
    let _traefik = traefik::start(&c, &proxy, address, ping)?;
    traefik::expose(&c, "ping", ping)?;
    c.apply(
        INGRESS,
        traefik::ingress(&c, "shop.example.com", "shop.example.com")?,
    )?;
    annotate(&c, INGRESS, "issuer", "pki/internal")?;
    let trust = c.get("ConfigMap pki/internal-ca-bundle")?.bundle()?;
    eventually(|| traefik::request(&trust, address, "shop.example.com", "OK"))?;
    c.when("TelemetryTLS shop/web-ingress", |it| {
        state(it, INGRESS) == "Verified"
    })?;
    gateway(&c)?;
    mistakes(&c)?;

    // What a person adds stays, and the shim's own fields are put back.
    c.patch(
        FOR_SERVICE,
        json!({"spec": {"minOverlap": "1h", "issuer": null}}),
    )?;
    c.when(FOR_SERVICE, |it| {
        it["spec"]["issuer"] == shared && it["spec"]["minOverlap"] == "1h"
    })?;
    site.stop(SHIM)?;
    annotate(&c, SERVICE, "issuer", Value::Null)?;
    site.start(SHIM)?;
    c.gone(FOR_SERVICE)?;
    c.when("Secret shop/web-tls", |it| {
        it.annotation("gridtls.dev/usedBy") == "Deployment shop/web"
    })?;
    c.delete(INGRESS)?;
    c.gone("TelemetryTLS shop/web-ingress")?;
    c.finish()
}

fn gateway(c: &Cluster) -> Result<()> {
    let listener = |host: &str, tls: Value| json!({"name": "tls", "protocol": "HTTPS", "port": 443, "hostname": host, "tls": tls});
    let own =
        json!({"certificateRefs": [{"name": "gateway"}, {"name": "theirs", "namespace": "edge"}]});
    let through = json!({"mode": "Passthrough", "certificateRefs": [{"name": "gateway"}]});
    let listeners = [
        listener("a.example.com", own.clone()),
        listener("b.example.com", own),
        listener("c.example.com", through),
    ];
    c.apply(
        GATEWAY,
        json!({"spec": {"gatewayClassName": "none", "listeners": listeners}}),
    )?;
    annotate(c, GATEWAY, "issuer", "builtIn")?;
    let has_hosts = |hosts: &[&str]| {
        c.when("Secret shop/gateway", |it| {
            it.leaf().is_ok_and(|it| it.dns_names() == hosts)
        })
    };
    has_hosts(&["a.example.com", "b.example.com"])?;
    assert_eq!(
        c.get("TelemetryTLS shop/web-gateway")?
            .items("/spec/certificates")
            .len(),
        1
    );
    c.patch(GATEWAY, json!({"spec": {"listeners": [listeners[1]]}}))?;
    has_hosts(&["b.example.com"])?;
    annotate(c, GATEWAY, "issuer", "pki/internal")?;
    c.when("TelemetryTLS shop/web-gateway", |it| {
        it["status"]["issuer"] == "shared/pki/internal"
    })?;
    c.patch(
        GATEWAY,
        json!({"spec": {"listeners": [listener("example.org", listeners[0]["tls"].clone())]}}),
    )?;
    is_told(
        c,
        GATEWAY,
        "CertificateNotIssued",
        "the DNS name example.org",
    )
}

fn mistakes(c: &Cluster) -> Result<()> {
    let (db, for_db) = ("Service shop/db", "TelemetryTLS shop/db-service");
    c.apply(
        db,
        json!({"spec": {"clusterIP": "None", "ports": [{"port": 5432}]}}),
    )?;
    annotate(c, db, "issuer", "internal")?;
    is_told(c, db, "AnnotationInvalid", "Write builtIn, grid, or")?;
    annotate(c, db, "secret-name", "Not A Name")?;
    annotate(c, db, "issuer", "builtIn")?;
    is_told(c, db, "AnnotationInvalid", "not the name of a Secret")?;

    c.apply(
        for_db,
        json!({"spec": {"certificates": [{"name": "mine"}]}}),
    )?;
    c.ready(for_db)?;
    annotate(c, db, "secret-name", "postgres")?;
    is_told(c, db, "CertificateNotIssued", "is someone else's")?;
    assert_eq!(c.get(for_db)?["spec"]["certificates"][0]["name"], "mine");
    c.delete(for_db)?;
    c.when("Secret shop/postgres", |it| {
        it.leaf().is_ok_and(|it| it.covers("db-0.db.shop.svc"))
    })?;
    assert_eq!(
        c.get(for_db)?["spec"]["certificates"][0]["service"]["protocol"],
        "postgres"
    );
    annotate(c, db, "issuer", "pki/missing")?;
    is_told(c, db, "CertificateNotIssued", "pki/missing")
}
