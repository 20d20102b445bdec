//! The annotations of gridtls that no controller has acted on.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ListParams, PartialObjectMeta};
use shared_api::ConditionType::CaInjected;
use shared_api::names::annotation::{INJECT_CA_FROM, ISSUER};
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Condition, MetadataExt, Name, shim};

use crate::cluster::{self, Cluster, code, if_possible};
use crate::referrers::Referrers;

/// A sentence for each.
pub async fn list(cluster: &Cluster, referrers: &Referrers) -> Result<Vec<String>> {
    let mut for_shim = referrers.for_shim.clone();
    let add = |it: PartialObjectMeta| {
        let is_annotated = it.annotation(ISSUER).is_some();
        for_shim.extend(is_annotated.then(|| Name::of("Service", &it.metadata)));
    };
    if_possible(
        cluster
            .each(&cluster::kind::<Service>(), ListParams::default(), add)
            .await,
    )?;
    let in_scope =
        |source: &Name| cluster.is_all_namespaces || source.namespace == cluster.namespace;
    let for_injector = Vec::from_iter(
        referrers
            .for_injector()
            .filter(|(_, source)| in_scope(source)),
    );
    if for_shim.is_empty() && for_injector.is_empty() {
        return Ok(Vec::new());
    }

    let mut served = BTreeSet::new();
    let add = |it: TelemetryTLS| {
        served.extend(shim::made_for(&it));
        let mut statuses = it.status.iter();
        if statuses.any(|it| Condition::find(&it.conditions, CaInjected).is_some()) {
            served.insert(Name::of("TelemetryTLS", &it.metadata));
        }
    };
    match cluster
        .each(&cluster::kind::<TelemetryTLS>(), ListParams::default(), add)
        .await
    {
        Err(error) if code(&error) == Some(403) => return Ok(Vec::new()),
        result => if_possible(result)?,
    };
    let shim = for_shim.iter().filter(|it| !served.contains(it)).map(|it| {
        format!("{it} has {ISSUER}, and nobody serves it. See its Events, or set the chart's shim.enabled.")
    });
    let injector = for_injector.iter().filter(|(_, source)| !served.contains(source)).map(|(it, source)| {
        format!("{it} has {INJECT_CA_FROM}, and nobody serves it. Check that {source} exists, and set the chart's caInjector.enabled.")
    });
    Ok(shim.chain(injector).collect())
}
