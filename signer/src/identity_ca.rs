//! GridCA `grid`: makes the CA of the sites' identities, and says what its rotation waits for.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pki::rotation::Stage;
use pki::{Authorities, Authority, KeyAlgorithm};
use shared_api::ConditionType::Ready;
use shared_api::hub::{
    GRID_CA_NAME, GridCA, PARENTS_KEY, SiteEnrollmentSpec as Record, SiteInvite,
};
use shared_api::names::{self, key};
use shared_api::reasons::hub::{Authority as Reason, HubEvent};
use shared_api::{ConditionStatus, DesiredCondition, Event, SecretData, earliest_after};
use tls_secrets::TlsSecret;
use trust::Cause;

use crate::authority::{CaError, GridCas, Snapshot, chain};
use crate::flags::Flags;
use crate::revocation::Kind;
use crate::revocation::lock_out::LockOut;
use crate::revocation::parents::ParentCrls;
use crate::rotation::gate::{SiteProgress, Waiting};
use crate::rotation::{Plan, Rotation, pause_before_new_ca};
use crate::{invite, record, serving};

const NOT_OURS: &str = "The signer did not make this CA, and never replaces it. Name its successor in existingCaSecret.";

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
            GRID_CA_NAME,
            KeyAlgorithm::P256,
            flags.ca_validity.get(),
            now,
        ),
    };
    let mut created = None;
    let ca_set = match grid_cas.ca_set.clone() {
        Some(ca_set) => ca_set,
        None if let Some(plan) = pause_before_new_ca(object, flags.ca_secret(), now) => {
            return Ok(plan);
        }
        None => {
            let message = format!("Made the grid's CA. Back up Secret {}.", flags.ca_secret());
            created = Some(Event::normal(HubEvent::CaCreated, message));
            trust::rotation::first(object, successor()?, now)
        }
    };

    let reviews = &grid_cas.reviews;
    let is_wanted = |ca: &Authority| grid_cas.existing.is_none() || ca.signer == grid_cas.existing;
    let is_unusable = |ca: &Authority| ca.signer.iter().any(|ca| reviews.is_unusable(ca));
    let existing = snapshot.existing.as_deref();
    let parent_crls = ParentCrls::read(&reviews.parents(&ca_set), existing, snapshot.secret(), now);
    let chains = [Some(&ca_set.signing), ca_set.next.as_ref()]
        .map(|it| Some(reviews.signing(it?.signer.as_ref()?).chain));
    let would_lose_crls = matches!(&chains, [Some(signing), Some(next)]
        if !signing.intermediates().is_empty() && parent_crls.cover(signing) && !parent_crls.cover(next));
    let crl_fault = chains
        .iter()
        .flatten()
        .find_map(|it| parent_crls.fault(it, now));
    let mut ready = ready(&ca_set, &grid_cas, flags, snapshot, now);
    if let Some(fault) = crl_fault.filter(|_| ready.status == ConditionStatus::True) {
        ready.message += &format!(" {fault}");
        if parent_crls.are_in_use() {
            ready = DesiredCondition::new_false(Ready, Reason::ParentCrlUnusable, fault);
        }
    }
    let lock_out = LockOut::of(snapshot.ca_secret.as_deref(), &ca_set);
    let rotation = Rotation {
        kind: Kind::Identities,
        sites: &snapshot.records,
        secret_name: flags.ca_secret(),
        stored: snapshot.ca_secret.as_deref(),
        created,
        signing: ca_set.signing.signer.as_ref().map(|ca| reviews.signing(ca)),
        waiting: waiting(&ca_set, lock_out, &grid_cas, flags, snapshot, invites, now),
        lock_out,
        parent_crls: &parent_crls.crls,
        ready,
        dates: parent_crls.dates().chain(snapshot.dates()).collect(),
        request_refusal: request_refusal(&ca_set, flags),
        // A CA that turns out to be unusable during `Trusting` must not begin to sign. Nor must one whose leaves
        // would be refused for want of a parent's CRL.
        is_paused: would_lose_crls
            || ca_set
                .next
                .iter()
                .any(|ca| is_wanted(ca) && is_unusable(ca)),
        is_wanted: &is_wanted,
        successor: &successor,
        prepare_secret: &|secret, ca_set| {
            prepare_secret(secret, ca_set, &grid_cas, flags, snapshot)
        },
        ca_set,
    };
    rotation.advance(flags, object, now)
}

/// The answer to a request for a rotation, if the newest CA is not the signer's to replace.
fn request_refusal(ca_set: &Authorities, flags: &Flags) -> Option<&'static str> {
    if flags.existing_ca_secret.is_some() {
        return Some(
            "The CA is the existingCaSecret, which only its owner replaces. Put a new one there.",
        );
    }
    let newest = ca_set.newest();
    (!newest.certificates.iter().all(chain::is_own)).then_some(NOT_OURS)
}

fn prepare_secret(
    secret: &mut Secret,
    ca_set: &Authorities,
    grid_cas: &GridCas,
    flags: &Flags,
    snapshot: &Snapshot,
) {
    // The move to an existingCaSecret takes the revocations along.
    if let (None, Some(earlier)) = (&snapshot.ca_secret, &snapshot.previous_own_ca) {
        secret.put(key::CA_CRL, earlier.bytes(key::CA_CRL));
    }
    if ca_set.state.stage != Stage::Stable {
        keep_foreign_key(secret, flags);
    }
    match grid_cas.reviews.parents(ca_set) {
        parents if parents.is_empty() => secret.remove(PARENTS_KEY),
        parents => secret.put(PARENTS_KEY, parents.to_pem()),
    }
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
        (Err(error), None) => return error.into(),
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

/// The sites that don't run what the stage published, and in `Trusting` the invites that lack the new CA.
fn waiting(
    ca_set: &Authorities,
    lock_out: LockOut,
    grid_cas: &GridCas,
    flags: &Flags,
    snapshot: &Snapshot,
    invites: &[Arc<SiteInvite>],
    now: Timestamp,
) -> Waiting {
    let is_trusting = ca_set.state.stage == Stage::Trusting;
    let newest = ca_set
        .newest()
        .signer
        .as_ref()
        .map_or("", |ca| ca.certificate().fingerprint());
    let bundle = grid_cas.reviews.bundle(ca_set).sha256();
    let progress = |record: &Record| {
        let is_due_issuer = |issuer: &str| is_trusting || issuer == newest;
        let has_identity = is_due_issuer(&record.issuer_sha256);
        let report = record.report.as_ref().filter(|report| {
            has_identity && report.held_sha256 == bundle && is_due_issuer(&report.issuer_sha256)
        });
        let awaiting = record.awaiting_window.as_ref();
        let awaited_bundle = awaiting.and_then(|it| it.bundle_sha256.as_ref());
        SiteProgress {
            counts_until: Some(record::lapses_at(record, flags.renewal_grace.get())),
            caught_up_at: report.map(|report| report.at),
            is_planned: match has_identity {
                true => awaited_bundle == Some(&bundle),
                false => ca_set.state.is_unhurried(now),
            },
        }
    };
    let sites = &snapshot.records;
    let mut waiting = Waiting::for_sites(flags, &ca_set.state, lock_out, sites, now, progress);
    for invite in invites {
        if is_trusting
            && invite::is_usable(invite, now)
            && let Some(status) = &invite.status
            && !status.ca_sha256.iter().any(|pin| pin == newest)
        {
            let name = format!("invite {}", invite.name_any());
            waiting.block(name, Cause::Outdated, status.expires_at);
        }
    }
    waiting
}
