//! The value of `gridtls.dev/oldIssuers`.

use std::collections::BTreeSet;

use kube::Resource;

use crate::MetadataExt;
use crate::names::annotation;

/// Issuers of cert-manager, each as `<kind>/<namespace>/<name>`. A cluster-scoped one has no namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CertManagerIssuers(pub BTreeSet<String>);

impl CertManagerIssuers {
    /// The issuer of a Secret that cert-manager wrote, by the annotations that it set.
    pub fn issuer_of(secret: &impl Resource) -> Option<String> {
        let name = secret.annotation(annotation::CERT_MANAGER_ISSUER_NAME)?;
        let kind = secret.annotation(annotation::CERT_MANAGER_ISSUER_KIND);
        let kind = kind.filter(|it| !it.is_empty()).unwrap_or("Issuer");
        // External issuers follow cert-manager's habit, as in AWSPCAClusterIssuer.
        let namespace = secret
            .meta()
            .namespace
            .as_deref()
            .filter(|_| !kind.contains("Cluster"));
        Some(format!(
            "{kind:.63}/{}/{name:.253}",
            namespace.unwrap_or_default()
        ))
    }

    /// Those that are on record in Secret `<object>-ca`, or on the object itself.
    pub fn left_by(ca_secret: &impl Resource) -> Self {
        let json = ca_secret.annotation(annotation::OLD_ISSUERS);
        Self(
            json.and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default(),
        )
    }

    /// Records them there.
    pub fn put_in(&self, ca_secret: &mut impl Resource) {
        let json = (!self.0.is_empty()).then(|| serde_json::json!(self.0).to_string());
        ca_secret.set_annotation(annotation::OLD_ISSUERS, json.as_deref());
    }
}
