//! The next step of an enrollment, and the conditions until it is taken.

mod enrollment;
mod plan;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use shared_api::ConditionType::{Accepted, Enrolled, ResolvedRefs};
use shared_api::config::Site;
use shared_api::grid::PeerTrustMode;
use shared_api::names::{annotation, key};
use shared_api::reasons::identity::{Enrollment as Reason, IdentityEvent, Input};
use shared_api::{DesiredCondition, Event, MetadataExt, SecretData, earliest_after};
use tls_secrets::TlsSecret;

use self::enrollment::Enrollment;
pub use self::plan::{Plan, Step};
use crate::inputs;
use crate::pending::{self, Pending};
use crate::placeholder;
use crate::snapshot::Snapshot;

pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Result<Plan, pki::Error> {
    let site = snapshot
        .config
        .as_ref()
        .ok()
        .and_then(|config| config.site.as_ref());
    let holds_leaf = |secret: &&Secret| !secret.bytes(key::TLS_CRT).is_empty();
    // Joining a grid replaces a placeholder.
    let identity = snapshot
        .identity
        .as_deref()
        .filter(holds_leaf)
        .filter(|existing| site.is_none() || !existing.is_placeholder());
    let expiry = identity
        .and_then(|secret| secret.leaf().ok())
        .map(|leaf| leaf.not_after());
    let mut plan = Plan {
        accepted: match snapshot.network.spec.rollout.mistake(now) {
            Some(message) => DesiredCondition::new_false(Accepted, Input::SpecInvalid, message),
            None => accepted(snapshot, identity),
        },
        resolved: match site.and_then(|site| inputs::missing_bundle(snapshot, site)) {
            Some(message) => DesiredCondition::new_false(ResolvedRefs, Input::RefNotFound, message),
            None => {
                DesiredCondition::new_true(ResolvedRefs, "Every Secret that is needed is there.")
            }
        },
        enrolled: identity.map_or_else(|| absent(snapshot, site), present),
        still_enrolled: identity
            .filter(|_| expiry.is_some_and(|end| now < end))
            .map(present),
        step: Step::None,
        requeue_at: earliest_after(now, expiry),
    };
    match site {
        Some(site) => Enrollment {
            snapshot,
            site,
            identity,
            expiry,
            now,
        }
        .advance(&mut plan)?,
        None if identity.is_none()
            && snapshot.config.is_ok()
            && placeholder::is_wanted(snapshot) =>
        {
            let event = Event::normal(
                IdentityEvent::PlaceholderIssued,
                "Made a self-signed placeholder identity.",
            );
            plan.step = Step::SelfSign(placeholder::issue(snapshot, now)?, event);
        }
        None => {}
    }
    Ok(plan)
}

fn accepted(snapshot: &Snapshot, identity: Option<&Secret>) -> DesiredCondition {
    let site = match &snapshot.config {
        Ok(config) => config.site.as_ref(),
        Err(message) => {
            return DesiredCondition::new_false(Accepted, Input::OperatorConfigInvalid, message);
        }
    };
    let Some(site) = site else {
        return DesiredCondition::new_true(Accepted, "The operator config names no site.");
    };
    let named = identity.and_then(|secret| pki::Site::of(&secret.leaf().ok()?));
    if let Some(named) = named.filter(|named| named.name != site.name) {
        let secret = &snapshot.network.spec.tls.site_secret_ref.name;
        let message = format!(
            "Secret {secret} is the identity of site {}, but site.name is {}. Correct the name, or delete the Secret to enroll anew.",
            named.name, site.name
        );
        return DesiredCondition::new_false(Accepted, Input::SiteNameMismatch, message);
    }
    if snapshot.network.spec.peer_trust.mode == PeerTrustMode::Pin
        && site.signer.as_ref().is_some_and(|signer| signer.renews)
    {
        let message = "Peers pin this site's leaf, so renewal is held. Set site.signerEndpoint.rotation to Disabled, or peerTrust.mode to spiffe.";
        return DesiredCondition::new_false(
            Accepted,
            Input::RotationUnsupportedUnderPinTrust,
            message,
        );
    }
    DesiredCondition::new_true(Accepted, format!("This cluster is site {}.", site.name))
}

fn present(identity: &Secret) -> DesiredCondition {
    let name = identity.metadata.name.as_deref().unwrap_or_default();
    let origin = match identity.annotation(annotation::TOKEN_SHA256) {
        _ if identity.is_placeholder() => "is a self-signed placeholder",
        Some(_) => "was enrolled with the signer",
        None => "was found there",
    };
    DesiredCondition::new_true(Enrolled, format!("The identity in Secret {name} {origin}."))
}

/// `Enrolled` for a cluster that has no identity and nothing to get one with.
fn absent(snapshot: &Snapshot, site: Option<&Site>) -> DesiredCondition {
    let name = &snapshot.network.spec.tls.site_secret_ref.name;
    let was_enrolled = snapshot
        .network
        .condition(Enrolled)
        .is_some_and(|existing| existing.is_true() || existing.is_because(Reason::IdentityMissing));
    let finished = snapshot.pending.as_ref().is_some_and(|secret| {
        pending::is_ours(secret, &snapshot.network) && Pending::read(secret).is_none()
    });
    let is_placeholder = snapshot
        .identity
        .as_ref()
        .is_some_and(|secret| secret.is_placeholder());
    let (reason, message) = match site {
        _ if (was_enrolled || finished) && !is_placeholder => (
            Reason::IdentityMissing,
            format!(
                "Secret {name} is gone. Restore it, or apply an invite made with replace: true."
            ),
        ),
        None if snapshot.config.is_err() => (
            Reason::EnrollmentOff,
            "There is no identity, and the operator config is refused. See Accepted.".into(),
        ),
        None => (
            Reason::EnrollmentOff,
            "There is no identity, and no site to get one for. Set site.name, or tls.selfSigned."
                .into(),
        ),
        Some(Site {
            signer: Some(_),
            invite: Some(invite),
            ..
        }) => (
            Reason::AwaitingInvite,
            format!(
                "Waiting for Secret {} and the signer's bundle. Apply the invite's join.yaml.",
                invite.name
            ),
        ),
        Some(_) => (
            Reason::AwaitingInvite,
            format!(
                "Waiting for Secret {name}. Have cert-manager write it, or name a signer and an invite."
            ),
        ),
    };
    DesiredCondition::new_false(Enrolled, reason, message)
}
