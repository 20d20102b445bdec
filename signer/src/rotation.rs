//! Moves the CAs of a GridCA through their stages, and says what to store or to report. Both GridCAs use this.

pub mod gate;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Authority, Certificate, SigningCa, schedule};
use shared_api::ConditionType::{Progressing, Ready};
use shared_api::hub::{GridCA, Serials};
use shared_api::names::annotation::RETIRED_CAS;
use shared_api::reasons::hub::Authority as Reason;
use shared_api::reasons::rollup::Summary;
use shared_api::status::{GridCaFields, StatusPatch};
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::{
    Condition, ConditionStatus, DesiredCondition, Event, MetadataExt, earliest_after, names,
    new_secret,
};
use tls_secrets::{Owner, TlsSecret};

use self::gate::Waiting;
use crate::authority::CaError;
use crate::flags::Flags;
use crate::revocation;

/// How long a CA's Secret must have been gone before a new one is made.
const RESTORE_TIME: SignedDuration = SignedDuration::from_secs(10);

pub enum Plan {
    /// The Events follow the write, and status waits for the next reconcile.
    Save(Box<Secret>, Vec<Event>),
    Report {
        patch: Box<StatusPatch<GridCaFields>>,
        requeue_at: Option<Timestamp>,
        /// Whether a site's report or an invite can change the plan.
        follows_sites: bool,
    },
}

impl Plan {
    pub fn unready(error: CaError, time: Option<Timestamp>) -> Self {
        let patch = StatusPatch {
            conditions: vec![error.into()],
            fields: GridCaFields::default(),
        };
        Self::Report {
            patch: patch.into(),
            requeue_at: time,
            follows_sites: false,
        }
    }
}

/// What differs between the rotations of the two GridCAs.
pub struct Rotation<'a> {
    pub secret_name: &'a str,
    /// That Secret, if it exists.
    pub stored: Option<&'a Secret>,
    pub ca_set: Authorities,
    /// The Event to publish if `ca_set` has only just been made.
    pub created: Option<Event>,
    /// The CA that signs, with its parents.
    pub signing: Option<SigningCa>,
    pub waiting: Waiting,
    /// The certificates that belong on the CRLs.
    pub revoked: Vec<Serials>,
    pub ready: DesiredCondition,
    /// The times at which `ready` may change.
    pub dates: Vec<Timestamp>,
    /// This field and the next three are passed on in [`trust::rotation::Inputs`].
    pub request_refusal: Option<&'a str>,
    pub is_paused: bool,
    pub is_wanted: &'a dyn Fn(&Authority) -> bool,
    pub successor: &'a dyn Fn() -> Result<Authority, pki::Error>,
    /// Adds what only this GridCA keeps in its Secret. It runs before the CAs are written there.
    pub prepare_secret: &'a dyn Fn(&mut Secret, &Authorities),
}

impl Rotation<'_> {
    /// Begins the next stage if it is time. Status is reported only once the Secret needs no write.
    pub fn advance(
        self,
        flags: &Flags,
        object: &GridCA,
        now: Timestamp,
    ) -> Result<Plan, pki::Error> {
        let mut ca_set = self.ca_set;
        let before = ca_set.bundle();
        let first_to_expire = self.signing.as_ref().map(SigningCa::first_to_expire);
        let inputs = trust::rotation::Inputs {
            now,
            min_overlap: flags.min_overlap.get(),
            due: first_to_expire
                .filter(|_| self.request_refusal.is_none())
                .map(schedule::fifth_left),
            trusting_deadline: first_to_expire
                .map(|ca| trust::deadline::of_ca(ca, ca_set.state.since)),
            gate: self.waiting.gate,
            abort_refusal: None,
            request_refusal: self.request_refusal,
            is_paused: self.is_paused,
            is_wanted: self.is_wanted,
            successor: self.successor,
        };
        let step = trust::rotation::advance(object, &mut ca_set, inputs)?;

        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let blank = || new_secret(namespace, self.secret_name, names::TLS_SECRET_TYPE);
        let mut secret = self.stored.cloned().unwrap_or_else(blank);
        Owner::of(object).claim(&mut secret);
        (self.prepare_secret)(&mut secret, &ca_set);
        secret.put_authorities(&ca_set);
        let after = ca_set.bundle();
        let retired = before.iter().filter(|ca| !after.contains(ca));
        record_retired(&mut secret, retired.map(Certificate::fingerprint));
        revocation::put_crls(&mut secret, &ca_set, &self.revoked, now)?;
        if self.stored != Some(&secret) {
            let events = self.created.into_iter().chain(step.events);
            return Ok(Plan::Save(secret.into(), events.collect()));
        }

        let existing = object
            .status
            .as_ref()
            .and_then(|it| it.ca_rotation.as_ref());
        let status = trust::status::ca_rotation(&ca_set, &step, existing, now);
        let signing = self.signing.as_ref();
        let not_after = signing.map(SigningCa::not_after);
        let patch = StatusPatch {
            conditions: vec![self.ready, progressing(&status)],
            fields: GridCaFields {
                sha256: signing.map(|it| it.ca.certificate().fingerprint().to_owned()),
                not_after,
                ca_rotation: Some(status),
            },
        };
        let times = [step.progress.wake_at, self.waiting.changes_at, not_after];
        Ok(Plan::Report {
            patch: patch.into(),
            requeue_at: earliest_after(now, times.into_iter().flatten().chain(self.dates)),
            follows_sites: !ca_set.state.is_settled(),
        })
    }
}

fn progressing(status: &CaRotationStatus) -> DesiredCondition {
    if status.stage == CaStage::Stable {
        let message = "No rotation is under way.";
        return DesiredCondition::new_false(Progressing, Summary::AsExpected, message);
    }
    let message = status.to_string();
    DesiredCondition::new(
        Progressing,
        ConditionStatus::True,
        Summary::RotatingCa,
        message,
    )
}

/// The plan while a Secret that has just been deleted may be on its way back, as with `kubectl replace --force`.
pub fn pause_before_new_ca(object: &GridCA, secret: &str, now: Timestamp) -> Option<Plan> {
    let ready = Condition::find(&object.status.as_ref()?.conditions, Ready)?;
    let gone_at = if ready.is_true() {
        now
    } else {
        ready.last_transition_time
    };
    let end = gone_at
        .checked_add(RESTORE_TIME)
        .ok()
        .filter(|end| now < *end)?;
    let message =
        format!("Secret {secret} is gone. Unless it is restored, a new CA is made in ten seconds.");
    Some(Plan::unready(
        CaError(Reason::CaMissing, message),
        Some(end),
    ))
}

/// Notes CAs that have left the bundle, by their fingerprints.
pub fn record_retired<'a>(secret: &mut Secret, retired: impl Iterator<Item = &'a str>) {
    let mut all: Vec<_> = retired.map(String::from).collect();
    all.extend(
        secret
            .annotation(RETIRED_CAS)
            .unwrap_or_default()
            .split_whitespace()
            .map(String::from),
    );
    all.truncate(32);
    let all = all.join(" ");
    secret.set_annotation(RETIRED_CAS, Some(all.as_str()).filter(|it| !it.is_empty()));
}
