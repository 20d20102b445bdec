//! Leader election: a Lease taken by conditional write and timed on the local clock, so that skew
//! doesn't matter.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, ResourceExt};
use shared_api::names::{annotation, label};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::kind::version;
use crate::renew_deadline::RenewDeadline;
use crate::{ApiError, ApiExt, Manager, lock};

/// How long a standby waits for an unchanged Lease.
const LEASE_SECONDS: u16 = 15;
/// How long a leader goes on without renewing. The rest is a margin for writes in flight.
const RENEW_DEADLINE: Duration = Duration::from_secs(12);
const RENEW_PERIOD: Duration = Duration::from_secs(3);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

impl Manager {
    /// Runs `work` whenever this replica holds the Lease, until the process is told to stop or
    /// `work` ends. A standby calls `on_contact` each time that it has read the Lease.
    pub async fn lead(
        &self,
        on_contact: impl Fn(),
        work: impl AsyncFn(Manager) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut elector = Elector {
            manager: self,
            leases: Api::default_namespaced(self.client()),
            version: 0,
            observed: None,
        };
        loop {
            let deadline = tokio::select! {
                deadline = elector.acquire(&on_contact) => deadline,
                () = self.stopping() => return Ok(()),
            };
            tracing::info!("leading");
            self.process.metrics.leader.set(1);
            let leader = self.leader(deadline.clone());
            let result = tokio::select! {
                biased;
                () = elector.renew_until_lost(&deadline) => None,
                () = self.stopping() => Some(Ok(())),
                result = work(leader.clone()) => Some(result),
            };
            *lock(&deadline.0) = Instant::now();
            leader.end();
            self.process.metrics.leader.set(0);
            if let Some(result) = result {
                if !matches!(
                    timeout(REQUEST_TIMEOUT, elector.release()).await,
                    Ok(Ok(()))
                ) {
                    tracing::warn!(
                        "could not release the Lease; a standby takes it when it lapses"
                    );
                }
                return result;
            }
            tracing::warn!("lost the Lease; standing by");
        }
    }
}

struct Elector<'a> {
    manager: &'a Manager,
    leases: Api<Lease>,
    /// The Lease's last resourceVersion.
    version: u64,
    /// The resourceVersion of another holder's Lease, and when we first saw that.
    observed: Option<(Option<String>, Instant)>,
}

impl Elector<'_> {
    async fn acquire(&mut self, on_contact: impl Fn()) -> RenewDeadline {
        loop {
            let started = Instant::now();
            if let Some(is_leader) = self.attempt().await {
                on_contact();
                if is_leader {
                    return RenewDeadline(Arc::new(Mutex::new(started + RENEW_DEADLINE)));
                }
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    async fn renew_until_lost(&mut self, deadline: &RenewDeadline) {
        let mut pause = RENEW_PERIOD;
        loop {
            let end = *lock(&deadline.0);
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.attempt().await)
            };
            let (started, is_leader) = tokio::select! {
                biased;
                () = sleep_until(end) => return,
                renewal = renewal => renewal,
            };
            pause = match is_leader {
                Some(true) => {
                    *lock(&deadline.0) = started + RENEW_DEADLINE;
                    RENEW_PERIOD
                }
                Some(false) => return,
                None => RETRY_PERIOD,
            };
        }
    }

    /// Whether we hold the Lease now, if the API server said.
    async fn attempt(&mut self) -> Option<bool> {
        match timeout(REQUEST_TIMEOUT, self.try_acquire_or_renew()).await {
            Ok(Ok(is_leader)) => return Some(is_leader),
            Ok(Err(error)) if error.is_conflict() => {}
            Ok(Err(error)) => tracing::warn!("{error}"),
            Err(_) => tracing::warn!("the API server did not answer about the Lease"),
        }
        None
    }

    async fn try_acquire_or_renew(&mut self) -> Result<bool, ApiError> {
        let process = &self.manager.process;
        let name = process.program.field_manager;
        let mut lease = self.leases.read(name).await?.unwrap_or_default();
        // A Lease changes every few seconds, so any backup holds an older one, or none.
        if version(&lease.metadata) < self.version {
            tracing::warn!("the Lease is older than it was, as after a restore; listing all again");
            process.restored.send_replace(());
        }
        self.version = version(&lease.metadata);

        let is_ours = holder(&lease) == Some(&process.identity);
        if !is_ours && !self.is_free(&lease) {
            return Ok(false);
        }
        let now = MicroTime(Timestamp::now());
        let spec = lease.spec.get_or_insert_default();
        if !is_ours {
            spec.holder_identity = Some(process.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |it| it.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        lease.metadata.name = Some(name.into());
        lease
            .labels_mut()
            .insert(label::MANAGED_BY.into(), label::GRIDTLS.into());
        let forbidden = process.forbidden.borrow().clone();
        lease
            .annotations_mut()
            .remove(annotation::FORBIDDEN_WATCHES);
        if !forbidden.is_empty() {
            let list = serde_json::json!(forbidden).to_string();
            lease
                .annotations_mut()
                .insert(annotation::FORBIDDEN_WATCHES.into(), list);
        }
        let saved = self
            .leases
            .save(&self.manager.post_params(), &lease)
            .await?;
        self.version = version(&saved.metadata);
        Ok(true)
    }

    fn is_free(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.observed.take_if(|(observed, _)| observed != version);
        let (_, since) = self
            .observed
            .get_or_insert_with(|| (version.clone(), Instant::now()));
        holder(lease).is_none() || since.elapsed() >= Duration::from_secs(LEASE_SECONDS.into())
    }

    /// Lets a standby take over at once.
    async fn release(&self) -> Result<(), ApiError> {
        let process = &self.manager.process;
        if let Some(mut lease) = self.leases.read(process.program.field_manager).await?
            && holder(&lease) == Some(&process.identity)
        {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.leases
                .save(&self.manager.post_params(), &lease)
                .await?;
        }
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}
