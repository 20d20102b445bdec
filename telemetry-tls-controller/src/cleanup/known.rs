//! Who was found to use an owner's orphans. That holds until one of them changes, but nothing is deleted on the word
//! of an earlier list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use shared_api::telemetry::bundle_name;
use tokio::task::AbortHandle;

use super::observe::Snapshot;
use super::users::{Finder, Users};
use crate::caches::Caches;
use crate::children::{Child, ChildKind};

/// No more of an orphan's users are named in a message.
const MAX_WATCHED: usize = 10;

/// Where users are looked for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Namespace(String),
    /// The cluster's webhooks, CRDs and APIServices.
    Injection,
}

#[derive(Default)]
pub struct KnownUsers(BTreeMap<Scope, Found>);

/// What one list showed.
struct Found {
    users: BTreeMap<Child, BTreeSet<String>>,
    /// The list was made in this reconcile.
    is_fresh: bool,
    has_changed: Arc<AtomicBool>,
    watch: AbortHandle,
}

impl Drop for Found {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

/// The lists that one reconcile needs.
#[derive(Default)]
pub struct Lists {
    namespaces: BTreeMap<String, BTreeSet<Child>>,
    deleted_objects: BTreeSet<String>,
}

/// What those lists showed. An error is a clause.
pub struct Listed {
    namespaces: BTreeMap<String, Result<BTreeMap<Child, Users>, String>>,
    targets: Result<BTreeMap<String, Users>, String>,
}

impl Lists {
    /// Adds those that can't be answered from `known`, and drops from it what is out of date.
    pub fn add(&mut self, snapshot: &Snapshot, known: &mut KnownUsers) {
        let scopes = scopes(snapshot);
        known.0.retain(|scope, found| {
            found.is_fresh = false;
            let orphans = scopes.get(scope);
            let has_all =
                orphans.is_some_and(|it| it.iter().all(|it| found.users.contains_key(it)));
            has_all && !found.has_changed.load(Ordering::Relaxed)
        });
        for (scope, orphans) in scopes {
            match scope {
                _ if known.0.contains_key(&scope) => {}
                Scope::Namespace(name) => self.namespaces.entry(name).or_default().extend(orphans),
                Scope::Injection => drop(self.deleted_objects.insert(injected_as(snapshot))),
            }
        }
    }

    pub async fn make(self, finder: &Finder) -> Listed {
        let mut namespaces = BTreeMap::new();
        for (namespace, orphans) in self.namespaces {
            let users = finder.in_namespace(&namespace, &orphans).await;
            namespaces.insert(namespace, users);
        }
        let targets = match self.deleted_objects.is_empty() {
            true => Ok(BTreeMap::new()),
            false => finder.targets(&self.deleted_objects).await,
        };
        Listed {
            namespaces,
            targets,
        }
    }
}

impl Listed {
    fn users(&self, scope: &Scope, orphan: &Child, snapshot: &Snapshot) -> Result<Users, &str> {
        let mut users = match scope {
            Scope::Namespace(name) => match self.namespaces.get(name) {
                Some(found) => found.as_ref().map_err(String::as_str)?.get(orphan),
                None => return Err("its namespace was not listed"),
            },
            Scope::Injection => self
                .targets
                .as_ref()
                .map_err(String::as_str)?
                .get(&injected_as(snapshot)),
        }
        .cloned()
        .unwrap_or_default();
        users.retain(|_, user| *scope != Scope::Injection || user.trusts_any(&snapshot.cas));
        Ok(users)
    }
}

impl KnownUsers {
    /// Takes in the new lists, and adds all that is known to the snapshot's orphans.
    pub fn update(
        &mut self,
        listed: &Listed,
        snapshot: &mut Snapshot,
        caches: &Caches,
        finder: &Finder,
    ) {
        for (scope, orphans) in scopes(snapshot) {
            if !self.0.contains_key(&scope) {
                let each = orphans
                    .iter()
                    .map(|it| Ok((it.clone(), listed.users(&scope, it, snapshot)?)));
                match each.collect::<Result<_, &str>>() {
                    Ok(users) => {
                        self.0
                            .insert(scope.clone(), Found::new(users, snapshot, caches, finder));
                    }
                    Err(cause) => set_unknown(snapshot, &scope, cause),
                }
            }
            for (child, users) in self.0.get(&scope).into_iter().flat_map(|it| &it.users) {
                if let Some(orphan) = snapshot.orphans.get_mut(child) {
                    orphan.users.extend(users.iter().cloned());
                }
            }
        }
    }

    /// Whether every list that the orphan was in was made in this reconcile.
    pub fn is_fresh(&self, orphan: &Child) -> bool {
        self.0
            .values()
            .all(|found| found.is_fresh || !found.users.contains_key(orphan))
    }

    /// Forgets each list that the orphan was in.
    pub fn forget(&mut self, orphan: &Child) {
        self.0.retain(|_, found| !found.users.contains_key(orphan));
    }
}

impl Found {
    /// Puts the owner in the queue again once one of these users changes.
    fn new(
        users: BTreeMap<Child, Users>,
        snapshot: &Snapshot,
        caches: &Caches,
        finder: &Finder,
    ) -> Self {
        let watched: Users = users
            .values()
            .flat_map(|users| users.iter().take(MAX_WATCHED))
            .map(|(_, user)| (user.id(), user.clone()))
            .collect();
        let has_changed = Arc::<AtomicBool>::default();
        let flag = has_changed.clone();
        let finder = finder.clone();
        let queue = caches.cleanup.clone();
        let owner = snapshot.owner.clone();
        let watch = caches.manager.spawn(async move {
            finder
                .any_change(&Vec::from_iter(watched.into_values()))
                .await;
            flag.store(true, Ordering::Relaxed);
            queue.add(owner);
        });
        let names = |(child, users): (Child, Users)| (child, users.into_keys().collect());
        Self {
            users: users.into_iter().map(names).collect(),
            is_fresh: true,
            has_changed,
            watch,
        }
    }
}

/// The orphans that may have users in each scope. A `caBundle` uses the CA, and the bundle that it is copied from.
fn scopes(snapshot: &Snapshot) -> BTreeMap<Scope, BTreeSet<Child>> {
    let ca = Child::ca_of(&snapshot.owner);
    let bundle = Child::new(
        ChildKind::ConfigMap,
        &ca.namespace,
        &bundle_name(&snapshot.owner.name),
    );
    let mut scopes = BTreeMap::<_, BTreeSet<_>>::new();
    for child in snapshot.orphans.keys() {
        let namespace = Scope::Namespace(child.namespace.clone());
        scopes.entry(namespace).or_default().insert(child.clone());
        if [&ca, &bundle].contains(&child) {
            scopes
                .entry(Scope::Injection)
                .or_default()
                .insert(child.clone());
        }
    }
    scopes
}

/// While the targets can't be read, nothing at all of the object is deleted.
fn set_unknown(snapshot: &mut Snapshot, scope: &Scope, cause: &str) {
    for (child, orphan) in &mut snapshot.orphans {
        if *scope == Scope::Injection || *scope == Scope::Namespace(child.namespace.clone()) {
            orphan.unknown.get_or_insert(cause.into());
        }
    }
}

/// The owner, as `gridtls.dev/inject-ca-from` names it.
fn injected_as(snapshot: &Snapshot) -> String {
    let namespace = snapshot.owner.namespace.as_deref().unwrap_or_default();
    format!("{namespace}/{}", snapshot.owner.name)
}
