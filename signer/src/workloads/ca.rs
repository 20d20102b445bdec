//! GridCA `workloads`: makes its CA, and moves it through its stages as the sites' workloads catch up.

use std::sync::Arc;

use jiff::Timestamp;
use pki::rotation::Stage;
use pki::{Authorities, Authority, Ca, Certificate, KeyAlgorithm, schedule};
use protocol::wire::WorkloadTrust;
use shared_api::ConditionType::Ready;
use shared_api::hub::{GridCA, SiteEnrollment, SiteState, WORKLOADS_CA_NAME, WORKLOADS_CA_SECRET};
use shared_api::reasons::hub::{Authority as Reason, HubEvent};
use shared_api::{DesiredCondition, Event, MetadataExt, earliest_after, names, new_secret};
use tls_secrets::{Owner, TlsSecret, is_stub};
use trust::{Cause, Gate, rotation};

use crate::authority::{CaError, RETIRED, Snapshot};
use crate::revocation::{self, Published};
use crate::rotation::{Plan, pause_before_new_ca, record_retired};
use crate::{Flags, serials};

/// What a replica signs workload certificates with.
#[derive(PartialEq)]
pub struct WorkloadCa {
    pub signing: Ca,
    pub crls: Published,
    ca_set: Authorities,
}

impl WorkloadCa {
    /// `None` while it is switched off, or at fault.
    pub fn read(flags: &Flags, snapshot: &Snapshot, now: Timestamp) -> Option<Self> {
        let ca_set = stored(flags, snapshot, now).ok()??;
        Some(Self {
            signing: ca_set.signing.signer.clone()?,
            crls: Published::read(snapshot.workloads_secret.as_ref()?, &ca_set),
            ca_set,
        })
    }

    /// Its part of the answer to a trust check.
    pub fn trust(&self, crl_sha256: &String, allowed_names: &[String]) -> WorkloadTrust {
        let next = self.ca_set.next.as_ref().and_then(|it| it.signer.as_ref());
        WorkloadTrust {
            ca_bundle: self.ca_set.bundle().to_pem(),
            issuer_sha256: self.signing.certificate().fingerprint().into(),
            next_sha256: next.map(|ca| ca.certificate().fingerprint().into()),
            stage_since: self.ca_set.state.since,
            crl: self.crls.unless_held(Some(crl_sha256)),
            allowed_names: allowed_names.into(),
        }
    }
}

pub fn decide(
    flags: &Flags,
    object: &GridCA,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Result<Plan, pki::Error> {
    let existing = snapshot.workloads_secret.as_deref();
    let successor = || {
        issuer::generate_ca(
            WORKLOADS_CA_NAME,
            KeyAlgorithm::P256,
            flags.ca_validity.get(),
            now,
        )
    };
    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let blank = || new_secret(namespace, WORKLOADS_CA_SECRET, names::TLS_SECRET_TYPE);
    let mut secret = existing.cloned().unwrap_or_else(blank);
    let mut events = Vec::new();
    let mut ca_set = match stored(flags, snapshot, now) {
        Err(error) => return Ok(Plan::unready(error, None)),
        Ok(Some(ca_set)) => ca_set,
        Ok(None)
            if existing.is_none()
                && let Some(plan) = pause_before_new_ca(object, WORKLOADS_CA_SECRET, now) =>
        {
            return Ok(plan);
        }
        Ok(None) => {
            let message = format!(
                "Made the CA of workload certificates. Back up Secret {WORKLOADS_CA_SECRET}."
            );
            events.push(Event::normal(HubEvent::CaCreated, message));
            record_retired(&mut secret, issuers_in_use(snapshot, now));
            rotation::first(object, successor()?, now)
        }
    };

    let before = ca_set.bundle();
    let signing = ca_set
        .signing
        .signer
        .as_ref()
        .map(|ca| ca.certificate().clone());
    let (gate, changes_at) = waiting(&ca_set, &snapshot.records, now);
    let inputs = rotation::Inputs {
        now,
        min_overlap: flags.min_overlap.get(),
        due: signing.as_ref().map(schedule::fifth_left),
        trusting_deadline: signing.as_ref().map(schedule::tenth_left),
        gate,
        abort_refusal: None,
        request_refusal: None,
        is_paused: false,
        is_wanted: &|_: &Authority| true,
        successor: &successor,
    };
    let step = rotation::advance(object, &mut ca_set, inputs)?;
    Owner::of(object).claim(&mut secret);
    secret.put_authorities(&ca_set);
    let after = ca_set.bundle();
    record_retired(
        &mut secret,
        before
            .iter()
            .filter(|ca| !after.contains(ca))
            .map(Certificate::fingerprint),
    );
    let records = snapshot.records.iter().map(|site| &site.spec);
    let revoked: Vec<_> = records
        .filter(|record| !record.workload_serials.is_empty())
        .flat_map(|record| serials::revoked(record, record.workload_serials.clone(), now))
        .collect();
    revocation::put_crls(&mut secret, &ca_set, &revoked, now)?;
    if existing != Some(&secret) {
        events.extend(step.events);
        return Ok(Plan::Save(secret.into(), events));
    }
    let ready =
        DesiredCondition::new_true(Ready, "The signer has the CA of workload certificates.");
    let not_after = signing.as_ref().map(Certificate::not_after);
    let time = earliest_after(now, step.progress.wake_at.into_iter().chain(changes_at));
    Ok(Plan::report(
        object, ready, &ca_set, &step, not_after, time, now,
    ))
}

/// The CAs in the Secret, or `None` if a first one is to be made. It never starts over by itself while certificates of
/// another are in use, since the sites would not move to it together.
fn stored(
    flags: &Flags,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Result<Option<Authorities>, CaError> {
    if !flags.workload_certificates {
        let message =
            "workloadCertificates.enabled is false, so sites get no workload certificates.";
        return Err(CaError(Reason::Disabled, message.into()));
    }
    let fix = "Restore it from a backup. To start over, and break connections until every site has followed, put an empty Secret in its place.";
    let in_use: Vec<_> = issuers_in_use(snapshot, now).collect();
    let secret = match snapshot.workloads_secret.as_deref() {
        None if in_use.is_empty() => return Ok(None),
        None => {
            return Err(CaError(
                Reason::CaMissing,
                format!(
                    "Secret {WORKLOADS_CA_SECRET} is gone, and its certificates are in use. {fix}"
                ),
            ));
        }
        Some(secret) if is_stub(secret) => return Ok(None),
        Some(secret) => secret,
    };
    let is_ours = |ca: &Certificate| {
        ca.common_name()
            .is_some_and(|name| name.starts_with(WORKLOADS_CA_NAME))
    };
    let ca_set = secret
        .authorities()
        .ok()
        .filter(|it| it.signing.signer.is_some() && it.bundle().iter().all(is_ours));
    let Some(ca_set) = ca_set else {
        return Err(CaError(
            Reason::CaUnreadable,
            format!("Secret {WORKLOADS_CA_SECRET} is not as the signer wrote it. {fix}"),
        ));
    };
    let bundle = ca_set.bundle();
    let retired = secret.annotation(RETIRED).unwrap_or_default();
    let is_known = |issuer: &&str| {
        retired.contains(issuer) || bundle.iter().any(|ca| ca.fingerprint() == *issuer)
    };
    if !in_use.is_empty() && !in_use.iter().any(is_known) {
        return Err(CaError(
            Reason::CaMismatch,
            format!(
                "Secret {WORKLOADS_CA_SECRET} holds another CA than the sites' workloads have. {fix}"
            ),
        ));
    }
    Ok(Some(ca_set))
}

/// The fingerprint of each CA that has certificates on record.
fn issuers_in_use(snapshot: &Snapshot, now: Timestamp) -> impl Iterator<Item = &str> {
    let ranges = snapshot
        .records
        .iter()
        .flat_map(|site| &site.spec.workload_serials);
    let current = ranges.filter(|range| now < range.not_after);
    std::collections::BTreeSet::from_iter(current.map(|range| range.issuer_sha256.as_str()))
        .into_iter()
}

/// The gate, the sites that keep it closed, and when the first of those has no certificate left.
fn waiting(
    ca_set: &Authorities,
    records: &[Arc<SiteEnrollment>],
    now: Timestamp,
) -> (Gate, Option<Timestamp>) {
    let mut since = ca_set.state.since;
    let mut late = Vec::new();
    let mut ends = Vec::new();
    for site in records
        .iter()
        .filter(|_| ca_set.state.stage != Stage::Stable)
    {
        let record = &site.spec;
        let in_use = record
            .workload_serials
            .iter()
            .filter(|range| range.revoked.is_none());
        let end = in_use.map(|range| range.not_after).max();
        if record.state == SiteState::Revoked || end.is_none_or(|end| end <= now) {
            continue;
        }
        match record
            .workload_report
            .as_ref()
            .filter(|it| it.stage_since == ca_set.state.since)
        {
            // Sites that join during the stage must not start its overlap again.
            Some(report) if record.enrolled_at < ca_set.state.since => since = since.max(report.at),
            Some(_) => {}
            None => {
                late.push(format!(
                    "site {}",
                    site.metadata.name.as_deref().unwrap_or_default()
                ));
                ends.extend(end);
            }
        }
    }
    let mut gate = Gate::open_since(since);
    for name in late {
        gate.add(Gate::closed_by(name, Cause::Outdated));
    }
    (gate, ends.into_iter().min())
}
