//! Which namespaces have opted in to what another publishes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Namespace;
use kube::api::DynamicObject;
use shared_api::names::label::TRUST_PREFIX;
use shared_api::telemetry::TelemetryTLS;

use crate::{Context, Index, Watch, Watched, lock};

/// The namespaces with a trust label.
pub struct Trusting(Arc<Mutex<Index<String, String>>>);

impl Trusting {
    /// Watches the namespaces, and returns once it has them. An object is woken when its takers change.
    pub async fn watch(ctx: &Context, objects: Watched<TelemetryTLS>) -> Self {
        let (index, install) = (Arc::new(Mutex::new(Index::default())), ctx.process.clone());
        let sources = move |namespace: DynamicObject| {
            let (name, labels) = (namespace.metadata.name?, namespace.metadata.labels?);
            let sources = labels
                .iter()
                .filter(|(_, value)| *value == "true")
                .filter_map(|(key, _)| key.strip_prefix(TRUST_PREFIX));
            let sources: BTreeSet<String> = sources
                .filter(|source| *source != name)
                .map(Into::into)
                .collect();
            (install.serves(&name)
                && namespace.metadata.deletion_timestamp.is_none()
                && !sources.is_empty())
            .then_some(sources)
        };
        let kept = index.clone();
        let cache = ctx.cache_with(
            Watch::cluster::<Namespace>().metadata_only(),
            sources,
            move |key, old, new| {
                let (old, new) = (
                    old.cloned().unwrap_or_default(),
                    new.cloned().unwrap_or_default(),
                );
                let mut index = lock(&kept);
                index.retain(&key.name().to_owned(), |source| new.contains(source));
                for source in &new {
                    index.add(&key.name().to_owned(), source.clone());
                }
                drop(index);
                old.symmetric_difference(&new)
                    .for_each(|source| objects.wake_in(source, |_| true));
            },
        );
        cache.synced().await;
        Self(index)
    }

    /// `source`, and the namespaces that take its bundles and certificates.
    pub fn reach(&self, source: &str) -> BTreeSet<String> {
        let source = source.to_owned();
        lock(&self.0)
            .holders(&source)
            .chain([&source])
            .cloned()
            .collect()
    }
}
