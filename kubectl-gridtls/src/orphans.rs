//! The Secrets and bundles that no object asks for, and that are kept because they are in use.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ListParams, ObjectMeta};
use pki::{Bundle, Certificate};
use shared_api::Reason;
use shared_api::names::{annotation, key, label};
use shared_api::reasons::rollup::Summary as Degraded;
use shared_api::telemetry::OrphanStatus;

use crate::cluster::{self, Cluster};
use crate::object::{Problem, Summary};
use crate::output;
use crate::scan::certificates;

pub struct Orphan {
    kind: &'static str,
    namespace: String,
    name: String,
    used_by: String,
    not_after: Option<Timestamp>,
}

/// Those that the user may list. A role that may only view can list the bundles, but no Secret.
pub async fn list(cluster: &Cluster) -> Result<Vec<Orphan>> {
    let mut orphans = Vec::new();
    let selected = ListParams::default().labels(label::ORPHAN_IN_USE);
    let secrets = cluster
        .each(
            &cluster::kind::<Secret>(),
            selected.clone(),
            |it: certificates::Secret| {
                let first = it.certificates(it.chain().as_ref()).into_iter().next();
                orphans.extend(Orphan::new(
                    "Secret",
                    &it.metadata,
                    first.and_then(|it| it.not_after),
                ))
            },
        )
        .await;
    let bundles = cluster
        .each(&cluster::kind::<ConfigMap>(), selected, |it: ConfigMap| {
            let pem = it.data.as_ref().and_then(|data| data.get(key::CA_CRT));
            let cas = pem
                .and_then(|pem| Bundle::from_pem(pem).ok())
                .unwrap_or_default();
            let not_after = cas.iter().map(Certificate::not_after).max();
            orphans.extend(Orphan::new("ConfigMap", &it.metadata, not_after))
        })
        .await;
    for (kind, result) in [("Secret", secrets), ("ConfigMap", bundles)] {
        match result {
            Err(error) if cluster::code(&error) == Some(403) => output::note(&format!(
                "Any {kind} that a deleted object left in use is left out, since you may not list them."
            )),
            result => result?,
        }
    }
    Ok(orphans)
}

impl Orphan {
    /// `None` for a copy that someone made, and for one that someone has taken out of our hands.
    fn new(kind: &'static str, meta: &ObjectMeta, not_after: Option<Timestamp>) -> Option<Self> {
        let annotations = meta.annotations.as_ref()?;
        let namespace = meta.namespace.clone()?;
        let name = meta.name.clone()?;
        let is_ours = annotations.contains_key(annotation::OWNER)
            && annotations.get(annotation::WRITTEN_AS) == Some(&format!("{namespace}/{name}"));
        Some(Self {
            used_by: annotations
                .get(annotation::USED_BY)
                .filter(|_| is_ours)?
                .clone(),
            kind,
            namespace,
            name,
            not_after,
        })
    }

    pub fn summary(&self) -> Summary<'_> {
        let status = OrphanStatus {
            name: format!("{} {}/{}", self.kind, self.namespace, self.name),
            used_by: self.used_by.clone(),
        };
        let problem = Problem {
            reason: Degraded::OrphanInUse.as_str().into(),
            message: format!("{status} {}", OrphanStatus::FIX),
        };
        Summary {
            kind: self.kind,
            namespace: Some(&self.namespace),
            name: &self.name,
            problems: vec![problem],
            waiting_for: Some(&self.used_by),
            earliest_expiry: self.not_after,
            ..Summary::default()
        }
    }
}
