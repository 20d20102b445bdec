//! The route of workload certificates.

use std::time::Instant;

use anyhow::Context;
use jiff::Timestamp;
use operator::lock;
use pki::{Csr, Site};
use protocol::wire::{WorkloadCertificate, WorkloadRequest, code};
use shared_api::hub::SiteEnrollmentSpec as Record;

use super::call::Call;
use super::failure::{Failure, invalid_csr};
use super::route::Route;
use crate::admit::{self, Refusal};
use crate::serials;
use crate::workloads::allowance::Leaf;
use crate::workloads::names;

const NOT_OFFERED: Refusal = Refusal::new(
    404,
    code::NOT_OFFERED,
    "this signer issues no workload certificates",
);
const TOO_MANY: Refusal = Refusal::new(
    429,
    code::RATE_LIMITED,
    "this site has asked for too many certificates",
);
const MALFORMED: Refusal = Refusal::new(
    400,
    code::INVALID_REQUEST,
    "expected JSON with a csr, a namespace and a name",
);

impl Route<'_> {
    /// The certificate leaves this process only once its serial number is on the site's record.
    pub(super) async fn certify(&self, call: &Call<'_>) -> Result<WorkloadCertificate, Failure> {
        let flags = &self.hub.flags;
        let (name, caller) = self.caller(call)?;
        let workloads = self.workloads.as_ref().ok_or(NOT_OFFERED)?;
        let mut allowance = self.hub.allowances.of(&name).await;
        let now = Timestamp::now();
        let is_admitted = |record: &Record| admit::workloads(record, &caller, now).is_ok();
        let cached = self.cached_record(&name, &caller, is_admitted).await?;
        admit::workloads(&cached.spec, &caller, now)?;
        self.await_crls(&cached)?;
        if !allowance.admit(flags, Instant::now()) {
            return Err(TOO_MANY.into());
        }

        let request: WorkloadRequest = serde_json::from_slice(call.body).map_err(|_| MALFORMED)?;
        lock(call.log).names = [&request.dns_names[..], &request.uris].concat();
        let site = Site::new(&name, &flags.trust_domain);
        let spec = names::leaf_spec(&request, &site, &cached.spec.allowed_names, flags)?;
        let csr = Csr::from_pem_allowing_rsa(&request.csr).map_err(invalid_csr)?;

        let leaf = Leaf {
            ca: workloads.signing.certificate(),
            crls: &workloads.crls,
            end: workloads.signing.leaf_end(&spec, now),
            now,
        };
        let internal = |error: pki::Error| Failure::Internal(error.into());
        let mut number = allowance.take(&cached.spec, leaf);
        if number.is_none() {
            let mut record = self.record(&name, &caller).await?;
            admit::workloads(&record.spec, &caller, now)?;
            let range = allowance.next_range(&record.spec, leaf).map_err(internal)?;
            serials::add(&mut record.spec.workload_serials, range.clone(), now);
            self.save(&record).await?;
            // The list may have had no room for its numbers, and then says so.
            record.spec.workload_serials.push(range.clone());
            allowance.begin(range, &record.spec);
            number = allowance.take(&record.spec, leaf);
        }
        drop(allowance);
        let number = number
            .context("a new range has no number")
            .map_err(Failure::Internal)?;
        let leaf = workloads
            .signing
            .issue_numbered(&number, &spec, csr.public_key(), now)
            .map_err(internal)?;
        call.log_issued(&leaf);
        Ok(WorkloadCertificate {
            certificate: leaf.to_pem(),
        })
    }
}
