//! The gauges about orphans that are in use.

use kube::runtime::reflector::ObjectRef;
use operator::{Gauges, Manager, object_labels};
use shared_api::names::metric;
use shared_api::telemetry::TelemetryTLS;

use super::decide::Plan;

/// The first two have the names and labels of cert-rotation-controller's, so that the same alerts cover them.
pub struct Metrics {
    expiry: Gauges,
    due: Gauges,
    in_use: Gauges,
}

impl Metrics {
    pub fn register(manager: &Manager) -> Self {
        Self {
            expiry: manager.gauges(metric::CERTIFICATE_EXPIRY, metric::CERTIFICATE_EXPIRY_HELP),
            due: manager.gauges(metric::CERTIFICATE_DUE, metric::CERTIFICATE_DUE_HELP),
            in_use: manager.gauges(
                "gridtls_orphans_in_use",
                "Secrets and bundles that are in use, and that no object asks for",
            ),
        }
    }

    /// Replaces the owner's series.
    pub fn export(&self, owner: &ObjectRef<TelemetryTLS>, plan: &Plan) {
        let key = owner.to_string();
        let mut expiry = Vec::new();
        let mut due = Vec::new();
        for (secret, dates) in &plan.expiring {
            let mut labels = object_labels(owner);
            labels.push(("secret", secret.name.clone()));
            expiry.push((labels.clone(), dates.not_after.as_second()));
            due.push((labels, dates.due.as_second()));
        }
        self.expiry.set(&key, expiry);
        self.due.set(&key, due);
        let count = i64::try_from(plan.in_use).ok().filter(|count| *count > 0);
        self.in_use
            .set(&key, count.map(|count| (object_labels(owner), count)));
    }
}
