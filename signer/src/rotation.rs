//! Makes the grid's CA, and moves it through its stages as the sites catch up.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::{Facts, Gate, Progress, Stage};
use pki::{Authorities, Authority, Ca, Curve, schedule};
use scaffold::material::Material;
use scaffold::{Event, Next, Report, stages};
use shared_api::ConditionType::{Progressing, Ready};
use shared_api::hub::{GRID_CA, GridCA, SiteInvite, SiteState};
use shared_api::names::{self, annotation};
use shared_api::reasons::hub::HubEvent;
use shared_api::reasons::{issuing::IssuingEvent, rollup::Summary};
use shared_api::telemetry::CaRotationStatus;
use shared_api::{ConditionStatus, DesiredCondition, MetadataExt, SecretData, new_secret};

use crate::authority::{Held, PARENTS, RETIRED, Snapshot, Trouble, chain};
use crate::{Flags, invite, record, serving};

const NOT_OURS: &str = "The signer did not make this CA, and never replaces it. Name its successor in existingCaSecret.";

pub enum Plan {
    /// The Events follow the write, and status waits for the next pass.
    Save(Box<Secret>, Vec<Event>),
    Report(Report, Option<CaRotationStatus>, Next),
}

pub fn decide(
    flags: &Flags,
    object: &GridCA,
    snapshot: &Snapshot,
    invites: &[Arc<SiteInvite>],
    now: Timestamp,
) -> Result<Plan, pki::Error> {
    let held = match snapshot.validate(flags, now) {
        Ok(held) => held,
        Err(trouble) => {
            return Ok(Plan::Report(
                Report::new([unready(trouble)]),
                None,
                Next::earliest(now, snapshot.dates()),
            ));
        }
    };
    let (request, advance) = (
        object.annotation(annotation::CA_ROTATION_REQUIRED_AT),
        object.annotation(annotation::ADVANCE_CA_ROTATION),
    );
    let successor = || match &held.existing {
        Some(ca) => Ok(Authority::from(ca.clone())),
        None => Ca::generate(chain::OWN_NAME, Curve::P256, flags.ca_validity.get(), now)
            .map(Authority::from),
    };
    let mut events = Vec::new();
    let mut ca_set = match held.ca_set.clone() {
        Some(ca_set) => ca_set,
        None => {
            events.push(Event::normal(
                HubEvent::CaCreated,
                format!("Made the grid's CA. Back up Secret {}.", flags.ca_secret()),
            ));
            Authorities::first(successor()?, now, request, advance)
        }
    };
    let newest = ca_set.next.as_ref().unwrap_or(&ca_set.signing);
    let is_ours_to_replace =
        flags.existing_ca_secret.is_none() && newest.certificates.iter().all(chain::is_own);
    if !is_ours_to_replace && ca_set.state.is_pending(request) {
        ca_set.state.request = request.map(Into::into);
        let message = match flags.existing_ca_secret {
            Some(_) => {
                "The CA is the existingCaSecret, which only its owner replaces. Put a new one there."
            }
            None => NOT_OURS,
        };
        events.push(Event::warning(IssuingEvent::CaRequestIgnored, message));
    }

    let before = ca_set.bundle();
    let Waiting {
        late,
        gate,
        changes_at,
    } = waiting(&ca_set, &held, flags, snapshot, invites, now);
    let signing = ca_set
        .signing
        .signer
        .as_ref()
        .map(|ca| held.reviews.signing(ca));
    let first_to_expire = signing.as_ref().map(|ca| chain::first_to_expire(&ca.chain));
    let facts = Facts {
        now,
        min_overlap: flags.min_overlap.get(),
        request,
        advance,
        due: first_to_expire
            .filter(|_| is_ours_to_replace)
            .map(schedule::fifth_left),
        gate,
        trusting_deadline: first_to_expire.map(schedule::tenth_left),
        reissuing_deadline: ca_set.previous_expiry(),
    };
    let is_wanted = |ca: &Authority| held.existing.is_none() || ca.signer == held.existing;
    // A CA that turns out to be unusable during `Trusting` must not begin to sign.
    let is_unusable = |ca: &Ca| held.reviews.is_unusable(ca);
    let is_held_back = ca_set
        .next
        .as_ref()
        .is_some_and(|next| is_wanted(next) && next.signer.iter().any(is_unusable));
    let progress = if is_held_back {
        Progress::default()
    } else {
        ca_set.advance(&facts, is_wanted, successor)?
    };
    events.extend(
        progress
            .began
            .into_iter()
            .flat_map(|cause| stages::events(ca_set.state.stage, cause, late.as_deref())),
    );

    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let kept = snapshot.kept.as_deref();
    let mut secret = kept
        .cloned()
        .unwrap_or_else(|| new_secret(namespace, flags.ca_secret(), names::TLS_SECRET_TYPE));
    secret.claim(&names::owner("GridCA", namespace, GRID_CA));
    if ca_set.state.stage != Stage::Stable {
        keep_foreign_key(&mut secret, flags);
    }
    secret.put_authorities(&ca_set);
    match held.reviews.parents(&ca_set) {
        parents if parents.is_empty() => secret.remove(PARENTS),
        parents => secret.put(PARENTS, parents.to_pem()),
    }
    let after = ca_set.bundle();
    let retired = before
        .iter()
        .filter(|ca| !after.contains(ca))
        .map(|ca| ca.fingerprint());
    let retired: Vec<_> = retired
        .chain(
            kept.and_then(|kept| kept.annotation(RETIRED))
                .unwrap_or_default()
                .split_whitespace(),
        )
        .take(32)
        .collect();
    secret.set_annotation(
        RETIRED,
        Some(retired.join(" "))
            .filter(|list| !list.is_empty())
            .as_deref(),
    );
    if kept != Some(&secret) {
        return Ok(Plan::Save(secret.into(), events));
    }

    let shown = object
        .status
        .as_ref()
        .and_then(|status| status.ca_rotation.as_ref());
    let status = stages::status(&ca_set, progress, late, shown, now);
    let signing = ca_set
        .signing
        .signer
        .as_ref()
        .map(|ca| held.reviews.signing(ca));
    let not_after = signing.as_ref().map(chain::SigningCa::not_after);
    let ready = ready(&ca_set, &held, flags, snapshot, now);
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
    let report = Report::new([ready, progressing])
        .field(
            "sha256",
            signing
                .as_ref()
                .map(|signing| signing.ca.certificate().fingerprint()),
        )
        .field("notAfter", not_after)
        .field("caRotation", &status);
    let wakes = [progress.wake_at, changes_at, not_after]
        .into_iter()
        .flatten()
        .chain(snapshot.dates());
    Ok(Plan::Report(
        report,
        Some(status),
        Next::earliest(now, wakes),
    ))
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
    held: &Held,
    flags: &Flags,
    snapshot: &Snapshot,
    now: Timestamp,
) -> DesiredCondition {
    let signing = match (held.signer(ca_set, now), &held.refusal) {
        (Ok(signing), None) => signing,
        (Err(trouble), None) => return unready(trouble),
        (Ok(_), Some(Trouble(reason, message))) => {
            return DesiredCondition::new_false(
                Ready,
                *reason,
                format!("{message} The CA in use goes on signing."),
            );
        }
        (Err(Trouble(reason, expired)), Some(Trouble(_, message))) => {
            return DesiredCondition::new_false(Ready, reason, format!("{expired} {message}"));
        }
    };
    if let Some(Trouble(reason, cause)) = held.reviews.trouble(&signing.ca) {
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

fn unready(Trouble(reason, message): Trouble) -> DesiredCondition {
    DesiredCondition::new_false(Ready, reason, message)
}

struct Waiting {
    late: Option<String>,
    gate: Gate,
    /// When one of the late ones stops counting.
    changes_at: Option<Timestamp>,
}

fn waiting(
    ca_set: &Authorities,
    held: &Held,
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
    let bundle = held.reviews.bundle(ca_set).sha256();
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
    let gate = if late.is_empty() {
        Gate::OpenSince(since)
    } else {
        Gate::Closed
    };
    Waiting {
        late: (!late.is_empty()).then(|| names::listed(&late)),
        gate,
        changes_at: ends.into_iter().min(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use jiff::SignedDuration;

    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: Flags,
    }

    fn holding(ca: &Ca) -> Secret {
        let mut secret = Secret::default();
        secret.put("tls.crt", ca.certificate().to_pem());
        secret.put("tls.key", ca.key().to_pem());
        secret
    }

    /// The signer's Secret after five reconciles, a day apart.
    fn settle(kept: Secret, existing: &Ca, start: Timestamp) -> Secret {
        let flags = Command::parse_from([
            "signer",
            "--url=https://hub",
            "--existing-ca-secret=company",
        ])
        .flags;
        let object = GridCA::new(GRID_CA, shared_api::hub::GridCASpec {});
        let existing = Some(holding(existing).into());
        let mut snapshot = Snapshot {
            kept: Some(kept.into()),
            existing,
            earlier: None,
            records: Vec::new(),
        };
        for day in 0..5 {
            if let Plan::Save(secret, _) =
                decide(&flags, &object, &snapshot, &[], start + HOUR * 25 * day).unwrap()
            {
                snapshot.kept = Some(secret.into());
            }
        }
        Arc::unwrap_or_clone(snapshot.kept.unwrap())
    }

    #[test]
    fn a_key_that_someone_else_put_in_the_signers_copy_outlasts_the_rotation() {
        let now = Timestamp::now();
        let [found, existing] = ["found", "given"]
            .map(|name| Ca::generate(name, Curve::P256, HOUR * 9000, now).unwrap());
        let secret = settle(holding(&found), &existing, now);
        assert_eq!(
            secret.authorities().unwrap().bundle(),
            existing.certificate().clone().into()
        );
        let kept = secret.bytes(&format!(
            "found-{:.8}.pem",
            found.certificate().fingerprint()
        ));
        assert_eq!(Ca::from_pem(kept, kept), Ok(found));
    }

    #[test]
    fn a_next_ca_that_no_client_accepts_never_begins_to_sign() {
        let now = Timestamp::now();
        let signing = Ca::generate("signing", Curve::P256, HOUR * 9000, now).unwrap();
        let expired = Ca::generate("expired", Curve::P256, HOUR, now - HOUR * 2).unwrap();
        let mut ca_set = Authorities::first(signing.into(), now, None, None);
        ca_set.state.stage = Stage::Trusting;
        ca_set.next = Some(expired.clone().into());
        let mut kept = Secret::default();
        kept.put_authorities(&ca_set);
        assert_eq!(settle(kept, &expired, now).authorities(), Ok(ca_set));
    }
}
