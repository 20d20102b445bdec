//! Makes the grid's CA, and moves it through its stages as the sites catch up.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::{Facts, Gate, Stage};
use pki::{Authorities, Authority, Ca, Curve, schedule};
use scaffold::material::Material;
use scaffold::{Event, Next, Report, stages};
use shared_api::ConditionType::{Progressing, Ready};
use shared_api::hub::{GRID_CA, GridCA, SiteInvite, SiteState};
use shared_api::names::{self, annotation};
use shared_api::reasons::{hub::HubEvent, issuing::IssuingEvent, rollup::Summary};
use shared_api::telemetry::CaRotationStatus;
use shared_api::{Marks, Truth, Verdict, new_secret};

use crate::authority::{self, RETIRED, Snapshot, Trouble};
use crate::{Flags, invite, record};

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
    let held = match snapshot.judge(flags, now) {
        Ok(held) => held,
        Err(trouble) => return Ok(Plan::Report(Report::new([unready(trouble)]), None, Next::Rest)),
    };
    let (request, advance) =
        (object.annotation(annotation::CA_ROTATION_REQUIRED_AT), object.annotation(annotation::ADVANCE_CA_ROTATION));
    let successor = || match &held.existing {
        Some(ca) => Ok(Authority::from(ca.clone())),
        None => Ca::generate("gridtls grid CA", Curve::P256, flags.ca_validity.get(), now).map(Authority::from),
    };
    let mut events = Vec::new();
    let mut cas = match held.cas.clone() {
        Some(cas) => cas,
        None => {
            events.push(Event::normal(
                HubEvent::CaCreated,
                format!("Made the grid's CA. Back up Secret {}.", flags.ca_secret()),
            ));
            Authorities::first(successor()?, now, request, advance)
        }
    };
    if held.existing.is_some() && cas.state.is_pending(request) {
        cas.state.request = request.map(Into::into);
        let message = "The CA is the existingCaSecret, which only its owner replaces. Put a new one there.";
        events.push(Event::warning(IssuingEvent::CaRequestIgnored, message));
    }

    let before = cas.bundle();
    let Waiting { late, gate, changes_at } = waiting(&cas, flags, snapshot, invites, now);
    let signing = cas.signing.signer.as_ref().map(Ca::certificate);
    let facts = Facts {
        now,
        min_overlap: flags.min_overlap.get(),
        request,
        advance,
        due: signing.filter(|_| held.existing.is_none()).map(schedule::fifth_left),
        gate,
        trusting_deadline: signing.map(schedule::tenth_left),
        reissuing_deadline: cas.previous_expiry(),
    };
    let is_wanted = |ca: &Authority| held.existing.is_none() || ca.signer == held.existing;
    let progress = cas.advance(&facts, is_wanted, successor)?;
    events.extend(progress.began.into_iter().flat_map(|cause| stages::events(cas.state.stage, cause, late.as_deref())));

    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let kept = snapshot.kept.as_deref();
    let mut secret = kept.cloned().unwrap_or_else(|| new_secret(namespace, flags.ca_secret(), names::TLS_SECRET_TYPE));
    secret.claim(&names::owner("GridCA", namespace, GRID_CA));
    secret.put_authorities(&cas);
    let after = cas.bundle();
    let retired = before.iter().filter(|ca| !after.contains(ca)).map(|ca| ca.fingerprint());
    let retired: Vec<_> = retired
        .chain(kept.and_then(|kept| kept.annotation(RETIRED)).unwrap_or_default().split_whitespace())
        .take(32)
        .collect();
    secret.set_annotation(RETIRED, Some(retired.join(" ")).filter(|list| !list.is_empty()).as_deref());
    if kept != Some(&secret) {
        return Ok(Plan::Save(secret.into(), events));
    }

    let shown = object.status.as_ref().and_then(|status| status.ca_rotation.as_ref());
    let status = stages::status(&cas, progress, late, shown, now);
    let signing = cas.signing.signer.as_ref().map(Ca::certificate);
    let ready =
        authority::signer(&cas, now).map_or_else(unready, |_| Verdict::holds(Ready, "The signer has the grid's CA."));
    let progressing = match cas.state.stage {
        Stage::Stable => Verdict::fails(Progressing, Summary::AsExpected, "No rotation is under way."),
        _ => Verdict::new(Progressing, Truth::True, Summary::RotatingCa, status.to_string()),
    };
    let report = Report::new([ready, progressing])
        .field("sha256", signing.map(|ca| ca.fingerprint()))
        .field("notAfter", signing.map(|ca| ca.not_after()))
        .field("caRotation", &status);
    let wakes = [progress.wake_at, changes_at, signing.map(|ca| ca.not_after())];
    Ok(Plan::Report(report, Some(status), Next::earliest(now, wakes.into_iter().flatten())))
}

fn unready(Trouble(reason, message): Trouble) -> Verdict {
    Verdict::fails(Ready, reason, message)
}

struct Waiting {
    late: Option<String>,
    gate: Gate,
    /// When one of the late ones stops counting.
    changes_at: Option<Timestamp>,
}

fn waiting(
    cas: &Authorities,
    flags: &Flags,
    snapshot: &Snapshot,
    invites: &[Arc<SiteInvite>],
    now: Timestamp,
) -> Waiting {
    let (mut late, mut ends, mut since) = (Vec::new(), Vec::new(), cas.state.since);
    let is_trusting = cas.state.stage == Stage::Trusting;
    let newest =
        cas.next.as_ref().unwrap_or(&cas.signing).signer.as_ref().map_or("", |ca| ca.certificate().fingerprint());
    let bundle = cas.bundle().sha256();
    for site in snapshot.records.iter().filter(|_| cas.state.stage != Stage::Stable) {
        let (record, lapses) = (&site.spec, record::lapses_at(&site.spec, flags.renewal_grace.get()));
        if record.state == SiteState::Revoked || now >= lapses {
            continue;
        }
        let report = record.report.as_ref().filter(|report| report.held_sha256 == bundle);
        match report.filter(|report| is_trusting || (report.issuer_sha256 == newest && record.issuer_sha256 == newest))
        {
            // Sites that join during the stage must not start its overlap again, or a growing grid would never finish.
            Some(report) if record.enrolled_at < cas.state.since => since = since.max(report.at),
            Some(_) => {}
            None => {
                late.push(format!("site {}", site.metadata.name.as_deref().unwrap_or_default()));
                ends.push(lapses);
            }
        }
    }
    for invite in invites.iter().filter(|invite| is_trusting && invite::is_usable(invite, now)) {
        if let Some(status) = invite.status.as_ref().filter(|status| !status.ca_sha256.iter().any(|pin| pin == newest))
        {
            late.push(format!("invite {}", invite.metadata.name.as_deref().unwrap_or_default()));
            ends.extend(status.expires_at);
        }
    }
    let gate = if late.is_empty() { Gate::OpenSince(since) } else { Gate::Closed };
    Waiting { late: (!late.is_empty()).then(|| names::listed(&late)), gate, changes_at: ends.into_iter().min() }
}
