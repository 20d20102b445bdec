//! The plugin reaches the cluster wherever kubectl does, and no other.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, thread};

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::cluster::kubeconfig;
use e2e::plugin::{self, PLUGIN};
use e2e::process::{free_port, output};
use e2e::{Cluster, Result, Value, ensure, json, tools};

/// The admin's, with those fields of its cluster.
pub fn with_fields(c: &Cluster, fields: Value) -> Result<String> {
    let mut file: Value = kubeconfig(&c.url(), &c.ca, &c.token).parse()?;
    for (key, value) in fields.as_object().into_iter().flatten() {
        file["clusters"][0]["cluster"][key] = value.clone();
    }
    Ok(file.to_string())
}

/// It trusts the API server's own certificate, and no CA.
pub fn pinned(c: &Cluster) -> Result<String> {
    let leaf = fs::read(c.sandbox.folder().join("serving.crt"))?;
    with_fields(
        c,
        json!({"certificate-authority-data": STANDARD.encode(leaf)}),
    )
}

/// An HTTP and SOCKS5 proxy that leads only to that port of loopback. Returns its port, and its count of connections.
fn start_proxy(upstream: u16) -> Result<(u16, Arc<AtomicUsize>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (port, count) = (listener.local_addr()?.port(), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            counted.fetch_add(1, Ordering::SeqCst);
            thread::spawn(move || tunnel(client, upstream));
        }
    });
    Ok((port, count))
}

fn tunnel(mut client: TcpStream, upstream: u16) -> io::Result<u64> {
    let mut buffer = [0; 512];
    client.peek(&mut buffer)?;
    if buffer[0] == 5 {
        for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            let _ = client.read(&mut buffer)?;
            client.write_all(answer)?;
        }
    } else {
        BufReader::new(&client)
            .lines()
            .map_while(io::Result::ok)
            .find(String::is_empty);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    let mut server = TcpStream::connect(("127.0.0.1", upstream))?;
    let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    io::copy(&mut client, &mut server)
}

pub fn what_kubectl_takes_is_taken(c: &Cluster) -> Result<()> {
    let (port, connections) = start_proxy(c.port)?;
    let closed = format!("http://127.0.0.1:{}", free_port()?);
    let socks = format!("socks5://127.0.0.1:{port}");
    let http = format!("127.0.0.1:{port}");
    let plain = with_fields(c, json!({}))?;
    // Only the proxy leads there.
    let far = with_fields(
        c,
        json!({"server": "https://api.invalid:6443", "tls-server-name": "127.0.0.1"}),
    )?;
    let cases = [
        (pinned(c)?, vec![], false),
        (plain.clone(), vec![("HTTPS_PROXY", &*closed)], false),
        (
            far.clone(),
            vec![("HTTPS_PROXY", &http), ("NO_PROXY", "example.com,")],
            true,
        ),
        (far, vec![("https_proxy", &socks)], true),
        (
            with_fields(c, json!({"proxy-url": socks}))?,
            vec![("NO_PROXY", "*")],
            true,
        ),
    ];
    let missing = c.sandbox.folder().join("missing");
    let empty = c
        .sandbox
        .write("empty.kubeconfig", "current-context: ''\n")?;
    for (file, variables, is_proxied) in cases {
        let paths =
            std::env::join_paths([&missing, &empty, &c.sandbox.write("case.kubeconfig", file)?])?;
        let mut kubectl = c.command("kubectl")?;
        kubectl.args(["get", "--raw=/version"]);
        for mut command in [kubectl, plugin::command(c, "inspect good")?] {
            let before = connections.load(Ordering::SeqCst);
            for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
                command.env_remove(name);
            }
            output(command.env("KUBECONFIG", &paths).envs(variables.clone()))?;
            assert_eq!(
                connections.load(Ordering::SeqCst) > before,
                is_proxied,
                "{variables:?}"
            );
        }
    }
    let stranger = STANDARD.encode(e2e::cluster::serving_pair(&c.ca)?.leaf().to_pem());
    let other = c.sandbox.write(
        "case.kubeconfig",
        with_fields(c, json!({"certificate-authority-data": stranger}))?,
    )?;
    plugin::run(c, &format!("scan --kubeconfig={}", other.display()))?
        .fails("its certificate is not trusted")
}

/// A private `/run` makes it a pod of this cluster.
pub fn a_mistake_never_leads_to_the_pods_own_cluster(c: &Cluster) -> Result<()> {
    let script = r#"mount -t tmpfs none /var/run && mkdir -p "$ACCOUNT" && printf %s "$TOKEN" >"$ACCOUNT/token" &&
        printf %s "$CA" >"$ACCOUNT/ca.crt" && printf default >"$ACCOUNT/namespace" && exec "$@""#;
    let in_pod = |program: &std::path::Path, kubeconfig: &str| {
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "sh", "-c", script, "sh"])
            .arg(program)
            .args(["inspect", "good"]);
        command
            .env("HOME", c.sandbox.folder())
            .env("KUBECONFIG", kubeconfig);
        command.env("ACCOUNT", "/var/run/secrets/kubernetes.io/serviceaccount");
        command
            .env("TOKEN", &c.token)
            .env("CA", c.ca.certificate().to_pem());
        output(
            command
                .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
                .env("KUBERNETES_SERVICE_PORT", c.port.to_string()),
        )
    };
    if in_pod("true".as_ref(), "").is_err() {
        return Ok(writeln!(
            io::stderr(),
            "SKIPPED the plugin in a pod: this machine allows no private mounts"
        )?);
    }
    let plugin = tools::binary(PLUGIN)?;
    in_pod(&plugin, "")?;
    let broken = c.sandbox.write("broken.kubeconfig", "clusters: [")?;
    for path in [broken, c.sandbox.folder().join("missing")] {
        let outcome = format!("{:?}", in_pod(&plugin, &path.to_string_lossy()));
        ensure!(
            outcome.contains("the kubeconfig can't be used"),
            "{outcome}"
        );
    }
    Ok(())
}
