//! The metrics that every binary has, and gauges about objects.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use shared_api::Component;

use crate::{Context, lock};

const BUCKETS: [f64; 8] = [0.001, 0.004, 0.016, 0.064, 0.256, 1.024, 4.096, 16.384];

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
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
        };
        let own = registry.sub_registry_with_label(("component".into(), component.binary().into()));
        own.register(
            "gridtls_leader",
            "1 while this replica holds its Lease",
            metrics.leader.clone(),
        );
        registry.register(
            "gridtls_reconciles",
            "Passes over an object, by result",
            metrics.reconciles.clone(),
        );
        registry.register(
            "gridtls_reconcile_duration_seconds",
            "The time that a pass took",
            metrics.durations.clone(),
        );
        metrics
    }

    pub fn reconciled(&self, kind: &'static str, result: &'static str, took: Duration) {
        self.reconciles
            .get_or_create(&[("kind", kind), ("result", result)])
            .inc();
        self.durations
            .get_or_create(&[("kind", kind)])
            .observe(took.as_secs_f64());
    }
}

/// The labels of one series.
pub type Labels = Vec<(&'static str, String)>;

/// A gauge whose series belong to objects, and go when those do. All of them have the same labels, in the same order.
#[derive(Clone, Debug, Default)]
pub struct Gauges(Arc<Mutex<Series>>);

/// There is a series for each certificate, and a `Family` would take several times the memory.
#[derive(Debug, Default)]
struct Series {
    labels: Vec<&'static str>,
    /// By owner: the values of the labels, one on each line, and the gauge's.
    values: BTreeMap<Box<str>, Vec<(Box<str>, i64)>>,
}

impl Gauges {
    /// Replaces every series of `owner`.
    pub fn set(&self, owner: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let (mut held, mut kept) = (lock(&self.0), BTreeMap::new());
        for (labels, value) in series {
            let (names, texts): (_, Vec<_>) = labels.into_iter().unzip();
            held.labels = names;
            kept.insert(texts.join("\n").into(), value);
        }
        let mut kept = Vec::from_iter(kept);
        kept.shrink_to_fit();
        match kept.is_empty() {
            true => held.values.remove(owner),
            false => held.values.insert(owner.into(), kept),
        };
    }
}

impl EncodeMetric for Gauges {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let held = lock(&self.0);
        held.values
            .values()
            .flatten()
            .try_for_each(|(texts, value)| {
                let labels: Vec<_> = held.labels.iter().copied().zip(texts.split('\n')).collect();
                encoder.encode_family(&labels)?.encode_gauge(value)
            })
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }

    fn is_empty(&self) -> bool {
        lock(&self.0).values.is_empty()
    }
}

impl Context {
    /// Exports a gauge with labels for as long as this term lasts.
    pub fn gauges(&self, name: &str, help: &str) -> Gauges {
        self.metric(name, help, Gauges::default())
    }
}
