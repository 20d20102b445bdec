//! Writes the summaries, and removes what disabled controllers left.

use std::sync::Mutex;
use std::time::Instant;

use jiff::Timestamp;
use kube::core::object::HasStatus;
use scaffold::{Context, Key, Next, Report, lock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shared_api::reasons::rollup::Summary;
use shared_api::{Component, Condition, ConditionType, Reason};

use crate::decide::decide;
use crate::hosted::HostedCluster;
use crate::observe::{Controllers, Observed, Snapshot, is_lost};
use crate::watch::{Kind, Watches};

const WORKERS: usize = 8;

pub async fn run(ctx: &Context, watches: &Watches) -> anyhow::Result<()> {
    let (roster, enabled_at) = (watches.roster.roster(), Instant::now());
    let controllers = Controllers { down: watches.leases.down(&roster, enabled_at).0, roster };
    let rollup = Rollup { ctx, watches, controllers: Mutex::new((controllers, enabled_at)) };
    let Watches { networks, sites, telemetry, ingress, .. } = watches;
    let none = HostedCluster::default();
    tokio::try_join!(
        watches.controllers.run(ctx, "Lease", 1, async |_| Ok(rollup.follow_controllers())),
        networks.queue.run(ctx, "GridNetwork", 1, async |key| rollup.summarise(networks, &key, &none).await),
        sites.queue.run(ctx, "GridSite", WORKERS, async |key| rollup.summarise(sites, &key, &none).await),
        telemetry.queue.run(ctx, "TelemetryTLS", WORKERS, async |key| rollup.summarise(telemetry, &key, &none).await),
        ingress.queue.run(ctx, "IngressTLS", WORKERS, async |key| {
            let hosted = match ingress.cache.get(&key).and_then(|object| object.spec.hosted_cluster_ref.clone()) {
                Some(reference) => watches.hosted(ctx).await.get(&Key::new(&key.namespace, reference.name)),
                None => None,
            };
            rollup.summarise(ingress, &key, hosted.as_deref().unwrap_or(&none)).await
        }),
    )
    .map(drop)
}

struct Rollup<'a> {
    ctx: &'a Context,
    watches: &'a Watches,
    /// With when the roster last changed.
    controllers: Mutex<(Controllers, Instant)>,
}

impl Rollup<'_> {
    /// Wakes every object when a controller comes or goes, and none when a Lease is merely renewed.
    fn follow_controllers(&self) -> Next {
        let Watches { networks, sites, telemetry, ingress, roster, leases, .. } = self.watches;
        let (held, enabled_at) = &mut *lock(&self.controllers);
        let roster = roster.roster();
        if roster != held.roster {
            *enabled_at = Instant::now();
        }
        let (down, wait) = leases.down(&roster, *enabled_at);
        let controllers = Controllers { roster, down };
        if *held != controllers {
            *held = controllers;
            networks.wake_all();
            sites.wake_all();
            telemetry.wake_all();
            ingress.wake_all();
        }
        wait.and_then(|wait| Timestamp::now().checked_add(wait).ok()).map_or(Next::Rest, Next::At)
    }

    async fn summarise<K>(&self, kind: &Kind<K>, key: &Key, hosted: &HostedCluster) -> anyhow::Result<Next>
    where
        K: Observed + HasStatus<Status: Serialize> + DeserializeOwned,
    {
        let Some(object) = kind.cache.get(key) else { return Ok(Next::Rest) };
        let controllers = lock(&self.controllers).0.clone();
        let mut snapshot: Snapshot<'_> = object.observe();
        for disabled in Component::CONTROLLERS.into_iter().filter(|it| !controllers.roster.serves(*it, snapshot.kind)) {
            if self.ctx.retire(disabled, &kind.cache, &object).await? {
                return Ok(Next::Rest);
            }
        }
        if snapshot.kind == "GridNetwork" && controllers.roster.serves(Component::CertRotation, "GridSite") {
            let sites = self.watches.sites.cache.all();
            snapshot.lost_peers =
                sites.iter().filter(|site| is_lost(site)).filter_map(|site| site.metadata.name.clone()).collect();
        }
        let (verdicts, next) = decide(&snapshot, &controllers, Timestamp::now());
        let is_first = Condition::find(snapshot.conditions, ConditionType::Ready).is_none();
        let is_pending =
            verdicts.iter().any(|it| it.type_ == ConditionType::Ready && it.reason == Summary::Pending.as_str());
        if let Some(later) = kind.queue.lull(object.meta()).filter(|_| is_first && is_pending) {
            return Ok(later);
        }
        let report = Report::new(verdicts.into_iter().chain(hosted.verdicts.iter().cloned()));
        let report = report.field("observedGeneration", snapshot.generation).field("dnsZones", &hosted.dns_zones);
        self.ctx.report(&kind.cache, &object, report).await?;
        Ok(next)
    }
}
