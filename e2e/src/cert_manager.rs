//! cert-manager beside ours: the real controller if `CERT_MANAGER_BIN` names it, or else a stand-in for its CA issuer.

pub mod companions;

use std::collections::HashMap;
use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use jiff::{SignedDuration, Timestamp};
use pki::{Ca, KeyAlgorithm, KeyPair, LeafSpec, Usages};

use crate::api::Api;
use crate::cluster::test_ca;
use crate::process::{Process, free_port, output};
use crate::{Cluster, Context, Object, Result, Value, eventually, json, ms, until};

/// Runs until it is dropped.
pub enum CertManager {
    Real(Process),
    StandIn(Arc<()>),
}

impl CertManager {
    /// Installs its CRDs, from the folder in `CERT_MANAGER_CRDS` if there is one.
    pub fn define(api: &Api) -> Result<()> {
        let Some(folder) = env::var_os("CERT_MANAGER_CRDS") else {
            let kinds = [
                ("Certificate", "Namespaced"),
                ("Issuer", "Namespaced"),
                ("ClusterIssuer", "Cluster"),
            ];
            return kinds
                .into_iter()
                .try_for_each(|(kind, scope)| api.define(kind, scope));
        };
        output(
            api.command("kubectl")?
                .args(["apply", "--server-side", "--filename"])
                .arg(folder),
        )?;
        ["Certificate", "Issuer", "ClusterIssuer"]
            .into_iter()
            .try_for_each(|kind| eventually(|| api.list(kind)).map(drop))
    }

    /// Runs `round` again and again in place of a program, which those variables would name.
    fn stand_in(
        api: &Api,
        program: &str,
        variables: &str,
        mut round: impl FnMut(&Api) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        // Straight to the stream, so that a test that passes says it too.
        writeln!(
            std::io::stderr(),
            "SKIPPED real {program}, for a stand-in: set {variables}"
        )?;
        let (running, api) = (Arc::new(()), api.clone());
        let alive = Arc::downgrade(&running);
        thread::spawn(move || {
            while alive.strong_count() > 0 {
                drop(round(&api));
                thread::sleep(ms(200));
            }
        });
        Ok(Self::StandIn(running))
    }

    /// Starts it, with its own limits lifted if there are `flags` for that.
    pub fn start(cluster: &Cluster, flags: &str) -> Result<Self> {
        Self::define(cluster)?;
        cluster.namespace("cert-manager", &[])?;
        let Some(program) = env::var_os("CERT_MANAGER_BIN") else {
            let mut issued_for = HashMap::new();
            return Self::stand_in(
                cluster,
                "cert-manager",
                "CERT_MANAGER_BIN and CERT_MANAGER_CRDS",
                move |api| {
                    for certificate in api.list("Certificate")? {
                        // After a conflict, the next round starts over.
                        drop(issue(api, &certificate, &mut issued_for));
                    }
                    Ok(())
                },
            );
        };
        let flags = format!(
            "--kubeconfig=admin.kubeconfig --leader-elect=false --cluster-resource-namespace=cert-manager {flags} \
             --metrics-listen-address=127.0.0.1:{} --internal-healthz-listen-address=127.0.0.1:{}",
            free_port()?,
            free_port()?
        );
        Ok(Self::Real(
            cluster.sandbox.spawn(
                "cert-manager",
                Command::new(program)
                    .env_clear()
                    .args(flags.split_whitespace()),
            )?,
        ))
    }
}

/// Starts the real webhook that `CERT_MANAGER_WEBHOOK_BIN` names, and has the API server call it.
pub fn webhook(cluster: &Cluster) -> Result<Option<Process>> {
    let Some(program) = env::var_os("CERT_MANAGER_WEBHOOK_BIN") else {
        return Ok(None);
    };
    let port = free_port()?;
    let flags = format!(
        "--kubeconfig=admin.kubeconfig --tls-cert-file=serving.crt --tls-private-key-file=serving.key \
         --secure-port={port} --healthz-port={} --metrics-listen-address=0",
        free_port()?
    );
    let mut command = Command::new(program);
    command.env_clear().args(flags.split_whitespace());
    let process = cluster
        .sandbox
        .spawn("cert-manager-webhook", &mut command)?;
    let hooks = [
        ("Mutating", "mutate", &["CREATE"][..], "certificaterequests"),
        ("Validating", "validate", &["CREATE", "UPDATE"], "*/*"),
    ];
    for (kind, path, operations, resource) in hooks {
        let rule = json!({"apiGroups": ["cert-manager.io"], "apiVersions": ["v1"], "operations": operations, "resources": [resource]});
        let url = format!("https://127.0.0.1:{port}/{path}");
        cluster.webhook(kind, &url, json!({"rules": [rule]}))?;
    }
    let empty = json!({"spec": {}});
    until("the webhook refuses an empty Issuer", || {
        let error = cluster.dry_run("Issuer default/empty", empty.clone()).err();
        Ok(error.is_some_and(|it| format!("{it:#}").contains("denied the request")))
    })?;
    Ok(Some(process))
}

/// Makes `Issuer <namespace>/<name>` or `ClusterIssuer <name>` with a new CA, or gives it another.
pub fn ca_issuer(api: &Api, id: &str) -> Result<Ca> {
    let ca = test_ca()?;
    api.put(
        &ca_secret(id),
        json!({"tls.crt": ca.certificate().to_pem(), "tls.key": ca.key().to_pem()}),
    )?;
    api.apply(id, json!({"spec": {"ca": {"secretName": "issuer-key"}}}))?;
    Ok(ca)
}

fn ca_secret(issuer: &str) -> String {
    let namespace = issuer
        .strip_prefix("Issuer ")
        .and_then(|key| key.split('/').next());
    format!("Secret {}/issuer-key", namespace.unwrap_or("cert-manager"))
}

/// `issued_for` has the spec that each Certificate was last issued for, by its UID.
fn issue(api: &Api, certificate: &Object, issued_for: &mut HashMap<String, Value>) -> Result<()> {
    let (namespace, generation) = (
        certificate.text("/metadata/namespace"),
        &certificate["metadata"]["generation"],
    );
    let (secret, ready) = (
        format!(
            "Secret {namespace}/{}",
            certificate.text("/spec/secretName")
        ),
        certificate.condition("Ready"),
    );
    if certificate.is("Ready")
        && ready["observedGeneration"] == *generation
        && !certificate.is("Issuing")
        && api.exists(&secret)?
    {
        return Ok(());
    }
    let report = |status: &str, reason: &str| {
        let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": "said by the stand-in", "lastTransitionTime": format!("{:.0}", Timestamp::now()), "observedGeneration": generation});
        api.patch(
            &format!("{} status", certificate.id()),
            json!({"status": {"conditions": [ready]}}),
        )
        .map(drop)
    };
    let uid = certificate.text("/metadata/uid");
    let mut asked = certificate["spec"].clone();
    let template = asked["secretTemplate"].take();
    // As in cert-manager, a new secretTemplate is no reason to issue, and a new Certificate keeps a self-signed
    // leaf that it finds.
    let is_kept = || {
        api.get(&secret).is_ok_and(|it| {
            it.leaf()
                .is_ok_and(|it| it.subject() == it.issuer() && !it.is_ca())
        })
    };
    if (issued_for.get(uid) == Some(&asked) || (!issued_for.contains_key(uid) && is_kept()))
        && !certificate.is("Issuing")
        && api.exists(&secret)?
    {
        if !template.is_null() {
            api.patch(&secret, json!({"metadata": template}))?;
        }
        return report("True", "Ready");
    }
    let issuer = match (
        certificate.text("/spec/issuerRef/kind"),
        certificate.text("/spec/issuerRef/name"),
    ) {
        ("ClusterIssuer", name) => format!("ClusterIssuer {name}"),
        (_, name) => format!("Issuer {namespace}/{name}"),
    };
    if !api.exists(&issuer)? || api.get(&issuer)?["spec"]["acme"].is_object() {
        return if ready["reason"] == "DoesNotExist" {
            Ok(())
        } else {
            report("False", "DoesNotExist")
        };
    }
    let texts = |pointer| {
        certificate
            .items(pointer)
            .iter()
            .map(|item| item.text("").to_owned())
            .collect::<Vec<_>>()
    };
    let usages = texts("/spec/usages");
    let allows = |usage: &str| usages.is_empty() || usages.iter().any(|listed| listed == usage);
    let spec = LeafSpec {
        common_name: certificate["spec"]["commonName"].as_str().map(Into::into),
        organizations: texts("/spec/subject/organizations"),
        dns_names: texts("/spec/dnsNames"),
        uris: texts("/spec/uris"),
        usages: Usages {
            server: allows("server auth"),
            client: allows("client auth"),
        },
        validity: certificate
            .text("/spec/duration")
            .parse()
            .unwrap_or(SignedDuration::from_hours(2160)),
        ..LeafSpec::default()
    };
    let key = &certificate["spec"]["privateKey"];
    let algorithm = match key["algorithm"] == "RSA" {
        true => serde_json::from_value(format!("RSA{}", key["size"]).into())?,
        false => KeyAlgorithm::P256,
    };
    let (pair, root) = match api.get(&issuer)?["spec"]["selfSigned"].is_object() {
        true => self_signed(&spec.dns_names).map(|pair| (pair.clone(), pair.leaf().clone()))?,
        false => {
            let ca = Ca::new(api.get(&ca_secret(&issuer))?.pair()?)?;
            (
                ca.issue_pair(&spec, algorithm, Timestamp::now())?,
                ca.certificate().clone(),
            )
        }
    };
    let mut metadata = template;
    metadata["annotations"]["cert-manager.io/certificate-name"] = certificate["metadata"]
        .get("name")
        .context("no name")?
        .clone();
    for field in ["name", "kind"] {
        metadata["annotations"][format!("cert-manager.io/issuer-{field}")] =
            certificate.text(&format!("/spec/issuerRef/{field}")).into();
    }
    let data = json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "ca.crt": root.to_pem()});
    api.apply(
        &secret,
        json!({"metadata": metadata, "type": "kubernetes.io/tls", "stringData": data}),
    )?;
    issued_for.insert(uid.into(), asked);
    report("True", "Ready")
}

fn self_signed(dns_names: &[String]) -> Result<KeyPair> {
    let arguments = format!(
        "req -x509 -newkey rsa:2048 -nodes -keyout /dev/stdout -subj /CN=self-signed -days 90 \
         -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:{}",
        dns_names.join(",DNS:")
    );
    let pem = output(Command::new("openssl").args(arguments.split_whitespace()))?;
    Ok(KeyPair::from_pem(&pem, &pem)?)
}
