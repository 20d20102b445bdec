//! Who was found to use an owner's orphans. That holds until one of them changes, but nothing is deleted on the word
//! of an earlier list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rollout::referrers::CaBundle;
use shared_api::names::{self, annotation};
use shared_api::telemetry::{bundle_name, ca_name};
use shared_api::workloads::DeclaredConsumer;
use shared_api::{MetadataExt, Name};
use tokio::task::AbortHandle;

use super::observe::Snapshot;
use super::users::{Finder, Orphans, Users};
use crate::caches::Caches;
use crate::children::{Child, ChildKind};

/// No more of an orphan's users are named in a message.
const MAX_WATCHED: usize = 10;
const MAX_DECLARED: usize = 20;

/// Where users are looked for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Namespace(String),
    /// The webhooks, CRDs and APIServices that name the owner.
    Injected,
    /// Those that have a CA which was made for it.
    Pasted,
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
    namespaces: BTreeMap<String, Orphans>,
    needs_ca_bundles: bool,
}

/// What those lists showed. An error is a clause.
pub struct Listed {
    namespaces: BTreeMap<String, Result<BTreeMap<Child, Users>, String>>,
    with_ca_bundles: Result<Users, String>,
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
                Scope::Namespace(name) => {
                    let orphans = orphans
                        .into_iter()
                        .map(|it| (it.clone(), declared(snapshot, &it)));
                    self.namespaces.entry(name).or_default().extend(orphans)
                }
                Scope::Injected | Scope::Pasted => self.needs_ca_bundles = true,
            }
        }
    }

    pub async fn make(self, finder: &Finder) -> Listed {
        let mut namespaces = BTreeMap::new();
        for (namespace, orphans) in self.namespaces {
            let users = finder.in_namespace(&namespace, &orphans).await;
            namespaces.insert(namespace, users);
        }
        let with_ca_bundles = match self.needs_ca_bundles {
            true => finder.with_ca_bundles().await,
            false => Ok(Users::new()),
        };
        Listed {
            namespaces,
            with_ca_bundles,
        }
    }
}

impl Listed {
    fn users(&self, scope: &Scope, orphan: &Child, snapshot: &Snapshot) -> Result<Users, &str> {
        if let Scope::Namespace(name) = scope {
            let found = self
                .namespaces
                .get(name)
                .ok_or("its namespace was not listed")?;
            let users = found.as_ref().map_err(String::as_str)?.get(orphan);
            return Ok(users.cloned().unwrap_or_default());
        }
        let Snapshot { owner, cas, .. } = snapshot;
        let owner = Name::new(
            "TelemetryTLS",
            owner.namespace.as_deref().unwrap_or_default(),
            &owner.name,
        );
        let uses = |bundle: &CaBundle| match scope {
            // A company's CA is in many a caBundle that has nothing to do with the owner.
            Scope::Pasted => {
                bundle.has_any(cas) && bundle.has_ca_named(&ca_name(&owner.namespace, &owner.name))
            }
            // Where the owner's CAs are not known, any counts.
            _ => {
                bundle.inject_from.as_ref() == Some(&owner)
                    && (bundle.has_any(cas) || (cas.is_empty() && !bundle.cas.is_empty()))
            }
        };
        let mut users = self
            .with_ca_bundles
            .as_ref()
            .map_err(String::as_str)?
            .clone();
        users.retain(|_, user| user.has_ca_bundle(uses));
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

/// The orphans that may have users in each scope. A `caBundle` uses the CA, and the bundle if it is injected from there.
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
                .entry(Scope::Injected)
                .or_default()
                .insert(child.clone());
        }
        if *child == ca && !snapshot.has_successor {
            scopes
                .entry(Scope::Pasted)
                .or_default()
                .insert(child.clone());
        }
    }
    scopes
}

/// While the `caBundle`s can't be read, nothing at all of the object is deleted.
fn set_unknown(snapshot: &mut Snapshot, scope: &Scope, cause: &str) {
    for (child, orphan) in &mut snapshot.orphans {
        if !matches!(scope, Scope::Namespace(name) if *name != child.namespace) {
            orphan.unknown.get_or_insert(cause.into());
        }
    }
}

/// Those that the orphan's annotation says to read it. Anyone may have written that, so only the owner's namespaces
/// count, and no more names than a spec can have.
fn declared(snapshot: &Snapshot, orphan: &Child) -> Vec<Name> {
    let noted = snapshot
        .orphans
        .get(orphan)
        .and_then(|it| it.metadata.annotation(annotation::CONSUMERS));
    let is_valid = |it: &Name| {
        names::is_object_name(&it.name)
            && (it.namespace == orphan.namespace || snapshot.namespaces.contains(&it.namespace))
    };
    DeclaredConsumer::noted(noted)
        .filter(is_valid)
        .take(MAX_DECLARED)
        .collect()
}
