//! Leader election: a Lease taken by conditional write and timed on the local clock, so skew doesn't matter.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use shared_api::{Component, MetadataExt, names::label};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Context, Objects, StoreError, lock};

/// How long a standby waits for an unchanged Lease.
const LEASE_SECONDS: u16 = 15;
/// How long a leader goes on without renewing. The rest of the Lease is a margin for writes in flight.
const TENURE: Duration = Duration::from_secs(12);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// Until when this replica may write.
#[derive(Clone)]
pub(crate) struct Tenure(Arc<Mutex<Instant>>);

impl Tenure {
    pub fn has_ended(&self) -> bool {
        Instant::now() >= self.end()
    }

    fn end(&self) -> Instant {
        *lock(&self.0)
    }
}

impl Context {
    /// Runs `work` whenever this replica holds the program's Lease, until the process is told to stop or `work` fails.
    pub async fn lead(
        &self,
        work: impl AsyncFn(Context) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut elector = Elector::new(self);
        loop {
            let tenure = tokio::select! {
                tenure = elector.acquire() => tenure,
                () = self.stopping() => return Ok(()),
            };
            tracing::info!("leading");
            self.process.metrics.leader.set(1);
            let term = self.term(tenure.clone());
            let outcome = tokio::select! {
                biased;
                () = elector.keep(&tenure) => None,
                () = self.stopping() => Some(Ok(())),
                outcome = work(term.0.clone()) => Some(outcome),
            };
            drop(term);
            self.process.metrics.leader.set(0);
            if let Some(outcome) = outcome {
                elector.release().await;
                return outcome;
            }
            tracing::warn!("lost the Lease; standing by");
        }
    }
}

struct Elector<'a> {
    ctx: &'a Context,
    leases: Objects<Lease>,
    /// Another holder's Lease, by its resourceVersion, and when we first saw that version.
    rival: Option<(Option<String>, Instant)>,
}

impl<'a> Elector<'a> {
    fn new(ctx: &'a Context) -> Self {
        Self {
            ctx,
            leases: ctx.store().namespaced(ctx.namespace()),
            rival: None,
        }
    }

    async fn acquire(&mut self) -> Tenure {
        loop {
            let asked = Instant::now();
            let taken = self.attempt().await;
            // A standby is ready, or a rolling update would wait for ever. The signer has its own idea of ready.
            if taken.is_some() && self.ctx.component() != Component::Signer {
                self.ctx.set_ready(Ok(()));
            }
            if taken == Some(true) {
                return Tenure(Arc::new(Mutex::new(asked + TENURE)));
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renews the Lease, and returns when it is lost.
    async fn keep(&mut self, tenure: &Tenure) {
        let mut pause = RENEW_EVERY;
        loop {
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.attempt().await)
            };
            pause = tokio::select! {
                biased;
                () = sleep_until(tenure.end()) => return,
                (asked, held) = renewal => match held {
                    Some(true) => {
                        *lock(&tenure.0) = asked + TENURE;
                        RENEW_EVERY
                    }
                    Some(false) => return,
                    None => RETRY_EVERY,
                },
            };
        }
    }

    /// Whether we hold the Lease now, if the API server said.
    async fn attempt(&mut self) -> Option<bool> {
        match timeout(REQUEST_LIMIT, self.take()).await {
            Ok(Ok(held)) => return Some(held),
            Ok(Err(error)) if error.is_conflict() => {}
            Ok(Err(error)) => tracing::warn!("{error}"),
            Err(_) => tracing::warn!("the API server did not answer about the Lease"),
        }
        None
    }

    async fn take(&mut self) -> Result<bool, StoreError> {
        let name = self.ctx.component().manager();
        let mut lease = self.leases.get(name).await?.unwrap_or_default();
        let now = MicroTime(Timestamp::now());
        if !self.is_ours(&lease) {
            if !self.is_free(&lease) {
                return Ok(false);
            }
            let spec = lease.spec.get_or_insert_default();
            spec.holder_identity = Some(self.ctx.process.replica.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        lease.metadata.name = Some(name.into());
        lease.set_label(label::MANAGED_BY, label::GRIDTLS);
        self.leases.save(&lease).await.map(|_| true)
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.ctx.process.replica)
    }

    fn is_free(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.rival.take_if(|(seen, _)| seen != version);
        let (_, since) = self
            .rival
            .get_or_insert_with(|| (version.clone(), Instant::now()));
        holder(lease).is_none() || since.elapsed() >= Duration::from_secs(LEASE_SECONDS.into())
    }

    /// Lets a standby take over at once.
    async fn release(&self) {
        let release = async {
            let lease = self.leases.get(self.ctx.component().manager()).await?;
            if let Some(mut lease) = lease.filter(|lease| self.is_ours(lease)) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.save(&lease).await?;
            }
            Ok::<_, StoreError>(())
        };
        if !matches!(timeout(REQUEST_LIMIT, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the Lease; a standby takes over when it lapses");
        }
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}
