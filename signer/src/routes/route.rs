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
        let saved = self
            .records
            .save(&self.hub.manager.post_params(), record)
            .await?;
        self.hub.records.record_write(saved.clone());
        Ok(saved)
    }

    /// The record as the watch has it, if `will_do`. Nothing is refused or written on the word of a watch alone.
    pub async fn cached_record(
        &self,
        site: &str,
        will_do: impl Fn(&Record) -> bool,
    ) -> Result<Arc<SiteEnrollment>, Failure> {
        match self.hub.records.get(site).filter(|it| will_do(&it.spec)) {
            Some(cached) => Ok(cached),
            None => self.record(site).await.map(Arc::new),
        }
    }

    pub async fn record(&self, site: &str) -> Result<SiteEnrollment, Failure> {
        Ok(self.records.read(site).await?.ok_or(Refusal::identity(
            "this site is not on record; it needs an invite",
        ))?)
    }
}
