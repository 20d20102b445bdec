//! `kubectl gridtls` on a site, and what each command says when it can't work.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::cert_manager::CertManager;
use e2e::cluster::{serving_pair, test_ca};
use e2e::grid::{self, Hub};
use e2e::kubelet::{Kubelet, serving, workload};
use e2e::plugin::{self, answering, run};
use e2e::process::{free_port, signal};
use e2e::server::Program;
use e2e::{Cluster, Context, Result, eventually, json, until};
use jiff::{SignedDuration, Timestamp};
use pki::{KeyAlgorithm, LeafSpec};
use rustix::process::Signal;

use crate::ca_rotation::{no_failure, stage};
use crate::kubeconfigs;

const SHOP: &str = "TelemetryTLS shop/shop";

#[test]
fn a_renewal_and_a_rotation_are_followed_and_a_wait_names_its_cause() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    let node = Kubelet::start(&c);
    c.namespace("shop", &[])?;
    let certificates =
        json!([{"name": "web", "service": {"name": "web", "port": 443}}, {"name": "client"}]);
    c.apply(SHOP, json!({"spec": {"certificates": certificates, "minOverlap": "0s", "rollout": {"maxConcurrent": 2}}}))?;
    assert!(
        c.reads(SHOP, "Ready", "Ready")?
            .starts_with("2 certificates are valid")
    );
    serving(&c, ("shop", "web"), "shop-web-tls", Program::Rustls, None)?;
    c.apply(
        "Deployment shop/client",
        workload("client", 4, "shop-client-tls"),
    )?;
    node.load();
    let tree = [
        "shop/shop: ready",
        "stage Stable, expires in 18",
        "next rotation in 14",
        "Secret shop-web-tls: expires in",
        "shop/web: verified",
        "shop/client: inferred",
    ];
    let printed = eventually(|| run(&c, "status -n shop")?.prints(0, &tree))?;
    assert!(!printed.contains('\u{1b}'));
    run(&c, "status -A")?.prints(0, &["telemetrytls/shop", "Stable"])?;
    run(&c, "status shop -n shop -o yaml")?.prints(0, &["ready: true"])?;
    run(&c, "inspect shop-web-tls -n shop")?.prints(
        0,
        &["web.shop.svc", "server, client", "✓ tls.key", "✓ The chain"],
    )?;

    let before = c.get("Secret shop/shop-web-tls")?;
    run(&c, "rotate-ca shop -n shop --dry-run")?.prints(
        0,
        &[
            "restarted 3 times",
            "by a handshake",
            "no: no entry's service",
        ],
    )?;
    assert_eq!(
        run(&c, "renew shop -n shop --dry-run -o json")?.json()?[1]["action"],
        "restarted"
    );
    assert!(!c.get(SHOP)?["metadata"].to_string().contains("RequiredAt"));
    run(&c, "renew shop -n shop --timeout=3m")?.prints(0, &["Renewed: 2 of 2"])?;
    assert_eq!((node.starts("web"), node.starts("client")), (2, 8));
    // `scan` compares whole seconds, so the next change must not share one with those starts.
    e2e::throughout(1, || Ok(()))?;

    // A signal ends only the watching. This one is not SIGINT, which a background job ignores.
    c.patch("Deployment shop/client", json!({"spec": {"paused": true}}))?;
    let mut watching = plugin::command(&c, "rotate-ca shop -n shop --timeout=3m")?
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(watching.stdout.take().context("no output")?).lines();
    let is_named =
        lines.any(|line| line.is_ok_and(|it| it.contains("shop/client: stale (paused)")));
    signal(watching.id(), Signal::TERM)?;
    assert!(watching.wait()?.code().is_none() && is_named);
    eventually(|| {
        run(&c, "status shop -n shop")?.prints(
            1,
            &["which is paused", "Its stale pods: client-", "and 1 more."],
        )
    })?;
    until("kubectl get shows it", || {
        Ok(c.kubectl("get telemetrytls -n shop")?
            .contains("Deployment shop/client (paused)"))
    })?;
    assert!(
        c.reads(SHOP, "Progressing", "RotatingCa")?
            .contains("paused")
    );
    eventually(|| {
        run(&c, "scan -n shop")?.prints(
            0,
            &[
                "gridtls (TelemetryTLS/shop/shop)",
                "Deployment client   client-",
            ],
        )
    })?;

    let declined = answering(&c, "rotate-ca shop -n shop --advance", "n\n")?;
    assert!(
        declined.code == 2 && declined.err.contains("Deployment shop/client"),
        "{declined:?}"
    );
    stage(&c, SHOP, "Trusting")?;
    run(&c, "rotate-ca shop -n shop --abort")?.prints(0, &["aborted"])?;
    run(&c, "rotate-ca shop -n shop --abort")?.fails("no CA rotation")?;
    c.patch("Deployment shop/client", json!({"spec": {"paused": false}}))?;
    run(&c, "rotate-ca shop -n shop --timeout=5m")?
        .prints(0, &["1/3 Trusting", "2/3 Reissuing", "✓ 3/3 Stable"])?;
    let old = before.bundle()?;
    // The kubelet takes a moment to stop the last old pod, but no new one may be needed.
    let starts = (node.starts("web"), node.starts("client"));
    e2e::until("no pod trusts the old CA", || {
        Ok(node.running().iter().all(|pod| !pod.trust.includes(&old)))
    })?;
    assert_eq!((node.starts("web"), node.starts("client")), starts);
    no_failure(&node)?;

    c.patch(
        SHOP,
        json!({"spec": {"minOverlap": "1h", "rollout": {"policy": "None"}}}),
    )?;
    assert!(
        run(&c, "rotate-ca shop -n shop --timeout=1s")?
            .err
            .contains("goes on")
    );
    stage(&c, SHOP, "Trusting")?;
    answering(&c, "rotate-ca shop -n shop --advance", "y\n")?
        .prints(0, &["Reissuing has begun"])?;
    run(&c, "rotate-ca shop -n shop --abort")?.prints(0, &["The old CA signs"])?;
    c.finish()
}

#[test]
fn each_command_says_in_one_line_why_it_can_not_work() -> Result<()> {
    let c = Cluster::start()?;
    let anywhere = ["scan", "inspect a"];
    let named = ["status a", "renew a", "rotate-ca a", "adopt a", "revoke a"];
    let mut secret = json!({"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "grid-signer-ca", "namespace": "default"}});
    let ca = test_ca()?;
    secret["data"] = c.put(
        "Secret default/ca",
        json!({"tls.crt": ca.certificate().to_pem(), "tls.key": ca.key().to_pem()}),
    )?["data"]
        .clone();
    let file = c
        .sandbox
        .write("backup.json", json!({"items": [secret]}).to_string())?;
    let restore = format!("restore {}", file.display());
    let on_a_hub = ["invite a", "sites", "backup -", &restore];
    for command in named
        .iter()
        .chain(&on_a_hub)
        .chain(&["status", "status -A"])
    {
        run(&c, command)?.fails("this cluster has no kind")?;
    }

    // These two need no gridtls.
    let pair = serving_pair(&ca)?;
    let odd = json!({"metadata": {"annotations": {"gridtls.dev/owner": "a\u{1b}[2J\nb"}}});
    c.put_pair("Secret default/good", &pair, ca.certificate())?;
    c.patch("Secret default/good", odd)?;
    c.put("Secret default/junk", json!({"tls.crt": "junk"}))?;
    c.put("Secret default/mixed", json!({"tls.crt": pair.chain().to_pem(), "tls.key": ca.key().to_pem(), "ca.crt": test_ca()?.certificate().to_pem()}))?;
    for n in 0..110 {
        c.put(&format!("Secret default/a-{n}"), json!({"other": "x"}))?;
    }
    run(&c, "scan -A")?.prints(0, &[r"gridtls (a\u{1b}[2J\nb)", "unreadable", "mixed"])?;
    assert_eq!(run(&c, "scan -o json")?.json()?.items("").len(), 4);
    run(&c, "inspect junk")?.prints(1, &["tls.crt can't be read"])?;
    run(&c, "inspect mixed")?.prints(1, &["✗ tls.key is not", "✗ The chain is not valid"])?;
    c.put("Secret default/blank", json!({"tls.crt": ""}))?;
    run(&c, "scan")?.prints(0, &[" empty "])?;
    let half =
        json!({"tls.crt": "", "tls.key": pair.key().to_pem(), "ca.crt": ca.certificate().to_pem()});
    c.put("Secret default/half", half)?;
    run(&c, "inspect half")?.prints(1, &["✗ tls.key has no certificate"])?;
    c.put("Secret default/half", json!({"tls.key": ""}))?;
    run(&c, "inspect half")?.prints(1, &["✗ tls.crt is empty"])?;
    let other = test_ca()?;
    for cas in [[&ca, &other], [&other, &ca]] {
        let pem = cas.map(|ca| ca.certificate().to_pem()).concat();
        c.put("Secret default/two", json!({"ca.crt": pem}))?;
        let printed = run(&c, "inspect two -o json")?.prints(0, &[])?;
        let [first, second] = cas.map(|ca| printed.find(ca.certificate().fingerprint()));
        assert!(first.is_some() && first < second, "{printed}");
    }
    let key = pair.key().to_pem();
    for command in [
        "scan -o json",
        "scan -o yaml",
        "inspect good -o json",
        "inspect good",
    ] {
        let printed = run(&c, command)?.prints(0, &[])?;
        assert!(key.lines().all(|line| !printed.contains(line)));
    }
    run(&c, "inspect a\u{1b}[2J")?.fails(r"a\u{1b}[2J")?;
    run(&c, "completion bash")?.prints(0, &["rotate-ca"])?;
    scan_finds_a_certificate_under_any_key(&c)?;
    kubeconfigs::what_kubectl_takes_is_taken(&c)?;
    kubeconfigs::a_mistake_never_leads_to_the_pods_own_cluster(&c)?;

    let _cert_manager = CertManager::start(&c, "")?;
    let _hub = Hub::install(&c, json!({}))?;
    let _site = grid::controllers(&c, json!({}))?;
    for command in named.iter().chain(&["inspect a"]) {
        run(&c, command)?.fails("there is no")?;
    }
    for command in on_a_hub {
        run(&c, command)?.fails("has no hub")?;
    }
    run(&c, "status --context=other")?.fails("kubeconfig")?;
    run(&c, "renew a -A")?.fails("one namespace")?;
    c.apply("ServiceAccount default/nobody", json!({}))?;
    let closed = format!("https://127.0.0.1:{}", free_port()?);
    for (server, error) in [(c.url(), "is forbidden"), (closed, "can't be reached")] {
        let kubeconfig = c.kubeconfig_of("default", "nobody", &server)?;
        for command in anywhere
            .iter()
            .chain(&named)
            .chain(&on_a_hub)
            .chain(&["status -A"])
        {
            run(
                &c,
                &format!("{command} --kubeconfig={}", kubeconfig.display()),
            )?
            .fails(error)?;
        }
    }
    renews_several(&c)?;
    c.finish()
}

fn scan_finds_a_certificate_under_any_key(c: &Cluster) -> Result<()> {
    c.namespace("audit", &[])?;
    let ca = test_ca()?;
    let leaf = |hours: i64, name: &str| {
        let spec = LeafSpec {
            common_name: Some(name.into()),
            dns_names: vec!["web.example.com".into()],
            validity: SignedDuration::from_hours(hours),
            ..LeafSpec::default()
        };
        anyhow::Ok(
            ca.issue_pair(&spec, KeyAlgorithm::P384, Timestamp::now())?
                .leaf()
                .clone(),
        )
    };
    let leaves = [
        leaf(1, "a\u{202e}b")?,
        leaf(2, "der")?,
        leaf(3, "kubeconfig")?,
        leaf(4, "pair")?,
    ];
    let kubeconfig = format!(
        "client-certificate-data: {}\n",
        STANDARD.encode(leaves[2].to_pem())
    );
    c.put(
        "Secret audit/a",
        json!({"tls.crt": leaves[3].to_pem(), "client.pem": leaves[0].to_pem()}),
    )?;
    c.apply(
        "Secret audit/b",
        json!({"data": {"cert": STANDARD.encode(leaves[1].der())}}),
    )?;
    c.put(
        "Secret audit/c",
        json!({"value": kubeconfig, "keystore.jks": "x"}),
    )?;
    let rows = run(c, "scan -n audit -o json")?.json()?.items("");
    let ends = Vec::from_iter(rows.iter().map(|it| it["notAfter"].clone()));
    assert_eq!(
        json!(ends),
        json!(Vec::from_iter(leaves[..3].iter().map(|it| it.not_after())))
    );
    let shown = ["subject", "issuer", "keyAlgorithm", "names"].map(|it| rows[0][it].clone());
    assert_eq!(
        json!(shown),
        json!([
            "CN=pair",
            ca.certificate().subject_name(),
            "P384",
            ["web.example.com"]
        ])
    );
    assert_eq!(rows[0]["otherKeys"][0]["subject"], "CN=a\u{202e}b");
    run(c, "scan -n audit -o yaml")?.prints(0, &[r"a\u202eb"])?;
    run(c, "scan -n audit")?.prints(0, &["client.pem", "P384", "web.example.com", "unreadable"])?;
    c.kubectl("delete secret -n audit --all").map(drop)
}

fn renews_several(c: &Cluster) -> Result<()> {
    run(c, "version")?.prints(
        0,
        &[
            "kubectl-gridtls 0.",
            "grid-system/rollup-controller localhost/gridtls/rollup-controller:",
        ],
    )?;
    let objects = [
        ("default", "x", "a"),
        ("default", "y", "b"),
        ("audit", "z", "a"),
    ];
    for (namespace, name, team) in objects {
        let id = format!("TelemetryTLS {namespace}/{name}");
        c.apply(&id, json!({"metadata": {"labels": {"team": team}}, "spec": {"certificates": [{"name": "a"}]}}))?;
        c.ready(&id)?;
    }
    c.apply(
        "TelemetryTLS default/ca-only",
        json!({"spec": {"sharedWith": {"namespaceSelector": {}}}}),
    )?;
    assert!(c.kubectl("get ttls")?.contains("ca-only"));
    let leaves = || {
        objects.map(|(namespace, name, _)| {
            c.get(&format!("Secret {namespace}/{name}-a-tls"))
                .and_then(|it| it.leaf())
                .ok()
        })
    };
    for (flags, expected) in [
        ("-A -l team=a", [true, false, true]),
        ("--all", [true, true, false]),
    ] {
        let before = leaves();
        run(c, &format!("renew {flags}"))?.prints(0, &["2 object(s)", "the rollout is done"])?;
        assert_eq!([0, 1, 2].map(|it| leaves()[it] != before[it]), expected);
    }
    run(c, "renew -l team=c")?.fails("no TelemetryTLS")
}
