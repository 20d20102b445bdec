//! Which controllers are running, by their Leases.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DynamicObject;
use scaffold::{Cache, Context, Key, Subject, Watch};
use shared_api::{Component, EnabledControllers};

/// A Lease lasts 15 s. The rest is for a standby to take it.
const SILENCE: Duration = Duration::from_secs(20);
/// How long a controller has to make its first Lease.
const START_UP: Duration = Duration::from_secs(30);
/// A Lease that is this old by the wall clock has lapsed, whatever the skew.
const LONG_AGO: SignedDuration = SignedDuration::from_mins(5);

/// Each Lease is timed on our own clock, from when it was last seen to change.
pub struct Leases {
    lapses: Cache<Instant>,
    namespace: String,
}

impl Leases {
    pub fn watch(ctx: &Context, subject: Subject) -> Self {
        let lapse = |lease: DynamicObject| {
            let renewed = lease
                .data
                .pointer("/spec/renewTime")
                .and_then(|time| time.as_str()?.parse::<Timestamp>().ok());
            let is_old =
                renewed.is_none_or(|time| Timestamp::now().duration_since(time) > LONG_AGO);
            Some(Instant::now() + if is_old { Duration::ZERO } else { SILENCE })
        };
        let watch = Watch::of::<Lease>()
            .in_namespace(ctx.namespace())
            .labels(shared_api::names::label::OURS);
        Self {
            lapses: ctx.cache_with(watch, lapse, move |_, _, _| subject.wake()),
            namespace: ctx.namespace().into(),
        }
    }

    pub async fn synced(&self) {
        self.lapses.synced().await;
    }

    /// The enabled controllers that are down, and how long until another may be. `enabled_at` is when the roster was
    /// last seen to change.
    pub fn down(
        &self,
        roster: &EnabledControllers,
        enabled_at: Instant,
    ) -> (Vec<Component>, Option<Duration>) {
        let (mut down, mut waits, now) = (Vec::new(), Vec::new(), Instant::now());
        for component in Component::CONTROLLERS
            .into_iter()
            .filter(|&it| it != Component::Rollup && roster.has(it))
        {
            let lapse = self
                .lapses
                .get(&Key::new(&self.namespace, component.manager()));
            match lapse
                .map_or(enabled_at + START_UP, |lapse| *lapse)
                .checked_duration_since(now)
            {
                Some(wait) if !wait.is_zero() => waits.push(wait),
                _ => down.push(component),
            }
        }
        (down, waits.into_iter().min())
    }
}
