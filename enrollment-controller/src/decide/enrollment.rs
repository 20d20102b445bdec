//! The steps of an enrollment with a signer.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::Bundle;
use protocol::Granted;
use shared_api::ConditionType::{Enrolled, ResolvedRefs, RotationOnSchedule};
use shared_api::config::Site;
use shared_api::names::annotation;
use shared_api::reasons::identity::{Enrollment as Reason, IdentityEvent, Input, Renewal};
use shared_api::{ConditionStatus, DesiredCondition, Event, MetadataExt};
use tls_secrets::TlsSecret;

use super::plan::{Plan, Step};
use crate::inputs::{self, InputError, Inputs};
use crate::pending::{self, Pending, Progress};
use crate::snapshot::Snapshot;
use crate::targets::{foreign_target, targets};

pub struct Enrollment<'a> {
    pub snapshot: &'a Snapshot,
    pub site: &'a Site,
    pub identity: Option<&'a Secret>,
    pub expiry: Option<Timestamp>,
    pub now: Timestamp,
}

impl Enrollment<'_> {
    pub fn advance(&self, plan: &mut Plan) -> Result<(), pki::Error> {
        let snapshot = self.snapshot;
        let inputs = inputs::read(snapshot, self.site);
        let is_foreign = snapshot
            .pending
            .as_deref()
            .is_some_and(|secret| !pending::is_ours(secret, &snapshot.network));
        let existing = snapshot
            .pending
            .as_deref()
            .filter(|_| !is_foreign)
            .and_then(Pending::read);
        let enrolled_with = self
            .identity
            .and_then(|identity| identity.annotation(annotation::TOKEN_SHA256));
        if existing
            .as_ref()
            .is_some_and(|existing| Some(&*existing.progress.token_sha256) == enrolled_with)
        {
            plan.step = Step::Save(vec![pending::emptied(snapshot)], None);
            return Ok(());
        }
        let is_managed = snapshot.identity.as_ref().is_some_and(|existing| {
            existing
                .annotation(annotation::CERT_MANAGER_CERTIFICATE)
                .is_some()
        });
        if is_managed || self.site.signer.is_none() {
            return Ok(());
        }
        if let Some((existing, granted)) = existing
            .as_ref()
            .and_then(|existing| Some((existing, self.granted(existing, &inputs)?)))
        {
            match foreign_target(snapshot) {
                Some(enrolled) => plan.enrolled = enrolled,
                None => plan.step = self.store(existing, &granted),
            }
            return Ok(());
        }

        let inputs = match inputs {
            Ok(inputs) if self.is_needed(&inputs, existing.as_ref(), enrolled_with) => inputs,
            Err(error) if self.identity.is_none() => {
                match error {
                    InputError::NotConfigured => {}
                    InputError::Missing(message) => {
                        plan.resolved =
                            DesiredCondition::new_false(ResolvedRefs, Input::RefNotFound, message)
                    }
                    InputError::Wrong(reason, message) => {
                        plan.enrolled = DesiredCondition::new_false(Enrolled, reason, message)
                    }
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        if let Some(enrolled) = foreign_target(snapshot) {
            plan.enrolled = enrolled;
            return Ok(());
        }
        if is_foreign {
            let message = format!(
                "Secret {} is someone else's, and enrollment needs its name. Rename or delete it.",
                pending::name(&snapshot.network)
            );
            plan.enrolled =
                DesiredCondition::new_false(Enrolled, Reason::PendingSecretForeign, message);
            return Ok(());
        }
        let refused = existing
            .as_ref()
            .and_then(|existing| existing.progress.refused.clone());
        if let Some(refused) = refused.filter(|refused| refused.input_hash == inputs.input_hash) {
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
        plan.step = match existing {
            // The signer takes nothing from a request but its key, so the key outlives any edit but a new token.
            Some(existing) if existing.progress.token_sha256 == inputs.token_sha256 => {
                let progress = Progress {
                    unanswered: existing.is_committed(),
                    ..progress
                };
                Step::Send(
                    inputs.into(),
                    Pending {
                        progress,
                        ..existing
                    }
                    .into(),
                )
            }
            // A key that the signer may have admitted goes only when the other token is really sent.
            Some(existing) if existing.is_committed() => {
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
        existing: Option<&Pending>,
        enrolled_with: Option<&str>,
    ) -> bool {
        let schedule = self.snapshot.network.condition(RotationOnSchedule);
        let is_dead = self.expiry.is_some_and(|end| self.now >= end)
            || schedule.is_some_and(|it| {
                [
                    Renewal::RenewalRefused,
                    Renewal::SignerUntrusted,
                    Renewal::HubBehind,
                ]
                .into_iter()
                .any(|reason| it.is_because(reason))
            });
        // Once the signer may have replaced the site's record, the old identity may be dead without our knowing.
        let is_begun = existing.is_some_and(|existing| {
            existing.is_committed() && existing.progress.token_sha256 == inputs.token_sha256
        });
        self.identity.is_none()
            || (enrolled_with != Some(&inputs.token_sha256) && (is_dead || is_begun))
    }

    /// The saved answer, if it is still good. It was checked against the pinned CAs, which need not be there any more.
    fn granted(&self, existing: &Pending, inputs: &Result<Inputs, InputError>) -> Option<Granted> {
        let answer = existing.progress.answer.as_ref()?;
        let pinned = match inputs {
            Ok(inputs) => inputs.pinned.clone(),
            Err(_) => Bundle::from_pem(&answer.ca_certificate).ok()?,
        };
        let site = pki::Site::new(&self.site.name, &self.snapshot.network.spec.trust_domain);
        answer.check(&existing.key, &site, &pinned, self.now).ok()
    }

    fn store(&self, existing: &Pending, granted: &Granted) -> Step {
        let [mut grid_ca, mut identity] = targets(self.snapshot);
        let issuer = Bundle::from(granted.issuer.clone());
        grid_ca.put_bundle_with_first(
            granted.bundle.as_ref().unwrap_or(&issuer),
            &issuer,
            self.now,
        );
        grid_ca.put_crls(&grid_ca.bundle(), "", self.now);
        // An invite vouches for its CAs, also for one that the site had retired.
        grid_ca.set_annotation(annotation::RETIRED_CAS, None);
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
        identity.set_annotation(
            annotation::TOKEN_SHA256,
            Some(&existing.progress.token_sha256),
        );
        identity.set_annotation(
            annotation::SIGNER_VERIFIED,
            existing.progress.verified_url.as_deref(),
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
