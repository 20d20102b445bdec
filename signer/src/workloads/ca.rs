//! GridCA `workloads`: makes its CA, and says what its rotation waits for.

use jiff::Timestamp;
use pki::rotation::State;
use pki::{Authorities, Bundle, Ca, Certificate, Crls, KeyAlgorithm};
use protocol::wire::WorkloadTrust;
use shared_api::ConditionType::Ready;
use shared_api::hub::{
    GridCA, SiteEnrollmentSpec as Record, WORKLOADS_CA_NAME, WORKLOADS_CA_SECRET,
};
use shared_api::reasons::hub::{Authority as Reason, HubEvent};
use shared_api::{DesiredCondition, Event};
use tls_secrets::{TlsSecret, is_stub};
use trust::retired;

use crate::authority::{CaError, Snapshot};
use crate::flags::Flags;
use crate::revocation::lock_out::LockOut;
use crate::revocation::{Kind, Published};
use crate::rotation::gate::{SiteProgress, Waiting};
use crate::rotation::{Plan, Rotation, pause_before_new_ca};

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
            crls: Published::read(
                snapshot.workloads_secret.as_ref()?,
                &ca_set,
                Bundle::default(),
            ),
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
            rotation: (&self.ca_set.state).into(),
            left_behind: self.ca_set.state.left_behind,
            awaits_report: !self.crls.retiring.is_empty(),
            crl: self.crls.unless_held(Some(crl_sha256)),
            allowed_names: allowed_names.into(),
            replaces_spiffe_id: true,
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
    let mut created = None;
    let ca_set = match stored(flags, snapshot, now) {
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
            created = Some(Event::normal(HubEvent::CaCreated, message));
            trust::rotation::first(object, successor()?, now)
        }
    };

    let is_new = created.is_some();
    let lock_out = LockOut::of(existing, &ca_set);
    let state = &ca_set.state;
    let rotation = Rotation {
        kind: Kind::Workloads,
        sites: &snapshot.records,
        secret_name: WORKLOADS_CA_SECRET,
        stored: existing,
        created,
        signing: ca_set.signing.signing_ca(),
        waiting: Waiting::for_sites(flags, state, lock_out, &snapshot.records, now, |record| {
            progress(record, state, flags)
        }),
        lock_out,
        parent_crls: &Crls::default(),
        ready: DesiredCondition::new_true(Ready, "The signer has the CA of workload certificates."),
        dates: Vec::new(),
        request_refusal: None,
        is_paused: false,
        is_wanted: &|_| true,
        successor: &successor,
        prepare_secret: &|secret, _| {
            if is_new {
                retired::note(secret, issuers_in_use(snapshot, now));
            }
        },
        ca_set,
    };
    rotation.advance(flags, object, now)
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
    let is_known = |issuer: &&str| {
        retired::noted(secret).any(|it| it == *issuer)
            || bundle.iter().any(|ca| ca.fingerprint() == *issuer)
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

/// How far a site's workloads have followed the present stage.
fn progress(record: &Record, state: &State, flags: &Flags) -> SiteProgress {
    let stage_since = state.since;
    let ranges = record.workload_serials.iter();
    let in_use = ranges.filter(|range| range.revoked.is_none());
    // A restored record may lack every certificate that the site has.
    let restored_at = record.restored_at.filter(|_| record.report.is_some());
    let lost_until = restored_at.map(|time| Kind::Workloads.expired_at(flags, time));
    let last_expiry = in_use.map(|range| range.not_after).chain(lost_until).max();
    // Only a site that compares its CRLs goes on reporting after a lock-out.
    let reports = !state.is_settled() || record.crls_compared_at.is_some();
    let report = record.workload_report.as_ref();
    let awaiting = record.awaiting_window.as_ref();
    SiteProgress {
        is_planned: awaiting.is_some_and(|it| it.workload_stage_since == Some(stage_since)),
        counts_until: last_expiry.filter(|_| reports),
        caught_up_at: report
            .filter(|it| it.stage_since == stage_since)
            .map(|it| it.at),
    }
}
