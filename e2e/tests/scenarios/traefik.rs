//! A real Traefik serves an Ingress and a Gateway, and verifies its backend by a BackendTLSPolicy.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use e2e::cluster::kubeconfig;
use e2e::https::exchange;
use e2e::kubelet::{Kubelet, workload};
use e2e::process::{Process, free_port};
use e2e::proxy::{Fault, Proxy};
use e2e::release::ROTATION;
use e2e::server::pod_ip;
use e2e::{Cluster, Object, Result, Value, ensure, eventually, grid, json, plugin, tools};
use pki::Bundle;
use rustls::{ClientConnection, StreamOwned};

use crate::ca_rotation::{is_held, retired};
use crate::service::{Service, while_calling};

const OBJECT: &str = "TelemetryTLS shop/web";
const BUNDLE: &str = "ConfigMap shop/web-ca-bundle";
const INGRESS: &str = "Ingress shop/web";
const GATEWAY: &str = "Gateway edge/web";
const POLICY: &str = "BackendTLSPolicy shop/backend";

/// Starts Traefik behind that proxy to the API server. Its own ping, on `ping`, is the Ingress's backend.
pub fn start(c: &Cluster, proxy: &Proxy, address: SocketAddr, ping: u16) -> Result<Process> {
    for kind in [
        "Gateway",
        "HTTPRoute",
        "GRPCRoute",
        "TLSRoute",
        "BackendTLSPolicy",
        "ReferenceGrant",
    ] {
        c.define(kind, "Namespaced")?;
    }
    c.define("GatewayClass", "Cluster")?;
    c.apply(
        "GatewayClass traefik",
        json!({"spec": {"controllerName": "traefik.io/gateway-controller"}}),
    )?;
    c.apply(
        "Service edge/traefik",
        json!({"spec": {"type": "LoadBalancer", "ports": [{"port": address.port()}]}}),
    )?;
    let balancer =
        json!({"ip": address.ip(), "ports": [{"port": address.port(), "protocol": "TCP"}]});
    c.patch(
        "Service edge/traefik status",
        json!({"status": {"loadBalancer": {"ingress": [balancer]}}}),
    )?;
    let flags = format!(
        "--global.checkNewVersion=false --global.sendAnonymousUsage=false --providers.providersThrottleDuration=100ms \
         --entryPoints.tls.address={address} --entryPoints.tls.http.tls=true --entryPoints.traefik.address=127.0.0.1:{ping} --ping \
         --providers.kubernetesIngress.ingressEndpoint.publishedService=edge/traefik \
         --providers.kubernetesGateway.statusAddress.ip={}",
        address.ip()
    );
    let config = c.sandbox.write(
        "traefik.kubeconfig",
        kubeconfig(&proxy.url(), &c.ca, &c.token),
    )?;
    let mut command = Command::new(tools::traefik()?);
    c.sandbox.spawn(
        "traefik",
        command
            .env_clear()
            .env("KUBECONFIG", config)
            .args(flags.split_whitespace()),
    )
}

/// A Service for that port of loopback. The API server takes such an address only as a name.
pub fn expose(c: &Cluster, name: &str, port: u16) -> Result<()> {
    c.apply(
        &format!("Service shop/{name}"),
        json!({"spec": {"ports": [{"name": "web", "port": 443}]}}),
    )?;
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": name}},
        "addressType": "FQDN",
        "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": true}}],
        "ports": [{"name": "web", "port": port}],
    });
    c.apply(&format!("EndpointSlice shop/{name}"), slice)
        .map(drop)
}

/// The fields of an Ingress in `shop`, whose backend is Service `ping`.
pub fn ingress(c: &Cluster, host: &str, secret: &str) -> Result<Value> {
    let backend = json!({"service": {"name": "ping", "port": {"number": 443}}});
    c.patch("Service shop/ping", json!({"metadata": {"annotations": {"traefik.ingress.kubernetes.io/service.serversscheme": "http"}}}))?;
    let rule = json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    Ok(json!({"spec": {"rules": [rule], "tls": [{"hosts": [host], "secretName": secret}]}}))
}

/// One request for that host, whose answer must be `expected`.
pub fn request(
    trust: &Bundle,
    address: SocketAddr,
    host: &'static str,
    expected: &str,
) -> Result<()> {
    let tls = ClientConnection::new(pki::tls::client_config(trust, None)?, host.try_into()?)?;
    let request = format!("GET /ping HTTP/1.0\r\nHost: {host}\r\n\r\n");
    let answer = exchange(StreamOwned::new(tls, TcpStream::connect(address)?), request)?;
    ensure!(
        answer == (200, expected.into()),
        "{host} answered {answer:?}"
    );
    Ok(())
}

fn routes(c: &Cluster, port: u16) -> Result<()> {
    const GROUP: &str = "gateway.networking.k8s.io";
    c.apply(INGRESS, ingress(c, "ingress.example.com", "ingress")?)?;

    let secret = json!({"group": "", "kind": "Secret", "namespace": "shop", "name": "gateway"});
    let listener = json!({
        "name": "tls", "protocol": "HTTPS", "port": port, "hostname": "*.gateway.example.com",
        "tls": {"mode": "Terminate", "certificateRefs": [secret]},
        "allowedRoutes": {"namespaces": {"from": "All"}},
    });
    c.apply(
        GATEWAY,
        json!({"spec": {"gatewayClassName": "traefik", "listeners": [listener]}}),
    )?;
    let grant = json!({"from": [{"group": GROUP, "kind": "Gateway", "namespace": "edge"}], "to": [{"group": "", "kind": "Secret"}]});
    c.apply("ReferenceGrant shop/edge", json!({"spec": grant}))?;
    let rule = json!({
        "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
        "backendRefs": [{"group": "", "kind": "Service", "name": "backend", "port": 443, "weight": 1}],
    });
    let parent = json!({"group": GROUP, "kind": "Gateway", "namespace": "edge", "name": "web"});
    c.apply(
        "HTTPRoute shop/web",
        json!({"spec": {"parentRefs": [parent], "rules": [rule]}}),
    )?;
    let cas = json!([{"group": "", "kind": "ConfigMap", "name": "web-ca-bundle"}]);
    let validation = json!({"hostname": "backend.shop.svc", "caCertificateRefs": cas});
    let targets = json!([{"group": "", "kind": "Service", "name": "backend"}]);
    c.apply(
        POLICY,
        json!({"spec": {"targetRefs": targets, "validation": validation}}),
    )
    .map(drop)
}

/// One request to each, from a client that has just fetched the bundle.
fn call(c: &Cluster, address: SocketAddr) -> Result<()> {
    let trust = c.get(BUNDLE)?.bundle()?;
    request(&trust, address, "ingress.example.com", "OK")?;
    request(&trust, address, "a.gateway.example.com", "backend")
}

pub fn state(object: &Object, consumer: &str) -> String {
    let consumers = object.items("/status/verification/consumers");
    let found = consumers.iter().find(|it| it["workload"] == consumer);
    found
        .map(|it| format!("{} {}", it.text("/state"), it.text("/reason")))
        .unwrap_or_default()
        .trim()
        .into()
}

#[test]
fn no_request_fails_in_a_renewal_and_a_rotation_and_a_stale_listener_holds_the_stage() -> Result<()>
{
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let ours = Proxy::to_api_server(&c)?;
    site.reroute(ROTATION, &ours.url())?;
    c.namespace("shop", &[])?;
    c.namespace("edge", &[])?;
    let certificates = json!([
        {"name": "ingress", "secretName": "ingress", "dnsNames": ["ingress.example.com"]},
        {"name": "gateway", "secretName": "gateway", "dnsNames": ["*.gateway.example.com"]},
        {"name": "backend", "secretName": "backend", "service": {"name": "backend", "port": 443}},
    ]);
    c.apply(
        OBJECT,
        json!({"spec": {"certificates": certificates, "minOverlap": "3s"}}),
    )?;
    c.ready(OBJECT)?;
    let node = Arc::new(Kubelet::start_in(&c, "shop"));
    c.apply("Deployment shop/backend", workload("backend", 1, "backend"))?;
    let (address, ping) = (SocketAddr::from((pod_ip(), free_port()?)), free_port()?);
    expose(
        &c,
        "backend",
        Service::start(&node, false, |_| Ok(("text/plain", "backend".into())))?.port,
    )?;
    expose(&c, "ping", ping)?;
    // A kind whose CRD isn't installed is never asked for.
    assert_eq!(
        (
            ours.count("/ingresses") > 0,
            ours.count("/gateways"),
            ours.count("monitors")
        ),
        (true, 0, 0)
    );

    let theirs = Proxy::to_api_server(&c)?;
    let traefik = start(&c, &theirs, address, ping)?;
    routes(&c, address.port())?;
    eventually(|| call(&c, address))?;
    let verified = || {
        c.when(OBJECT, |it| {
            it.is("WorkloadsCurrent")
                && [INGRESS, GATEWAY, POLICY].map(|id| state(it, id))
                    == ["Verified", "Verified", "Inferred ReadByController"]
        })
    };
    verified()?;
    plugin::run(&c, "scan -A")?.prints(0, &["Ingress web", GATEWAY])?;

    while_calling(
        || call(&c, address),
        || {
            plugin::run(&c, "renew web -n shop")?.prints(0, &["the rollout is done"])?;
            verified()?;
            theirs.rule(|call| match call.path.contains("/secrets") {
                true => Fault::api_error(500),
                false => Fault::Pass,
            });
            theirs.cut_watches();
            let old = c.get(BUNDLE)?.bundle()?;
            c.ask(OBJECT, "caRotationRequiredAt")?;
            let late = format!("{GATEWAY}, {INGRESS}");
            c.when(OBJECT, |it| {
                it["status"]["caRotation"]["waitingFor"] == *late
            })?;
            // What was seen outlasts a restart.
            site.crash(ROTATION)?;
            is_held(&c, OBJECT, "Reissuing", &late)?;
            let message = c.reads(OBJECT, "WorkloadsCurrent", "ServingOldCertificate")?;
            assert!(message.contains(&address.ip().to_string()), "{message}");
            assert_eq!(
                state(&c.get(OBJECT)?, INGRESS),
                "Stale serves an old certificate"
            );
            theirs.pass();
            retired(&c, OBJECT, &old)?;
            verified().map(drop)
        },
    )?;

    c.delete(OBJECT)?;
    for (orphan, user) in [
        ("Secret shop/ingress", INGRESS),
        ("Secret shop/gateway", GATEWAY),
        (BUNDLE, POLICY),
    ] {
        c.when(orphan, |it| it.annotation("gridtls.dev/usedBy") == user)?;
    }
    drop(traefik);
    c.delete(INGRESS)?;
    c.gone("Secret shop/ingress")?;
    c.finish()
}
