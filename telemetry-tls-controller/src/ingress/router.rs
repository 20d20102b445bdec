//! A guest's IngressControllers, and which certificates may reach them.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use pki::Certificate;
use serde::Deserialize;
use shared_api::ConditionType::Delivered;
use shared_api::DesiredCondition;
use shared_api::reasons::issuing::Delivery;

/// Where IngressControllers are.
pub const OPERATOR_NAMESPACE: &str = "openshift-ingress-operator";

/// Where their default certificates are.
pub const ROUTER_NAMESPACE: &str = "openshift-ingress";

/// How long the ingress operator is given to set the domain of a new IngressController.
const ADMISSION_LIMIT: SignedDuration = SignedDuration::from_secs(20);

/// The fields of an IngressController that we read.
#[derive(Clone, Debug, Deserialize)]
pub struct IngressController {
    pub metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    domain: Option<String>,
    default_certificate: Option<SecretRef>,
}

#[derive(Clone, Debug, Deserialize)]
struct SecretRef {
    name: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Status {
    domain: Option<String>,
}

shared_api::foreign_resource!(
    IngressController,
    "operator.openshift.io",
    "v1",
    "ingresscontrollers"
);

impl IngressController {
    /// The name of the Secret with its default certificate.
    pub fn default_certificate(&self) -> Option<&str> {
        self.spec
            .as_ref()?
            .default_certificate
            .as_ref()?
            .name
            .as_deref()
    }

    /// Whether the Secret of that name is its default certificate.
    pub fn uses(&self, secret: &str) -> bool {
        self.default_certificate() == Some(secret)
    }

    /// Whether the certificate is for the domain that it serves.
    pub fn is_served_by(&self, leaf: &Certificate) -> bool {
        self.domain()
            .is_some_and(|domain| has_wildcard(leaf, &domain))
    }

    /// Whether it is so new that its domain is yet to be set.
    pub fn awaits_domain(&self, now: Timestamp) -> bool {
        let created = self.metadata.creation_timestamp.as_ref();
        self.domain().is_none()
            && created.is_some_and(|created| now.duration_since(created.0) < ADMISSION_LIMIT)
    }

    /// `Delivered`, if it is known to serve a domain that the certificate for `wanted` is not for.
    pub fn mismatch(&self, leaf: &Certificate, wanted: &str) -> Option<DesiredCondition> {
        let served = self
            .domain()
            .filter(|served| served != wanted && !has_wildcard(leaf, served))?;
        let name = self.metadata.name.as_deref().unwrap_or_default();
        // Both come from the guest, which may send anything.
        let message = format!(
            "IngressController {name:.253} in the guest serves {served:.253}, but the certificate is for *.{wanted}, \
             so the router keeps the certificate that it has. Correct cluster or domain, or deliver to another \
             IngressController and Secret."
        );
        Some(DesiredCondition::new_false(
            Delivered,
            Delivery::IngressDomainMismatch,
            message,
        ))
    }

    /// The ingress operator sets `status.domain` once, from `spec.domain` or the cluster's, and serves that for good.
    fn domain(&self) -> Option<String> {
        let status = self
            .status
            .as_ref()
            .and_then(|status| status.domain.as_deref());
        let spec = self.spec.as_ref().and_then(|spec| spec.domain.as_deref());
        let domain = [status, spec]
            .into_iter()
            .flatten()
            .find(|domain| !domain.is_empty())?;
        Some(domain.trim_end_matches('.').to_ascii_lowercase())
    }
}

pub fn has_wildcard(leaf: &Certificate, domain: &str) -> bool {
    leaf.dns_names().contains(&format!("*.{domain}"))
}

#[cfg(test)]
mod tests {
    use pki::{Ca, KeyAlgorithm, LeafSpec, Usages};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_domain_in_status_counts_before_the_one_in_the_spec() {
        let validity = SignedDuration::from_hours(1);
        let ca = Ca::generate("test", KeyAlgorithm::P256, validity, Timestamp::now()).unwrap();
        let dns_names = vec!["*.apps.example.com".into()];
        let spec = LeafSpec {
            dns_names,
            usages: Usages::SERVER,
            validity,
            ..LeafSpec::default()
        };
        let pair = ca
            .issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())
            .unwrap();
        let cases = [
            (json!(null), json!(null), false),
            (json!("Apps.Example.com."), json!(""), false),
            (json!("other.example.com"), json!("apps.example.com"), false),
            (json!("apps.example.com"), json!("other.example.com"), true),
            (json!("example.com"), json!(null), true),
            (json!(null), json!("shard.apps.example.com"), true),
        ];
        for (spec, status, is_mismatch) in cases {
            let object =
                json!({"metadata": {}, "spec": {"domain": spec}, "status": {"domain": status}});
            let router: IngressController = serde_json::from_value(object.clone()).unwrap();
            assert_eq!(
                router.mismatch(pair.leaf(), "apps.example.com").is_some(),
                is_mismatch,
                "{object}"
            );
        }
    }
}
