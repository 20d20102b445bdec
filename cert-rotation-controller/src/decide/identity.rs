//! The site's identity.

use jiff::Timestamp;
use pki::{Bundle, Certificate, Chain, Site, ValidationError, ValidationErrorKind, schedule};
use rollout::{CaStage, ContentState, Source};
use shared_api::ConditionType::{Enrolled, IdentityValid};
use shared_api::names::{annotation, key};
use shared_api::reasons::identity::Enrollment;
use shared_api::reasons::validation::Validity;
use shared_api::{Component, DesiredCondition, EnabledControllers, MetadataExt, SecretData};
use tls_secrets::TlsSecret;

use super::source::{bundle_state, leaf_state, source};
use super::{Decision, ObservedChain, damaged_bundle, invalid_condition};
use crate::observe::Identity;
use crate::peers::decide::Credentials;

pub struct IdentityDecision {
    pub decision: Decision,
    /// What to probe peers with. Absent unless the identity passes validation.
    pub credentials: Option<Credentials>,
}

pub fn decide(
    snapshot: &Identity,
    enabled: &EnabledControllers,
    now: Timestamp,
) -> IdentityDecision {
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
    let crls = grid_ca.object.as_ref().map(|secret| secret.crls(&trust));
    let crls = crls.unwrap_or_default();
    let validated = secret.map(|secret| {
        let pair = pki::validate_identity(
            secret.bytes(key::TLS_CRT),
            secret.bytes(key::TLS_KEY),
            &trust,
            &site,
            now,
        )?;
        pki::check_revocation(pair, &crls)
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
            pki::schedule::cert_manager_due(leaf, None)
        } else {
            schedule::identity_due(leaf)
        };
        let observed = ObservedChain {
            name: &identity.name,
            default_namespace: &identity.name.namespace,
            chain,
            trust: &trust,
        };
        decision.add_certificate(observed, due, now);
    }

    let damage = grid_ca
        .object
        .as_ref()
        .and_then(|secret| damaged_bundle(secret.bytes(key::CA_CRT)));
    let condition = match &validated {
        None => missing_condition(snapshot, enabled),
        Some(_) if let Some(error) = &damage => invalid_condition(
            IdentityValid,
            &grid_ca.name,
            error,
            "Restore it, or delete it.",
        ),
        Some(Err(error)) => {
            let fix = fix(error, snapshot, certificate);
            invalid_condition(IdentityValid, &identity.name, error, &fix)
        }
        // Go accepts such a chain, so it is still rolled out and probed with.
        Some(Ok(pair)) if let Err(error) = pki::check_root(pair.chain(), &trust, now) => {
            invalid_condition(
                IdentityValid,
                &grid_ca.name,
                &error,
                "Add that root to ca.crt.",
            )
        }
        Some(Ok(pair)) => {
            let id = site.spiffe_id();
            let end = decision
                .earliest_expiry()
                .unwrap_or(pair.leaf().not_after());
            let fingerprint = pair.leaf().fingerprint();
            let message =
                format!("{id} is valid until {end}. Its SHA-256 fingerprint is {fingerprint}.");
            DesiredCondition::new_true(IdentityValid, message)
        }
    };
    decision.conditions.push(condition);

    let valid = chain.as_ref().filter(|_| matches!(validated, Some(Ok(_))));
    decision.ca_stage = valid.and_then(|chain| trusting(chain, &trust, now));
    decision.unhurried_until = grid_ca
        .object
        .as_ref()
        .and_then(|it| it.annotation(annotation::UNHURRIED_UNTIL)?.parse().ok());
    let leaf = leaf_state(secret, valid, &trust, now);
    let bundle = bundle_state(&trust, true);
    decision.sources = if identity.name == grid_ca.name {
        vec![source(identity, leaf, bundle)]
    } else {
        vec![
            Source {
                crls: crls.clone(),
                ..source(identity, leaf, ContentState::Unused)
            },
            source(grid_ca, ContentState::Unused, bundle),
        ]
    };
    let credentials = validated.and_then(Result::ok).map(|pair| Credentials {
        site,
        pair,
        crls,
        trust,
        mode: network.spec.peer_trust.mode,
    });
    IdentityDecision {
        decision,
        credentials,
    }
}

/// A site sees the hub's stage `Trusting` as a CA that is newer than its own. The hub cuts that stage short when the
/// old chain has a tenth of its life left.
fn trusting(chain: &Chain, trust: &Bundle, now: Timestamp) -> Option<CaStage> {
    let issuer = trust.issuer_of(chain.leaf())?;
    let newest = trust.iter().map(Certificate::issued_at).max()?;
    let cas = Chain::new(issuer.clone(), chain.intermediates().to_vec());
    (newest > issuer.issued_at()).then(|| CaStage {
        since: newest,
        deadline: Some(schedule::tenth_left(&cas.first_to_expire(trust, now))),
    })
}

/// `IdentityValid` with no identity. That is no failure while the first enrollment is under way.
fn missing_condition(snapshot: &Identity, enabled: &EnabledControllers) -> DesiredCondition {
    let enrolled = snapshot.network.condition(Enrolled);
    let is_enrolling = enrolled.is_none_or(|condition| condition.is_because(Enrollment::Enrolling));
    if enabled.has(Component::Enrollment) && is_enrolling {
        return DesiredCondition::new_unknown(
            IdentityValid,
            Validity::AwaitingFirstAttempt,
            "There is no identity yet.",
        );
    }
    let name = &snapshot.identity.name;
    let message = format!("{name} holds no identity. Enroll, or write one there.");
    DesiredCondition::new_false(IdentityValid, Validity::IdentityMissing, message)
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
        (ValidationErrorKind::Expired | ValidationErrorKind::Revoked, None) => {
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
