//! Carries out an IngressTLS's plan, and keeps a task for its guest.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DynamicObject, ObjectMeta};
use scaffold::{Cache, Context, Event, Key, Named, Next, Report, StoreError, Watch, lock};
use shared_api::ConditionType::{Delivered, ResolvedRefs};
use shared_api::ingress::{IngressTLS, hosted_cluster};
use shared_api::reasons::issuing::{Delivery, Issuing};
use shared_api::{Component, Condition, Verdict};
use tokio::task::AbortHandle;

use super::decide::{Hosted, Plan, Snapshot, decide};
use super::guest::{self, Parcel};
use crate::WORKERS;
use crate::watch::Watches;
use crate::write::{Kind, Readers};

pub async fn run(ctx: &Context, watches: &Watches) -> anyhow::Result<()> {
    let objects: Cache<IngressTLS> = ctx.cache(Watch::of::<IngressTLS>(), watches.ingress_queue.waker());
    let (all, queue) = (objects.clone(), watches.ingress_queue.clone());
    let roster = ctx.roster(move || all.keys().into_iter().for_each(|key| queue.wake(key)));
    tokio::join!(objects.synced(), roster.synced());
    let controller = Controller { ctx, watches, objects, roster, hosted: OnceLock::new(), couriers: Mutex::default() };
    watches.ingress_queue.run(ctx, "IngressTLS", WORKERS, async |key| controller.reconcile(&key).await).await
}

struct Controller<'a> {
    ctx: &'a Context,
    watches: &'a Watches,
    objects: Cache<IngressTLS>,
    roster: Named<ConfigMap>,
    hosted: OnceLock<Cache<Hosted>>,
    couriers: Mutex<HashMap<Key, Courier>>,
}

/// The task that keeps one parcel in its guest. Dropping it ends the task, and leaves the guest as it is.
struct Courier {
    parcel: Parcel,
    task: AbortHandle,
    news: Arc<Mutex<(Option<Verdict>, Vec<Event>)>>,
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Controller<'_> {
    async fn reconcile(&self, key: &Key) -> anyhow::Result<Next> {
        let Self { ctx, watches, .. } = *self;
        let readers = watches.readers(&watches.ingress_queue.subject(key));
        let Some(object) = self.objects.get(key).filter(|object| object.metadata.deletion_timestamp.is_none()) else {
            lock(&self.couriers).remove(key);
            return Ok(Next::Rest);
        };
        if !self.roster.roster().has(Component::Rollup) {
            ctx.retire(Component::Rollup, &self.objects, &object).await?;
        }
        let Plan { writes, hosted_patch, mut verdicts, parcel, next } =
            decide(&self.observe(&readers, object.clone()).await?, Timestamp::now());
        let (delivered, events) = self.dispatch(key, parcel);
        for event in events {
            ctx.emit(&*object, event).await;
        }
        let mut next = readers.carry_out(ctx, &*object, writes, &mut verdicts, next).await?;
        if let (Some((patch, event)), Some(reference)) = (hosted_patch, &object.spec.hosted_cluster_ref) {
            match ctx.store().dynamic(&hosted_cluster(), &key.namespace).merge(&reference.name, "", &patch).await {
                Ok(written) => {
                    self.hosted().await.absorb_kept(written);
                    ctx.emit(&*object, event).await;
                }
                Err(error) if error.is_refused() => {
                    tracing::warn!("{error}");
                    verdicts.retain(|verdict| verdict.type_ != ResolvedRefs);
                    verdicts.push(Verdict::fails(ResolvedRefs, Issuing::WriteRefused, error.summary()));
                    next = next.retry();
                }
                Err(error) => return Err(error.into()),
            }
        }

        // Until a new task has its first outcome, the last one stands, so that a renewal or a restart is no outage.
        let held = object.status.as_ref().and_then(|status| Condition::find(&status.conditions, Delivered));
        let held = held
            .filter(|held| held.observed_generation == object.metadata.generation)
            .map(|held| Verdict::copied(Delivered, held));
        verdicts.push(
            delivered
                .or(held)
                .unwrap_or_else(|| Verdict::unknown(Delivered, Delivery::Delivering, "Reaching the guest.")),
        );
        ctx.report(&self.objects, &object, Report::new(verdicts).field("domain", object.domain())).await?;
        Ok(next)
    }

    async fn observe(&self, readers: &Readers<'_>, object: Arc<IngressTLS>) -> Result<Snapshot, StoreError> {
        let (home, name) = (object.home(), object.secret_name());
        let mut leftovers = Vec::new();
        for (kind, key) in self.watches.owned(&object.owner()) {
            if kind == Kind::Certificate && key.namespace == home && key.name != name {
                leftovers.extend(readers.metadata(kind, &key).await?);
            }
        }
        Ok(Snapshot {
            has_cert_manager: self.watches.has_cert_manager(),
            certificate: readers.certificates.get(home, &name).await?,
            secret: readers.secrets.get(home, &name).await?,
            kubeconfig: readers.secrets.get(home, &object.spec.deliver_to.kubeconfig_secret_ref.name).await?,
            hosted: match &object.spec.hosted_cluster_ref {
                Some(reference) => self.hosted().await.get(&Key::new(home, &reference.name)),
                None => None,
            },
            leftovers,
            object,
        })
    }

    /// Has the parcel kept in its guest, and returns what has come of that so far.
    fn dispatch(&self, key: &Key, parcel: Result<Parcel, Verdict>) -> (Option<Verdict>, Vec<Event>) {
        let mut couriers = lock(&self.couriers);
        let held = couriers.remove(key).filter(|courier| parcel.as_ref() == Ok(&courier.parcel));
        let courier = match (held, parcel) {
            (_, Err(verdict)) => return (Some(verdict), Vec::new()),
            (Some(courier), _) => courier,
            (None, Ok(parcel)) => {
                let (news, subject) = (Arc::<Mutex<(_, Vec<_>)>>::default(), self.watches.ingress_queue.subject(key));
                let told = news.clone();
                let task = self.ctx.spawn(guest::keep(parcel.clone(), move |verdict, events| {
                    let mut news = lock(&told);
                    news.0 = Some(verdict);
                    news.1.extend(events);
                    subject.wake();
                }));
                Courier { parcel, task, news }
            }
        };
        let news = couriers.entry(key.clone()).insert_entry(courier).get().news.clone();
        let mut news = lock(&news);
        (news.0.clone(), std::mem::take(&mut news.1))
    }

    /// Most clusters have no such kind, so it is watched only once an object names one.
    async fn hosted(&self) -> &Cache<Hosted> {
        let cache = self.hosted.get_or_init(|| {
            let keep = |object: DynamicObject| {
                let domain =
                    object.data.pointer("/spec/configuration/ingress/domain").and_then(|domain| domain.as_str());
                let ObjectMeta { uid, resource_version, .. } = object.metadata;
                Some(Hosted {
                    meta: ObjectMeta { uid, resource_version, ..ObjectMeta::default() },
                    ingress_domain: domain.map(Into::into),
                })
            };
            let (objects, queue) = (self.objects.clone(), self.watches.ingress_queue.clone());
            self.ctx.cache_with(Watch::dynamic(hosted_cluster()).optional(|_| {}), keep, move |key, _, _| {
                let naming = objects
                    .in_namespace(&key.namespace)
                    .into_iter()
                    .filter(|object| object.names_hosted_cluster(&key.name));
                naming.for_each(|object| queue.wake(Key::of(&object.metadata)));
            })
        });
        cache.synced().await;
        cache
    }
}
