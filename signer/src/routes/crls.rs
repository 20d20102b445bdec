//! The route by which a site gives back CRLs that the hub has signed and lost.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use operator::{ApiExt, Reflector};
use protocol::wire::{self, code};
use shared_api::SecretData;
use shared_api::hub::SiteEnrollment;
use shared_api::names::key;
use tls_secrets::TlsSecret;

use super::call::Call;
use super::failure::Failure;
use super::route::Route;
use crate::admit::{self, Refusal};
use crate::revocation::{Published, crls, recovery, restored};

const MALFORMED: Refusal = Refusal::new(
    400,
    code::INVALID_REQUEST,
    "expected JSON with crl or workloadCrl",
);

impl Route<'_> {
    pub(super) async fn learn(&self, call: &Call<'_>) -> Result<wire::Crls, Failure> {
        let (site, caller) = self.caller(call)?;
        admit::check(&self.record(&site, &caller).await?.spec, &caller)?;
        let held: wire::Crls = serde_json::from_slice(call.body).map_err(|_| MALFORMED)?;
        let hub = self.hub;
        let mut merged = wire::Crls {
            crl: self
                .merge(&hub.ca_secret, &self.issuer.crls, &held.crl)
                .await?,
            ..wire::Crls::default()
        };
        if let Some(ca) = &self.workloads {
            merged.workload_crl = self
                .merge(&hub.workloads_secret, &ca.crls, &held.workload_crl)
                .await?;
        }
        let mut record = self.record(&site, &caller).await?;
        let before = record.spec.crls_compared_at;
        restored::note_compared(&mut record.spec, Timestamp::now());
        if record.spec.crls_compared_at != before {
            self.save(&record).await?;
        }
        Ok(merged)
    }

    /// Puts the entries of `held` on the CRLs in the reflector's Secret, and returns those CRLs.
    async fn merge(
        &self,
        reflector: &Reflector<Secret>,
        published: &Published,
        held: &str,
    ) -> Result<String, Failure> {
        let manager = &self.hub.manager;
        let secrets = Api::<Secret>::default_namespaced(manager.client());
        let name = reflector
            .store
            .find(|_| true)
            .ok_or(Failure::Conflict)?
            .name_any();
        let stored = secrets.read(&name).await?.ok_or(Failure::Conflict)?;
        let ca_set = stored.authorities().map_err(|_| Failure::Conflict)?;
        let mut secret = stored.clone();
        let learned = crls::learn(
            &mut secret,
            &ca_set,
            &published.parents,
            held,
            Timestamp::now(),
        );
        let learned = learned.map_err(|error| Failure::Internal(error.into()))?;

        // The records come first. Once the entries are stored, nothing shows that they were lost.
        let is_revoked = |it: &SiteEnrollment| recovery::is_among(&it.spec, &learned);
        for site in self.hub.records.store.state_filter(is_revoked) {
            if let Some(before) = self.records.read(&site.name_any()).await? {
                let mut after = before.clone();
                recovery::revoke(&mut after, Timestamp::now());
                self.hub.save_restored(manager, &before, after).await?;
            }
        }
        if secret != stored {
            reflector.record_write(secrets.save(&manager.post_params(), &secret).await?);
        }
        Ok(String::from_utf8_lossy(secret.bytes(key::CA_CRL)).into_owned())
    }
}
