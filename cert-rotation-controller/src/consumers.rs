//! Finds the pods and workloads that use our Secrets and bundles, and keeps no others.

mod moves;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, DynamicObject};
use rollout::{Consumer, Name, Pod, Use, Workload};
use scaffold::{Cache, Context, Glimpsed, Index, Key, StoreError, Subject, Watch, lock};
use shared_api::workloads::WorkloadsStatus;

pub use moves::refusal;

pub struct Consumers {
    wanted: Arc<Mutex<Wanted>>,
    pods: Cache<Pod>,
    workloads: [(ApiResource, Cache<Workload>); 3],
    sifting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Wanted {
    /// Each object's sources, and the workloads whose pods have them injected.
    names: Index<Subject, Name>,
    /// The names in what the watches have passed over.
    unwanted: Glimpsed,
    /// The namespaces where the watches may have passed over something that is wanted now.
    unsifted: HashSet<String>,
}

impl Wanted {
    fn readers<'a>(
        &'a self,
        uses: &'a [Use],
        workload: &'a Name,
    ) -> impl Iterator<Item = &'a Subject> {
        uses.iter()
            .map(|it| &it.source)
            .chain([workload])
            .flat_map(|name| self.names.holders(name))
    }

    fn admits(&mut self, uses: &[Use], workload: &Name) -> bool {
        let is_wanted = self.readers(uses, workload).next().is_some();
        if !is_wanted {
            uses.iter()
                .map(|it| &it.source)
                .chain([workload])
                .for_each(|name| self.unwanted.add(name));
        }
        is_wanted
    }
}

impl Consumers {
    /// Starts the watches. The sources in `known` are wanted from the first list on, so a restart lists nothing twice.
    pub async fn watch(
        ctx: &Context,
        known: impl Iterator<Item = (Subject, WorkloadsStatus)>,
    ) -> Self {
        let wanted = Arc::new(Mutex::new(Wanted::default()));
        for (subject, status) in known {
            for name in status
                .material
                .iter()
                .filter_map(|record| Name::parse(&record.source))
            {
                lock(&wanted).names.add(&subject, name);
            }
        }
        let pods = sieve(
            ctx,
            Watch::of::<core::Pod>(),
            &wanted,
            |object| rollout::parse::pod(&object),
            |pod| (&pod.uses, &pod.workload),
        );
        let kinds = [
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<DaemonSet>(&()),
        ];
        let workloads = kinds.map(|resource| {
            let kind = resource.kind.clone();
            let read = move |object: DynamicObject| rollout::parse::workload(&kind, &object);
            (
                resource.clone(),
                sieve(ctx, Watch::dynamic(resource), &wanted, read, |workload| {
                    (&workload.uses, &workload.name)
                }),
            )
        });
        pods.synced().await;
        for (_, cache) in &workloads {
            cache.synced().await;
        }
        Self {
            wanted,
            pods,
            workloads,
            sifting: tokio::sync::Mutex::default(),
        }
    }

    /// The consumers of `sources`, by name. From now on `subject` is woken when they change.
    pub async fn of(
        &self,
        ctx: &Context,
        subject: &Subject,
        sources: BTreeSet<Name>,
    ) -> Result<Vec<Consumer>, StoreError> {
        self.want(ctx, subject, &sources).await?;
        let uses_any = |uses: &[Use]| uses.iter().any(|it| sources.contains(&it.source));
        let mut found: BTreeMap<Name, Vec<Arc<Pod>>> = BTreeMap::new();
        for namespace in sources
            .iter()
            .map(|source| &source.namespace)
            .collect::<BTreeSet<_>>()
        {
            for pod in self
                .pods
                .in_namespace(namespace)
                .into_iter()
                .filter(|pod| uses_any(&pod.uses))
            {
                found.entry(pod.workload.clone()).or_default().push(pod);
            }
            for workload in self
                .workloads
                .iter()
                .flat_map(|(_, cache)| cache.in_namespace(namespace))
                .filter(|it| uses_any(&it.uses))
            {
                found.entry(workload.name.clone()).or_default();
            }
        }
        let by_template = |name: &Name| {
            self.workload(name)
                .is_some_and(|workload| uses_any(&workload.uses))
        };
        let injected: BTreeSet<_> = found
            .keys()
            .filter(|name| self.cache_of(name).is_some() && !by_template(name))
            .cloned()
            .collect();
        self.want(ctx, subject, &injected).await?;
        lock(&self.wanted).names.retain(subject, |name| {
            sources.contains(name) || injected.contains(name)
        });
        Ok(found
            .into_iter()
            .map(|(name, pods)| Consumer {
                workload: self.workload(&name),
                name,
                pods,
            })
            .collect())
    }

    /// The other objects that have this source.
    pub fn others(&self, subject: &Subject, source: &Name) -> Vec<Key> {
        lock(&self.wanted)
            .names
            .holders(source)
            .filter(|other| *other != subject)
            .map(|other| other.key.clone())
            .collect()
    }

    /// Stops looking for an object's consumers.
    pub fn forget(&self, subject: &Subject) {
        lock(&self.wanted).names.retain(subject, |_| false);
    }

    async fn want(
        &self,
        ctx: &Context,
        subject: &Subject,
        names: &BTreeSet<Name>,
    ) -> Result<(), StoreError> {
        for name in names {
            let mut wanted = lock(&self.wanted);
            if wanted.names.add(subject, name.clone()) && wanted.unwanted.may_have(name) {
                wanted.unsifted.insert(name.namespace.clone());
            }
        }
        // Whoever waits here finds that one list has served all the names that came before it.
        let _turn = self.sifting.lock().await;
        for Name { namespace, .. } in names {
            if !lock(&self.wanted).unsifted.remove(namespace) {
                continue;
            }
            if let Err(error) = self.sift(ctx, namespace).await {
                lock(&self.wanted).unsifted.insert(namespace.clone());
                return Err(error);
            }
        }
        Ok(())
    }

    async fn sift(&self, ctx: &Context, namespace: &str) -> Result<(), StoreError> {
        let pods = ctx
            .store()
            .dynamic(&ApiResource::erase::<core::Pod>(&()), namespace);
        let workloads = self.workloads.iter().map(async |(kind, cache)| {
            cache
                .sift_again(&ctx.store().dynamic(kind, namespace))
                .await
        });
        let (pods, workloads) = tokio::join!(
            self.pods.sift_again(&pods),
            futures::future::join_all(workloads)
        );
        workloads.into_iter().fold(pods, Result::and)
    }

    fn cache_of(&self, name: &Name) -> Option<&(ApiResource, Cache<Workload>)> {
        self.workloads
            .iter()
            .find(|(resource, _)| resource.kind == name.kind)
    }

    fn workload(&self, name: &Name) -> Option<Arc<Workload>> {
        self.cache_of(name)?
            .1
            .get(&Key::new(&name.namespace, &name.name))
    }
}

/// A cache of the objects that someone wants, which wakes those that do.
fn sieve<T: PartialEq + Send + Sync + 'static>(
    ctx: &Context,
    watch: Watch,
    wanted: &Arc<Mutex<Wanted>>,
    read: impl Fn(DynamicObject) -> Option<T> + Send + Sync + 'static,
    names: fn(&T) -> (&Vec<Use>, &Name),
) -> Cache<T> {
    let (filter, waker) = (wanted.clone(), wanted.clone());
    let keep =
        move |object| read(object).filter(|it| lock(&filter).admits(names(it).0, names(it).1));
    ctx.cache_with(watch, keep, move |_, old, new| {
        for (uses, workload) in [old, new]
            .into_iter()
            .flatten()
            .filter(|_| old != new)
            .map(names)
        {
            lock(&waker).readers(uses, workload).for_each(Subject::wake);
        }
    })
}
