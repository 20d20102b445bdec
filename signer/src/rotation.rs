//! Moves the CAs of a GridCA through their stages, and says what to store or to report. Both GridCAs use this.

pub mod gate;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, Certificate, Crls, SigningCa, schedule};
use shared_api::ConditionType::{Progressing, Ready};
use shared_api::hub::{GridCA, SiteEnrollment, SiteState, WORKLOADS_CA_SECRET};
use shared_api::reasons::hub::Authority as Reason;
use shared_api::reasons::rollup::Summary;
use shared_api::status::{GridCaFields, StatusPatch};
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::{
    Condition, ConditionStatus, DesiredCondition, Event, earliest_after, names, new_secret,
};
use tls_secrets::{Owner, TlsSecret};
use trust::Gate;

use self::gate::Waiting;
use crate::authority::CaError;
use crate::flags::Flags;
use crate::revocation::lock_out::{self, LockOut};
use crate::revocation::{Kind, Published, Revoked, crls};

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
    pub kind: Kind,
    pub sites: &'a [Arc<SiteEnrollment>],
    pub secret_name: &'a str,
    /// That Secret, if it exists.
    pub stored: Option<&'a Secret>,
    pub ca_set: Authorities,
    /// The Event to publish if `ca_set` has only just been made.
    pub created: Option<Event>,
    /// The CA that signs, with its parents.
    pub signing: Option<SigningCa>,
    pub waiting: Waiting,
    pub lock_out: LockOut,
    /// The CRLs of the CAs above these.
    pub parent_crls: &'a Crls,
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
        let can_rotate = self.request_refusal.is_none();
        let due = match self.lock_out {
            LockOut::Due => Some(ca_set.state.since),
            _ => first_to_expire.map(schedule::fifth_left),
        };
        let due = due.filter(|_| can_rotate);
        let inputs = trust::rotation::Inputs {
            now,
            // The sites are waited for, and each hour of overlap is an hour more for a stolen key.
            min_overlap: match self.lock_out {
                LockOut::Due | LockOut::Rotating => SignedDuration::ZERO,
                LockOut::None | LockOut::AwaitingSites => flags.min_overlap.get(),
            },
            due,
            starts_at: due,
            is_urgent: self.lock_out != LockOut::None,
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
        trust::retired::note(&mut secret, retired.map(Certificate::fingerprint));
        let sites = self.sites.iter().map(Arc::as_ref);
        let revoked = Revoked::of_all(sites, self.kind, &after, flags, now);
        crls::put(&mut secret, &ca_set, &revoked, self.parent_crls, now)?;
        let published = Published::read(&secret, &ca_set, Bundle::default());
        let is_awaiting_sites = self.lock_out == LockOut::AwaitingSites;
        let progress = lock_out::Progress {
            ca_set: &ca_set,
            can_rotate,
            is_done: is_awaiting_sites && step.gate.is_open(),
        };
        let locking_out = lock_out::note(&mut secret, &published, &revoked, &progress, now);
        // An earlier abort was not meant for this.
        if locking_out.is_some() && ca_set.state.paused_until.take().is_some() {
            secret.put_authorities(&ca_set);
        }
        if self.stored != Some(&secret) {
            let events = self
                .created
                .into_iter()
                .chain(step.events)
                .chain(locking_out);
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
            conditions: vec![
                hub_behind(self.kind, self.sites, &ca_set).unwrap_or(self.ready),
                progressing(&status, self.lock_out, &step.gate),
            ],
            fields: GridCaFields {
                sha256: signing.map(|it| it.ca.certificate().fingerprint().to_owned()),
                not_after,
                ca_rotation: Some(status),
            },
        };
        let times = [step.progress.wake_at, self.waiting.changes_at, not_after];
        let mut times = Vec::from_iter(times.into_iter().flatten().chain(self.dates));
        times.extend(published.crls.iter().filter_map(crls::shrinks_at));
        times.extend(
            revoked
                .iter()
                .flat_map(|it| &it.ranges)
                .map(|it| it.not_after),
        );
        Ok(Plan::Report {
            patch: patch.into(),
            requeue_at: earliest_after(now, times),
            follows_sites: !ca_set.state.is_settled() || is_awaiting_sites,
        })
    }
}

/// A false `Ready`, if sites refuse the CAs because they have moved past them.
fn hub_behind(
    kind: Kind,
    sites: &[Arc<SiteEnrollment>],
    ca_set: &Authorities,
) -> Option<DesiredCondition> {
    let is_ahead = |site: &&Arc<SiteEnrollment>| {
        site.spec.state == SiteState::Active
            && site.spec.hub_behind.iter().any(|it| it == kind.grid_ca())
    };
    let ahead = Vec::from_iter(sites.iter().filter(is_ahead).map(|it| it.name_any()));
    let mut fix = match kind {
        Kind::Identities => "invite those sites again, with replace: true.".into(),
        Kind::Workloads => format!(
            "put an empty Secret in place of {WORKLOADS_CA_SECRET}. That starts the CA over, and breaks connections until every site has followed."
        ),
    };
    if ca_set.state.stage != Stage::Stable {
        fix = format!(
            "advance this rotation to the stage that the sites are in. If they refuse that too, {fix}"
        );
    }
    let message = format!(
        "The hub is behind: site {} has moved past these CAs, and keeps its own. Restore a newer backup. If there is none, {fix}",
        names::listed(&ahead)
    );
    (!ahead.is_empty()).then(|| DesiredCondition::new_false(Ready, Reason::HubBehind, message))
}

fn progressing(status: &CaRotationStatus, lock_out: LockOut, gate: &Gate) -> DesiredCondition {
    let message = match (status.stage, lock_out, gate.waiting_for()) {
        (CaStage::Stable, LockOut::AwaitingSites, Some(late)) => {
            format!(
                "The old CA is retired, and a revoked site is locked out once {late} has dropped it."
            )
        }
        (CaStage::Stable, ..) => {
            let message = match lock_out {
                LockOut::Due => {
                    "No rotation is under way, and a revoked site is locked out only by the next."
                }
                LockOut::None | LockOut::Rotating | LockOut::AwaitingSites => {
                    "No rotation is under way."
                }
            };
            return DesiredCondition::new_false(Progressing, Summary::AsExpected, message);
        }
        (_, LockOut::Due | LockOut::Rotating, _) => {
            format!("{status} It locks out a revoked site.")
        }
        (_, LockOut::None | LockOut::AwaitingSites, _) => status.to_string(),
    };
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
