//! The metrics that every binary has, and gauges about objects.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use shared_api::Component;

use crate::{Context, lock};

type Fixed<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    pub leader: Gauge,
    reconciles: Family<Fixed<2>, Counter>,
    durations: Family<Fixed<1>, Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub fn register(registry: &mut Registry, component: Component) -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
        };
        let own = registry.sub_registry_with_label(("component".into(), component.binary().into()));
        own.register("gridtls_leader", "1 while this replica holds its Lease", metrics.leader.clone());
        registry.register("gridtls_reconciles", "Passes over an object, by result", metrics.reconciles.clone());
        registry.register("gridtls_reconcile_duration_seconds", "The time that a pass took", metrics.durations.clone());
        metrics
    }

    pub fn reconciled(&self, kind: &'static str, result: &'static str, took: Duration) {
        self.reconciles.get_or_create(&[("kind", kind), ("result", result)]).inc();
        self.durations.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
    }
}

/// The labels of one series.
pub type Labels = Vec<(&'static str, String)>;

/// A gauge whose series belong to objects, and go when those do.
#[derive(Clone, Default)]
pub struct Gauges {
    family: Family<Labels, Gauge>,
    held: Arc<Mutex<HashMap<String, Vec<Labels>>>>,
}

impl Gauges {
    /// Replaces every series of `owner`.
    pub fn set(&self, owner: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let mut kept = Vec::new();
        for (labels, value) in series {
            self.family.get_or_create(&labels).set(value);
            kept.push(labels);
        }
        let mut held = lock(&self.held);
        for stale in held.remove(owner).iter().flatten().filter(|labels| !kept.contains(labels)) {
            self.family.remove(stale);
        }
        if !kept.is_empty() {
            held.insert(owner.into(), kept);
        }
    }
}

impl Context {
    /// Exports a gauge with labels for as long as this term lasts.
    pub fn gauges(&self, name: &str, help: &str) -> Gauges {
        Gauges { family: self.metric(name, help, Family::default()), held: Arc::default() }
    }
}
