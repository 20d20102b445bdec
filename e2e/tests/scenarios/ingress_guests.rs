//! How an IngressTLS connects to its guest cluster: guests that hang or refuse, and the fields of a kubeconfig.

use std::net::TcpListener;

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::cert_manager::CertManager;
use e2e::cluster::{hours, kubeconfig, test_ca};
use e2e::https::new_key;
use e2e::proxy::{Fault, Proxy};
use e2e::{Cluster, Result, Value, grid, json};

use crate::ingress::{SHOP, wildcard};
use crate::openssl;

#[test]
fn a_guest_that_hangs_or_a_kubeconfig_that_is_unsafe_harms_nothing() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    let (ca, proxy) = (test_ca()?, Proxy::to_api_server(&c)?);
    CertManager::define(&c)?;
    c.namespace("clusters", &[])?;
    // This cluster is its own guest here, and the test writes what cert-manager would.
    let deliver = |name: &str, config: &str| {
        c.put(
            &format!("Secret clusters/{name}-kubeconfig"),
            json!({"kubeconfig": config}),
        )?;
        let to = json!({"kubeconfigSecretRef": {"name": format!("{name}-kubeconfig")}, "namespace": "default", "secretName": name});
        c.apply(
            &format!("IngressTLS clusters/{name}"),
            json!({"spec": {"domain": "example.com", "issuerRef": {"name": "any"}, "deliverTo": to}}),
        )?;
        c.when(&format!("Certificate clusters/{name}-ingress-tls"), |_| {
            true
        })?;
        c.put_pair(
            &format!("Secret clusters/{name}-ingress-tls"),
            &wildcard(&ca, "example.com", hours(0))?,
            ca.certificate(),
        )
        .map(drop)
    };

    // More of them than there are workers.
    proxy.stall(true);
    (0..20).try_for_each(|n| {
        deliver(
            &format!("slow-{n}"),
            &kubeconfig(&proxy.url(), &c.ca, &c.token),
        )
    })?;
    deliver("shop", &crate::kubeconfigs::pinned(&c)?)?;
    c.ready(SHOP)?;
    c.reads("IngressTLS clusters/slow-19", "Ready", "GuestUnreachable")?;
    proxy.rule(|_| {
        Fault::Answer(
            403,
            Vec::new(),
            json!({"kind": "Status", "code": 403, "message": "words of the guest"})
                .to_string()
                .into(),
        )
    });
    proxy.stall(false);
    assert!(
        !c.reads("IngressTLS clusters/slow-0", "Ready", "GuestRefused")?
            .contains("words")
    );
    proxy.pass();
    (0..20).try_for_each(|n| c.ready(&format!("IngressTLS clusters/slow-{n}")))?;
    proxy.present(None);
    c.reads("IngressTLS clusters/slow-0", "Ready", "GuestUnreachable")?;
    c.kubectl("delete ingresstls -n clusters --field-selector metadata.name!=shop")?;

    // Whoever opens a named pipe with no writer hangs, so a controller that goes on answering has not opened it.
    let (pipe, ran, server) = (
        c.sandbox.folder().join("pipe"),
        c.sandbox.folder().join("ran"),
        TcpListener::bind("127.0.0.1:0")?,
    );
    e2e::process::output(std::process::Command::new("mkfifo").arg(&pipe))?;
    let unsafe_fields = [
        (
            "user",
            "exec",
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [ran]}),
        ),
        (
            "user",
            "auth-provider",
            json!({"name": "gcp", "config": {"cmd-path": "/usr/bin/touch", "cmd-args": ran}}),
        ),
        ("user", "tokenFile", json!(pipe)),
        ("user", "client-certificate", json!(pipe)),
        ("user", "client-key", json!(pipe)),
        ("cluster", "certificate-authority", json!(pipe)),
        (
            "cluster",
            "proxy-url",
            json!(format!("http://{}", server.local_addr()?)),
        ),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
        (
            "cluster",
            "server",
            json!(format!("http://{}", server.local_addr()?)),
        ),
    ];
    for (part, field, value) in unsafe_fields {
        let mut config: Value = kubeconfig(&c.url(), &c.ca, &c.token).parse()?;
        config[format!("{part}s")][0][part][field] = value;
        c.put(
            "Secret clusters/shop-kubeconfig",
            json!({"kubeconfig": config.to_string()}),
        )?;
        assert!(c.reads(SHOP, "Ready", "KubeconfigUnsafe")?.contains(field));
        c.put(
            "Secret clusters/shop-kubeconfig",
            json!({"kubeconfig": "[not, a, kubeconfig]"}),
        )?;
        c.reads(SHOP, "Ready", "KubeconfigInvalid")?;
    }
    server.set_nonblocking(true)?;
    assert!(!ran.exists() && server.accept().is_err());

    // `openssl x509 -req` made X.509 v1 until OpenSSL 3.2, and `-x509v1` has asked for it since.
    c.sandbox.write("ca.crt", c.ca.certificate().to_pem())?;
    c.sandbox.write("ca.key", c.ca.key().to_pem())?;
    c.sandbox.write("v1.key", new_key()?.to_pem())?;
    let request = "req -new -key v1.key -subj /O=system:masters/CN=admin";
    if openssl::run(
        &c,
        &format!("{request} -x509v1 -config /dev/null -CA ca.crt -CAkey ca.key -out v1.crt"),
    )
    .is_err()
    {
        openssl::run(&c, &format!("{request} -out v1.csr"))?;
        openssl::run(
            &c,
            "x509 -req -in v1.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out v1.crt",
        )?;
    }
    assert!(openssl::run(&c, "x509 -in v1.crt -noout -text")?.contains("Version: 1 "));
    let encoded =
        |file: &str| std::fs::read(c.sandbox.folder().join(file)).map(|pem| STANDARD.encode(pem));
    let mut config: Value = kubeconfig(&c.url(), &c.ca, "").parse()?;
    config["users"][0]["user"] = json!({"client-certificate-data": encoded("v1.crt")?, "client-key-data": encoded("v1.key")?});
    let reads = |config: &Value, reason: &str| {
        c.put(
            "Secret clusters/shop-kubeconfig",
            json!({"kubeconfig": config.to_string()}),
        )?;
        c.reads(SHOP, "Ready", reason)
    };
    reads(&config, "Ready")?;
    config["users"][0]["user"]["as"] = "nobody".into();
    reads(&config, "GuestRefused")?;
    config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    reads(&config, "Ready")?;
    config["clusters"][0]["cluster"]["tls-server-name"] = "another.example.com".into();
    reads(&config, "GuestUnreachable")?;

    // As kubectl writes one.
    c.put(
        "Secret clusters/shop-kubeconfig",
        json!({"kubeconfig": c.kubectl("config view --raw")?}),
    )?;
    c.ready(SHOP)?;
    c.finish()
}
