//! `kubectl gridtls adopt` moves a whole cluster from cert-manager, and back, with no failed request.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use e2e::cluster::kubeconfig;
use e2e::plugin::{self, answering, run};
use e2e::process::{output, signal};
use e2e::proxy::{Fault, Proxy};
use e2e::{Cluster, Result, ensure, eventually, grid, json, lock, tools};
use pki::Bundle;
use rustix::process::Signal;

use crate::ca_rotation::{is_held, retired};
use crate::estate::{self, BUNDLE, CERTIFICATES, Estate, INGRESS, LEGACY, STAYING_BUNDLE, TARGET};
use crate::service::while_calling;
use crate::traefik::state;

const OWNER: &str = "TelemetryTLS cert-manager/internal";
const WEBHOOK: &str = "ValidatingWebhookConfiguration widgets";

/// Runs the plugin through a proxy, which can kill it.
struct Admin<'a> {
    c: &'a Cluster,
    proxy: Proxy,
    kubeconfig: PathBuf,
    undo_file: PathBuf,
}

impl Admin<'_> {
    fn apply(&self) -> String {
        let flags = "-A --apply --yes --timeout=3m";
        format!(
            "adopt {flags} --undo-file={} --kubeconfig={}",
            self.undo_file.display(),
            self.kubeconfig.display()
        )
    }

    fn undo(&self) -> String {
        format!(
            "adopt --yes --timeout=3m --undo={} --kubeconfig={}",
            self.undo_file.display(),
            self.kubeconfig.display()
        )
    }

    /// Kills the command after each write that no earlier run has made, and runs it again. Returns how often.
    fn kill_at_each_step(&self, arguments: &str) -> Result<usize> {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let pid = Arc::new(AtomicU32::new(0));
        let (victim, written) = (pid.clone(), seen.clone());
        self.proxy.rule(move |call| {
            let is_stored = !call.path.contains("dryRun")
                && !String::from_utf8_lossy(&call.body).contains("dryRun");
            let key = (call.method.clone(), call.path.clone(), call.body.clone());
            let pid = victim.load(Ordering::SeqCst);
            match call.is_write() && is_stored && lock(&written).insert(key) {
                true => Fault::DropAnswer(Box::new(move || drop(signal(pid, Signal::KILL)))),
                false => Fault::Pass,
            }
        });
        for _ in 0..100 {
            let child = plugin::command(self.c, arguments)?
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            pid.store(child.id(), Ordering::SeqCst);
            let ended = child.wait_with_output()?;
            if ended.status.code().is_some() {
                self.proxy.pass();
                let said = [ended.stdout, ended.stderr].concat();
                ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&said));
                return Ok(lock(&seen).len());
            }
        }
        anyhow::bail!("each run makes a write that no earlier one has made")
    }
}

#[test]
fn a_cluster_is_moved_rotated_and_brought_back_with_no_failed_request() -> Result<()> {
    let c = Cluster::start()?;
    estate::define(&c)?;
    let mut site = grid::controllers(&c, json!({}))?;
    let estate = Estate::start(&c)?;
    let proxy = Proxy::to_api_server(&c)?;
    let admin = Admin {
        kubeconfig: c.sandbox.write(
            "proxied.kubeconfig",
            kubeconfig(&proxy.url(), &c.ca, &c.token),
        )?,
        undo_file: c.sandbox.folder().join("undo.json"),
        c: &c,
        proxy,
    };
    let refused = run(&c, &admin.apply())?;
    assert!(
        refused.code == 2 && refused.err.contains("caInjector.enabled=true"),
        "{refused:?}"
    );
    site.upgrade(json!({"caInjector": {"enabled": true}}))?;
    nothing_is_changed_while_anything_is_in_the_way(&admin)?;

    while_calling(
        || estate.call(),
        || {
            assert!(admin.kill_at_each_step(&admin.apply())? > 20);
            is_moved(&c, &estate)?;
            assert!(admin.kill_at_each_step(&admin.undo())? > 20);
            is_back(&c, &estate)?;

            run(&c, &admin.apply())?.prints(0, &["The move is done"])?;
            is_moved(&c, &estate)?;
            rotate(&c, &estate)?;
            run(&c, &admin.undo())?.prints(0, &["first rotates back", "gadgets/webhook stays"])?;
            estate.no_failed_handshake()?;
            assert_eq!(c.get("Secret shop/web-tls")?.bundle()?, estate.ca);

            take_the_printed_steps(&c)?;
            is_moved(&c, &estate)
        },
    )?;
    estate.no_failed_handshake()?;
    // The real cert-manager keeps trying its ACME issuer.
    c.delete("Certificate shop/public")
        .and(c.delete("Issuer shop/public"))?;
    c.finish()
}

fn nothing_is_changed_while_anything_is_in_the_way(admin: &Admin<'_>) -> Result<()> {
    let c = admin.c;
    let stays = [
        "Certificate shop/public stays with cert-manager: Issuer shop/public is an ACME issuer",
        "Certificate billing/legacy stays with cert-manager: it would lose emailAddresses",
    ];
    eventually(|| {
        let printed = run(c, "adopt -A")?.prints(0, &stays)?;
        ensure!(!printed.contains("ca-injector-controller"), "{printed}");
        Ok(())
    })?;
    run(c, "adopt legacy -n billing")?.prints(
        0,
        &["legacy will lose emailAddresses", "secretName: legacy-tls"],
    )?;

    let is_refused = |arguments: &str, answer: &str, cause: &str| {
        let ran = answering(c, arguments, answer)?;
        ensure!(
            ran.code == 2 && ran.err.contains(cause) && ran.err.contains("nothing was changed"),
            "{ran:?}"
        );
        ensure!(
            c.list("TelemetryTLS")?.is_empty() && !admin.undo_file.exists(),
            "something was changed"
        );
        Ok(())
    };
    let by_flux =
        |name| json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": name}}});
    c.patch("Certificate shop/web", by_flux(json!("apps")))?;
    is_refused(&admin.apply(), "", "Flux has applied Certificate shop/web")?;
    is_refused(
        &admin.apply().replace("--yes", "--ignore-gitops"),
        "n\n",
        "Go on?",
    )?;
    c.patch("Certificate shop/web", by_flux(json!(null)))?;

    c.apply("ServiceAccount default/intern", json!({}))?;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "create", "patch"]}]);
    c.apply("ClusterRole intern", json!({"rules": rules}))?;
    c.kubectl(
        "create clusterrolebinding intern --clusterrole=intern --serviceaccount=default:intern",
    )?;
    let intern = c.kubeconfig_of("default", "intern", &c.url())?;
    let as_intern = format!(
        "{} --kubeconfig={}",
        admin.apply().rsplit_once(' ').unwrap_or_default().0,
        intern.display()
    );
    eventually(|| is_refused(&as_intern, "", "You can't delete Certificate shop/web"))
}

fn is_moved(c: &Cluster, estate: &Estate<'_>) -> Result<()> {
    for (certificate, secret) in CERTIFICATES {
        let secret = c.get(secret)?;
        assert!(
            !c.exists(certificate)? && !secret.annotation("gridtls.dev/owner").is_empty(),
            "{certificate}"
        );
        assert!(
            certificate.contains("gadgets") || secret.bundle()? == estate.ca,
            "{certificate}"
        );
    }
    assert!(!c.exists(BUNDLE)? && c.exists("Certificate shop/public")?);
    assert_eq!(
        Bundle::from_pem(c.get(TARGET)?.data("root.pem"))?,
        estate.ca.union(&estate.partner)
    );
    let grants = c.get(OWNER)?.items("/spec/sharedWith/allowedNames");
    let grants = grants
        .iter()
        .map(|it| format!("{} {}", it.text("/namespace"), it["names"]));
    assert_eq!(
        Vec::from_iter(grants),
        [
            r#"billing ["billing"]"#,
            r#"reports ["reports"]"#,
            r#"shop ["shop.example.com","web"]"#
        ]
    );
    let shop = c.list("TelemetryTLS shop/")?.pop().unwrap_or_default().id();
    c.when(&shop, |it| {
        it.is("WorkloadsCurrent")
            && ["Deployment shop/web", INGRESS].map(|id| state(it, id)) == ["Verified"; 2]
    })?;
    eventually(|| run(c, "status -A")?.prints(0, &[]))?;
    estate.no_failed_handshake()
}

fn is_back(c: &Cluster, estate: &Estate<'_>) -> Result<()> {
    assert_eq!(c.list("TelemetryTLS")?.len(), 0);
    for (certificate, secret) in CERTIFICATES {
        c.ready(certificate)?;
        let metadata = c.get(secret)?["metadata"].clone();
        assert!(
            !format!("{} {}", metadata["annotations"], metadata["labels"]).contains("gridtls"),
            "{metadata}"
        );
    }
    c.when(TARGET, |it| {
        it["metadata"]["ownerReferences"][0]["kind"] == "Bundle"
    })?;
    assert_eq!(c.get(BUNDLE)?.items("/spec/sources").len(), 2);
    assert_eq!(c.get(STAYING_BUNDLE)?.items("/spec/sources").len(), 1);
    assert_eq!(
        c.get(INGRESS)?.annotation("cert-manager.io/cluster-issuer"),
        "internal"
    );
    assert_eq!(
        c.get(WEBHOOK)?["metadata"]["annotations"],
        json!({"cert-manager.io/inject-ca-from": "widgets/webhook"})
    );
    assert!(
        !c.get("Namespace reports")?["metadata"]["labels"]
            .to_string()
            .contains("gridtls")
    );
    estate.no_failed_handshake()
}

/// To a CA of the owner's own. The Certificate that has stayed holds that up.
fn rotate(c: &Cluster, estate: &Estate<'_>) -> Result<()> {
    let self_signed = c.get("Secret gadgets/webhook-tls")?.leaf()?.into();
    c.patch(
        "TelemetryTLS gadgets/webhook",
        json!({"spec": {"minOverlap": "1s"}}),
    )?;
    c.patch(OWNER, json!({"spec": {"issuer": null, "minOverlap": "1s"}}))?;
    run(c, "rotate-ca internal -n cert-manager --timeout=1s")?
        .prints(2, &["Following the CA rotation"])?;
    is_held(
        c,
        OWNER,
        "Trusting",
        "Secret billing/legacy-tls, which still comes from the old issuer",
    )?;
    c.delete(LEGACY)
        .and(c.delete("Secret billing/legacy-tls"))?;
    let new = retired(c, OWNER, &estate.ca)?;
    retired(c, "TelemetryTLS gadgets/webhook", &self_signed)?;
    c.when(TARGET, |it| {
        Bundle::from_pem(it.data("root.pem")).is_ok_and(|it| it == new.union(&estate.partner))
    })?;
    c.when("ConfigMap reports/java", |it| {
        Bundle::from_pem(it.data("root.pem")).is_ok_and(|it| it.includes(&new))
    })?;
    assert!(
        new.issuer_of(&c.get("Secret reports/client-tls")?.leaf()?)
            .is_some()
    );
    estate.no_failed_handshake()
}

fn take_the_printed_steps(c: &Cluster) -> Result<()> {
    let printed = run(c, "adopt -A")?.prints(0, &[])?;
    c.kubectl(&format!(
        "apply -f {}",
        c.sandbox.write("plan.yaml", &printed)?.display()
    ))?;
    let commands = printed
        .lines()
        .filter_map(|line| line.split_once(". kubectl "));
    let script =
        Vec::from_iter(commands.map(|(_, command)| format!("kubectl {command}"))).join("\n");
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .env("PATH", tools::tool("kubectl")?.with_file_name(""));
    shell
        .env("KUBECONFIG", &c.kubeconfig)
        .env("HOME", c.sandbox.folder());
    output(shell.args(["-ec", &script])).map(drop)
}
