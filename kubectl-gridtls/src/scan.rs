//! `scan`: every TLS Secret, whoever made it. Of a Secret's data, only the certificates are parsed.

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use pki::{Bundle, Chain};
use serde::{Deserialize, Serialize};
use shared_api::names::{self, annotation, label};

use crate::cluster::{self, Cluster};
use crate::output::{self, Format, Table};
use crate::referrers::{self, Referrers};
use crate::{Outcome, inspect};

/// A Secret, less its keys.
#[derive(Deserialize)]
pub struct PublicPart {
    pub metadata: ObjectMeta,
    #[serde(default)]
    data: Certificates,
}

impl PublicPart {
    /// When its chain expires, if that can be read.
    pub fn not_after(&self) -> Option<Timestamp> {
        self.certificates()
            .map(|(chain, cas)| inspect::expiry(&chain, &cas))
    }

    fn certificates(&self) -> Option<(Chain, Bundle)> {
        let chain = Chain::from_pem(&self.data.chain.as_ref()?.0).ok()?;
        let cas = self
            .data
            .cas
            .as_ref()
            .and_then(|pem| Bundle::from_pem(&pem.0).ok());
        Some((chain, cas.unwrap_or_default()))
    }
}

#[derive(Default, Deserialize)]
struct Certificates {
    #[serde(rename = "tls.crt")]
    chain: Option<ByteString>,
    #[serde(rename = "ca.crt")]
    cas: Option<ByteString>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    name: String,
    managed_by: Option<String>,
    /// `None` if `tls.crt` can't be read.
    not_after: Option<Timestamp>,
    /// Whether `tls.crt` has no value yet.
    is_empty: bool,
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
        .each(&cluster::kind::<Secret>(), fields, |secret| {
            rows.extend(row(secret, &referrers))
        })
        .await?;
    rows.sort_unstable_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    cluster
        .each(&cluster::kind::<Pod>(), ListParams::default(), |pod| {
            add_pod(&mut rows, &pod)
        })
        .await?;
    rows.sort_unstable_by(|a, b| {
        (a.not_after, &a.namespace, &a.name).cmp(&(b.not_after, &b.namespace, &b.name))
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
    Ok(Outcome::Fine)
}

fn row(secret: PublicPart, referrers: &Referrers) -> Option<Row> {
    let certificates = secret.certificates();
    Some(Row {
        is_empty: secret.data.chain.as_ref()?.0.is_empty(),
        managed_by: manager(&secret.metadata),
        not_after: certificates
            .as_ref()
            .map(|(chain, cas)| inspect::expiry(chain, cas)),
        changed_at: changed_at(&secret.metadata),
        used_by: referrers.users(&secret.metadata, certificates),
        namespace: secret.metadata.namespace?,
        name: secret.metadata.name?,
        older_pods: BTreeSet::new(),
    })
}

fn manager(meta: &ObjectMeta) -> Option<String> {
    let annotation = |key| meta.annotations.as_ref()?.get(key);
    if let Some(owner) = annotation(annotation::OWNER) {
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

fn print(rows: Vec<Row>) -> Result<()> {
    let now = Timestamp::now();
    let mut table = Table::new(&[
        "NAMESPACE",
        "SECRET",
        "EXPIRES",
        "MANAGED BY",
        "USED BY",
        "PODS OLDER THAN IT",
    ])?;
    for row in rows {
        let expires = match row.not_after {
            Some(end) => output::relative(end, now),
            None if row.is_empty => "empty".into(),
            None => "unreadable".into(),
        };
        table.row(&[
            &row.namespace,
            &row.name,
            &expires,
            &row.managed_by.unwrap_or_default(),
            &names::listed(&Vec::from_iter(row.used_by)),
            &names::listed(&Vec::from_iter(row.older_pods)),
        ])?;
    }
    table.finish()
}
