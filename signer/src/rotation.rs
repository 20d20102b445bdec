//! Makes the grid's CA, and moves it through its stages as the sites catch up.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, KeyAlgorithm, SigningCa, schedule};
use shared_api::ConditionType::{Progressing, Ready};
use shared_api::hub::{GridCA, SiteInvite, SiteState};
use shared_api::names::{self, key};
use shared_api::reasons::hub::{Authority as Reason, HubEvent};
use shared_api::reasons::rollup::Summary;
use shared_api::status::{GridCaFields, StatusPatch};
use shared_api::{
    Condition, ConditionStatus, DesiredCondition, Event, MetadataExt, SecretData, earliest_after,
    new_secret,
};
use tls_secrets::{Owner, TlsSecret};
use trust::{Cause, Gate, rotation};

use crate::authority::{CaError, GridCas, PARENTS, RETIRED, Snapshot, chain};
use crate::{Flags, invite, record, revocation, serials, serving};

const NOT_OURS: &str = "The signer did not make this CA, and never replaces it. Name its successor in existingCaSecret.";

/// How long a CA's Secret must have been gone before a new one is made.
const RESTORE_TIME: SignedDuration = SignedDuration::from_secs(10);

pub enum Plan {
    /// The Events follow the write, and status waits for the next reconcile.
    Save(Box<Secret>, Vec<Event>),
    /// With when to look again.
    Report(Box<StatusPatch<GridCaFields>>, Option<Timestamp>),
}

impl Plan {
    pub fn unready(error: CaError, time: Option<Timestamp>) -> Self {
        let patch = StatusPatch {
            conditions: vec![unready(error)],
            fields: GridCaFields::default(),
        };
        Self::Report(patch.into(), time)
    }

    /// The status of CAs that are stored.
    pub fn report(
        object: &GridCA,
        ready: DesiredCondition,
        ca_set: &Authorities,
        step: &rotation::Step,
        not_after: Option<Timestamp>,
        time: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        let existing = object
            .status
            .as_ref()
            .and_then(|status| status.ca_rotation.as_ref());
        let status = trust::status::ca_rotation(ca_set, step, existing, now);
        let progressing = match ca_set.state.stage {
            Stage::Stable => DesiredCondition::new_false(
                Progressing,
                Summary::AsExpected,
                "No rotation is under way.",
            ),
            _ => DesiredCondition::new(
                Progressing,
                ConditionStatus::True,
                Summary::RotatingCa,
                status.to_string(),
            ),
        };
        let signing = ca_set.signing.signer.as_ref();
        let patch = StatusPatch {
            conditions: vec![ready, progressing],
            fields: GridCaFields {
                sha256: signing.map(|ca| ca.certificate().fingerprint().to_owned()),
                not_after,
                ca_rotation: Some(status),
            },
        };
        Self::Report(patch.into(), time)
    }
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
            .annotation(RETIRED)
            .unwrap_or_default()
            .split_whitespace()
            .map(String::from),
    );
    all.truncate(32);
    let all = all.join(" ");
    secret.set_annotation(RETIRED, Some(all.as_str()).filter(|it| !it.is_empty()));
}

pub fn decide(
    flags: &Flags,
    object: &GridCA,
    snapshot: &Snapshot,
    invites: &[Arc<SiteInvite>],
    now: Timestamp,
) -> Result<Plan, pki::Error> {
    let grid_cas = match snapshot.validate(flags, now) {
        Ok(grid_cas) => grid_cas,
        Err(error) => return Ok(Plan::unready(error, earliest_after(now, snapshot.dates()))),
    };
    let successor = || match &grid_cas.existing {
        Some(ca) => Ok(Authority::from(ca.clone())),
        None => issuer::generate_ca(
            chain::OWN_NAME,
            KeyAlgorithm::P256,
            flags.ca_validity.get(),
            now,
        ),
    };
    let mut events = Vec::new();
    let mut ca_set = match grid_cas.ca_set.clone() {
        Some(ca_set) => ca_set,
        None if let Some(plan) = pause_before_new_ca(object, flags.ca_secret(), now) => {
            return Ok(plan);
        }
        None => {
            let message = format!("Made the grid's CA. Back up Secret {}.", flags.ca_secret());
            events.push(Event::normal(HubEvent::CaCreated, message));
            rotation::first(object, successor()?, now)
        }
    };

    let before = ca_set.bundle();
    let waiting = waiting(&ca_set, &grid_cas, flags, snapshot, invites, now);
    let signing = ca_set
        .signing
        .signer
        .as_ref()
        .map(|ca| grid_cas.reviews.signing(ca));
    let first_to_expire = signing.as_ref().map(SigningCa::first_to_expire);
    let request_refusal = request_refusal(&ca_set, flags);
    let is_wanted = |ca: &Authority| grid_cas.existing.is_none() || ca.signer == grid_cas.existing;
    let is_unusable = |ca: &Authority| ca.signer.iter().any(|ca| grid_cas.reviews.is_unusable(ca));
    let inputs = rotation::Inputs {
        now,
        min_overlap: flags.min_overlap.get(),
        due: first_to_expire
            .filter(|_| request_refusal.is_none())
            .map(schedule::fifth_left),
        trusting_deadline: first_to_expire.map(schedule::tenth_left),
        gate: waiting.gate,
        abort_refusal: None,
        request_refusal,
        // A CA that turns out to be unusable during `Trusting` must not begin to sign.
        is_paused: ca_set
            .next
            .iter()
            .any(|next| is_wanted(next) && is_unusable(next)),
        is_wanted: &is_wanted,
        successor: &successor,
    };
    let step = rotation::advance(object, &mut ca_set, inputs)?;
    let mut secret = ca_secret(flags, object, snapshot, &grid_cas, &ca_set, &before);
    let records = snapshot.records.iter().map(|site| &site.spec);
    let revoked: Vec<_> = records
        .flat_map(|record| serials::revoked(record, serials::of_identities(record), now))
        .collect();
    revocation::put_crls(&mut secret, &ca_set, &revoked, now)?;
    if snapshot.ca_secret.as_deref() != Some(&secret) {
        events.extend(step.events);
        return Ok(Plan::Save(secret.into(), events));
    }

    let not_after = signing.as_ref().map(SigningCa::not_after);
    let times = [step.progress.wake_at, waiting.changes_at, not_after]
        .into_iter()
        .flatten();
    let time = earliest_after(now, times.chain(snapshot.dates()));
    let ready = ready(&ca_set, &grid_cas, flags, snapshot, now);
    Ok(Plan::report(
        object, ready, &ca_set, &step, not_after, time, now,
    ))
}

/// The answer to a request for a rotation, if the newest CA is not the signer's to replace.
fn request_refusal(ca_set: &Authorities, flags: &Flags) -> Option<&'static str> {
    if flags.existing_ca_secret.is_some() {
        return Some(
            "The CA is the existingCaSecret, which only its owner replaces. Put a new one there.",
        );
    }
    let newest = ca_set.next.as_ref().unwrap_or(&ca_set.signing);
    (!newest.certificates.iter().all(chain::is_own)).then_some(NOT_OURS)
}

/// The signer's Secret, holding `ca_set`. `before` are the CAs that it had until now.
fn ca_secret(
    flags: &Flags,
    object: &GridCA,
    snapshot: &Snapshot,
    grid_cas: &GridCas,
    ca_set: &Authorities,
    before: &Bundle,
) -> Secret {
    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let existing = snapshot.ca_secret.as_deref();
    let blank = || new_secret(namespace, flags.ca_secret(), names::TLS_SECRET_TYPE);
    let mut secret = existing.cloned().unwrap_or_else(blank);
    // The move to an existingCaSecret takes the revocations along.
    if let (None, Some(earlier)) = (existing, &snapshot.previous_own_ca) {
        secret.put(key::CA_CRL, earlier.bytes(key::CA_CRL));
    }
    Owner::of(object).claim(&mut secret);
    if ca_set.state.stage != Stage::Stable {
        keep_foreign_key(&mut secret, flags);
    }
    secret.put_authorities(ca_set);
    match grid_cas.reviews.parents(ca_set) {
        parents if parents.is_empty() => secret.remove(PARENTS),
        parents => secret.put(PARENTS, parents.to_pem()),
    }
    let after = ca_set.bundle();
    let just_retired = before
        .iter()
        .filter(|ca| !after.contains(ca))
        .map(|ca| ca.fingerprint());
    record_retired(&mut secret, just_retired);
    secret
}

/// A rotation ends by overwriting `tls.key`. If someone else put that key there, it gets an entry of its own first.
fn keep_foreign_key(secret: &mut Secret, flags: &Flags) {
    let Ok(pair) = secret.pair() else { return };
    let is_our_copy = flags.existing_ca_secret.is_some() && secret.authorities().is_ok();
    if !is_our_copy && !chain::is_own(pair.leaf()) {
        let pem = pair.chain().to_pem() + &pair.key().to_pem();
        secret.put(&format!("found-{:.8}.pem", pair.leaf().fingerprint()), pem);
    }
}

fn ready(
    ca_set: &Authorities,
    grid_cas: &GridCas,
    flags: &Flags,
    snapshot: &Snapshot,
    now: Timestamp,
) -> DesiredCondition {
    let signing = match (grid_cas.signer(ca_set, now), &grid_cas.refusal) {
        (Ok(signing), None) => signing,
        (Err(error), None) => return unready(error),
        (Ok(_), Some(CaError(reason, message))) => {
            return DesiredCondition::new_false(
                Ready,
                *reason,
                format!("{message} The CA in use goes on signing."),
            );
        }
        (Err(CaError(reason, expired)), Some(CaError(_, message))) => {
            return DesiredCondition::new_false(Ready, reason, format!("{expired} {message}"));
        }
    };
    if let Some(CaError(reason, cause)) = grid_cas.reviews.error(&signing.ca) {
        let name = flags
            .existing_ca_secret
            .as_deref()
            .unwrap_or(flags.ca_secret());
        let message = format!(
            "The CA in use goes on signing, but {cause}. Correct Secret {name}.{}",
            snapshot.damage()
        );
        return DesiredCondition::new_false(Ready, *reason, message);
    }
    let mut message = "The signer has the grid's CA.".to_owned();
    let left_out = serving::ruled_out_names(&signing, flags, now);
    if !left_out.is_empty() {
        let names = names::listed(&left_out);
        message += &format!(
            " Its chain doesn't allow {names}, so no site can reach the signer by those names."
        );
    }
    if flags.existing_ca_secret.is_none()
        && ca_set.next.is_none()
        && !chain::is_own(signing.ca.certificate())
    {
        message += &format!(" {NOT_OURS}");
    }
    DesiredCondition::new_true(Ready, message)
}

fn unready(CaError(reason, message): CaError) -> DesiredCondition {
    DesiredCondition::new_false(Ready, reason, message)
}

struct Waiting {
    gate: Gate,
    /// When one of the late ones stops counting.
    changes_at: Option<Timestamp>,
}

fn waiting(
    ca_set: &Authorities,
    grid_cas: &GridCas,
    flags: &Flags,
    snapshot: &Snapshot,
    invites: &[Arc<SiteInvite>],
    now: Timestamp,
) -> Waiting {
    let (mut late, mut ends, mut since) = (Vec::new(), Vec::new(), ca_set.state.since);
    let is_trusting = ca_set.state.stage == Stage::Trusting;
    let newest = ca_set
        .next
        .as_ref()
        .unwrap_or(&ca_set.signing)
        .signer
        .as_ref()
        .map_or("", |ca| ca.certificate().fingerprint());
    let bundle = grid_cas.reviews.bundle(ca_set).sha256();
    for site in snapshot
        .records
        .iter()
        .filter(|_| ca_set.state.stage != Stage::Stable)
    {
        let (record, lapses) = (
            &site.spec,
            record::lapses_at(&site.spec, flags.renewal_grace.get()),
        );
        if record.state == SiteState::Revoked || now >= lapses {
            continue;
        }
        let report = record
            .report
            .as_ref()
            .filter(|report| report.held_sha256 == bundle);
        match report.filter(|report| {
            is_trusting || (report.issuer_sha256 == newest && record.issuer_sha256 == newest)
        }) {
            // Sites that join during the stage must not start its overlap again, or a growing grid would never finish.
            Some(report) if record.enrolled_at < ca_set.state.since => since = since.max(report.at),
            Some(_) => {}
            None => {
                late.push(format!(
                    "site {}",
                    site.metadata.name.as_deref().unwrap_or_default()
                ));
                ends.push(lapses);
            }
        }
    }
    for invite in invites
        .iter()
        .filter(|invite| is_trusting && invite::is_usable(invite, now))
    {
        if let Some(status) = invite
            .status
            .as_ref()
            .filter(|status| !status.ca_sha256.iter().any(|pin| pin == newest))
        {
            late.push(format!(
                "invite {}",
                invite.metadata.name.as_deref().unwrap_or_default()
            ));
            ends.extend(status.expires_at);
        }
    }
    let mut gate = Gate::open_since(since);
    for name in late {
        gate.add(Gate::closed_by(name, Cause::Outdated));
    }
    Waiting {
        gate,
        changes_at: ends.into_iter().min(),
    }
}
