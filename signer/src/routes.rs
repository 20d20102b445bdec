//! The routes: from a request to a record and an answer.

pub mod call;
mod certificates;
mod crls;
mod failure;
mod route;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::{Api, Resource};
use operator::{ApiExt, lock};
use pki::{Csr, Site};
use protocol::wire::{self, Issued, Trust, TrustReport, TrustRequest, code};
use serde_json::{Value, json};
use shared_api::Event;
use shared_api::hub::{GRID_CA, GridCA};
use shared_api::hub::{SiteEnrollment, SiteEnrollmentSpec as Record, SiteInvite, SiteState};
use shared_api::reasons::hub::{self as reasons, HubEvent};
use tls_secrets::Owner;

use self::call::Call;
use self::failure::{Failure, invalid_csr};
use self::route::Route;
use crate::admit::{self, Caller, Refusal};
use crate::hub::Hub;
use crate::revocation::{recovery, restored};

/// How often a request starts over after another has changed the record first.
const TRIES: usize = 8;
const INTERNAL: Refusal = Refusal::new(500, code::INTERNAL, "the signer failed; its log says why");
const BUSY: Refusal = Refusal::new(
    503,
    code::BUSY,
    "other requests keep changing the site's record; try again",
);
const RULED_OUT: Refusal = Refusal::new(
    503,
    code::INTERNAL,
    "the grid's CA may not issue this site's identity; the signer's log says why",
);

fn route(hub: &Hub) -> Result<Route<'_>, Refusal> {
    let (issuer, workloads) = {
        let serving = lock(&hub.serving);
        (serving.issuer.clone(), serving.workloads.clone())
    };
    let issuer = issuer.ok_or(Refusal::new(
        503,
        code::INTERNAL,
        "the signer has no CA; its GridCA says why",
    ))?;
    Ok(Route {
        hub,
        issuer,
        workloads,
        records: Api::default_namespaced(hub.manager.client()),
    })
}

/// Lets a site that is active send its CRLs, which take much memory. While the guard is held, it can send no others.
pub async fn admit_crls(hub: &Hub, call: &Call<'_>) -> Result<impl Send + use<>, Refusal> {
    let (site, caller) = route(hub)?.caller(call)?;
    let record = hub.records.get(&site).ok_or(Refusal::NOT_ON_RECORD)?;
    admit::check(&record.spec, &caller)?;
    Ok(hub.allowances.of(&site).await)
}

/// The body of the answer.
pub async fn answer(hub: &Hub, call: &Call<'_>) -> Result<Value, Refusal> {
    let route = route(hub)?;
    for _ in 0..TRIES {
        let outcome = match call.route {
            wire::ENROLLMENTS => route.enroll(call).await.map(|issued| json!(issued)),
            wire::ROTATIONS => route.renew(call).await.map(|issued| json!(issued)),
            wire::CERTIFICATES => route.certify(call).await.map(|issued| json!(issued)),
            wire::CRLS => route.learn(call).await.map(|crls| json!(crls)),
            _ => route.trust(call).await.map(|trust| json!(trust)),
        };
        match outcome {
            Ok(answer) => return Ok(answer),
            Err(Failure::Refused(refusal)) => return Err(refusal),
            Err(Failure::Conflict) => {}
            Err(Failure::Internal(error)) => {
                tracing::warn!(route = call.route, "{error:#}");
                return Err(INTERNAL);
            }
        }
    }
    Err(BUSY)
}

impl Route<'_> {
    async fn enroll(&self, call: &Call<'_>) -> Result<Issued, Failure> {
        let token = pki::sha256_hex(call.token.ok_or(Refusal::INVALID_TOKEN)?);
        let csr = csr(call.body)?;
        let manager = &self.hub.manager;
        let site = self
            .hub
            .tokens
            .site(manager, &token)
            .await
            .map_err(Failure::Internal)?
            .ok_or(Refusal::INVALID_TOKEN)?;
        lock(call.log).site.clone_from(&site);
        let invites = Api::<SiteInvite>::default_namespaced(manager.client());
        // In this order, since the record is written before the invite is marked as used. Otherwise a retry that races
        // with its first attempt could see neither.
        let invite = invites.read(&site).await?;
        let mut existing = self.read(&site, None).await?;
        if let Some(site) = &mut existing {
            let workloads = self.workloads.as_ref().map(|it| &it.crls);
            let (flags, now) = (&self.hub.flags, Timestamp::now());
            recovery::record_lost(site, &self.issuer.crls, workloads, flags, now);
        }
        let (before, key) = (
            existing.as_ref().map(|existing| &existing.spec),
            csr.public_key().sha256(),
        );
        let now = after(before);
        let mut record = admit::enroll(invite.as_ref(), before, &token, &key, now)?;
        // The site may have enrolled before, between the backup and its restore.
        record.restored_at = record.restored_at.max(*lock(&self.hub.restored_at));
        let mut object = existing.unwrap_or_else(|| SiteEnrollment::new(&site, Record::default()));
        Owner::named::<GridCA>(manager.namespace(), GRID_CA).claim(&mut object);
        self.grant(call, object, record, &csr, now, HubEvent::Enrolled)
            .await
    }

    async fn renew(&self, call: &Call<'_>) -> Result<Issued, Failure> {
        if !self.hub.flags.rotation {
            return Err(Refusal::new(
                503,
                code::ROTATION_DISABLED,
                "this signer renews no identity",
            )
            .into());
        }
        let (site, caller) = self.caller(call)?;
        let csr = csr(call.body)?;
        let mut existing = self.record(&site, &caller).await?;
        let mut record = admit::renew(&existing.spec, &caller, &csr.public_key().sha256())?;
        caller.record_serial(&mut existing.spec, Timestamp::now());
        record.serials.clone_from(&existing.spec.serials);
        if record.state == SiteState::Active {
            self.await_crls(&existing)?;
            let now = after(Some(&existing.spec)).max(later(caller.issued_at));
            return self
                .grant(call, existing, record, &csr, now, HubEvent::Renewed)
                .await;
        }
        existing.spec = record;
        let frozen = self.save(&existing).await?;
        let message = format!(
            "The old key {} asked to renew, so a copy of it is in use. Find the copy, then invite the site again with replace: true.",
            caller.key_sha256
        );
        self.hub
            .manager
            .recorder()
            .publish(
                Event::warning(reasons::Site::Frozen, message),
                frozen.object_ref(&()),
            )
            .await;
        Err(Refusal::STALE_KEY.into())
    }

    async fn trust(&self, call: &Call<'_>) -> Result<Trust, Failure> {
        let (site, caller) = self.caller(call)?;
        let request = serde_json::from_slice::<TrustRequest>(call.body).ok();
        let request = request.filter(|it| has_valid_digests(&it.report));
        let request = request.ok_or(Refusal::new(
            400,
            code::INVALID_REQUEST,
            "expected heldSha256 and leafSha256, in hex",
        ))?;
        let workload_crl_sha256 = request.workload_crl_sha256.as_ref();
        let is_compared = request.compares_crls
            && self.issuer.crls.include(request.crl_sha256.as_ref())
            && self
                .workloads
                .iter()
                .all(|it| it.crls.include(workload_crl_sha256));
        let reported = |record: &Record| {
            let now = Timestamp::now();
            let mut record = admit::report(record, &caller, &request.report, now)?;
            if is_compared {
                restored::note_compared(&mut record, now);
            }
            Ok::<_, Refusal>(record)
        };
        let mut existing = self
            .cached_record(&site, &caller, |it| {
                reported(it).is_ok_and(|new| new == *it)
            })
            .await?;
        let record = reported(&existing.spec)?;
        if record != existing.spec {
            Arc::make_mut(&mut existing).spec = record;
            self.save(&existing).await?;
        }
        let workloads = self.workloads.as_ref().zip(workload_crl_sha256);
        Ok(Trust {
            ca_bundle: self.issuer.bundle.to_pem(),
            issuer_sha256: self.issuer.signing.ca.certificate().fingerprint().into(),
            trust_check_seconds: self.hub.flags.trust_check_seconds(),
            rotation: self.issuer.rotation.clone(),
            crl: self.issuer.crls.unless_held(request.crl_sha256.as_ref()),
            workloads: workloads.map(|(ca, held)| ca.trust(held, &existing.spec.allowed_names)),
        })
    }

    /// The certificate leaves this process only once the record that admits its key is stored.
    async fn grant(
        &self,
        call: &Call<'_>,
        mut object: SiteEnrollment,
        mut record: Record,
        csr: &Csr,
        now: Timestamp,
        event: HubEvent,
    ) -> Result<Issued, Failure> {
        let (flags, ca) = (&self.hub.flags, &self.issuer.signing.ca);
        let site = Site::new(
            object.metadata.name.clone().unwrap_or_default(),
            &flags.trust_domain,
        );
        let chain = self.issuer.signing.issue(
            &site.leaf_spec(flags.identity_validity.get()),
            csr.public_key(),
            now,
        );
        let chain = chain.map_err(|error| Failure::Internal(error.into()))?;
        let leaf = chain.leaf();
        // An invite is not spent on an identity that the CA's constraints rule out.
        if matches!(event, HubEvent::Enrolled)
            && let Err(fault) = pki::check_identity(&chain, &self.issuer.bundle, &site, now)
            && fault.kind != pki::ValidationErrorKind::Expired
        {
            tracing::warn!(site = site.name, "not enrolled: {fault}");
            return Err(RULED_OUT.into());
        }
        let issuer_sha256 = ca.certificate().fingerprint().into();
        Caller::new(leaf, ca.certificate()).record_serial(&mut record, now);
        object.spec = Record {
            last_contact_at: Some(shared_api::whole_second(now)),
            issued_at: leaf.issued_at(),
            not_after: leaf.not_after(),
            issuer_sha256,
            ..record
        };
        let object = self.save(&object).await?;
        call.log_issued(leaf);
        let id = object.metadata.uid.clone().unwrap_or_default();
        let recorder = self.hub.manager.recorder();
        let message = format!(
            "Issued identity {}, valid until {}.",
            leaf.fingerprint(),
            leaf.not_after()
        );
        self.hub.manager.spawn(async move {
            recorder
                .publish(Event::normal(event, message), object.object_ref(&()))
                .await
        });
        Ok(Issued {
            id,
            certificate: chain.to_pem(),
            ca_certificate: ca.certificate().to_pem(),
            spiffe_id: site.spiffe_id(),
            public_key_sha256: csr.public_key().sha256(),
            ca_bundle: Some(self.issuer.bundle.to_pem()),
            trust_check_seconds: Some(flags.trust_check_seconds()),
        })
    }
}

/// Whether each digest is empty or a SHA-256 in hex, and so is fit for the site's record.
fn has_valid_digests(report: &TrustReport) -> bool {
    let awaiting = report.awaiting_window.as_ref();
    [&report.held_sha256, &report.leaf_sha256]
        .into_iter()
        .chain(awaiting.and_then(|it| it.bundle_sha256.as_ref()))
        .all(|text| matches!(text.len(), 0 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit()))
}

fn csr(body: &[u8]) -> Result<Csr, Refusal> {
    let invalid = |message| Refusal::new(400, code::INVALID_CSR, message);
    let request: wire::Request =
        serde_json::from_slice(body).map_err(|_| invalid("expected JSON with a csr"))?;
    if request.csr.len() > wire::MAX_CSR {
        return Err(invalid("the csr is larger than 16 KiB"));
    }
    Csr::from_pem(&request.csr).map_err(invalid_csr)
}

/// Now, in the microseconds that a leaf records. A site's leaves stay in order even if replicas' clocks differ.
fn after(record: Option<&Record>) -> Timestamp {
    let now = Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default();
    record.map_or(now, |record| now.max(later(record.issued_at)))
}

fn later(time: Timestamp) -> Timestamp {
    time.checked_add(SignedDuration::from_micros(1))
        .unwrap_or(time)
}
