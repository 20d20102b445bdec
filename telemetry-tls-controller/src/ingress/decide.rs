//! The Certificate of an IngressTLS, and what there is to deliver.

use jiff::Timestamp;
use scaffold::material::{Material, expected_of_ingress};
use scaffold::{Event, Next};
use serde_json::json;
use shared_api::ConditionType::{Accepted, Delivered, Issued, ResolvedRefs};
use shared_api::names::{annotation, key};
use shared_api::reasons::issuing::{Delivery, Input, IssuingEvent};
use shared_api::{DesiredCondition, MetadataExt, SecretData};

use super::access::Access;
use super::guest::Parcel;
use super::kubeconfig;
use super::observe::Snapshot;
use crate::cert_manager::Order;
use crate::write::{Owner, Write};

pub struct Plan {
    pub writes: Vec<Write>,
    /// A merge patch for the HostedCluster.
    pub hosted_patch: Option<(serde_json::Value, Event)>,
    pub verdicts: Vec<DesiredCondition>,
    /// What to deliver, or `Delivered`.
    pub parcel: Result<Parcel, DesiredCondition>,
    pub next: Next,
}

pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let object = &snapshot.object;
    let (owner, name, wildcard) = (
        Owner::of(&**object, object.owner()),
        object.secret_name(),
        object.wildcard(),
    );
    let order = Order {
        owner: &owner,
        namespace: object.namespace_name(),
        name: &name,
        // A common name can't pass 64 characters, and a wildcard for a hosted cluster easily does.
        spec: json!({"issuerRef": object.spec.issuer_ref, "dnsNames": [&wildcard], "commonName": null, "privateKey": {"rotationPolicy": "Always"}}),
        request: object.annotation(annotation::CERT_ROTATION_REQUIRED_AT),
        renew_for: None,
        is_installed: snapshot.has_cert_manager,
        certificate: snapshot.certificate.as_deref(),
        secret: snapshot.secret.as_deref(),
    };
    let secret = snapshot
        .secret
        .as_ref()
        .filter(|secret| !secret.bytes(key::TLS_CRT).is_empty());
    let judged = secret.map(|secret| secret.validate(&expected_of_ingress(&wildcard), now));
    let fault = judged
        .as_ref()
        .and_then(|judged| judged.as_ref().err())
        .map(|fault| fault.message.clone());
    let mut pair = judged.and_then(Result::ok);

    let mut writes: Vec<_> = snapshot
        .leftovers
        .iter()
        .filter_map(|leftover| leftover.deletion(&owner.mark))
        .collect();
    let issued = match order.place() {
        Ok(write) => {
            writes.extend(write);
            writes.extend(order.adopt_secret());
            let done = format!(
                "Secret {name} holds the certificate.{}",
                order.setback().unwrap_or_default()
            );
            order
                .verdict(fault.as_deref(), pair.is_some())
                .unwrap_or_else(|| DesiredCondition::new_true(Issued, done))
        }
        Err(trouble) => {
            // A key that is not this object's must not leave the cluster through it.
            pair.take_if(|_| !secret.is_some_and(|secret| owner.owns(&**secret)));
            trouble
        }
    };

    let access = access(snapshot);
    let hosted_ref = object.spec.hosted_cluster_ref.as_ref();
    let resolved = match (&access, hosted_ref.filter(|_| snapshot.hosted.is_none())) {
        (Err(verdict), _) => verdict.clone(),
        (_, Some(missing)) => DesiredCondition::new_false(
            ResolvedRefs,
            Input::RefNotFound,
            format!("HostedCluster {} is missing. Create it.", missing.name),
        ),
        _ => DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there."),
    };
    let domain = object.domain();
    let hosted = snapshot.hosted.as_ref().filter(|held| {
        hosted_ref.is_some_and(|it| it.set_ingress_domain)
            && held.ingress_domain.as_ref() != Some(&domain)
    });
    let hosted_patch = hosted.map(|held| {
        let patch = json!({
            "metadata": {"uid": held.meta.uid, "resourceVersion": held.meta.resource_version},
            "spec": {"configuration": {"ingress": {"domain": domain}}},
        });
        (
            patch,
            Event::normal(
                IssuingEvent::Configured,
                format!("Set the HostedCluster's ingress domain to {domain}."),
            ),
        )
    });

    let dates = secret.and_then(|secret| secret.leaf().ok());
    let next = Next::earliest(
        now,
        dates
            .into_iter()
            .flat_map(|leaf| [leaf.not_before(), leaf.not_after()]),
    );
    let parcel = match (access, pair) {
        (Ok(access), Some(pair)) => Ok(Parcel {
            access,
            pair,
            domain,
            to: object.spec.deliver_to.clone(),
            owner: owner.mark.clone(),
        }),
        (Err(_), _) => Err(DesiredCondition::new_false(
            Delivered,
            Delivery::AwaitingKubeconfig,
            "There is no usable kubeconfig. See ResolvedRefs.",
        )),
        (_, None) => Err(DesiredCondition::new_false(
            Delivered,
            Delivery::AwaitingCertificate,
            "There is no good certificate, so the guest keeps what it has. See Issued.",
        )),
    };
    Plan {
        writes,
        hosted_patch,
        verdicts: vec![
            DesiredCondition::new_true(Accepted, "The spec is valid."),
            resolved,
            issued,
        ],
        parcel,
        next,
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
