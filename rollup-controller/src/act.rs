//! Writes the summaries, and removes what disabled controllers left.

use std::sync::Mutex;
use std::time::Instant;

use jiff::Timestamp;
use kube::core::object::HasStatus;
use scaffold::{Context, Key, Next, Report, Watched, lock};
use serde::Serialize;
use shared_api::reasons::rollup::Summary;
use shared_api::{Component, Condition, ConditionType, Reason};

use crate::decide::decide;
use crate::hosted::HostedCluster;
use crate::observe::{Controllers, Observed, Snapshot, is_lost};
use crate::watch::Watches;

const WORKERS: usize = 8;

pub async fn run(ctx: &Context, watches: &Watches) -> anyhow::Result<()> {
    let (roster, enabled_at) = (ctx.roster(), Instant::now());
    let controllers = Controllers {
        down: watches.leases.down(&roster, enabled_at).0,
        roster,
    };
    let controller = Controller {
        ctx,
        watches,
        controllers: Mutex::new((controllers, enabled_at)),
    };
    let Watches {
        networks,
        sites,
        telemetry,
        ingress,
        ..
    } = watches;
    let none = HostedCluster::default();
    tokio::try_join!(
        watches.controllers.run(ctx, "Lease", 1, async |_| Ok(
            controller.follow_controllers()
        )),
        networks
            .queue
            .run(ctx, "GridNetwork", 1, async |key| controller
                .summarise(networks, &key, &none)
                .await),
        sites
            .queue
            .run(ctx, "GridSite", WORKERS, async |key| controller
                .summarise(sites, &key, &none)
                .await),
        telemetry
            .queue
            .run(ctx, "TelemetryTLS", WORKERS, async |key| controller
                .summarise(telemetry, &key, &none)
                .await),
        ingress.queue.run(ctx, "IngressTLS", WORKERS, async |key| {
            let Some(object) = ingress.get(&key) else {
                return Ok(Next::Rest);
            };
            let hosted = watches.hosted.of(ctx, &object).await;
            controller
                .summarise(ingress, &key, hosted.as_deref().unwrap_or(&none))
                .await
        }),
    )
    .map(drop)
}

struct Controller<'a> {
    ctx: &'a Context,
    watches: &'a Watches,
    /// With when the roster last changed.
    controllers: Mutex<(Controllers, Instant)>,
}

impl Controller<'_> {
    /// Wakes every object when a controller comes or goes, and none when a Lease is merely renewed.
    fn follow_controllers(&self) -> Next {
        let Watches {
            networks,
            sites,
            telemetry,
            ingress,
            leases,
            ..
        } = self.watches;
        let (held, enabled_at) = &mut *lock(&self.controllers);
        let roster = self.ctx.roster();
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
        wait.and_then(|wait| Timestamp::now().checked_add(wait).ok())
            .map_or(Next::Rest, Next::At)
    }

    async fn summarise<K>(
        &self,
        kind: &Watched<K>,
        key: &Key,
        hosted: &HostedCluster,
    ) -> anyhow::Result<Next>
    where
        K: Observed + HasStatus<Status: Serialize>,
    {
        let Some(object) = kind.get(key) else {
            return Ok(Next::Rest);
        };
        let controllers = lock(&self.controllers).0.clone();
        let mut snapshot: Snapshot<'_> = object.observe();
        for other in Component::CONTROLLERS {
            if self.ctx.retire(other, &kind.cache, &object).await? {
                return Ok(Next::Rest);
            }
        }
        if snapshot.kind == "GridNetwork"
            && controllers
                .roster
                .serves(Component::CertRotation, "GridSite")
        {
            let sites = self.watches.sites.cache.all();
            snapshot.lost_peers = sites
                .iter()
                .filter(|site| is_lost(site))
                .filter_map(|site| site.metadata.name.clone())
                .collect();
        }
        let (verdicts, next) = decide(&snapshot, &controllers, Timestamp::now());
        // Those that are at work on a new or edited object report in a moment, so to say so would be a write for nothing.
        let is_pending = verdicts
            .iter()
            .any(|it| it.type_ == ConditionType::Ready && it.reason == Summary::Pending.as_str());
        let later = match Condition::find(snapshot.conditions, ConditionType::Ready) {
            _ if !is_pending || !controllers.down.is_empty() => None,
            None => kind.queue.lull(object.meta()),
            Some(said) if said.observed_generation != snapshot.generation => kind.queue.defer(key),
            Some(_) => None,
        };
        if let Some(later) = later {
            return Ok(later);
        }
        let report = Report::new(verdicts.into_iter().chain(hosted.verdicts.iter().cloned()));
        let report = report
            .field("observedGeneration", snapshot.generation)
            .field("dnsZones", &hosted.dns_zones);
        self.ctx.report(&kind.cache, &object, report).await?;
        Ok(next)
    }
}
