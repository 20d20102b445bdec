//! Which namespaces have opted in to what another publishes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use shared_api::names::label::TRUST_PREFIX;
use shared_api::telemetry::{TelemetryTLS, trust_label};

/// For a reflector: the namespace with nothing but its name and its labels.
pub fn with_labels_only(namespace: Namespace) -> Namespace {
    let metadata = ObjectMeta {
        name: namespace.metadata.name,
        resource_version: namespace.metadata.resource_version,
        labels: namespace.metadata.labels,
        ..ObjectMeta::default()
    };
    Namespace {
        metadata,
        ..Namespace::default()
    }
}

/// For a reflector: the namespace with its trust labels alone, if it has any and is not being deleted.
pub fn keep_opted_in(mut namespace: Namespace) -> Option<Namespace> {
    let labels = namespace.labels_mut();
    labels.retain(|key, value| key.starts_with(TRUST_PREFIX) && value == "true");
    let is_opted_in = !labels.is_empty() && namespace.metadata.deletion_timestamp.is_none();
    is_opted_in.then(|| with_labels_only(namespace))
}

/// `source`, and those of the reflector's namespaces that take its bundles and certificates.
pub fn targets(opted_in: &Store<Namespace>, source: &str) -> BTreeSet<String> {
    let label = trust_label(source);
    let trusting = opted_in.state_filter(|namespace| namespace.labels().contains_key(&label));
    trusting
        .iter()
        .map(|namespace| namespace.name_any())
        .chain([source.into()])
        .collect()
}

/// For a watch: the objects whose bundles and certificates the namespace takes.
pub fn sources(
    objects: &Store<TelemetryTLS>,
    namespace: &Namespace,
) -> Vec<ObjectRef<TelemetryTLS>> {
    let sources: Vec<_> = namespace
        .labels()
        .keys()
        .filter_map(|key| key.strip_prefix(TRUST_PREFIX))
        .collect();
    let trusted = objects.state_filter(|object| sources.contains(&object.namespace_name()));
    trusted
        .iter()
        .map(|object| ObjectRef::from_obj(&**object))
        .collect()
}
