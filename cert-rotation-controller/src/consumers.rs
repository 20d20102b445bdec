//! Finds the pods and workloads that use our Secrets and bundles, and keeps no others.

mod actions;
mod objects;
mod owners;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use kube::runtime::reflector::ObjectRef;
use operator::{AnyRef, ApiError, Manager, Reflector, Slots, Watch, lock};
use rollout::{Consumer, Name, Pod, ProbeRequest, Use, Workload};

pub use self::actions::refusal;
use self::objects::{DaemonSet, Deployment, Parsed, ParsedPod, StatefulSet};
use self::owners::Owners;

/// How many namespaces are listed again at once.
const RELISTS: usize = 4;

pub struct Consumers {
    manager: Manager,
    filter: Arc<Mutex<Filter>>,
    pods: Reflector<ParsedPod>,
    deployments: Reflector<Deployment>,
    stateful_sets: Reflector<StatefulSet>,
    daemon_sets: Reflector<DaemonSet>,
    owners: Owners,
    relisting: Slots,
}

/// Which pods and workloads the reflectors keep.
#[derive(Default)]
struct Filter {
    /// The objects that follow each name. A name is a source, or a workload whose pods have one injected.
    followers: HashMap<Arc<Name>, Vec<AnyRef>>,
    followed: HashMap<AnyRef, Vec<Arc<Name>>>,
    /// The namespaces where something has been dropped.
    has_dropped: HashSet<String>,
    /// Those of them where a name has been followed since, so that they must be listed again.
    needs_relist: HashSet<String>,
    being_relisted: HashSet<String>,
}

impl Filter {
    /// Whether the reflectors may lack an object of that namespace that is followed.
    fn is_incomplete(&self, namespace: &str) -> bool {
        self.needs_relist.contains(namespace) || self.being_relisted.contains(namespace)
    }

    /// False if there is no need.
    fn begin_relist(&mut self, namespace: &str) -> bool {
        let needed = self.needs_relist.take(namespace);
        self.being_relisted.extend(needed.clone());
        needed.is_some()
    }

    fn followers_of<'a>(&'a self, object: &'a impl Parsed) -> impl Iterator<Item = &'a AnyRef> {
        object
            .names()
            .filter_map(|name| self.followers.get(name))
            .flatten()
    }

    fn follow(&mut self, owner: &AnyRef, name: &Name) {
        if self
            .followers
            .get(name)
            .is_some_and(|followers| followers.contains(owner))
        {
            return;
        }
        let name = Arc::new(name.clone());
        let followers = self
            .followers
            .entry(name.clone())
            .or_insert_with(|| Vec::with_capacity(1));
        if followers.is_empty() && self.has_dropped.contains(&name.namespace) {
            self.needs_relist.insert(name.namespace.clone());
        }
        let known = self
            .followed
            .get_key_value(owner)
            .map(|(owner, _)| owner.clone());
        followers.push(known.unwrap_or_else(|| owner.clone()));
        self.followed.entry(owner.clone()).or_default().push(name);
    }

    fn retain(&mut self, owner: &AnyRef, keep: impl Fn(&Name) -> bool) {
        let Some(names) = self.followed.get_mut(owner) else {
            return;
        };
        for name in names.extract_if(.., |name| !keep(name)) {
            let Some(followers) = self.followers.get_mut(&name) else {
                continue;
            };
            followers.retain(|other| other != owner);
            if followers.is_empty() {
                self.followers.remove(&name);
            }
        }
        if names.is_empty() {
            self.followed.remove(owner);
        }
    }
}

impl Consumers {
    /// Starts the watches. The sources in `known` are followed from the first list on, so a restart
    /// lists nothing twice.
    pub async fn start(manager: &Manager, known: Vec<(AnyRef, Name)>) -> Self {
        let mut filter = Filter::default();
        for (owner, name) in known {
            filter.follow(&owner, &name);
        }
        let filter = Arc::new(Mutex::new(filter));
        let (pods, deployments, stateful_sets, daemon_sets) = tokio::join!(
            reflector(manager, &filter),
            reflector(manager, &filter),
            reflector(manager, &filter),
            reflector(manager, &filter),
        );
        Self {
            manager: manager.clone(),
            filter,
            pods,
            deployments,
            stateful_sets,
            daemon_sets,
            owners: Owners::default(),
            relisting: Slots::new(1, RELISTS),
        }
    }

    /// The consumers of `sources`, by name, but for those in `left_out`. From now on `owner` is triggered when any
    /// of them changes.
    pub async fn of(
        &self,
        owner: &AnyRef,
        sources: &BTreeSet<Name>,
        left_out: &HashSet<Name>,
    ) -> Result<Vec<Consumer>, ApiError> {
        self.follow(owner, sources).await?;
        let uses_any = |uses: &[Use]| uses.iter().any(|it| sources.contains(&it.source));
        let is_wanted =
            |workload: &Name, uses: &[Use]| !left_out.contains(workload) && uses_any(uses);
        let pods = matching(&self.pods, |pod| is_wanted(&pod.workload, &pod.uses));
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
            sources.contains(name) || injected.contains(name) || left_out.contains(name)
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

    /// Tells whether a pod still has the address that a probe is for.
    pub fn address_check(&self) -> impl Fn(&ProbeRequest) -> bool + Send + Sync + use<> {
        let pods = self.pods.store.clone();
        move |request| {
            let object = pods.get(&reference(&request.pod));
            object
                .as_ref()
                .and_then(|it| it.parsed())
                .is_some_and(|pod| {
                    pod.uid == request.uid
                        && !pod.is_terminating
                        && pod.network.addresses.contains(&request.address.ip())
                })
        }
    }

    /// The objects that have this source.
    pub fn followers(&self, source: &Name) -> Vec<AnyRef> {
        lock(&self.filter)
            .followers
            .get(source)
            .cloned()
            .unwrap_or_default()
    }

    /// Stops looking for an object's consumers.
    pub fn forget(&self, owner: &AnyRef) {
        lock(&self.filter).retain(owner, |_| false);
        self.owners.forget(owner);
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
            let (a, b, c, d) = tokio::join!(
                self.pods.relist(namespace),
                self.deployments.relist(namespace),
                self.stateful_sets.relist(namespace),
                self.daemon_sets.relist(namespace),
            );
            let mut filter = lock(&self.filter);
            filter.being_relisted.remove(namespace);
            if let Err(error) = a.and(b).and(c).and(d) {
                filter.needs_relist.insert(namespace.clone());
                return Err(error);
            }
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
        let mut filter = lock(&shared);
        if filter.followers_of(&object).next().is_some() {
            return Some(object);
        }
        filter.has_dropped.extend(object.meta().namespace.clone());
        None
    };
    let reflector = Reflector::start_with(Watch::all(manager), keep).await;
    let filter = filter.clone();
    let triggers = manager.triggers().clone();
    reflector.on_change(move |change| {
        let old = change.old.as_deref();
        let new = change.new.as_deref();
        if old.map(K::parsed) != new.map(K::parsed) {
            let filter = lock(&filter);
            for owner in old
                .into_iter()
                .chain(new)
                .flat_map(|it| filter.followers_of(it))
            {
                triggers.send(owner);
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
