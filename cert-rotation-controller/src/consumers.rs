//! Finds the pods, workloads and other objects that use our Secrets and bundles, and keeps no others.

mod actions;
mod filter;
mod objects;
mod owners;
mod referrers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use kube::runtime::reflector::ObjectRef;
use operator::{AnyRef, ApiError, Manager, Reflector, Slots, Watch, lock};
use rollout::{Address, Consumer, Name, Pod, ProbeRequest, Use, Workload};
use shared_api::telemetry::TelemetryTLS;

pub use self::actions::refusal;
use self::filter::Filter;
pub use self::filter::label_name;
use self::objects::{DaemonSet, Deployment, Parsed, ParsedPod, StatefulSet};
use self::owners::Owners;
pub use self::referrers::Referrers;

/// How many namespaces are listed again at once.
const RELISTS: usize = 4;

pub struct Consumers {
    manager: Manager,
    filter: Arc<Mutex<Filter>>,
    pods: Reflector<ParsedPod>,
    deployments: Reflector<Deployment>,
    stateful_sets: Reflector<StatefulSet>,
    daemon_sets: Reflector<DaemonSet>,
    pub referrers: Referrers,
    owners: Owners,
    /// What each object declares that a workload reads. Every object counts all of it, so that they agree on one hash.
    declared: Mutex<HashMap<AnyRef, BTreeMap<Name, Vec<Use>>>>,
    relisting: Slots,
}

/// What `rollout.consumers` adds to those that mount a source.
#[derive(Default)]
pub struct Readers {
    /// The object's. A workload elsewhere counts only if it is annotated with a policy.
    pub namespace: String,
    /// Each workload, and what it reads through the API.
    pub workloads: BTreeMap<Name, Vec<Use>>,
    /// A [`label_name`] for each Service.
    pub labels: BTreeSet<Name>,
}

impl Consumers {
    /// Starts the watches. The sources in `known` are followed from the first list on, so a restart
    /// lists nothing twice.
    pub async fn start(
        manager: &Manager,
        known: Vec<(AnyRef, Name)>,
        objects: &Reflector<TelemetryTLS>,
    ) -> Self {
        let mut filter = Filter::default();
        for (owner, name) in known {
            filter.follow(&owner, &name);
        }
        let filter = Arc::new(Mutex::new(filter));
        let (pods, deployments, stateful_sets, daemon_sets, referrers) = tokio::join!(
            reflector(manager, &filter),
            reflector(manager, &filter),
            reflector(manager, &filter),
            reflector(manager, &filter),
            Referrers::start(manager, filter.clone(), objects),
        );
        Self {
            manager: manager.clone(),
            filter,
            pods,
            deployments,
            stateful_sets,
            daemon_sets,
            referrers,
            owners: Owners::default(),
            declared: Mutex::default(),
            relisting: Slots::new(1, RELISTS),
        }
    }

    /// The consumers of `sources`, by name, but for those in `left_out`. From now on `owner` is triggered when any
    /// of them changes.
    pub async fn of(
        &self,
        owner: &AnyRef,
        sources: &BTreeSet<Name>,
        readers: &Readers,
        left_out: &HashSet<Name>,
    ) -> Result<Vec<Consumer>, ApiError> {
        let mut names = sources.clone();
        names.extend(readers.workloads.keys().chain(&readers.labels).cloned());
        self.follow(owner, &names).await?;
        let mut declared = readers.workloads.clone();
        declared.retain(|name, _| {
            let policy = self.workload(name).and_then(|it| it.annotated.policy);
            name.namespace == readers.namespace || policy.is_some()
        });
        let uses_any = |uses: &[Use]| uses.iter().any(|it| sources.contains(&it.source));
        let is_wanted = |workload: &Name, uses: &[Use]| {
            !left_out.contains(workload) && (uses_any(uses) || declared.contains_key(workload))
        };
        let mut pods = matching(&self.pods, |pod| is_wanted(&pod.workload, &pod.uses));
        self.add_declared(owner, &declared, &mut pods);
        let mut found = self.by_workload(owner, pods).await?;
        found.retain(|name, _| !left_out.contains(name));
        let mut by_template = matching(&self.deployments, |it| is_wanted(&it.name, &it.uses));
        by_template.extend(matching(&self.stateful_sets, |it| {
            is_wanted(&it.name, &it.uses)
        }));
        by_template.extend(matching(&self.daemon_sets, |it| {
            is_wanted(&it.name, &it.uses)
        }));

        let has_template =
            |name: &&Name| matches!(&*name.kind, "Deployment" | "StatefulSet" | "DaemonSet");
        let mut injected: BTreeSet<_> = found.keys().filter(has_template).cloned().collect();
        for workload in by_template {
            injected.remove(&workload.name);
            found.entry(workload.name.clone()).or_default();
        }
        self.follow(owner, &injected).await?;
        lock(&self.filter).retain(owner, |name| {
            names.contains(name) || injected.contains(name) || left_out.contains(name)
        });

        let mut consumers = Vec::new();
        for (name, mut consumer) in found {
            consumer.pods.sort_by(|a, b| a.name.cmp(&b.name));
            consumers.push(Consumer {
                workload: self.workload(&name),
                name,
                ..consumer
            });
        }
        Ok(consumers)
    }

    /// Notes what `owner` declares, and adds to the pods' uses what any object does.
    fn add_declared(&self, owner: &AnyRef, own: &BTreeMap<Name, Vec<Use>>, pods: &mut [Arc<Pod>]) {
        let mut all = lock(&self.declared);
        match own.is_empty() {
            true => all.remove(owner),
            false => all.insert(owner.clone(), own.clone()),
        };
        for pod in pods {
            let workload = pod.workload.clone();
            for uses in all.values().filter_map(|it| it.get(&workload)) {
                Arc::make_mut(pod).uses.extend_from_slice(uses);
            }
        }
    }

    /// Groups the pods by their top controller, or by the Deployment, StatefulSet or DaemonSet on the way there.
    async fn by_workload(
        &self,
        asker: &AnyRef,
        pods: Vec<Arc<Pod>>,
    ) -> Result<BTreeMap<Name, Consumer>, ApiError> {
        let unknown = pods
            .iter()
            .filter(|pod| self.workload(&pod.workload).is_none());
        let owners = unknown
            .map(|pod| (&pod.owner.uid, &pod.owner.name))
            .collect();
        let controllers = self
            .owners
            .controllers(&self.manager, asker, owners)
            .await?;
        let mut found: BTreeMap<Name, Consumer> = BTreeMap::new();
        for pod in pods {
            let top = controllers.get(&pod.owner.uid).and_then(Option::as_ref);
            let name = top.map_or(&pod.workload, |it| &it.name);
            let consumer = found.entry(name.clone()).or_default();
            if consumer.owner.is_none() {
                consumer.owner = top
                    .or(Some(&pod.owner))
                    .filter(|it| it.name == *name)
                    .cloned();
            }
            consumer.pods.push(pod);
        }
        Ok(found)
    }

    /// The pods of that namespace that the Service selects. Its label must be among the [`Readers`].
    pub fn selected(&self, namespace: &str, service: &rollout::Service) -> Vec<Arc<Pod>> {
        let mut pods = matching(&self.pods, |pod| {
            pod.workload.namespace == namespace && service.selects(pod)
        });
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        pods
    }

    /// Tells whether a pod still has the address that a probe is for.
    pub fn address_check(&self) -> impl Fn(&ProbeRequest) -> bool + Send + Sync + use<> {
        let pods = self.pods.store.clone();
        move |request| {
            let Address::Pod(address) = request.address else {
                return true;
            };
            let object = pods.get(&reference(&request.target));
            object
                .as_ref()
                .and_then(|it| it.parsed())
                .is_some_and(|pod| {
                    pod.uid == request.uid
                        && !pod.is_terminating
                        && pod.network.addresses.contains(&address.ip())
                })
        }
    }

    /// The objects that have this source.
    pub fn followers(&self, source: &Name) -> Vec<AnyRef> {
        lock(&self.filter).followers(source).to_vec()
    }

    /// Stops looking for an object's consumers.
    pub fn forget(&self, owner: &AnyRef) {
        lock(&self.filter).retain(owner, |_| false);
        self.owners.forget(owner);
        lock(&self.declared).remove(owner);
    }

    async fn follow(&self, owner: &AnyRef, names: &BTreeSet<Name>) -> Result<(), ApiError> {
        for name in names {
            lock(&self.filter).follow(owner, name);
        }
        let namespaces: BTreeSet<_> = names.iter().map(|it| &it.namespace).collect();
        for namespace in namespaces {
            if self.manager.is_forbidden(namespace) || !lock(&self.filter).is_incomplete(namespace)
            {
                continue;
            }
            // Whoever waits here finds that one list has served all the names that came before it.
            let _turn = self.relisting.acquire(namespace).await;
            if !lock(&self.filter).begin_relist(namespace) {
                continue;
            }
            let (a, b, c, d, e) = tokio::join!(
                self.pods.relist(namespace),
                self.deployments.relist(namespace),
                self.stateful_sets.relist(namespace),
                self.daemon_sets.relist(namespace),
                self.referrers.relist(namespace),
            );
            let result = a.and(b).and(c).and(d).and(e);
            lock(&self.filter).end_relist(namespace, result.is_ok());
            result?;
        }
        Ok(())
    }

    fn workload(&self, name: &Name) -> Option<Arc<Workload>> {
        match &*name.kind {
            "Deployment" => self
                .deployments
                .store
                .get(&reference(name))?
                .parsed()
                .cloned(),
            "StatefulSet" => self
                .stateful_sets
                .store
                .get(&reference(name))?
                .parsed()
                .cloned(),
            "DaemonSet" => self
                .daemon_sets
                .store
                .get(&reference(name))?
                .parsed()
                .cloned(),
            _ => None,
        }
    }
}

/// A reflector of the objects that someone follows, which triggers those that do.
async fn reflector<K: Parsed>(manager: &Manager, filter: &Arc<Mutex<Filter>>) -> Reflector<K> {
    let shared = filter.clone();
    let keep = move |object: K| {
        object.parsed()?;
        let namespace = object.meta().namespace.as_deref().unwrap_or_default();
        let is_kept = lock(&shared).keeps(namespace, object.names());
        is_kept.then_some(object)
    };
    let reflector = Reflector::start_with(Watch::all(manager), keep).await;
    let filter = filter.clone();
    let triggers = manager.triggers().clone();
    reflector.on_change(move |change| {
        let old = change.old.as_deref();
        let new = change.new.as_deref();
        if old.map(K::parsed) != new.map(K::parsed) {
            let filter = lock(&filter);
            for name in old.into_iter().chain(new).flat_map(K::names) {
                filter
                    .followers(&name)
                    .iter()
                    .for_each(|owner| triggers.send(owner));
            }
        }
        true
    });
    reflector
}

fn matching<K: Parsed>(
    reflector: &Reflector<K>,
    matches: impl Fn(&K::As) -> bool,
) -> Vec<Arc<K::As>> {
    let found = reflector
        .store
        .state_filter(|it| it.parsed().is_some_and(|it| matches(it)));
    found.iter().filter_map(|it| it.parsed().cloned()).collect()
}

fn reference<K: Parsed>(name: &Name) -> ObjectRef<K> {
    ObjectRef::new(&name.name).within(&name.namespace)
}
