//! What every route needs: the CAs, the caller, and the site's record.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Api;
use operator::{ApiError, ApiExt, lock};
use pki::Site;
use protocol::wire::code;
use shared_api::hub::{SiteEnrollment, SiteEnrollmentSpec as Record};

use super::call::Call;
use super::failure::Failure;
use crate::active_ca::ActiveCa;
use crate::admit::{Caller, Refusal};
use crate::hub::Hub;
use crate::revocation::{recovery, restored};
use crate::workloads::ca::WorkloadCa;

pub struct Route<'a> {
    pub hub: &'a Hub,
    pub issuer: Arc<ActiveCa>,
    pub workloads: Option<Arc<WorkloadCa>>,
    pub records: Api<SiteEnrollment>,
}

impl Route<'_> {
    pub fn caller(&self, call: &Call<'_>) -> Result<(String, Caller), Refusal> {
        let passthrough = "no client certificate arrived; TLS must reach the signer unopened";
        let leaf = call
            .leaf
            .ok_or(Refusal::new(401, code::IDENTITY_REQUIRED, passthrough))?;
        let signing = Some(self.issuer.signing.ca.certificate()).filter(|ca| leaf.issued_by(ca));
        let issuer = signing.or_else(|| self.issuer.issuing_cas.issuer_of(leaf));
        let site = Site::of(leaf)
            .filter(|site| site.trust_domain == self.hub.flags.trust_domain && !leaf.is_ca());
        let (site, issuer) = site
            .zip(issuer)
            .ok_or(Refusal::identity("that is no identity of this grid"))?;
        lock(call.log).site.clone_from(&site.name);
        if Timestamp::now().duration_since(leaf.not_after()) > self.hub.flags.renewal_grace.get() {
            return Err(Refusal::identity(
                "the identity expired too long ago; it needs an invite with replace",
            ));
        }
        Ok((site.name, Caller::new(leaf, issuer)))
    }

    pub async fn save(&self, record: &SiteEnrollment) -> Result<SiteEnrollment, ApiError> {
        self.hub
            .save_record(&self.hub.manager, record.clone())
            .await
    }

    /// The record as the watch has it, if `will_do`. Nothing is refused or written on the word of a watch alone.
    pub async fn cached_record(
        &self,
        site: &str,
        caller: &Caller,
        will_do: impl Fn(&Record) -> bool,
    ) -> Result<Arc<SiteEnrollment>, Failure> {
        let cached = self.hub.records.get(site);
        match cached.filter(|it| will_do(&it.spec) && self.restored(it, Some(caller)).is_none()) {
            Some(cached) => Ok(cached),
            None => self.record(site, caller).await.map(Arc::new),
        }
    }

    pub async fn record(&self, site: &str, caller: &Caller) -> Result<SiteEnrollment, Failure> {
        Ok(self
            .read(site, Some(caller))
            .await?
            .ok_or(Refusal::NOT_ON_RECORD)?)
    }

    /// Reads a record. One that turns out to be from a backup is first brought up to date.
    pub async fn read(
        &self,
        site: &str,
        caller: Option<&Caller>,
    ) -> Result<Option<SiteEnrollment>, ApiError> {
        let Some(record) = self.records.read(site).await? else {
            return Ok(None);
        };
        match self.restored(&record, caller) {
            Some(updated) => self
                .hub
                .save_restored(&self.hub.manager, &record, updated)
                .await
                .map(Some),
            None => Ok(Some(record)),
        }
    }

    fn restored(&self, site: &SiteEnrollment, caller: Option<&Caller>) -> Option<SiteEnrollment> {
        recovery::update(site, &self.issuer.crls, caller, Timestamp::now())
    }

    /// Fails while the hub has just been restored, and another site's CRLs may yet show that this one was revoked.
    pub fn await_crls(&self, site: &SiteEnrollment) -> Result<(), Refusal> {
        let interval = self.hub.flags.trust_check_interval.get();
        let is_awaited = |other: &SiteEnrollment| {
            other.metadata.name != site.metadata.name && restored::is_unheard(other)
        };
        let must_wait = restored::is_recent(site, interval, Timestamp::now())
            && self.hub.records.store.find(is_awaited).is_some();
        match must_wait {
            true => Err(Refusal::new(
                503,
                code::BUSY,
                "the hub was restored, and waits for the sites' CRLs",
            )),
            false => Ok(()),
        }
    }
}
