//! The `Controller` of GridSite, which probes each gateway over mutual TLS.

pub mod decide;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::{Stream, StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use operator::{ControllerExt, Error, Gauges, Reflector, WorkQueue, lock, requeue_at};
use shared_api::grid::{GridSite, PeerStatus};
use shared_api::status::{PeerFields, StatusPatch};
use shared_api::{Component, ConditionStatus, DesiredCondition};
use tokio::sync::{Semaphore, watch};

use self::decide::{Credentials, ProbeState, Target};
use crate::caches::Caches;

/// How many probes run at once, of peers that answered last time and of those that didn't.
const CONCURRENT_PROBES: usize = 64;

/// What this site has to probe with.
#[derive(Clone)]
pub enum Identity {
    /// It has not been read yet, or another release looks after the GridNetwork and the GridSites.
    NotOurs,
    Unavailable,
    Valid(Arc<Credentials>),
}

struct Context {
    caches: Arc<Caches>,
    sites: Reflector<GridSite>,
    queue: WorkQueue,
    identity: watch::Receiver<Identity>,
    interval: SignedDuration,
    /// By the site's name.
    probes: Mutex<HashMap<String, ProbeState>>,
    /// Peers that hang have a limit of their own, and can't delay the others.
    answering: Semaphore,
    silent: Semaphore,
    connected_metric: Gauges,
    expiry_metric: Gauges,
}

pub async fn run(
    caches: Arc<Caches>,
    identity: watch::Receiver<Identity>,
    interval: SignedDuration,
) {
    let Some(sites) = caches.sites.clone() else {
        return;
    };
    let manager = &caches.manager;
    let ctx = Arc::new(Context {
        caches: caches.clone(),
        sites: sites.clone(),
        queue: WorkQueue::with_slots(manager, "GridSite", usize::MAX),
        identity,
        interval,
        probes: Mutex::default(),
        answering: Semaphore::new(CONCURRENT_PROBES),
        silent: Semaphore::new(CONCURRENT_PROBES),
        connected_metric: manager.gauges(
            "gridtls_peer_connected",
            "1 for a peer that is connected, 0 for one that is not",
        ),
        expiry_metric: manager.gauges(
            "gridtls_peer_certificate_expiry_timestamp_seconds",
            "When a peer's certificate expires",
        ),
    });
    sites
        .controller(|_| true)
        .reconcile_all_on(identity_changes(ctx.clone()))
        .reconcile_all_on(caches.enabled_controllers.any_change())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            forget(&ctx, &deleted.name);
        })
        .await;
}

/// A mere renewal waits for the next probe. Any other change of the identity brings one at once.
fn identity_changes(ctx: Arc<Context>) -> impl Stream<Item = ()> {
    let differs = |old: &Identity, new: &Identity| match (old, new) {
        (Identity::Valid(old), Identity::Valid(new)) => {
            (&old.site, &old.trust, &old.crls, old.mode)
                != (&new.site, &new.trust, &new.crls, new.mode)
        }
        _ => std::mem::discriminant(old) != std::mem::discriminant(new),
    };
    let start = (ctx.identity.clone(), Identity::NotOurs, ctx);
    stream::unfold(start, move |(mut receiver, old, ctx)| async move {
        let new = receiver
            .wait_for(|new| differs(&old, new))
            .await
            .ok()?
            .clone();
        for probe in lock(&ctx.probes).values_mut() {
            probe.due = Timestamp::UNIX_EPOCH;
        }
        Some(((), (receiver, new, ctx)))
    })
}

async fn reconcile(site: Arc<GridSite>, ctx: Arc<Context>) -> Result<Action, Error> {
    let name = site.name_any();
    let credentials = match &*ctx.identity.borrow() {
        Identity::NotOurs => {
            forget(&ctx, &name);
            return Ok(Action::await_change());
        }
        Identity::Unavailable => None,
        Identity::Valid(credentials) => Some(credentials.clone()),
    };
    let target = match Target::of(&site, credentials.as_deref()) {
        Ok(target) => target,
        Err(unprobed) => {
            lock(&ctx.probes).remove(&name);
            patch_status(&ctx, &site, unprobed, None).await?;
            return Ok(Action::await_change());
        }
    };
    let mut state = ProbeState::resume(lock(&ctx.probes).get(&name), &site);
    if state.due <= Timestamp::now() {
        let limit = if state.failures == 0 {
            &ctx.answering
        } else {
            &ctx.silent
        };
        let _permit = limit.acquire().await;
        let wait = ctx.interval.mul_f64(0.9 + fastrand::f64() / 5.0);
        state.due = Timestamp::now().checked_add(wait).unwrap_or(Timestamp::MAX);
        let result = probe::gateway::probe(target.request(), target.verifier()).await;
        if let Err(error) = &result {
            tracing::debug!("{}: {error}", target.address);
        }
        state.record(&target, result);
        lock(&ctx.probes).insert(name, state.clone());
    }
    patch_status(&ctx, &site, state.condition, state.peer).await?;
    Ok(requeue_at(Some(state.due)))
}

fn error_policy(site: Arc<GridSite>, error: &Error, ctx: Arc<Context>) -> Action {
    let next_probe = lock(&ctx.probes)
        .get(&site.name_any())
        .map(|state| state.due);
    ctx.queue.backoff(&*site, error, next_probe)
}

async fn patch_status(
    ctx: &Context,
    site: &GridSite,
    connected: DesiredCondition,
    peer: Option<PeerStatus>,
) -> Result<bool, Error> {
    let name = site.name_any();
    let labels = || vec![("site", name.clone())];
    let is_connected = match connected.status {
        ConditionStatus::True => Some(1),
        ConditionStatus::False => Some(0),
        ConditionStatus::Unknown => None,
    };
    ctx.connected_metric
        .set(&name, is_connected.map(|value| (labels(), value)));
    ctx.expiry_metric.set(
        &name,
        peer.as_ref()
            .map(|peer| (labels(), peer.not_after.as_second())),
    );
    let patch = StatusPatch {
        conditions: vec![connected],
        fields: PeerFields { peer },
    };
    let enabled = ctx.caches.enabled();
    let patches = |latest: &_| {
        patch.to_patches(
            Component::CertRotation,
            &enabled,
            latest,
            site.metadata.generation,
        )
    };
    Ok(ctx.sites.apply_status(site, patches).await?)
}

fn forget(ctx: &Context, name: &str) {
    lock(&ctx.probes).remove(name);
    ctx.connected_metric.set(name, None);
    ctx.expiry_metric.set(name, None);
}
