//! `scan`: every Secret with a certificate, whoever made it.

pub mod certificates;
mod unserved;

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use serde::Serialize;
use shared_api::names::{self, annotation, label};
use tls_secrets::is_cert_managers;

use self::certificates::{Found, Secret};
use crate::Outcome;
use crate::cluster::{self, Cluster};
use crate::output::{self, Format, Table};
use crate::referrers::{self, Referrers};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    name: String,
    managed_by: Option<String>,
    /// Its `tls.crt`, or else its first key, with the earliest expiry under any key.
    #[serde(flatten)]
    main: Found,
    /// What its other keys hold.
    other_keys: Vec<Found>,
    #[serde(skip)]
    own_not_after: Option<Timestamp>,
    changed_at: Option<Timestamp>,
    used_by: BTreeSet<String>,
    /// Those that started before `changed_at`.
    older_pods: BTreeSet<String>,
}

pub async fn run(cluster: &Cluster, format: Option<Format>) -> Result<Outcome> {
    let referrers = referrers::list(cluster).await?;
    let mut rows = Vec::new();
    // Helm's are large, and hold no certificate that a pod could use.
    let fields = ListParams::default().fields("type!=helm.sh/release.v1");
    cluster
        .each(&cluster::kind::<core::Secret>(), fields, |secret| {
            rows.extend(row(secret, &referrers))
        })
        .await?;
    rows.sort_unstable_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    cluster
        .each(
            &cluster::kind::<core::Pod>(),
            ListParams::default(),
            |pod| add_pod(&mut rows, &pod),
        )
        .await?;
    rows.sort_unstable_by(|a, b| {
        (a.main.not_after, &a.namespace, &a.name).cmp(&(b.main.not_after, &b.namespace, &b.name))
    });
    if !referrers.refused.is_empty() && !rows.is_empty() {
        let kinds = referrers.refused.join(", ");
        output::note(&format!(
            "USED BY leaves out what you may not list: {kinds}."
        ));
    }
    match format {
        Some(format) => format.write(io::stdout(), &rows)?,
        None if rows.is_empty() && cluster.is_all_namespaces => {
            output::note("There are no TLS Secrets.")
        }
        None if rows.is_empty() => output::note(&format!(
            "There are no TLS Secrets in namespace {}. Try -A.",
            cluster.namespace
        )),
        None => print(rows)?,
    }
    for sentence in unserved::list(cluster, &referrers).await? {
        output::note(&sentence);
    }
    Ok(Outcome::Fine)
}

fn row(secret: Secret, referrers: &Referrers) -> Option<Row> {
    let chain = secret.chain();
    let mut all = secret.certificates(chain.as_ref()).into_iter();
    let mut main = all.next()?;
    let own_not_after = main.not_after;
    let other_keys = Vec::from_iter(all);
    main.not_after = other_keys
        .iter()
        .filter_map(|it| it.not_after)
        .chain(own_not_after)
        .min();
    Some(Row {
        main,
        other_keys,
        own_not_after,
        managed_by: manager(&secret.metadata),
        changed_at: changed_at(&secret.metadata),
        used_by: referrers.users(&secret.metadata, chain),
        namespace: secret.metadata.namespace?,
        name: secret.metadata.name?,
        older_pods: BTreeSet::new(),
    })
}

fn manager(meta: &ObjectMeta) -> Option<String> {
    let annotation = |key| meta.annotations.as_ref()?.get(key);
    // It may have been handed back to cert-manager.
    let is_ours = |owner: &&String| !(owner.starts_with("TelemetryTLS/") && is_cert_managers(meta));
    if let Some(owner) = annotation(annotation::OWNER).filter(is_ours) {
        return Some(format!("gridtls ({owner})"));
    }
    if let Some(certificate) = annotation(annotation::CERT_MANAGER_CERTIFICATE) {
        return Some(format!("cert-manager (Certificate {certificate})"));
    }
    if let Some(owner) = meta.owner_references.iter().flatten().next() {
        return Some(format!("{} {}", owner.kind, owner.name));
    }
    meta.labels.as_ref()?.get(label::MANAGED_BY).cloned()
}

/// Kubernetes keeps no such time. The nearest is the last write by whoever wrote the certificates.
fn changed_at(meta: &ObjectMeta) -> Option<Timestamp> {
    let created = meta.creation_timestamp.as_ref().map(|time| time.0);
    let annotation = |key| meta.annotations.as_ref()?.get(key);
    if let Some(time) =
        annotation(annotation::MATERIAL_CHANGED_AT).and_then(|time| time.parse().ok())
    {
        return Some(time);
    }
    let writes = meta.managed_fields.iter().flatten().filter(|entry| {
        let fields = entry
            .fields_v1
            .as_ref()
            .and_then(|fields| fields.0.get("f:data"));
        fields.is_some_and(|data| data.get("f:tls.crt").or(data.get("f:ca.crt")).is_some())
    });
    writes
        .filter_map(|entry| Some(entry.time.as_ref()?.0))
        .max()
        .or(created)
}

/// `rows` are in the order of their namespaces and names.
fn add_pod(rows: &mut [Row], pod: &DynamicObject) {
    let Some(pod) = rollout::parse::pod(pod) else {
        return;
    };
    for source in pod
        .uses
        .iter()
        .map(|it| &it.source)
        .filter(|it| it.kind == "Secret")
    {
        let index = rows.binary_search_by(|row| {
            (&row.namespace, &row.name).cmp(&(&source.namespace, &source.name))
        });
        let Some(row) = index.ok().and_then(|index| rows.get_mut(index)) else {
            continue;
        };
        row.used_by
            .insert(format!("{} {}", pod.workload.kind, pod.workload.name));
        // A pod's times have whole seconds.
        if pod
            .started
            .zip(row.changed_at)
            .is_some_and(|(started, changed)| started.as_second() < changed.as_second())
        {
            row.older_pods.insert(pod.name.clone());
        }
    }
}

/// One line for each key.
fn print(rows: Vec<Row>) -> Result<()> {
    let now = Timestamp::now();
    let mut table = Table::new(&[
        "NAMESPACE",
        "SECRET",
        "KEY",
        "EXPIRES",
        "ISSUER",
        "KEY TYPE",
        "MANAGED BY",
        "USED BY",
        "PODS OLDER THAN IT",
        "NAMES",
    ])?;
    for row in rows {
        let main = Found {
            not_after: row.own_not_after,
            ..row.main
        };
        let used_by = names::listed(&Vec::from_iter(row.used_by));
        let older_pods = names::listed(&Vec::from_iter(row.older_pods));
        for found in [main].into_iter().chain(row.other_keys) {
            let expires = match found.not_after {
                Some(end) => output::relative(end, now),
                None if found.is_empty => "empty".into(),
                None => "unreadable".into(),
            };
            let names = match found.names.is_empty() {
                true => found.subject.unwrap_or_default(),
                false => names::listed(&found.names),
            };
            table.row(&[
                &row.namespace,
                &row.name,
                &found.key,
                &expires,
                &format!("{:.64}", found.issuer.unwrap_or_default()),
                &found.key_algorithm.unwrap_or_default(),
                row.managed_by.as_deref().unwrap_or_default(),
                &used_by,
                &older_pods,
                &names,
            ])?;
        }
    }
    table.finish()
}
