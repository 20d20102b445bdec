//! The metrics that every binary has, and gauges about objects.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kube::Resource;
use kube::runtime::reflector::ObjectRef;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::lock;

const BUCKETS: [f64; 8] = [0.001, 0.004, 0.016, 0.064, 0.256, 1.024, 4.096, 16.384];

type Fixed<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    pub leader: Gauge,
    pub forbidden: Gauges,
    pub reconciles: Family<Fixed<2>, Counter>,
    pub durations: Family<Fixed<1>, Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub fn register(registry: &mut Registry, component: &'static str) -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            forbidden: Gauges::default(),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
        };
        let own = registry.sub_registry_with_label(("component".into(), component.into()));
        own.register(
            "gridtls_leader",
            "1 while this replica holds its Lease",
            metrics.leader.clone(),
        );
        registry.register(
            "gridtls_reconciles",
            "Reconciles, by kind and result",
            metrics.reconciles.clone(),
        );
        registry.register(
            "gridtls_reconcile_duration_seconds",
            "The time that a reconcile took",
            metrics.durations.clone(),
        );
        registry.register(
            "gridtls_watch_forbidden",
            "1 for a watch that the API server forbids",
            metrics.forbidden.clone(),
        );
        metrics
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
    /// By owner.
    values: BTreeMap<Box<str>, Box<[Sample]>>,
}

/// The values of the labels, one on each line, and that of the gauge.
type Sample = (Box<str>, i64);

impl Gauges {
    /// Replaces every series of `owner`.
    pub fn set(&self, owner: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let mut all = lock(&self.0);
        let mut distinct = BTreeMap::new();
        for (labels, value) in series {
            let (names, texts): (_, Vec<_>) = labels.into_iter().unzip();
            all.labels = names;
            distinct.insert(texts.join("\n").into(), value);
        }
        if distinct.is_empty() {
            all.values.remove(owner);
        } else {
            all.values
                .insert(owner.into(), distinct.into_iter().collect());
        }
    }
}

impl EncodeMetric for Gauges {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let all = lock(&self.0);
        all.values
            .values()
            .flatten()
            .try_for_each(|(texts, value)| {
                let labels: Vec<_> = all.labels.iter().copied().zip(texts.split('\n')).collect();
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

/// The labels that name an object in a metric.
pub fn object_labels<K: Resource<DynamicType = ()>>(object: &ObjectRef<K>) -> Labels {
    vec![
        ("kind", K::kind(&()).into()),
        ("namespace", object.namespace.clone().unwrap_or_default()),
        ("name", object.name.clone()),
    ]
}
