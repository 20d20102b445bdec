//! The Certificate of an IngressTLS, and what there is to deliver.

use issuer::cert_manager::DesiredCertificate;
use issuer::policy::RenewalRequest;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use shared_api::ConditionType::{Accepted, Delivered, Issued, ResolvedRefs};
use shared_api::names::key;
use shared_api::reasons::issuing::{Delivery, Input, Issuing};
use shared_api::{DesiredCondition, SecretData, earliest_after};
use tls_secrets::{Owner, TlsSecret, expected_of_ingress};

use super::access::Access;
use super::guest::DesiredSecret;
use super::kubeconfig;
use super::observe::Snapshot;
use crate::write::Write;

pub struct Plan {
    pub writes: Vec<Write>,
    /// The merge patch that sets the HostedCluster's ingress domain.
    pub hosted_patch: Option<Value>,
    pub conditions: Vec<DesiredCondition>,
    /// What to deliver, or `Delivered`.
    pub delivery: Result<DesiredSecret, DesiredCondition>,
    pub requeue_at: Option<Timestamp>,
}

pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let object = &snapshot.object;
    let owner = Owner::of(&**object);
    let name = object.secret_name();
    let wildcard = object.wildcard();
    let desired = DesiredCertificate {
        owner: &owner,
        namespace: object.namespace_name(),
        name: &name,
        // A common name can't pass 64 characters, and a wildcard for a hosted cluster easily does.
        spec: json!({
            "issuerRef": object.spec.issuer_ref,
            "dnsNames": [&wildcard],
            "commonName": null,
            "privateKey": {"rotationPolicy": "Always"},
        }),
        requests: &[RenewalRequest::of(&**object)],
        renew_for: None,
        is_installed: snapshot.has_cert_manager,
        certificate: snapshot.certificate.as_deref(),
        secret: snapshot.secret.as_deref(),
    };
    let secret = snapshot
        .secret
        .as_deref()
        .filter(|secret| !secret.bytes(key::TLS_CRT).is_empty());
    let (mut pair, error) = match secret.map(|it| it.validate(&expected_of_ingress(&wildcard), now))
    {
        Some(Ok(pair)) => (Some(pair), None),
        Some(Err(error)) => (None, Some(error.message)),
        None => (None, None),
    };

    let mut writes: Vec<_> = snapshot
        .leftovers
        .iter()
        .filter_map(|it| it.deletion(&owner))
        .collect();
    let issued = match desired.write() {
        Ok(write) => {
            writes.extend(write.map(Write::Certificate));
            writes.extend(
                desired
                    .adopt_secret(false)
                    .map(|it| Write::Secret(it.into(), Vec::new())),
            );
            let done = format!(
                "Secret {name} holds the certificate.{}",
                desired.note().unwrap_or_default()
            );
            let failure = desired.issued_condition(error.as_deref(), pair.is_some());
            failure.unwrap_or_else(|| DesiredCondition::new_true(Issued, done))
        }
        Err(failure) => {
            // A key that is not this object's must not leave the cluster through it.
            pair.take_if(|_| !secret.is_some_and(|secret| owner.owns(secret)));
            failure
        }
    };

    let access = access(snapshot);
    let hosted_patch = hosted_patch(snapshot);
    let resolved = match access.as_ref().err().or(hosted_patch.as_ref().err()) {
        Some(failure) => failure.clone(),
        None => {
            DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there.")
        }
    };
    let undelivered =
        |reason, message: &str| Err(DesiredCondition::new_false(Delivered, reason, message));
    let delivery = match (access, pair) {
        (Ok(access), Some(pair)) => Ok(DesiredSecret {
            access,
            pair,
            domain: object.domain(),
            to: object.spec.deliver_to.clone(),
            owner,
            same_domain: snapshot.same_domain.clone(),
        }),
        (Err(_), _) => undelivered(
            Delivery::AwaitingKubeconfig,
            "There is no usable kubeconfig. See ResolvedRefs.",
        ),
        (_, None) => undelivered(
            Delivery::AwaitingCertificate,
            "There is no good certificate, so the guest keeps what it has. See Issued.",
        ),
    };
    let leaf = secret.and_then(|secret| secret.leaf().ok());
    let mut requeue_times: Vec<_> = leaf
        .iter()
        .flat_map(|it| [it.not_before(), it.not_after()])
        .collect();
    if !snapshot.can_read_hosted && object.hosted_cluster().is_some() {
        // A list that turns out to be empty triggers nothing.
        requeue_times.extend(now.checked_add(SignedDuration::from_secs(10)));
    }
    Plan {
        writes,
        hosted_patch: hosted_patch.unwrap_or_default(),
        conditions: vec![
            DesiredCondition::new_true(Accepted, "The spec is valid."),
            resolved,
            issued,
        ],
        delivery,
        requeue_at: earliest_after(now, requeue_times),
    }
}

/// The patch that the HostedCluster needs, if any. An error is `ResolvedRefs`.
fn hosted_patch(snapshot: &Snapshot) -> Result<Option<Value>, DesiredCondition> {
    let Some(reference) = &snapshot.object.spec.hosted_cluster_ref else {
        return Ok(None);
    };
    let name = &reference.name;
    if !snapshot.can_read_hosted {
        let message = format!(
            "HostedCluster {name} can't be read. Check the controller's roles, and its log."
        );
        return Err(DesiredCondition::new_unknown(
            ResolvedRefs,
            Issuing::ReadFailed,
            message,
        ));
    }
    let Some(hosted) = &snapshot.hosted else {
        let message = format!("HostedCluster {name} is missing. Create it.");
        return Err(DesiredCondition::new_false(
            ResolvedRefs,
            Input::RefNotFound,
            message,
        ));
    };
    let domain = snapshot.object.domain();
    match hosted.ingress_domain() {
        _ if !reference.set_ingress_domain => Ok(None),
        Some(existing) if existing == domain => Ok(None),
        Some(existing) => {
            let message = format!(
                "HostedCluster {name} has the ingress domain {existing}, which can't be changed once set, and this \
                 object is for {domain}. Set domain to {existing}, or set hostedClusterRef.setIngressDomain to false."
            );
            Err(DesiredCondition::new_false(
                ResolvedRefs,
                Input::IngressDomainMismatch,
                message,
            ))
        }
        None => Ok(Some(json!({
            "metadata": {"uid": hosted.metadata.uid, "resourceVersion": hosted.metadata.resource_version},
            "spec": {"configuration": {"ingress": {"domain": domain}}},
        }))),
    }
}

fn access(snapshot: &Snapshot) -> Result<Access, DesiredCondition> {
    let reference = &snapshot.object.spec.deliver_to.kubeconfig_secret_ref;
    let (name, key) = (&reference.name, &reference.key);
    match snapshot.kubeconfig.as_ref().map(|secret| secret.bytes(key)) {
        None | Some([]) => Err(DesiredCondition::new_false(
            ResolvedRefs,
            Input::RefNotFound,
            format!(
                "Secret {name}, the guest's kubeconfig, is missing or lacks key {key}. Create it."
            ),
        )),
        Some(text) => kubeconfig::parse(text).map_err(|refusal| {
            let message = format!(
                "The kubeconfig in Secret {name} is refused: {}",
                refusal.message
            );
            DesiredCondition::new_false(ResolvedRefs, refusal.reason, message)
        }),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn only_a_hosted_cluster_without_a_domain_is_patched() {
        let cases = [
            (None, "RefNotFound", false),
            (Some(""), "", true),
            (Some("apps.ours.example"), "", false),
            (Some("apps.theirs.example"), "IngressDomainMismatch", false),
        ];
        for (domain, reason, is_patched) in cases {
            let spec = json!({
                "domain": "apps.ours.example",
                "issuerRef": {"name": "acme"},
                "deliverTo": {"kubeconfigSecretRef": {"name": "k"}},
                "hostedClusterRef": {"name": "shop", "setIngressDomain": true},
            });
            let hosted =
                domain.map(|it| json!({"spec": {"configuration": {"ingress": {"domain": it}}}}));
            let snapshot = Snapshot {
                same_domain: Default::default(),
                object: Arc::new(
                    serde_json::from_value(json!({"metadata": {"name": "o"}, "spec": spec}))
                        .unwrap(),
                ),
                has_cert_manager: true,
                certificate: None,
                secret: None,
                kubeconfig: None,
                hosted: hosted.map(|it| Arc::new(serde_json::from_value(it).unwrap())),
                can_read_hosted: true,
                leftovers: Vec::new(),
            };
            let failure = hosted_patch(&snapshot).err().map(|it| it.reason);
            assert_eq!(failure.unwrap_or_default(), reason);
            let plan = decide(&snapshot, Timestamp::UNIX_EPOCH);
            assert_eq!(plan.hosted_patch.is_some(), is_patched);
            assert!(matches!(plan.writes[..], [Write::Certificate(_)]));
            assert!(
                plan.delivery
                    .is_err_and(|it| it.reason == "AwaitingKubeconfig")
            );
        }
    }
}
