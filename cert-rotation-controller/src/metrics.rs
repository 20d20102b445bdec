//! The gauges about each object's certificates and rollouts.

use operator::{AnyRef, Gauges, Manager};
use shared_api::workloads::{CertificateStatus, WorkloadsStatus};

pub struct Metrics {
    expiry: Gauges,
    due: Gauges,
    stuck: Gauges,
}

impl Metrics {
    pub fn register(manager: &Manager) -> Self {
        Self {
            expiry: manager.gauges(
                "gridtls_certificate_expiry_timestamp_seconds",
                "When the certificate in a Secret expires",
            ),
            due: manager.gauges(
                "gridtls_certificate_due_timestamp_seconds",
                "When the certificate in a Secret is due to be replaced",
            ),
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
        let kind = &object.dyntype.kind;
        let namespace = object.namespace.clone().unwrap_or_default();
        let owner = format!("{kind} {namespace}/{}", object.name);
        let labels = vec![
            ("kind", kind.clone()),
            ("namespace", namespace),
            ("name", object.name.clone()),
        ];
        let secret_labels = |it: &CertificateStatus| {
            [labels.clone(), vec![("secret", it.secret_name.clone())]].concat()
        };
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
            .set(&owner, (stuck > 0).then_some((labels, stuck)));
    }
}
