//! The metrics that every binary has.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    pub leader: Gauge,
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
        };
        registry.register("gridtls_leader", "1 while this replica holds its Lease", metrics.leader.clone());
        registry.register("gridtls_reconciles", "Passes over an object, by result", metrics.reconciles.clone());
        registry.register("gridtls_reconcile_duration_seconds", "The time that a pass took", metrics.durations.clone());
        metrics
    }

    pub fn reconciled(&self, kind: &'static str, result: &'static str, took: Duration) {
        self.reconciles.get_or_create(&[("kind", kind), ("result", result)]).inc();
        self.durations.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
    }
}
