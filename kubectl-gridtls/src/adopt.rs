//! `adopt`: the TelemetryTLS that replaces cert-manager Certificates, and the steps. It changes nothing.

mod entry;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared_api::GoDuration;
use shared_api::names::{self, annotation};

use self::entry::{IssuerRef, Spec};
use crate::Outcome;
use crate::cluster::{self, Cluster};
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Options {
    /// The Certificates. Give those together whose pods talk to each other
    #[arg(required = true, value_name = "CERTIFICATE")]
    certificates: Vec<String>,

    /// The name of the TelemetryTLS. The default is the first Certificate's
    #[arg(long)]
    name: Option<String>,
}

#[derive(Deserialize)]
struct Certificate {
    spec: Spec,
}

#[derive(Serialize)]
struct Plan {
    object: Value,
    /// What will differ, and each field that has no counterpart.
    notes: Vec<String>,
    steps: Vec<String>,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let mut specs = Vec::new();
    let mut entries = Vec::new();
    let mut notes = Vec::new();
    for name in &options.certificates {
        let Certificate { spec } = cluster.get(&cert_manager_kind("Certificate"), name).await?;
        let (entry, lost) = spec.to_entry(name)?;
        ensure!(
            !entries.contains(&entry),
            "Certificate {name} is given twice"
        );
        if !lost.is_empty() {
            notes.push(format!(
                "Certificate {name} has settings with no counterpart: {}.",
                lost.join(", ")
            ));
        }
        entries.push(entry);
        specs.push(spec);
    }
    let name = options
        .name
        .as_ref()
        .or(options.certificates.first())
        .context("no Certificate")?;
    ensure!(
        names::is_object_name(name),
        "{name:?} is not the name of a TelemetryTLS"
    );

    let mut spec = serde_json::Map::new();
    spec.insert("certificates".into(), entries.into());
    let (validity, refresh) = specs
        .iter()
        .map(Spec::schedule)
        .min()
        .context("no Certificate")?;
    if specs.iter().any(|it| it.schedule() != (validity, refresh)) {
        notes.push(
            "The Certificates have different lifetimes or renewal times. All get the shortest."
                .into(),
        );
    }
    spec.insert(
        "certValidity".into(),
        json!(GoDuration::whole_seconds(validity)),
    );
    spec.extend(refresh.map(|age| ("certRefresh".into(), json!(GoDuration::whole_seconds(age)))));
    spec.extend(
        issuer(cluster, &specs, &mut notes)
            .await?
            .map(|issuer| ("issuer".into(), issuer)),
    );
    notes.push(
        "Give each server's entry its `service`, so that its pods are verified by a handshake."
            .into(),
    );

    let namespace = &cluster.namespace;
    let secrets: Vec<_> = specs.iter().map(|it| it.secret_name.as_str()).collect();
    let steps = vec![
        "Apply this object. It changes nothing yet.".into(),
        "Find whoever trusts the old CA from anywhere but these Secrets, and have them use the bundle ConfigMap.".into(),
        format!("kubectl delete certificate --cascade=orphan -n {namespace} {}", options.certificates.join(" ")),
        format!("kubectl annotate secret -n {namespace} {} {}={name}", secrets.join(" "), annotation::ADOPT),
        format!("kubectl gridtls status -n {namespace} {name}"),
    ];
    let metadata = json!({"name": name, "namespace": namespace});
    let object = json!({"apiVersion": "gridtls.dev/v1alpha1", "kind": "TelemetryTLS", "metadata": metadata, "spec": spec});
    let plan = Plan {
        object,
        notes,
        steps,
    };
    match format {
        Some(format) => format.write(io::stdout(), &plan)?,
        None => print(&plan)?,
    }
    Ok(Outcome::Fine)
}

/// `None` for the built-in CA, which takes the place of a CA or SelfSigned issuer. Any other stays.
async fn issuer(
    cluster: &Cluster,
    specs: &[Spec],
    notes: &mut Vec<String>,
) -> Result<Option<Value>> {
    let mut kept = Vec::new();
    for reference in specs.iter().map(|it| &it.issuer_ref) {
        let spec = issuer_spec(cluster, reference).await?;
        let is_private = spec.get("ca").or(spec.get("selfSigned")).is_some();
        kept.push((!is_private).then(|| (reference, spec.get("acme").is_some())));
    }
    kept.dedup();
    ensure!(
        kept.len() == 1,
        "these Certificates have issuers that one TelemetryTLS can't stand for. Adopt each issuer's apart."
    );
    let Some((reference, is_acme)) = kept.pop().flatten() else {
        notes.push("gridtls makes a CA, and rotates to it. To keep yours, name its Secret in issuer.builtIn.caSecretRef.".into());
        return Ok(None);
    };
    notes.push(format!(
        "{} {} is not known to be a CA or SelfSigned issuer, so cert-manager goes on issuing.",
        reference.kind, reference.name
    ));
    if is_acme {
        notes.push(
            "An ACME issuer writes no ca.crt. Give its root in issuer.certManager.caSecretRef."
                .into(),
        );
    }
    Ok(Some(
        json!({"certManager": {"issuerRef": reference, "internalNames": !is_acme}}),
    ))
}

/// Null if it is missing, is not cert-manager's own, or may not be read.
async fn issuer_spec(cluster: &Cluster, reference: &IssuerRef) -> Result<Value> {
    if reference.group != "cert-manager.io"
        || !["Issuer", "ClusterIssuer"].contains(&reference.kind.as_str())
    {
        return Ok(Value::Null);
    }
    match cluster
        .get::<Value>(&cert_manager_kind(&reference.kind), &reference.name)
        .await
    {
        Ok(issuer) => Ok(issuer.get("spec").cloned().unwrap_or_default()),
        Err(error) if matches!(cluster::code(&error), Some(403 | 404)) => Ok(Value::Null),
        Err(error) => Err(error),
    }
}

fn cert_manager_kind(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("cert-manager.io", "v1", kind))
}

/// As YAML that can be applied, with the rest in comments.
fn print(plan: &Plan) -> Result<()> {
    let mut out = io::stdout();
    for note in &plan.notes {
        writeln!(out, "# {}", output::escaped(note))?;
    }
    writeln!(out, "#\n# Steps:")?;
    for (number, step) in (1..).zip(&plan.steps) {
        writeln!(out, "# {number}. {}", output::escaped(step))?;
    }
    Format::Yaml.write(out, &plan.object)
}
