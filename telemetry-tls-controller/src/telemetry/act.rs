//! Carries out an object's plan, and clears up after one that is gone.

use std::collections::HashSet;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject};
use scaffold::{Context, Gauges, Key, Next, Report, lock, stages};
use shared_api::names;
use shared_api::telemetry::TelemetryTLS;

use super::decide::{Plan, decide, refuse};
use super::observe::observe;
use crate::watch::Watches;
use crate::write::{Change, Outcome, RETAIN, Readers, is_written_for};
use crate::{Flags, WORKERS};

/// How long something that appears without its owner is kept. A restore brings Secrets back before their objects.
const RESTORE_GRACE: SignedDuration = SignedDuration::from_mins(10);

pub async fn run(ctx: &Context, flags: &Flags, watches: &Watches) -> anyhow::Result<()> {
    let controller = Controller {
        ctx,
        flags,
        watches,
        stage: ctx.stage_gauges(),
        started: Timestamp::now(),
        seen: Mutex::default(),
    };
    watches
        .telemetry
        .queue
        .run(ctx, "TelemetryTLS", WORKERS, async |key| {
            controller.reconcile(&key).await
        })
        .await
}

struct Controller<'a> {
    ctx: &'a Context,
    flags: &'a Flags,
    watches: &'a Watches,
    stage: Gauges,
    started: Timestamp,
    seen: Mutex<HashSet<Key>>,
}

impl Controller<'_> {
    async fn reconcile(&self, key: &Key) -> anyhow::Result<Next> {
        let Self {
            ctx,
            flags,
            watches,
            ..
        } = *self;
        let readers = watches.readers(&watches.telemetry.queue.subject(key));
        let Some(object) = watches.telemetry.get(key) else {
            return self.sweep(&readers, key).await;
        };
        lock(&self.seen).insert(key.clone());
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Rest);
        }
        let Plan {
            writes,
            mut verdicts,
            ca_rotation,
            is_first_half,
            next,
        } = match refuse(&object, &flags.cluster_domain) {
            Some(plan) => plan,
            None => decide(
                &observe(
                    ctx,
                    watches,
                    &readers,
                    object.clone(),
                    &flags.cluster_domain,
                )
                .await?,
                Timestamp::now(),
            )?,
        };
        let next = match readers
            .carry_out(ctx, &*object, writes, &mut verdicts, next)
            .await?
        {
            Outcome::Done(next) => next,
            Outcome::Unanswered(retry) => return Ok(retry),
        };
        if is_first_half && next == Next::Rest {
            return Ok(next);
        }
        self.stage.set(
            &key.to_string(),
            ca_rotation
                .as_ref()
                .map(|stage| stages::series(key.labels("TelemetryTLS"), stage)),
        );
        let report = Report::new(verdicts)
            .field("issuer", object.issuer().to_string())
            .field("caRotation", ca_rotation);
        ctx.report(&watches.telemetry.cache, &object, report)
            .await?;
        Ok(next)
    }

    /// Deletes what an object left in other namespaces, where the garbage collector can't follow.
    async fn sweep(&self, readers: &Readers<'_>, key: &Key) -> anyhow::Result<Next> {
        self.stage.set(&key.to_string(), None);
        let owner = names::owner("TelemetryTLS", key.namespace(), key.name());
        let mut copies = self.watches.owned(&owner);
        copies.retain(|(_, copy)| {
            copy.namespace() != key.namespace() && self.ctx.serves(key.namespace())
        });
        // An object that we can't read is missing from the cache too.
        let objects = self
            .ctx
            .store()
            .dynamic::<DynamicObject>(&ApiResource::erase::<TelemetryTLS>(&()), key.namespace());
        if !copies.is_empty() && objects.get(key.name()).await?.is_some() {
            return Ok(Next::Rest);
        }
        let (now, was_deleted, mut waits) =
            (Timestamp::now(), lock(&self.seen).contains(key), Vec::new());
        for (kind, copy) in copies {
            let Some(meta) = readers.metadata(kind, &copy).await? else {
                continue;
            };
            let marks = meta.annotations.clone().unwrap_or_default();
            let created = meta.creation_timestamp.as_ref().map_or(now, |time| time.0);
            let kept_until = created.checked_add(RESTORE_GRACE).unwrap_or(now);
            if !was_deleted && created > self.started && now < kept_until {
                waits.push(kept_until);
            } else if is_written_for(&owner, &meta) && !marks.contains_key(RETAIN) {
                readers
                    .make(self.ctx, &Change::Delete(kind, meta.into()))
                    .await?;
            }
        }
        lock(&self.seen).remove(key);
        Ok(Next::earliest(now, waits))
    }
}
