//! Reading and writing objects, with errors that say what happens next.

use std::marker::PhantomData;
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::ListMeta;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use shared_api::Component;

use crate::Key;
use crate::lease::Tenure;
use crate::watch::PAGE_SIZE;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

/// A cluster's objects, written under one field manager. Cheap to clone.
#[derive(Clone)]
pub struct Store {
    client: Client,
    manager: &'static str,
    tenure: Option<Tenure>,
    dry_run: bool,
}

impl Store {
    /// For another cluster, or another field manager.
    pub fn new(client: Client, component: Component) -> Self {
        Self {
            client,
            manager: component.manager(),
            tenure: None,
            dry_run: false,
        }
    }

    /// The client underneath, for what this type doesn't do.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The objects of a kind in one namespace.
    pub fn namespaced<K: Resource<DynamicType = ()>>(&self, namespace: &str) -> Objects<K> {
        self.dynamic(&ApiResource::erase::<K>(&()), namespace)
    }

    /// The objects of a cluster-scoped kind.
    pub fn cluster<K: Resource<DynamicType = ()>>(&self) -> Objects<K> {
        self.namespaced("")
    }

    /// The objects of any kind, read as `T`. The namespace of a cluster-scoped kind is empty.
    pub fn dynamic<T>(&self, resource: &ApiResource, namespace: &str) -> Objects<T> {
        let scope = Some(escape(namespace)).filter(|namespace| !namespace.is_empty());
        let collection = Collection {
            store: self.clone(),
            path: DynamicObject::url_path(resource, scope.as_deref()),
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace: namespace.into(),
        };
        Objects {
            collection,
            read_as: PhantomData,
        }
    }

    /// The same, with writes that the API server checks and doesn't keep.
    pub fn dry_run(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    pub(crate) fn during(&self, tenure: Tenure) -> Self {
        Self {
            tenure: Some(tenure),
            ..self.clone()
        }
    }

    pub(crate) fn on_behalf_of(&self, component: Component) -> Self {
        Self {
            manager: component.manager(),
            ..self.clone()
        }
    }
}

/// The objects of one kind in one namespace. Every write returns the object as it now is.
pub struct Objects<T> {
    collection: Collection,
    read_as: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Objects<T> {
    /// Reads one from the API server.
    pub async fn get(&self, name: &str) -> Result<Option<T>, StoreError> {
        match self
            .call(Call {
                verb: "read",
                method: Method::GET,
                name,
                ..Call::default()
            })
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            read => read.map(Some),
        }
    }

    /// Reads all of them from the API server, a page at a time.
    pub async fn list(&self, mut each: impl FnMut(T)) -> Result<(), StoreError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMeta,
            items: Vec<Box<RawValue>>,
        }
        let mut cursor = String::new();
        loop {
            let query = format!("?limit={PAGE_SIZE}&continue={}", escape(&cursor));
            let text = self.collection.request(
                "list",
                "",
                Method::GET,
                self.collection.path.clone() + &query,
                JSON,
                Vec::new(),
            );
            let page: Page = serde_json::from_str(&text.await?).map_err(|_| {
                self.collection
                    .failed("list", "", "the answer is not a list")
            })?;
            page.items
                .iter()
                .filter_map(|item| serde_json::from_str(item.get()).ok())
                .for_each(&mut each);
            match page.metadata.continue_.filter(|next| !next.is_empty()) {
                Some(next) => cursor = next,
                None => return Ok(()),
            }
        }
    }

    /// Creates an object that has no resourceVersion. Replaces one that has, if nobody changed it since it was read.
    pub async fn save(&self, object: &T) -> Result<T, StoreError>
    where
        T: Resource + Serialize,
    {
        let name = object.meta().name.as_deref().unwrap_or_default();
        let (verb, method) = match object.meta().resource_version {
            None => ("create", Method::POST),
            Some(_) => ("update", Method::PUT),
        };
        let body = serde_json::to_vec(object)
            .map_err(|error| self.collection.failed(verb, name, error))?;
        self.call(Call {
            verb,
            method,
            name,
            body,
            ..Call::default()
        })
        .await
    }

    /// Applies these fields on the server, taking them from any other manager. The kind and name are filled in.
    /// `subresource` is empty, or `status`.
    pub async fn apply(
        &self,
        name: &str,
        subresource: &str,
        mut fields: Value,
    ) -> Result<T, StoreError> {
        if let Some(object) = fields.as_object_mut() {
            object.insert(
                "apiVersion".into(),
                self.collection.api_version.as_str().into(),
            );
            object.insert("kind".into(), self.collection.kind.as_str().into());
            if let Some(metadata) = object
                .entry("metadata")
                .or_insert_with(|| json!({}))
                .as_object_mut()
            {
                metadata.insert("name".into(), name.into());
            }
        }
        let call = Call::patch(name, subresource, "application/apply-patch+yaml", &fields);
        self.call(Call {
            query: "&force=true",
            ..call
        })
        .await
    }

    /// Sends a JSON merge patch, which `metadata.uid` and `metadata.resourceVersion` in it make conditional.
    /// `subresource` is empty, or `status`.
    pub async fn merge(
        &self,
        name: &str,
        subresource: &str,
        patch: &Value,
    ) -> Result<T, StoreError> {
        self.call(Call::patch(
            name,
            subresource,
            "application/merge-patch+json",
            patch,
        ))
        .await
    }

    /// Deletes the object if it is still the one with that UID and resourceVersion. One that is gone is no error.
    pub async fn delete(&self, checked: &ObjectMeta) -> Result<(), StoreError> {
        let name = checked.name.as_deref().unwrap_or_default();
        let body = json!({"preconditions": {"uid": checked.uid, "resourceVersion": checked.resource_version}});
        let call = Call {
            verb: "delete",
            method: Method::DELETE,
            name,
            body: body.to_string().into(),
            ..Call::default()
        };
        match self.collection.send(call).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Posts to a subresource, such as a pod's `eviction`.
    pub async fn post(
        &self,
        name: &str,
        subresource: &str,
        body: &Value,
    ) -> Result<(), StoreError> {
        let body = body.to_string().into();
        let call = Call {
            verb: "act on",
            method: Method::POST,
            name,
            subresource,
            body,
            ..Call::default()
        };
        self.collection.send(call).await.map(drop)
    }

    async fn call(&self, call: Call<'_>) -> Result<T, StoreError> {
        let (verb, name) = (call.verb, call.name);
        let text = self.collection.send(call).await?;
        // serde's own message could quote a Secret.
        serde_json::from_str(&text).map_err(|_| {
            self.collection
                .failed(verb, name, "the answer is not of this kind")
        })
    }
}

/// A request that failed. `Display` is for the log, and [`Self::summary`] for a condition.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {kind} {key}: {detail}")]
pub struct StoreError {
    verb: &'static str,
    kind: String,
    key: Key,
    code: Option<u16>,
    detail: String,
}

impl StoreError {
    /// The status that the API server answered with, if it answered.
    pub fn code(&self) -> Option<u16> {
        self.code
    }

    /// The API server's own message. It may differ from try to try.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// Someone else changed or created the object first. Look again.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    /// The object, its namespace or its kind doesn't exist.
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// The API server won't do this until someone changes a right, a quota, a policy or the object.
    pub fn is_refused(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 404 | 405 | 413 | 422))
    }

    /// What failed and why, in words that stay the same while the cause does.
    pub fn summary(&self) -> String {
        let Self {
            verb,
            kind,
            key,
            detail,
            ..
        } = self;
        let known = [
            ("exceeded quota", "a ResourceQuota is used up; raise it"),
            ("quota", "a ResourceQuota forbids it; check that quota"),
            (
                "because it is being terminated",
                "the namespace is being deleted",
            ),
            ("denied", "an admission policy denied it; allow it there"),
            ("immutable", "it is immutable; delete it"),
            (
                "cannot ",
                "the controller lacks the right; restore its role from the chart",
            ),
        ];
        let cause = match known.iter().find(|(words, _)| detail.contains(words)) {
            _ if !self.is_refused() => "the API server failed or did not answer; this is retried",
            Some((_, cause)) => cause,
            None if self.is_not_found() => "its namespace or its kind doesn't exist; create that",
            None => "the API server refused it; the controller's log says why",
        };
        format!("Cannot {verb} {kind} {key}: {cause}.")
    }
}

/// The part of [`Objects`] that is the same for every type, and so is compiled once.
struct Collection {
    store: Store,
    path: String,
    api_version: String,
    kind: String,
    namespace: String,
}

#[derive(Default)]
struct Call<'a> {
    verb: &'static str,
    method: Method,
    name: &'a str,
    subresource: &'a str,
    query: &'static str,
    content_type: Option<&'static str>,
    body: Vec<u8>,
}

impl<'a> Call<'a> {
    fn patch(
        name: &'a str,
        subresource: &'a str,
        content_type: &'static str,
        patch: &Value,
    ) -> Self {
        let (content_type, body) = (Some(content_type), patch.to_string().into());
        Self {
            verb: "update",
            method: Method::PATCH,
            name,
            subresource,
            query: "",
            content_type,
            body,
        }
    }
}

impl Collection {
    async fn send(&self, call: Call<'_>) -> Result<String, StoreError> {
        let Call {
            verb,
            method,
            name,
            subresource,
            query,
            content_type,
            body,
        } = call;
        let store = &self.store;
        // Without a name the request would be about the whole collection.
        if matches!(name, "" | "." | "..") {
            return Err(StoreError {
                code: Some(404),
                ..self.failed(verb, name, "that is not a name")
            });
        }
        let mut uri = match subresource {
            "" if method == Method::POST => self.path.clone(),
            "" => format!("{}/{}", self.path, escape(name)),
            _ => format!("{}/{}/{subresource}", self.path, escape(name)),
        };
        if method != Method::GET {
            // A leader that was frozen learns here, before any timer fires, that its time is up.
            if store.tenure.as_ref().is_some_and(Tenure::has_ended) {
                return Err(self.failed(verb, name, "this replica no longer holds the Lease"));
            }
            // To warn of unknown fields, which nobody would read, the API server parses each patch a second time.
            uri += &format!(
                "?fieldManager={}&fieldValidation=Ignore{query}",
                store.manager
            );
            uri += if store.dry_run { "&dryRun=All" } else { "" };
        }
        self.request(verb, name, method, uri, content_type.unwrap_or(JSON), body)
            .await
    }

    async fn request(
        &self,
        verb: &'static str,
        name: &str,
        method: Method,
        uri: String,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<String, StoreError> {
        let request = http::Request::builder()
            .method(method)
            .uri(uri)
            .header(CONTENT_TYPE, content_type);
        let request = request
            .body(body)
            .map_err(|error| self.failed(verb, name, error))?;
        match tokio::time::timeout(REQUEST_LIMIT, self.store.client.request_text(request)).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(StoreError {
                code: Some(status.code),
                ..self.failed(verb, name, &status.message)
            }),
            Ok(Err(error)) => {
                Err(self.failed(verb, name, format!("{:#}", anyhow::Error::new(error))))
            }
            Err(_) => Err(self.failed(verb, name, "no answer in 30 s")),
        }
    }

    fn failed(&self, verb: &'static str, name: &str, detail: impl ToString) -> StoreError {
        let key = Key::new(&self.namespace, name);
        StoreError {
            verb,
            kind: self.kind.clone(),
            key,
            code: None,
            detail: detail.to_string(),
        }
    }
}

/// Keeps a name from a spec inside its path segment.
fn escape(name: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(name, RESERVED).to_string()
}
