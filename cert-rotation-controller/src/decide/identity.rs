//! The site's identity.

use jiff::Timestamp;
use pki::{Chain, Site, ValidationError, ValidationErrorKind, schedule};
use rollout::ContentState;
use scaffold::material::{Material, lifetime};
use shared_api::ConditionType::{Enrolled, IdentityValid};
use shared_api::names::{annotation, key};
use shared_api::reasons::identity::Enrollment;
use shared_api::reasons::validation::Validity;
use shared_api::telemetry::cert_manager_default_due;
use shared_api::{Component, DesiredCondition, EnabledControllers, MetadataExt, SecretData};

use super::source::{bundle_state, leaf_state, source};
use super::{Decision, ObservedChain, damaged_bundle, invalid_condition};
use crate::observe::Identity;
use crate::peers::decide::Credentials;

pub fn decide(
    snapshot: &Identity,
    enabled: &EnabledControllers,
    now: Timestamp,
) -> (Decision, Option<Credentials>) {
    let Identity {
        network,
        identity,
        grid_ca,
        ..
    } = snapshot;
    let trust = grid_ca
        .object
        .as_ref()
        .map(|secret| secret.bundle())
        .unwrap_or_default();
    let secret = identity
        .object
        .as_deref()
        .filter(|secret| !secret.bytes(key::TLS_CRT).is_empty());
    let chain = secret.and_then(|secret| Chain::from_pem(secret.bytes(key::TLS_CRT)).ok());
    let leaf = chain.as_ref().map(Chain::leaf);
    // Where the config names no site, the identity does.
    let name = snapshot
        .site
        .clone()
        .or_else(|| Some(Site::of(leaf?)?.name))
        .unwrap_or_else(|| "<site>".into());
    let site = Site::new(name, &network.spec.trust_domain);
    let validated = secret.map(|secret| {
        pki::validate_identity(
            secret.bytes(key::TLS_CRT),
            secret.bytes(key::TLS_KEY),
            &trust,
            &site,
            now,
        )
    });

    let mut decision = Decision {
        bundle_sha256: (!trust.is_empty()).then(|| trust.sha256()),
        ..Decision::default()
    };
    let certificate =
        secret.and_then(|secret| secret.annotation(annotation::CERT_MANAGER_CERTIFICATE));
    if let Some(chain) = &chain {
        let leaf = chain.leaf();
        let due = if certificate.is_some() {
            cert_manager_default_due(lifetime(leaf))
        } else {
            schedule::identity_due(leaf)
        };
        decision.add_certificate(
            ObservedChain {
                name: &identity.name,
                default_namespace: &identity.name.namespace,
                chain,
                trust: &trust,
            },
            due,
            now,
        );
    }
    let is_first = enabled.has(Component::Enrollment)
        && network
            .condition(Enrolled)
            .is_none_or(|existing_condition| existing_condition.is_because(Enrollment::Enrolling));
    let damage = grid_ca
        .object
        .as_ref()
        .and_then(|secret| damaged_bundle(secret.bytes(key::CA_CRT)));
    decision.conditions.push(match &validated {
        Some(_) if let Some(damage) = &damage => invalid_condition(
            IdentityValid,
            &grid_ca.name,
            damage,
            "Restore it, or delete it.",
        ),
        None if is_first => DesiredCondition::new_unknown(
            IdentityValid,
            Validity::AwaitingFirstAttempt,
            "There is no identity yet.",
        ),
        None => DesiredCondition::new_false(
            IdentityValid,
            Validity::IdentityMissing,
            format!(
                "{} holds no identity. Enroll, or write one there.",
                identity.name
            ),
        ),
        Some(Ok(pair)) => {
            let end = decision
                .earliest_expiry()
                .unwrap_or(pair.leaf().not_after());
            let fingerprint = pair.leaf().fingerprint();
            DesiredCondition::new_true(
                IdentityValid,
                format!(
                    "{} is valid until {end}. Its SHA-256 fingerprint is {fingerprint}.",
                    site.spiffe_id()
                ),
            )
        }
        Some(Err(error)) => invalid_condition(
            IdentityValid,
            &identity.name,
            error,
            &fix(error, snapshot, certificate),
        ),
    });

    let valid = chain.as_ref().filter(|_| matches!(validated, Some(Ok(_))));
    let leaf = leaf_state(secret, valid, &trust, now);
    let bundle = bundle_state(&trust, true);
    decision.sources = match identity.name == grid_ca.name {
        true => vec![source(identity, leaf, bundle)],
        false => vec![
            source(identity, leaf, ContentState::Unused),
            source(grid_ca, ContentState::Unused, bundle),
        ],
    };
    let credentials = validated.and_then(Result::ok).map(|pair| Credentials {
        site,
        pair,
        trust,
        mode: network.spec.peer_trust.mode,
    });
    (decision, credentials)
}

fn fix(error: &ValidationError, snapshot: &Identity, certificate: Option<&str>) -> String {
    match (error.kind, certificate) {
        (ValidationErrorKind::Untrusted, _) => {
            format!(
                "Put its CA in key ca.crt of {}, or replace the identity.",
                snapshot.grid_ca.name
            )
        }
        (_, Some(certificate)) => format!("Correct cert-manager's Certificate {certificate}."),
        (ValidationErrorKind::Expired, None) => {
            "See RotationOnSchedule, or apply an invite made with replace: true.".into()
        }
        (ValidationErrorKind::NameMismatch, None) => {
            "Correct site.name or trustDomain, or replace the identity.".into()
        }
        (_, None) => {
            "Restore or replace it, or delete it and apply an invite made with replace: true."
                .into()
        }
    }
}
