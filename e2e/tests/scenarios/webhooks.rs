//! The real API server calls webhooks whose CA ca-injector-controller keeps.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::api::Api;
use e2e::cluster::test_ca;
use e2e::kubelet::Kubelet;
use e2e::release::INJECTOR;
use e2e::{
    Cluster, Context, Object, Result, Value, ensure, eventually, grid, json, ms, throughout, until,
};
use pki::Bundle;
use pki::tls::{Clients, server_config};
use rustls::{ServerConnection, StreamOwned};

use crate::ca_rotation::retired;

const OBJECT: &str = "TelemetryTLS widgets/webhook";
const SECRET: &str = "Secret widgets/webhook-server-tls";
const VALIDATING: &str = "ValidatingWebhookConfiguration widgets";
const CRD: &str = "CustomResourceDefinition widgets.example.com";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/widgets/widgets";

/// Stands in for the Service: any pod that runs may answer a connection. Returns its port.
fn service(node: &Arc<Kubelet>) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    let node = Arc::downgrade(node);
    thread::spawn(move || {
        for tcp in listener.incoming().flatten() {
            let Some(node) = node.upgrade() else { return };
            thread::spawn(move || answer(tcp, &node));
        }
    });
    Ok(port)
}

/// Allows or converts anything, and closes the connection, so that each call has a handshake.
fn answer(tcp: TcpStream, node: &Kubelet) -> Result<()> {
    let pod = fastrand::choice(node.running()).context("no pod runs")?;
    let tls = ServerConnection::new(server_config(&pod.pair, Clients::VerifiedByCaller)?)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, tcp));
    let head: Vec<_> = (&mut stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|it| !it.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.context("no body")?.parse()?];
    stream.read_exact(&mut body)?;
    let mut review: Value = serde_json::from_slice(&body)?;
    let request = Object(review["request"].take());
    let mut objects: Vec<_> = request
        .items("/objects")
        .into_iter()
        .map(|it| it.0)
        .collect();
    for object in &mut objects {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
    }
    review["response"] = json!({"uid": request["uid"], "allowed": true, "result": {"status": "Success"}, "convertedObjects": objects});
    let body = review.to_string();
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    write!(
        stream.get_mut(),
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    Ok(stream.get_mut().flush()?)
}

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}})
}

/// One admission and one conversion.
fn call(api: &Api) -> Result<()> {
    api.post(&format!("{WIDGETS}?dryRun=All"), &widget("new"))?;
    api.text(&format!("{}/stored", WIDGETS.replace("/v1/", "/v2/")))
        .map(drop)
}

pub fn injected(target: &Object, pointer: &str) -> Bundle {
    Bundle::from_pem(STANDARD.decode(target.text(pointer)).unwrap_or_default()).unwrap_or_default()
}

#[test]
fn the_api_server_fails_no_call_to_a_webhook_in_a_renewal_and_a_ca_rotation() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({"caInjector": {"enabled": true}}))?;
    let node = Arc::new(Kubelet::start_in(&c, "widgets"));
    let port = service(&node)?;
    let example = std::fs::read_to_string(e2e::root().join("examples/webhooks.yaml"))?;
    let file = c.sandbox.write(
        "webhooks.yaml",
        example.replace("port: 443, path", &format!("port: {port}, path")),
    )?;
    c.kubectl(&format!("apply -f {}", file.display()))?;
    c.patch(
        "Service widgets/webhook",
        json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}),
    )?;
    c.patch(OBJECT, json!({"spec": {"minOverlap": "0s"}}))?;
    let message = c.reads(OBJECT, "CaInjected", "CaInjected")?;
    assert!(message.contains(VALIDATING), "{message}");
    eventually(|| c.post(WIDGETS, &widget("stored")))?;
    eventually(|| call(&c))?;

    let is_done = AtomicBool::new(false);
    let calls = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut outcomes = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                outcomes.push(call(&c).err().map(|error| format!("{error:#}")));
                thread::sleep(ms(50));
            }
            outcomes
        });
        let mut rotate = || {
            c.ask(OBJECT, "certRotationRequiredAt")?;
            until("it has been rolled", || Ok(node.starts("webhook") == 2))?;
            // No stage ends while the injector is away.
            let old = c.get(SECRET)?.bundle()?;
            site.stop(INJECTOR)?;
            c.ask(OBJECT, "caRotationRequiredAt")?;
            c.when(OBJECT, |it| {
                it["status"]["caRotation"]["waitingFor"] == "a report from ca-injector-controller"
            })?;
            throughout(2, || {
                ensure!(c.get(OBJECT)?["status"]["caRotation"]["stage"] == "Trusting");
                Ok(())
            })?;
            site.start(INJECTOR)?;
            retired(&c, OBJECT, &old)?;
            let new = c.get(SECRET)?.bundle()?;
            c.when(VALIDATING, |it| {
                injected(it, "/webhooks/0/clientConfig/caBundle") == new
            })?;
            c.when(CRD, |it| {
                injected(it, "/spec/conversion/webhook/clientConfig/caBundle") == new
            })?;
            throughout(1, || Ok(()))
        };
        let outcome = rotate();
        is_done.store(true, Ordering::Relaxed);
        outcome.and_then(|()| load.join().ok().context("the load panicked"))
    })?;
    let failures: Vec<_> = calls.iter().flatten().collect();
    assert!(calls.len() > 20 && failures.is_empty(), "{failures:#?}");

    // The control: with another CA the calls fail, until that is put right.
    site.stop(INJECTOR)?;
    let stranger = STANDARD.encode(test_ca()?.certificate().to_pem());
    c.patch(
        CRD,
        json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": stranger}}}}}),
    )?;
    until("a call fails", || Ok(call(&c).is_err()))?;
    site.start(INJECTOR)?;
    eventually(|| call(&c))?;

    other_targets(&c)?;
    assert!(site.client_of(INJECTOR)?.get(SECRET).is_err());
    c.finish()
}

fn other_targets(c: &Cluster) -> Result<()> {
    let bundle = c.get(SECRET)?.bundle()?;
    let naming = |object: &str| json!({"annotations": {"gridtls.dev/inject-ca-from": object}});
    let mutating = "MutatingWebhookConfiguration widgets";
    let webhooks = ["b.example.com", "a.example.com"].map(|name| {
        json!({"name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}})
    });
    let mut before = c.apply(
        mutating,
        json!({"metadata": naming("widgets/missing"), "webhooks": webhooks}),
    )?;
    assert!(
        c.told(mutating, "SourceNotFound")?
            .contains("widgets/missing")
    );
    c.patch(mutating, json!({"metadata": naming("widgets/webhook")}))?;
    let after = c.when(mutating, |it| {
        injected(it, "/webhooks/1/clientConfig/caBundle") == bundle
    })?;
    for index in [0, 1] {
        before.0["webhooks"][index]["clientConfig"]["caBundle"] =
            STANDARD.encode(bundle.to_pem()).into();
    }
    assert_eq!(after["webhooks"], before["webhooks"]);

    let aggregated = "APIService v1.other.example.com";
    let spec = json!({"group": "other.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1});
    c.apply(
        aggregated,
        json!({"metadata": naming("widgets/webhook"), "spec": spec}),
    )?;
    let message = c.reads(OBJECT, "Ready", "TargetUnusable")?;
    assert!(
        message.contains(aggregated) && message.contains("no service"),
        "{message}"
    );
    c.patch(
        aggregated,
        json!({"spec": {"service": {"namespace": "widgets", "name": "missing"}}}),
    )?;
    c.when(aggregated, |it| injected(it, "/spec/caBundle") == bundle)?;
    c.ready(OBJECT)?;
    c.delete(aggregated)?;

    c.patch(
        mutating,
        json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "a/b"}}}),
    )?;
    assert!(
        c.reads(OBJECT, "CaInjected", "WriterConflict")?
            .contains("cainjector")
    );
    c.delete(mutating)?;
    c.ready(OBJECT)
}
