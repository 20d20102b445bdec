//! Finds the pods, workloads and other objects that use an orphan, and notices when one stops.
//!
//! Only a namespace that has an orphan is listed, a page at a time, and only the users that were found are watched. So
//! nothing is spent on the pods of other namespaces, and none is kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{pending, ready, select_all};
use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::{ListMeta, Request};
use kube::runtime::watcher::watch_object;
use kube::{Api, Client, Resource, ResourceExt};
use operator::Manager;
use rollout::referrers::{self, CaBundle, KINDS, Referrer, Scope};
use rollout::{Name, parse};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::kinds;
use crate::children::Child;

const PAGE_SIZE: u32 = 250;
/// A CRD may have a megabyte.
const CA_BUNDLES_PAGE_SIZE: u32 = 10;
/// Each watch has a connection of its own. With more users than this, they take turns.
const MAX_WATCHES: usize = 64;
const TURN: Duration = Duration::from_secs(50);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

/// One page of a list, with its items as text.
#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Box<RawValue>>,
}

/// The users of one orphan, by the names that a person knows them by.
pub type Users = BTreeMap<String, Arc<User>>;

/// Some orphans of one namespace, each with those that `rollout.consumers` said to read it.
pub type Orphans = BTreeMap<Child, Vec<Name>>;

/// One object that uses an orphan, as it was when it was listed.
pub struct User {
    kind: ApiResource,
    name: Name,
    uses: Uses,
}

enum Uses {
    /// In its pods.
    Mounted(BTreeSet<Name>),
    Referred(&'static referrers::Kind, Referrer),
    /// What `rollout.consumers` said, for as long as it exists.
    Declared,
}

impl User {
    /// Tells it from every other.
    pub fn id(&self) -> String {
        self.name.to_string()
    }

    pub fn has_ca_bundle(&self, test: impl Fn(&CaBundle) -> bool) -> bool {
        matches!(&self.uses, Uses::Referred(_, referrer) if referrer.ca_bundles().any(test))
    }

    fn referring(
        kind: &'static referrers::Kind,
        resource: &ApiResource,
        json: &str,
    ) -> serde_json::Result<Option<Self>> {
        let referrer = kind.read(&serde_json::from_str(json)?);
        Ok(referrer.map(|referrer| Self {
            kind: resource.clone(),
            name: referrer.name.clone(),
            uses: Uses::Referred(kind, referrer),
        }))
    }

    fn is_unchanged(&self, object: &DynamicObject) -> bool {
        match &self.uses {
            Uses::Mounted(sources) => {
                parse::usage(&self.kind.kind, object).is_ok_and(|it| it.sources == *sources)
            }
            Uses::Referred(kind, referrer) => {
                let object = serde_json::to_value(object).and_then(serde_json::from_value);
                object.is_ok_and(|it| kind.read(&it).as_ref() == Some(referrer))
            }
            Uses::Declared => true,
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Finder {
    client: Client,
    /// Those that the install serves. `None` is all of them.
    namespaces: Arc<[Option<String>]>,
    watches: Arc<Semaphore>,
}

impl Finder {
    pub fn new(manager: &Manager) -> Self {
        Self {
            client: manager.client(),
            namespaces: operator::watched_namespaces(manager, true).into(),
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
        }
    }

    /// The users of these orphans, which are all in that namespace. An error is a clause.
    pub async fn in_namespace(
        &self,
        namespace: &str,
        orphans: &Orphans,
    ) -> Result<BTreeMap<Child, Users>, String> {
        let by_name: BTreeMap<_, _> = orphans
            .keys()
            .map(|it| (Name::new(&it.kind.to_string(), namespace, &it.name), it))
            .collect();
        let names: BTreeSet<_> = orphans.keys().map(|it| it.name.as_str()).collect();
        // Parsing every pod would take most of the time. No name has a character that JSON escapes.
        let has_a_name = |json: &str| json.split('"').any(|text| names.contains(text));
        let mut found = BTreeMap::<Child, Users>::new();
        let mut add = |known_as: String, sources: BTreeSet<Name>, user: User| {
            let user = Arc::new(user);
            for orphan in sources.iter().filter_map(|it| by_name.get(it)) {
                let users = found.entry(Child::clone(orphan)).or_default();
                users.entry(known_as.clone()).or_insert(user.clone());
            }
        };
        let all = ListParams::default().limit(PAGE_SIZE);
        for kind in kinds::workloads() {
            let listed = self.list(&kind, Some(namespace), &all, |json| {
                if has_a_name(json) {
                    let object: DynamicObject = serde_json::from_str(json)?;
                    let usage = parse::usage(&kind.kind, &object)?;
                    let user = User {
                        kind: kind.clone(),
                        name: Name::new(&kind.kind, namespace, &object.name_any()),
                        uses: Uses::Mounted(usage.sources.clone()),
                    };
                    add(usage.workload.to_string(), usage.sources, user);
                }
                Ok(())
            });
            listed
                .await
                .map_err(|error| clause(&kind, Some(namespace), error))?;
        }
        for kind in KINDS.iter().filter(|it| it.scope != Scope::Cluster) {
            for user in self.referrers(kind, Some(namespace), has_a_name).await? {
                if let Uses::Referred(_, referrer) = &user.uses {
                    add(user.id(), referrer.sources().cloned().collect(), user);
                }
            }
        }
        for (source, orphan) in &by_name {
            for name in orphans.get(orphan).into_iter().flatten() {
                if let Some(user) = self.declared(name).await? {
                    add(user.id(), [source.clone()].into(), user);
                }
            }
        }
        Ok(found)
    }

    /// The webhooks, CRDs and APIServices that have a `caBundle`. An error is a clause.
    pub async fn with_ca_bundles(&self) -> Result<Users, String> {
        let mut found = Users::new();
        for kind in KINDS.iter().filter(|it| it.scope == Scope::Cluster) {
            let users = self
                .referrers(kind, None, |json| json.contains("\"caBundle\""))
                .await?;
            found.extend(users.into_iter().map(|it| (it.id(), it.into())));
        }
        Ok(found)
    }

    /// The objects of a kind that may use something in that namespace, and whose text passes the test.
    async fn referrers(
        &self,
        kind: &'static referrers::Kind,
        namespace: Option<&str>,
        test: impl Fn(&str) -> bool,
    ) -> Result<Vec<User>, String> {
        let (places, page_size) = match kind.scope {
            Scope::Cluster => (vec![None], CA_BUNDLES_PAGE_SIZE),
            Scope::Namespace => (vec![namespace], PAGE_SIZE),
            Scope::AnyNamespace => (
                self.namespaces.iter().map(Option::as_deref).collect(),
                PAGE_SIZE,
            ),
        };
        let params = ListParams::default().limit(page_size);
        let mut found = Vec::new();
        'versions: for resource in kind.resources() {
            for &place in &places {
                let listed = self.list(&resource, place, &params, |json| {
                    if test(json) {
                        found.extend(User::referring(kind, &resource, json)?);
                    }
                    Ok(())
                });
                let is_elsewhere = place.is_some() && place != namespace;
                match listed.await {
                    Err(kube::Error::Api(status)) if status.code == 404 && kind.is_optional => {
                        continue 'versions;
                    }
                    // One namespace that can't be read must not stop the clean-up of all.
                    Err(kube::Error::Api(status)) if status.code == 403 && is_elsewhere => {}
                    listed => listed.map_err(|error| clause(&resource, place, error))?,
                }
            }
            break;
        }
        Ok(found)
    }

    /// The Service or workload of that name, if it exists.
    async fn declared(&self, name: &Name) -> Result<Option<User>, String> {
        let Some(kind) = kinds::declared(&name.kind) else {
            return Ok(None);
        };
        let params = ListParams::default().fields(&format!("metadata.name={}", name.name));
        let listed = self
            .api(&kind, &name.namespace)
            .list_metadata(&params)
            .await;
        let listed = listed.map_err(|error| clause(&kind, Some(&name.namespace), error))?;
        Ok((!listed.items.is_empty()).then(|| User {
            kind,
            name: name.clone(),
            uses: Uses::Declared,
        }))
    }

    /// Visits the text of each object.
    async fn list(
        &self,
        kind: &ApiResource,
        namespace: Option<&str>,
        params: &ListParams,
        mut visit: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> kube::Result<()> {
        let mut params = params.clone();
        loop {
            let request = Request::new(DynamicObject::url_path(kind, namespace)).list(&params);
            let page: Page = self
                .client
                .request(request.map_err(kube::Error::BuildRequest)?)
                .await?;
            let mut items = page.items.iter();
            items
                .try_for_each(|it| visit(it.get()))
                .map_err(kube::Error::SerdeError)?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns once any of them is gone, uses something else, or can't be watched.
    pub async fn any_change(&self, users: &[Arc<User>]) {
        let changes = users.iter().map(|user| self.change(user).boxed());
        select_all(changes.chain([pending().boxed()])).await;
    }

    async fn change(&self, user: &User) {
        let api = self.api(&user.kind, &user.name.namespace);
        loop {
            let _turn = self.watches.acquire().await;
            let versions = watch_object(api.clone(), &user.name.name);
            let mut changes = versions
                .filter(|it| ready(!matches!(it, Ok(Some(object)) if user.is_unchanged(object))))
                .boxed();
            match timeout(TURN, changes.next()).await {
                Ok(Some(Ok(_))) => return,
                Ok(_) => return sleep(PAUSE_AFTER_ERROR).await,
                Err(_) => {}
            }
        }
    }

    fn api(&self, kind: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client.clone(), kind),
            namespace => Api::namespaced_with(self.client.clone(), namespace, kind),
        }
    }
}

/// Why a list has failed.
fn clause(kind: &ApiResource, namespace: Option<&str>, error: kube::Error) -> String {
    let cause = match error {
        kube::Error::Api(status) => format!("{:.400}", status.message),
        kube::Error::SerdeError(error) => {
            format!("a {} can't be read: {:.400}", kind.kind, error.to_string())
        }
        _ => "the API server gave no usable answer".into(),
    };
    let place = namespace
        .map(|it| format!(" of namespace {it}"))
        .unwrap_or_default();
    format!("the {}{place} can't be listed: {cause}", kind.plural)
}
