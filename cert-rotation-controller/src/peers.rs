//! Probes the gateway of each GridSite over mutual TLS.

pub mod decide;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use scaffold::{Context, Gauges, Key, Next, Report, Watched, lock};
use shared_api::ConditionStatus;
use shared_api::grid::GridSite;
use tokio::sync::Semaphore;

use decide::{Credentials, ProbeState, Target};

/// How many probes run at once, of peers that answered last time and of those that didn't.
const LANE: usize = 64;
/// A pass that waits for its lane holds a worker, so there are many.
const WORKERS: usize = 4096;

pub struct Peers {
    sites: Watched<GridSite>,
    interval: SignedDuration,
    /// The outer `None` lasts until the identity has been looked at.
    credentials: Mutex<Option<Option<Arc<Credentials>>>>,
    histories: Mutex<HashMap<Key, ProbeState>>,
    /// Peers that hang have a lane of their own, and can't delay the others.
    lanes: [Semaphore; 2],
    connected: Gauges,
    expiry: Gauges,
}

impl Peers {
    pub fn new(ctx: &Context, sites: Watched<GridSite>, interval: SignedDuration) -> Self {
        Self {
            sites,
            interval,
            credentials: Mutex::default(),
            histories: Mutex::default(),
            lanes: [Semaphore::new(LANE), Semaphore::new(LANE)],
            connected: ctx.gauges(
                "gridtls_peer_connected",
                "1 for a peer that is connected, 0 for one that is not",
            ),
            expiry: ctx.gauges(
                "gridtls_peer_certificate_expiry_timestamp_seconds",
                "When a peer's certificate expires",
            ),
        }
    }

    /// Takes the site's identity. A mere renewal waits for the next probe; any other change brings one at once.
    pub fn present(&self, credentials: Option<Credentials>) {
        let rules = |it: &Credentials| (it.site.clone(), it.trust.clone(), it.mode);
        let now = Some(credentials.as_ref().map(rules));
        if lock(&self.credentials)
            .replace(credentials.map(Arc::new))
            .map(|before| before.as_deref().map(rules))
            != now
        {
            lock(&self.histories)
                .values_mut()
                .for_each(|history| history.due = Timestamp::UNIX_EPOCH);
            self.sites.wake_all();
        }
    }

    pub async fn run(&self, ctx: &Context) -> anyhow::Result<()> {
        self.sites
            .queue
            .run(ctx, "GridSite", WORKERS, async |key| {
                self.reconcile(ctx, &key).await
            })
            .await
    }

    async fn reconcile(&self, ctx: &Context, key: &Key) -> anyhow::Result<Next> {
        let Some(site) = self.sites.get(key) else {
            lock(&self.histories).remove(key);
            [&self.connected, &self.expiry]
                .into_iter()
                .for_each(|gauges| gauges.set(key.name(), None));
            return Ok(Next::Rest);
        };
        let Some(credentials) = lock(&self.credentials).clone() else {
            return Ok(Next::Rest);
        };
        let (condition, peer, next) = match Target::of(&site, credentials.as_deref()) {
            Err(condition) => {
                lock(&self.histories).remove(key);
                (condition, None, Next::Rest)
            }
            Ok(target) => {
                let mut history = ProbeState::resume(lock(&self.histories).get(key), &site);
                if history.due <= Timestamp::now() {
                    let [answering, silent] = &self.lanes;
                    let _place = if history.failures == 0 {
                        answering
                    } else {
                        silent
                    }
                    .acquire()
                    .await?;
                    let wait = self.interval.mul_f64(0.9 + fastrand::f64() / 5.0);
                    history.due = Timestamp::now().checked_add(wait)?;
                    let outcome = probe::probe(target.request(), target.verifier()).await;
                    if let Err(error) = &outcome {
                        tracing::debug!("{}: {error}", target.address);
                    }
                    history.record(&target, outcome);
                    lock(&self.histories).insert(key.clone(), history.clone());
                }
                (history.condition, history.peer, Next::At(history.due))
            }
        };
        let labels = || vec![("site", key.name().into())];
        self.connected.set(
            key.name(),
            (condition.status != ConditionStatus::Unknown)
                .then(|| (labels(), (condition.status == ConditionStatus::True).into())),
        );
        self.expiry.set(
            key.name(),
            peer.as_ref()
                .map(|peer| (labels(), peer.not_after.as_second())),
        );
        ctx.report(
            &self.sites.cache,
            &site,
            Report::new([condition]).field("peer", peer),
        )
        .await?;
        Ok(next)
    }
}
