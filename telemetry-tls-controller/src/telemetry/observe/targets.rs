//! Reads the ConfigMaps and Secrets of `bundle.targets`.

use operator::ApiError;
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::{Mountable, Owner, targets};

use crate::children::{Child, ChildKind, reference};
use crate::cluster::{Cluster, Read};
use crate::telemetry::asked_for::AskedFor;
use crate::telemetry::snapshot::{Target, TargetOwner};

/// Those of one kind, in one namespace. `get` reads one by its name.
pub async fn read<K: Mountable, F: Future<Output = Read<K>>>(
    cluster: &impl Cluster,
    object: &TelemetryTLS,
    us: &Owner,
    kind: ChildKind,
    namespace: &str,
    get: impl Fn(String) -> F,
) -> Result<Vec<Target<K>>, ApiError> {
    let mut all = Vec::new();
    for (name, keys) in targets::named::<K>(object) {
        let child = Child::new(kind, namespace, name);
        let existing = get(name.into()).await?;
        let id = existing
            .as_ref()
            .and_then(|it| it.annotation(annotation::OWNER));
        let other_owner = match id.filter(|id| *id != us.id) {
            Some(id) => Some(other_owner(cluster, id, &child, us).await?),
            None => None,
        };
        all.push(Target {
            child,
            keys,
            existing,
            other_owner,
        });
    }
    Ok(all)
}

async fn other_owner(
    cluster: &impl Cluster,
    id: &str,
    child: &Child,
    us: &Owner,
) -> Result<TargetOwner, ApiError> {
    let mut other = TargetOwner {
        id: id.into(),
        asks: true,
        is_neighbour: false,
    };
    if let Some(reference) = reference::<TelemetryTLS>(id) {
        let namespace = reference.namespace.as_deref().unwrap_or_default();
        other.is_neighbour = namespace == us.namespace();
        other.asks = match cluster.object(&reference) {
            Some(object) => AskedFor::by(&object, cluster).contains(child),
            None => !cluster.has_listed(namespace) || !cluster.is_deleted(&reference).await?,
        };
    }
    Ok(other)
}
