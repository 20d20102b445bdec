//! What every replica watches.

use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Resource};
use operator::{ApiError, ApiExt, Change, Manager, Reflector, Watch, lock, throttled};
use pki::Certificate;
use rustls::ServerConfig;
use shared_api::hub::{CA_SECRET, GridCA, SiteEnrollment, SiteInvite, WORKLOADS_CA_SECRET};
use tokio::sync::watch;

use crate::active_ca::ActiveCa;
use crate::authority::Snapshot;
use crate::flags::Flags;
use crate::metrics::Requests;
use crate::revocation::{recovery, restored};
use crate::tokens::Tokens;
use crate::workloads::allowance::Allowances;
use crate::workloads::ca::WorkloadCa;

/// The CAs are reviewed against every record, so in a burst of enrollments that is done only this often.
pub const RECORDS_INTERVAL: Duration = Duration::from_secs(1);

/// The hub's objects, as one replica sees them.
pub struct Hub {
    pub manager: Manager,
    pub flags: Flags,
    pub invites: Reflector<SiteInvite>,
    pub records: Reflector<SiteEnrollment>,
    pub grid_cas: Reflector<GridCA>,
    pub ca_secret: Reflector<Secret>,
    pub workloads_secret: Reflector<Secret>,
    /// These two only with `--existing-ca-secret`: that Secret, and the signer's own from before.
    existing_secret: Option<Reflector<Secret>>,
    earlier_secret: Option<Reflector<Secret>>,
    pub tokens: Tokens,
    /// The latest `restoredAt` that any record has had.
    pub restored_at: Arc<Mutex<Option<Timestamp>>>,
    pub serving: Mutex<Serving>,
    pub allowances: Allowances,
    /// Fires when the CAs, their roles or their CRLs have changed.
    pub cas_changed: watch::Sender<()>,
    pub requests: Requests,
}

/// What one replica signs and serves with.
#[derive(Default)]
pub struct Serving {
    /// Absent while the replica is unready.
    pub issuer: Option<Arc<ActiveCa>>,
    /// Absent unless it issues workload certificates.
    pub workloads: Option<Arc<WorkloadCa>>,
    /// It outlasts the issuer, so that a site is told of the error and not just cut off.
    pub tls: Option<(Certificate, Arc<ServerConfig>)>,
}

impl Hub {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(manager: &Manager, flags: Flags) -> Self {
        let secret = |name| Reflector::start(Watch::own_namespace(manager).named(name));
        let (invites, records, grid_cas, ca_secret, workloads_secret) = tokio::join!(
            Reflector::start(Watch::own_namespace(manager)),
            Reflector::start(Watch::own_namespace(manager)),
            Reflector::start(Watch::own_namespace(manager)),
            secret(flags.ca_secret()),
            secret(WORKLOADS_CA_SECRET),
        );
        let mut existing_secret = None;
        let mut earlier_secret = None;
        if let Some(name) = &flags.existing_ca_secret {
            existing_secret = Some(secret(name).await);
            earlier_secret = Some(secret(CA_SECRET).await);
        }
        let restored_at = Arc::new(Mutex::new(None));
        let shared = restored_at.clone();
        records.on_change(move |change: &Change<SiteEnrollment>| {
            let mut latest = lock(&shared);
            *latest = change
                .new
                .as_ref()
                .and_then(|it| it.spec.restored_at)
                .max(*latest);
            true
        });
        Self {
            restored_at,
            manager: manager.clone(),
            tokens: Tokens::index(&invites, &records),
            flags,
            invites,
            records,
            grid_cas,
            ca_secret,
            workloads_secret,
            allowances: Allowances::default(),
            existing_secret,
            earlier_secret,
            serving: Mutex::default(),
            cas_changed: watch::Sender::new(()),
            requests: Requests::register(manager),
        }
    }

    /// Saves a site's record.
    pub async fn save_record(
        &self,
        writer: &Manager,
        mut record: SiteEnrollment,
    ) -> Result<SiteEnrollment, ApiError> {
        restored::mark(&mut record);
        let api = Api::default_namespaced(writer.client());
        let saved = api.save(&writer.post_params(), &record).await?;
        self.records.record_write(saved.clone());
        Ok(saved)
    }

    /// Saves what a restored record has become, with an Event if that revokes its site.
    pub async fn save_restored(
        &self,
        writer: &Manager,
        before: &SiteEnrollment,
        after: SiteEnrollment,
    ) -> Result<SiteEnrollment, ApiError> {
        let saved = self.save_record(writer, after).await?;
        if let Some(event) = recovery::event(&before.spec, &saved.spec) {
            writer
                .recorder()
                .publish(event, saved.object_ref(&()))
                .await;
        }
        Ok(saved)
    }

    /// What the CA is validated from.
    pub fn authority(&self) -> Snapshot {
        let only = |secrets: &Reflector<Secret>| secrets.store.find(|_| true);
        let mut records = self.records.store.state();
        records.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Snapshot {
            ca_secret: only(&self.ca_secret),
            existing: self.existing_secret.as_ref().and_then(only),
            previous_own_ca: self.earlier_secret.as_ref().and_then(only),
            workloads_secret: only(&self.workloads_secret),
            records,
        }
    }

    /// Fires when [`Self::authority`] may give another CA.
    pub fn authority_changes(&self) -> impl Stream<Item = ()> + use<> {
        let secrets = [
            Some(&self.ca_secret),
            Some(&self.workloads_secret),
            self.existing_secret.as_ref(),
            self.earlier_secret.as_ref(),
        ];
        let secrets = stream::select_all(
            secrets
                .into_iter()
                .flatten()
                .map(|it| it.any_change().boxed()),
        );
        let issuers = self.records.changes().filter_map(|change| {
            let issuers = |site: &Option<Arc<SiteEnrollment>>| {
                let record = &site.as_ref()?.spec;
                let last = record
                    .workload_serials
                    .last()
                    .map(|range| range.issuer_sha256.clone());
                Some((record.issuer_sha256.clone(), last))
            };
            let (old, new) = (issuers(&change.old), issuers(&change.new));
            ready((old != new).then_some(()))
        });
        stream::select(secrets, throttled(issuers, RECORDS_INTERVAL))
    }
}
