//! Carries out an IngressTLS's plan, and keeps a task for its guest.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use scaffold::{Context, Event, HostedClusters, Key, Next, Report, Watched, lock};
use shared_api::ConditionType::{Delivered, ResolvedRefs};
use shared_api::ingress::{IngressTLS, hosted_cluster};
use shared_api::reasons::issuing::{Delivery, Issuing};
use shared_api::{Condition, DesiredCondition, names};
use tokio::task::AbortHandle;

use super::decide::{Plan, decide};
use super::guest::{self, Parcel};
use super::leftovers;
use super::observe::{Hosted, observe};
use crate::WORKERS;
use crate::watch::Watches;
use crate::write::{Change, Kind, Outcome, Readers};

/// How long after an object's deletion cert-manager may still finish an issuance for it.
const LATE_ISSUANCE: SignedDuration = SignedDuration::from_mins(10);

pub async fn run(ctx: &Context, watches: &Watches) -> anyhow::Result<()> {
    let Some(objects) = &watches.ingress else {
        return Ok(());
    };
    let hosted = HostedClusters::new(objects, Hosted::read);
    let controller = Controller {
        ctx,
        watches,
        objects,
        hosted,
        couriers: Mutex::default(),
        seen: Mutex::default(),
    };
    objects
        .queue
        .run(ctx, "IngressTLS", WORKERS, async |key| {
            controller.reconcile(&key).await
        })
        .await
}

struct Controller<'a> {
    ctx: &'a Context,
    watches: &'a Watches,
    objects: &'a Watched<IngressTLS>,
    hosted: HostedClusters<Hosted>,
    couriers: Mutex<HashMap<Key, Courier>>,
    /// The objects that we have seen, each with the time when we found it deleted.
    seen: Mutex<HashMap<Key, Option<Timestamp>>>,
}

/// The task that keeps one parcel in its guest. Dropping it ends the task, and leaves the guest as it is.
struct Courier {
    parcel: Parcel,
    task: AbortHandle,
    news: Arc<Mutex<(Option<DesiredCondition>, Vec<Event>)>>,
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Controller<'_> {
    async fn reconcile(&self, key: &Key) -> anyhow::Result<Next> {
        let Self { ctx, watches, .. } = *self;
        let readers = watches.readers(&self.objects.queue.subject(key));
        let Some(object) = self
            .objects
            .get(key)
            .filter(|object| object.metadata.deletion_timestamp.is_none())
        else {
            lock(&self.couriers).remove(key);
            return self.sweep(&readers, key).await;
        };
        lock(&self.seen).insert(key.clone(), None);
        let Plan {
            writes,
            hosted_patch,
            mut verdicts,
            parcel,
            next,
        } = decide(
            &observe(ctx, watches, &self.hosted, &readers, object.clone()).await?,
            Timestamp::now(),
        );
        let (delivered, events) = self.dispatch(key, parcel);
        for event in events {
            ctx.emit(&*object, event).await;
        }
        let mut next = match readers
            .carry_out(ctx, &*object, writes, &mut verdicts, next)
            .await?
        {
            Outcome::Done(next) => next,
            Outcome::Unanswered(retry) => return Ok(retry),
        };
        if let (Some((patch, event)), Some(reference)) =
            (hosted_patch, &object.spec.hosted_cluster_ref)
        {
            match ctx
                .store()
                .dynamic(&hosted_cluster(), key.namespace())
                .merge(&reference.name, "", &patch)
                .await
            {
                Ok(written) => {
                    self.hosted.absorb(written);
                    ctx.emit(&*object, event).await;
                }
                Err(error) if error.is_refused() => {
                    tracing::warn!("{error}");
                    verdicts.retain(|verdict| verdict.type_ != ResolvedRefs);
                    verdicts.push(DesiredCondition::new_false(
                        ResolvedRefs,
                        Issuing::WriteRefused,
                        error.summary(),
                    ));
                    next = next.retry();
                }
                Err(error) if error.is_conflict() => return Err(error.into()),
                Err(error) => {
                    tracing::warn!("{error}");
                    return Ok(next.retry());
                }
            }
        }

        // Until a new task has its first outcome, the last one stands, so that a renewal or a restart is no outage.
        let held = object
            .status
            .as_ref()
            .and_then(|status| Condition::find(&status.conditions, Delivered));
        let held = held
            .filter(|held| held.observed_generation == object.metadata.generation)
            .map(|held| DesiredCondition::copied(Delivered, held));
        verdicts.push(delivered.or(held).unwrap_or_else(|| {
            DesiredCondition::new_unknown(Delivered, Delivery::Delivering, "Reaching the guest.")
        }));
        ctx.report(
            &self.objects.cache,
            &object,
            Report::new(verdicts).field("domain", object.domain()),
        )
        .await?;
        Ok(next)
    }

    /// The garbage collector deletes an object's Certificate and Secret in any order, so cert-manager may write the
    /// Secret once more. This deletes that one. An object that we never saw may be on its way back from a backup.
    async fn sweep(&self, readers: &Readers<'_>, key: &Key) -> anyhow::Result<Next> {
        let now = Timestamp::now();
        let deleted_at = lock(&self.seen)
            .get_mut(key)
            .map(|deleted_at| *deleted_at.get_or_insert(now));
        let Some(deleted_at) = deleted_at else {
            return Ok(Next::Rest);
        };
        let owner = names::owner("IngressTLS", key.namespace(), key.name());
        for leftover in
            leftovers::find(self.watches, readers, &owner, key.namespace(), None).await?
        {
            if let Some(secret) = leftover.unadopted_secret(&owner) {
                readers
                    .make(
                        self.ctx,
                        &Change::Delete(Kind::Secret, secret.clone().into()),
                    )
                    .await?;
            }
        }
        let next = Next::earliest(now, deleted_at.checked_add(LATE_ISSUANCE));
        if next == Next::Rest {
            lock(&self.seen).remove(key);
        }
        Ok(next)
    }

    /// Has the parcel kept in its guest, and returns what has come of that so far.
    fn dispatch(
        &self,
        key: &Key,
        parcel: Result<Parcel, DesiredCondition>,
    ) -> (Option<DesiredCondition>, Vec<Event>) {
        let mut couriers = lock(&self.couriers);
        let held = couriers
            .remove(key)
            .filter(|courier| parcel.as_ref() == Ok(&courier.parcel));
        let courier = match (held, parcel) {
            (_, Err(verdict)) => return (Some(verdict), Vec::new()),
            (Some(courier), _) => courier,
            (None, Ok(parcel)) => {
                let (news, subject) = (
                    Arc::<Mutex<(_, Vec<_>)>>::default(),
                    self.objects.queue.subject(key),
                );
                let told = news.clone();
                let task = self
                    .ctx
                    .spawn(guest::keep(parcel.clone(), move |verdict, events| {
                        let mut news = lock(&told);
                        news.0 = Some(verdict);
                        news.1.extend(events);
                        subject.wake();
                    }));
                Courier { parcel, task, news }
            }
        };
        let news = couriers
            .entry(key.clone())
            .insert_entry(courier)
            .get()
            .news
            .clone();
        let mut news = lock(&news);
        (news.0.clone(), std::mem::take(&mut news.1))
    }
}
