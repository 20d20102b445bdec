//! The gauges about each object's certificates and rollouts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use operator::{AnyRef, Gauges, Labels, Manager};
use rollout::Name;
use shared_api::names::metric;
use shared_api::workloads::{CertificateStatus, WorkloadsStatus};

pub struct Metrics {
    expiry: Gauges,
    served_expiry: Gauges,
    due: Gauges,
    stuck: Gauges,
}

impl Metrics {
    pub fn register(manager: &Manager) -> Self {
        Self {
            expiry: manager.gauges(metric::CERTIFICATE_EXPIRY, metric::CERTIFICATE_EXPIRY_HELP),
            served_expiry: manager.gauges(
                "gridtls_served_certificate_expiry_timestamp_seconds",
                "When the oldest certificate of a Secret that a pod was seen to serve expires",
            ),
            due: manager.gauges(metric::CERTIFICATE_DUE, metric::CERTIFICATE_DUE_HELP),
            stuck: manager.gauges(
                "gridtls_rollouts_stuck",
                "Workloads that did not become ready on new material",
            ),
        }
    }

    /// Replaces the object's series.
    pub fn export(
        &self,
        object: &AnyRef,
        certificates: &[CertificateStatus],
        workloads: Option<&WorkloadsStatus>,
    ) {
        let owner = object.to_string();
        let secret_labels = |it: &CertificateStatus| secret_labels(object, &it.secret_name);
        self.expiry.set(
            &owner,
            certificates
                .iter()
                .map(|it| (secret_labels(it), it.not_after.as_second())),
        );
        self.due.set(
            &owner,
            certificates
                .iter()
                .map(|it| (secret_labels(it), it.due_at.as_second())),
        );
        let stuck = workloads.map_or(0, |it| it.stuck.len().try_into().unwrap_or(i64::MAX));
        self.stuck
            .set(&owner, (stuck > 0).then(|| (labels(object), stuck)));
    }

    /// Replaces the object's series of what is served.
    pub fn export_served(&self, object: &AnyRef, expiry: &BTreeMap<Name, Timestamp>) {
        let series = expiry
            .iter()
            .map(|(secret, end)| (secret_labels(object, &secret.name), end.as_second()));
        self.served_expiry.set(&object.to_string(), series);
    }
}

fn labels(object: &AnyRef) -> Labels {
    vec![
        ("kind", object.dyntype.kind.clone()),
        ("namespace", object.namespace.clone().unwrap_or_default()),
        ("name", object.name.clone()),
    ]
}

fn secret_labels(object: &AnyRef, secret: &str) -> Labels {
    let mut labels = labels(object);
    labels.push(("secret", secret.into()));
    labels
}
