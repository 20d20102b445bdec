//! The next step of an enrollment, and the conditions until it is taken.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::Bundle;
use protocol::Granted;
use scaffold::material::Material;
use scaffold::{Event, Next};
use shared_api::ConditionType::{Accepted, Enrolled, ResolvedRefs, RotationOnSchedule};
use shared_api::config::Site;
use shared_api::grid::PeerTrustMode;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::identity::{Enrollment as Reason, IdentityEvent, Input, Renewal};
use shared_api::{ConditionStatus, DesiredCondition, MetadataExt, SecretData, new_secret};

use crate::inputs::{self, Inputs, Lack};
use crate::observe::Snapshot;
use crate::pending::{self, Pending, Progress};
use crate::placeholder;

pub struct Plan {
    pub accepted: DesiredCondition,
    pub resolved: DesiredCondition,
    pub enrolled: DesiredCondition,
    /// `Enrolled` by an identity that has not expired. No trouble with the next enrollment makes that untrue.
    pub standing: Option<DesiredCondition>,
    pub step: Step,
    pub next: Next,
}

pub enum Step {
    None,
    /// Saves these in order, then tells of it.
    Save(Vec<Secret>, Option<Event>),
    /// The same, but each try makes new keys, so a first write must not bring the next try at once.
    SelfSign(Vec<Secret>, Event),
    /// Connects, saves the request as unanswered, and sends it.
    Send(Box<Inputs>, Box<Pending>),
}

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
        .filter(|held| site.is_none() || !held.is_placeholder());
    let expiry = identity
        .and_then(|secret| secret.leaf().ok())
        .map(|leaf| leaf.not_after());
    let mut plan = Plan {
        accepted: accepted(snapshot, identity),
        resolved: match site.and_then(|site| inputs::missing_bundle(snapshot, site)) {
            Some(message) => DesiredCondition::new_false(ResolvedRefs, Input::RefNotFound, message),
            None => {
                DesiredCondition::new_true(ResolvedRefs, "Every Secret that is needed is there.")
            }
        },
        enrolled: identity.map_or_else(|| absent(snapshot, site), present),
        standing: identity
            .filter(|_| expiry.is_some_and(|end| now < end))
            .map(present),
        step: Step::None,
        next: Next::earliest(now, expiry),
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

/// The grid CA's Secret and the identity's, as they are or new, marked as ours.
pub fn targets(snapshot: &Snapshot) -> [Secret; 2] {
    let tls = &snapshot.network.spec.tls;
    let wanted = [
        (&snapshot.grid_ca, &tls.ca_secret_ref, "Opaque"),
        (
            &snapshot.identity,
            &tls.site_secret_ref,
            names::TLS_SECRET_TYPE,
        ),
    ];
    wanted.map(|(held, reference, type_)| {
        let mut secret = held
            .as_deref()
            .cloned()
            .unwrap_or_else(|| new_secret(&snapshot.namespace, &reference.name, type_));
        secret.claim(&snapshot.network.owner());
        secret
    })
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
    let said = snapshot
        .network
        .condition(Enrolled)
        .is_some_and(|held| held.is_true() || held.is_because(Reason::IdentityMissing));
    let finished = snapshot
        .pending
        .as_ref()
        .is_some_and(|secret| pending::is_ours(secret) && Pending::read(secret).is_none());
    let is_placeholder = snapshot
        .identity
        .as_ref()
        .is_some_and(|secret| secret.is_placeholder());
    let (reason, message) = match site {
        _ if (said || finished) && !is_placeholder => (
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

struct Enrollment<'a> {
    snapshot: &'a Snapshot,
    site: &'a Site,
    identity: Option<&'a Secret>,
    expiry: Option<Timestamp>,
    now: Timestamp,
}

impl Enrollment<'_> {
    fn advance(&self, plan: &mut Plan) -> Result<(), pki::Error> {
        let snapshot = self.snapshot;
        let inputs = inputs::read(snapshot, self.site);
        let is_foreign = snapshot
            .pending
            .as_deref()
            .is_some_and(|secret| !pending::is_ours(secret));
        let held = snapshot
            .pending
            .as_deref()
            .filter(|_| !is_foreign)
            .and_then(Pending::read);
        let enrolled_with = self
            .identity
            .and_then(|identity| identity.annotation(annotation::TOKEN_SHA256));
        if held
            .as_ref()
            .is_some_and(|held| Some(&*held.progress.token_sha256) == enrolled_with)
        {
            plan.step = Step::Save(vec![pending::emptied(snapshot)], None);
            return Ok(());
        }
        let is_managed = snapshot.identity.as_ref().is_some_and(|held| {
            held.annotation(annotation::CERT_MANAGER_CERTIFICATE)
                .is_some()
        });
        if is_managed || self.site.signer.is_none() {
            return Ok(());
        }
        if let Some((held, granted)) = held
            .as_ref()
            .and_then(|held| Some((held, self.granted(held, &inputs)?)))
        {
            plan.step = self.store(held, &granted);
            return Ok(());
        }

        let inputs = match inputs {
            Ok(inputs) if self.is_needed(&inputs, held.as_ref(), enrolled_with) => inputs,
            Err(lack) if self.identity.is_none() => {
                match lack {
                    Lack::NotConfigured => {}
                    Lack::Missing(message) => {
                        plan.resolved =
                            DesiredCondition::new_false(ResolvedRefs, Input::RefNotFound, message)
                    }
                    Lack::Wrong(reason, message) => {
                        plan.enrolled = DesiredCondition::new_false(Enrolled, reason, message)
                    }
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        if is_foreign {
            let message = format!(
                "Secret {} is someone else's, and enrollment needs its name. Rename or delete it.",
                pending::name(&snapshot.network)
            );
            plan.enrolled =
                DesiredCondition::new_false(Enrolled, Reason::PendingSecretForeign, message);
            return Ok(());
        }
        let refused = held.as_ref().and_then(|held| held.progress.refused.clone());
        if let Some(refused) = refused.filter(|refused| refused.edition == inputs.edition) {
            plan.enrolled = DesiredCondition {
                type_: Enrolled,
                status: ConditionStatus::False,
                reason: refused.reason.into(),
                message: refused.message,
            };
            return Ok(());
        }

        plan.enrolled = DesiredCondition::new_unknown(
            Enrolled,
            Reason::Enrolling,
            format!("Asking {} for an identity.", inputs.url),
        );
        let progress = Progress {
            site: self.site.name.clone(),
            pinned_sha256: inputs.pinned.sha256(),
            token_sha256: inputs.token_sha256.clone(),
            ..Progress::default()
        };
        plan.step = match held {
            // The signer takes nothing from a request but its key, so the key outlives any edit but a new token.
            Some(held) if held.progress.token_sha256 == inputs.token_sha256 => {
                let progress = Progress {
                    unanswered: held.is_committed(),
                    ..progress
                };
                Step::Send(inputs.into(), Pending { progress, ..held }.into())
            }
            // A key that the signer may have admitted goes only when the other token is really sent.
            Some(held) if held.is_committed() => {
                Step::Send(inputs.into(), Pending::new(progress)?.into())
            }
            _ => Step::Save(
                vec![Pending::new(progress)?.stored_in(pending::emptied(snapshot))],
                None,
            ),
        };
        Ok(())
    }

    fn is_needed(
        &self,
        inputs: &Inputs,
        held: Option<&Pending>,
        enrolled_with: Option<&str>,
    ) -> bool {
        let schedule = self.snapshot.network.condition(RotationOnSchedule);
        let is_dead = self.expiry.is_some_and(|end| self.now >= end)
            || schedule.is_some_and(|said| said.is_because(Renewal::RenewalRefused));
        // Once the signer may have replaced the site's record, the old identity may be dead without our knowing.
        let is_begun = held.is_some_and(|held| {
            held.is_committed() && held.progress.token_sha256 == inputs.token_sha256
        });
        self.identity.is_none()
            || (enrolled_with != Some(&inputs.token_sha256) && (is_dead || is_begun))
    }

    /// The saved answer, if it is still good. It was checked against the pinned CAs, which need not be there any more.
    fn granted(&self, held: &Pending, inputs: &Result<Inputs, Lack>) -> Option<Granted> {
        let answer = held.progress.answer.as_ref()?;
        let pinned = match inputs {
            Ok(inputs) => inputs.pinned.clone(),
            Err(_) => Bundle::from_pem(&answer.ca_certificate).ok()?,
        };
        let site = pki::Site::new(&self.site.name, &self.snapshot.network.spec.trust_domain);
        answer.check(&held.key, &site, &pinned, self.now).ok()
    }

    fn store(&self, held: &Pending, granted: &Granted) -> Step {
        let [mut grid_ca, mut identity] = targets(self.snapshot);
        let issuer = Bundle::from(granted.issuer.clone());
        grid_ca.put_bundle_with_first(
            granted.bundle.as_ref().unwrap_or(&issuer),
            &issuer,
            self.now,
        );
        let request = self
            .snapshot
            .network
            .annotation(annotation::CERT_ROTATION_REQUIRED_AT);
        identity.put_identity(
            &granted.pair,
            granted.trust_check_seconds,
            request,
            self.now,
        );
        identity.set_annotation(annotation::TOKEN_SHA256, Some(&held.progress.token_sha256));
        identity.set_annotation(
            annotation::SIGNER_VERIFIED,
            held.progress.verified_url.as_deref(),
        );
        identity.set_annotation(annotation::PLACEHOLDER, None);
        let grid_ca =
            Some(grid_ca).filter(|wanted| self.snapshot.grid_ca.as_deref() != Some(wanted));
        let message = format!(
            "Enrolled as site {}, until {}.",
            self.site.name,
            granted.pair.leaf().not_after()
        );
        Step::Save(
            grid_ca.into_iter().chain([identity]).collect(),
            Some(Event::normal(IdentityEvent::Enrolled, message)),
        )
    }
}
