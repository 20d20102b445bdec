//! Finds the pods, workloads and injection targets that use an orphan, and notices when one stops.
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
use pki::Bundle;
use rollout::{Name, parse};
use serde::Deserialize;
use serde_json::value::RawValue;
use shared_api::MetadataExt;
use shared_api::names::annotation::INJECT_CA_FROM;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::kinds;
use crate::children::Child;

const PAGE_SIZE: u32 = 250;
/// kubectl keeps a copy of a whole CRD in an annotation.
const TARGET_PAGE_SIZE: u32 = 20;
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

/// One object that uses an orphan, as it was when it was listed.
pub struct User {
    kind: ApiResource,
    namespace: Option<String>,
    name: String,
    uses: Uses,
}

#[derive(PartialEq)]
enum Uses {
    Sources(BTreeSet<Name>),
    /// The `<namespace>/<name>` of the TelemetryTLS that it names, and the CAs that it has been given.
    Injected(String, Bundle),
}

impl User {
    /// Tells it from every other in its namespace.
    pub fn id(&self) -> String {
        format!("{} {}", self.kind.kind, self.name)
    }

    /// Whether it is an injection target that has any of these CAs. Where they are not known, any CA counts.
    pub fn trusts_any(&self, cas: &Bundle) -> bool {
        let Uses::Injected(_, injected) = &self.uses else {
            return false;
        };
        injected.iter().any(|ca| cas.is_empty() || cas.contains(ca))
    }

    fn is_unchanged(&self, object: &DynamicObject) -> bool {
        match self.uses {
            Uses::Sources(_) => parse::usage(&self.kind.kind, object)
                .is_ok_and(|it| Uses::Sources(it.sources) == self.uses),
            Uses::Injected(..) => injected(object) == self.uses,
        }
    }
}

fn injected(target: &DynamicObject) -> Uses {
    let source = target.annotation(INJECT_CA_FROM).unwrap_or_default();
    Uses::Injected(source.into(), kinds::injected_cas(target))
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Finder {
    client: Client,
    watches: Arc<Semaphore>,
}

impl Finder {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
        }
    }

    /// The users of these orphans, which are all in that namespace. An error is a clause.
    pub async fn in_namespace(
        &self,
        namespace: &str,
        orphans: &BTreeSet<Child>,
    ) -> Result<BTreeMap<Child, Users>, String> {
        let by_name: BTreeMap<_, _> = orphans
            .iter()
            .map(|it| (Name::new(&it.kind.to_string(), namespace, &it.name), it))
            .collect();
        let names: BTreeSet<_> = orphans.iter().map(|it| it.name.as_str()).collect();
        let mut found = BTreeMap::<Child, Users>::new();
        for kind in kinds::workloads() {
            let mut params = Some(ListParams::default().limit(PAGE_SIZE));
            while let Some(this_page) = params {
                let page = self
                    .page(&kind, namespace, &this_page)
                    .await
                    .map_err(|error| {
                        format!(
                            "the {} of namespace {namespace} can't be listed: {}",
                            kind.plural,
                            cause(error)
                        )
                    })?;
                // Parsing every pod would take most of the time. No name has a character that JSON escapes.
                let has_a_name = |json: &&str| json.split('"').any(|text| names.contains(text));
                for json in page.items.iter().map(|it| it.get()).filter(has_a_name) {
                    let unreadable = |error| {
                        format!(
                            "a {} in namespace {namespace} can't be read: {error}",
                            kind.kind
                        )
                    };
                    let object: DynamicObject = serde_json::from_str(json).map_err(unreadable)?;
                    let name = object.name_any();
                    let usage = parse::usage(&kind.kind, &object).map_err(unreadable)?;
                    let used: Vec<_> = usage
                        .sources
                        .iter()
                        .filter_map(|it| by_name.get(it))
                        .collect();
                    let user = Arc::new(User {
                        kind: kind.clone(),
                        namespace: Some(namespace.into()),
                        name,
                        uses: Uses::Sources(usage.sources),
                    });
                    for orphan in used {
                        let users = found.entry(Child::clone(orphan)).or_default();
                        users
                            .entry(usage.workload.to_string())
                            .or_insert(user.clone());
                    }
                }
                params = next_page(this_page, page.metadata.continue_);
            }
        }
        Ok(found)
    }

    async fn page(
        &self,
        kind: &ApiResource,
        namespace: &str,
        params: &ListParams,
    ) -> kube::Result<Page> {
        let request = Request::new(DynamicObject::url_path(kind, Some(namespace))).list(params);
        self.client
            .request(request.map_err(kube::Error::BuildRequest)?)
            .await
    }

    /// The injection targets that name these objects, by the `<namespace>/<name>` of each. An error is a clause.
    pub async fn targets(
        &self,
        objects: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, Users>, String> {
        let mut found = BTreeMap::<String, Users>::new();
        for kind in kinds::injection_targets() {
            let api = self.api(&kind, None);
            let failed = |error| format!("the {} can't be read: {}", kind.plural, cause(error));
            let mut params = Some(ListParams::default().limit(TARGET_PAGE_SIZE));
            while let Some(this_page) = params {
                let page = api.list_metadata(&this_page).await.map_err(failed)?;
                for meta in &page.items {
                    let name = meta.name_any();
                    if let Some(object) = meta.annotations().get(INJECT_CA_FROM)
                        && objects.contains(object)
                        && let Some(target) = api.get_opt(&name).await.map_err(failed)?
                    {
                        let user = User {
                            kind: kind.clone(),
                            namespace: None,
                            name: name.clone(),
                            uses: injected(&target),
                        };
                        let users = found.entry(object.clone()).or_default();
                        users.insert(format!("{} {name}", kind.kind), user.into());
                    }
                }
                params = next_page(this_page, page.metadata.continue_);
            }
        }
        Ok(found)
    }

    /// Returns once any of them is gone, uses something else, or can't be watched.
    pub async fn any_change(&self, users: &[Arc<User>]) {
        let changes = users.iter().map(|user| self.change(user).boxed());
        select_all(changes.chain([pending().boxed()])).await;
    }

    async fn change(&self, user: &User) {
        let api = self.api(&user.kind, user.namespace.as_deref());
        loop {
            let _turn = self.watches.acquire().await;
            let versions = watch_object(api.clone(), &user.name);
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

    fn api(&self, kind: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
            None => Api::all_with(self.client.clone(), kind),
        }
    }
}

fn next_page(params: ListParams, token: Option<String>) -> Option<ListParams> {
    let token = token.filter(|token| !token.is_empty())?;
    Some(params.continue_token(&token))
}

fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{:.400}", status.message),
        _ => "the API server gave no usable answer".into(),
    }
}
