//! What runs beside cert-manager's issuers: its ingress-shim, cainjector and trust-manager. Each is real if a variable
//! names its program, and else a stand-in.

use std::env;
use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::CertManager;
use crate::api::Api;
use crate::cluster::serving_pair;
use crate::process::{free_port, output};
use crate::{Cluster, Object, Result, Value, eventually, json};

/// Installs trust-manager's CRD, from the file in `TRUST_MANAGER_CRD` if there is one.
pub fn define(api: &Api) -> Result<()> {
    let Some(file) = env::var_os("TRUST_MANAGER_CRD") else {
        return api.define("Bundle", "Cluster");
    };
    output(
        api.command("kubectl")?
            .args(["apply", "--server-side", "--filename"])
            .arg(file),
    )?;
    eventually(|| api.list("Bundle")).map(drop)
}

/// They run until they are dropped.
pub fn start(cluster: &Cluster) -> Result<Vec<CertManager>> {
    let real = |name, program, flags: String| {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("KUBECONFIG", "admin.kubeconfig")
            .arg("--leader-elect=false");
        cluster
            .sandbox
            .spawn(name, command.args(flags.split(' ')))
            .map(CertManager::Real)
    };
    let injector = match env::var_os("CERT_MANAGER_CAINJECTOR_BIN") {
        Some(program) => real("cainjector", program, "--metrics-listen-address=0".into())?,
        None => {
            CertManager::stand_in(cluster, "cainjector", "CERT_MANAGER_CAINJECTOR_BIN", inject)?
        }
    };
    let trust = match env::var_os("TRUST_MANAGER_BIN") {
        Some(program) => {
            let pair = serving_pair(&cluster.ca)?;
            cluster.sandbox.write("tls.crt", pair.chain().to_pem())?;
            cluster.sandbox.write("tls.key", pair.key().to_pem())?;
            let flags = format!(
                "--webhook-certificate-dir=. --webhook-host=127.0.0.1 --webhook-port={} --metrics-port={} --readiness-probe-port={}",
                free_port()?,
                free_port()?,
                free_port()?
            );
            real("trust-manager", program, flags)?
        }
        None => CertManager::stand_in(
            cluster,
            "trust-manager",
            "TRUST_MANAGER_BIN and TRUST_MANAGER_CRD",
            distribute,
        )?,
    };
    let mut all = vec![injector, trust];
    if env::var_os("CERT_MANAGER_BIN").is_none() {
        all.push(CertManager::stand_in(
            cluster,
            "ingress-shim",
            "CERT_MANAGER_BIN",
            order,
        )?);
    }
    Ok(all)
}

fn controlled_by(owner: &Object) -> Value {
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner["metadata"]["uid"], "controller": true}])
}

/// Makes the missing Certificates of each annotated Ingress.
fn order(api: &Api) -> Result<()> {
    for ingress in api.list("Ingress")? {
        let issuer = ingress.annotation("cert-manager.io/cluster-issuer");
        for tls in ingress
            .items("/spec/tls")
            .iter()
            .filter(|_| !issuer.is_empty())
        {
            let id = format!(
                "Certificate {}/{}",
                ingress.text("/metadata/namespace"),
                tls.text("/secretName")
            );
            // The list may be older than a deletion that followed the annotation's removal.
            if !api.exists(&id)? && api.get(&ingress.id())?.version() == ingress.version() {
                let spec = json!({"secretName": tls["secretName"], "dnsNames": tls["hosts"], "issuerRef": {"kind": "ClusterIssuer", "name": issuer}});
                api.create(
                    &id,
                    json!({"metadata": {"ownerReferences": controlled_by(&ingress)}, "spec": spec}),
                )?;
            }
        }
    }
    Ok(())
}

/// Keeps the `caBundle` of each annotated ValidatingWebhookConfiguration.
fn inject(api: &Api) -> Result<()> {
    for mut target in api.list("ValidatingWebhookConfiguration")? {
        let Some((namespace, name)) = target
            .annotation("cert-manager.io/inject-ca-from")
            .split_once('/')
        else {
            continue;
        };
        let certificate = api.get(&format!("Certificate {namespace}/{name}"))?;
        let secret = api.get(&format!(
            "Secret {namespace}/{}",
            certificate.text("/spec/secretName")
        ))?;
        let wanted = STANDARD.encode(secret.data("ca.crt"));
        if target["webhooks"][0]["clientConfig"]["caBundle"] != wanted {
            target.0["webhooks"][0]["clientConfig"]["caBundle"] = wanted.into();
            api.patch(&target.id(), target.0.clone())?;
        }
    }
    Ok(())
}

/// Writes each Bundle's ConfigMap to the namespaces with its labels. It stops at a missing source, and as trust-manager
/// does, goes on while the Bundle is being deleted.
fn distribute(api: &Api) -> Result<()> {
    for bundle in api.list("Bundle")? {
        drop(write_targets(api, &bundle));
    }
    Ok(())
}

fn write_targets(api: &Api, bundle: &Object) -> Result<()> {
    let mut pem = String::new();
    for source in bundle.items("/spec/sources") {
        pem += source.text("/inLine");
        for (field, kind) in [("secret", "Secret"), ("configMap", "ConfigMap")] {
            if let Some(name) = source[field]["name"].as_str() {
                pem += &api
                    .get(&format!("{kind} cert-manager/{name}"))?
                    .data(source.text(&format!("/{field}/key")));
            }
        }
    }
    let labels = bundle["spec"]["target"]["namespaceSelector"]["matchLabels"].as_object();
    let selector = Vec::from_iter(labels.into_iter().flat_map(|it| it.keys().cloned())).join(",");
    let key = bundle.text("/spec/target/configMap/key");
    for namespace in api.list(&format!("Namespace?labelSelector={selector}"))? {
        let id = format!("ConfigMap {}/{}", namespace.name(), bundle.name());
        let owners = controlled_by(bundle);
        let is_current =
            |it: Object| it.data(key) == pem && it["metadata"]["ownerReferences"] == owners;
        if !api.get(&id).is_ok_and(is_current) {
            let metadata = json!({"labels": {"trust.cert-manager.io/bundle": bundle.name()}, "ownerReferences": owners});
            api.apply(&id, json!({"metadata": metadata, "data": {key: pem}}))?;
        }
    }
    Ok(())
}
