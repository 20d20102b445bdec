//! The connection to the API server, and its errors as one line each.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::core::{ListMeta, Request};
use kube::{Client, Resource};
use rollout::referrers::{KINDS, Scope};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared_api::names;

use crate::connection;

/// A page of Secrets or pods must fit in memory.
const PAGE: u32 = 100;
pub const POLL: Duration = Duration::from_millis(500);
/// How long a controller that runs may take to react.
const REACTION: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "cluster")]
pub struct Options {
    /// The namespace. The default is the context's
    #[arg(short, long, global = true)]
    namespace: Option<String>,

    /// List what is in every namespace
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,

    /// The kubeconfig context
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file. The default is $KUBECONFIG, or else ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    pub server: String,
    /// The API server checks each write, and stores nothing.
    is_dry_run: bool,
    pub namespace: String,
    pub is_all_namespaces: bool,
}

/// A refusal by the API server.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// The HTTP status of the API server's refusal, if the error is one.
pub fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

pub fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// `None` if the user may not do that, or the cluster has no such kind or object.
pub fn if_possible<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(code(&error), Some(403 | 404)) => Ok(None),
        result => result.map(Some),
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Vec<T>,
}

impl Cluster {
    pub async fn connect(options: Options) -> Result<Self> {
        let connection = connection::connect(options.kubeconfig, options.context);
        let connection = connection.context("the kubeconfig can't be used")?;
        let namespace = options.namespace.unwrap_or(connection.namespace);
        ensure!(
            names::is_dns_label(&namespace),
            "{namespace:?} is not the name of a namespace"
        );
        Ok(Self {
            server: connection.server,
            client: connection.client,
            is_dry_run: false,
            namespace,
            is_all_namespaces: options.all_namespaces,
        })
    }

    /// Fails under `-A`, for a command that changes or names one object.
    pub fn need_one_namespace(&self) -> Result<()> {
        ensure!(
            !self.is_all_namespaces,
            "this command works in one namespace. Give -n in place of -A."
        );
        Ok(())
    }

    /// The same cluster, as under `-A`.
    pub fn in_all_namespaces(&self) -> Self {
        Self {
            is_all_namespaces: true,
            ..self.clone()
        }
    }

    /// The same cluster, as under `-n`.
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            is_all_namespaces: false,
            ..self.clone()
        }
    }

    /// The same cluster, where no `create`, `patch` or `delete` is stored.
    pub fn dry_run(&self) -> Self {
        Self {
            is_dry_run: true,
            ..self.clone()
        }
    }

    fn request(&self, kind: &ApiResource) -> Request {
        let is_namespaced = !self.is_all_namespaces
            && !matches!(
                kind.kind.as_str(),
                "GridNetwork" | "ClusterIssuer" | "Bundle" | "Namespace"
            )
            && !KINDS
                .iter()
                .any(|it| it.kind == kind.kind && it.scope == Scope::Cluster);
        Request::new(DynamicObject::url_path(
            kind,
            is_namespaced.then_some(&self.namespace),
        ))
    }

    fn named(&self, kind: &ApiResource, name: &str) -> Result<Request> {
        self.need_one_namespace()?;
        ensure!(
            names::is_object_name(name),
            "{name:?} is not the name of a {}",
            kind.kind
        );
        Ok(self.request(kind))
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: &ApiResource, name: &str) -> Result<T> {
        let found = self.find(kind, name).await?;
        found.ok_or_else(|| {
            let message = match kind.kind.as_str() {
                "GridNetwork" => format!("there is no GridNetwork {name}"),
                kind => format!("there is no {kind} {name} in namespace {}", self.namespace),
            };
            Refusal { code: 404, message }.into()
        })
    }

    /// `None` if there is no such object. It is an error if there is no such kind.
    pub async fn find<T: DeserializeOwned>(
        &self,
        kind: &ApiResource,
        name: &str,
    ) -> Result<Option<T>> {
        let request = self.named(kind, name)?.get(name, &Default::default())?;
        match self.client.request(request).await {
            Ok(object) => Ok(Some(object)),
            Err(kube::Error::Api(status)) if status.code == 404 && is_about_an_object(&status) => {
                Ok(None)
            }
            Err(error) => Err(self.explain(kind, error)),
        }
    }

    /// Visits each object, a page at a time.
    pub async fn each<T: DeserializeOwned>(
        &self,
        kind: &ApiResource,
        selected: ListParams,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let client = operator::with_small_pages(self.client.clone());
        let mut parameters = selected.limit(PAGE);
        loop {
            let page = client
                .request::<Page<T>>(self.request(kind).list(&parameters)?)
                .await;
            let page = page.map_err(|error| self.explain(kind, error))?;
            page.items.into_iter().for_each(&mut visit);
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: &ApiResource) -> Result<Vec<T>> {
        self.select(kind, ListParams::default()).await
    }

    pub async fn select<T: DeserializeOwned>(
        &self,
        kind: &ApiResource,
        selected: ListParams,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(kind, selected, |object| all.push(object)).await?;
        Ok(all)
    }

    pub async fn create(&self, kind: &ApiResource, object: &impl Serialize) -> Result<()> {
        let params = PostParams {
            dry_run: self.is_dry_run,
            field_manager: None,
        };
        let request = self
            .request(kind)
            .create(&params, serde_json::to_vec(object)?)?;
        self.client
            .request_text(request)
            .await
            .map(drop)
            .map_err(|error| self.explain(kind, error))
    }

    pub async fn replace(
        &self,
        kind: &ApiResource,
        name: &str,
        object: &impl Serialize,
    ) -> Result<()> {
        let request = self.named(kind, name)?.replace(
            name,
            &PostParams::default(),
            serde_json::to_vec(object)?,
        )?;
        self.client
            .request_text(request)
            .await
            .map(drop)
            .map_err(|error| self.explain(kind, error))
    }

    pub async fn patch(&self, kind: &ApiResource, name: &str, patch: Value) -> Result<()> {
        let params = PatchParams {
            dry_run: self.is_dry_run,
            ..PatchParams::default()
        };
        let request = self
            .named(kind, name)?
            .patch(name, &params, &Patch::Merge(patch))?;
        self.client
            .request_text(request)
            .await
            .map(drop)
            .map_err(|error| self.explain(kind, error))
    }

    pub async fn delete(&self, kind: &ApiResource, name: &str) -> Result<()> {
        self.delete_with(kind, name, DeleteParams::default()).await
    }

    pub async fn delete_with(
        &self,
        kind: &ApiResource,
        name: &str,
        mut params: DeleteParams,
    ) -> Result<()> {
        params.dry_run = self.is_dry_run;
        let request = self.named(kind, name)?.delete(name, &params)?;
        self.client
            .request_text(request)
            .await
            .map(drop)
            .map_err(|error| self.explain(kind, error))
    }

    /// Reads the object until `is_done`, or until a controller that runs would have reacted. Returns the last reading.
    pub async fn wait<T: DeserializeOwned>(
        &self,
        kind: &ApiResource,
        name: &str,
        is_done: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let object = self.get(kind, name).await?;
            if is_done(&object) || started.elapsed() > REACTION {
                return Ok(object);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn explain(&self, kind: &ApiResource, error: kube::Error) -> anyhow::Error {
        let kube::Error::Api(status) = error else {
            let is_connection =
                matches!(error, kube::Error::Service(_) | kube::Error::HyperError(_));
            let error = anyhow::Error::from(error);
            if let Some(cause) = error
                .chain()
                .find_map(|it| refused_certificate(it.downcast_ref()?))
            {
                return anyhow!(
                    "the API server at {} can't be reached: {cause}. Check the kubeconfig's certificate-authority.",
                    self.server
                );
            }
            return match is_connection {
                true => anyhow!(
                    "the API server at {} can't be reached: {}",
                    self.server,
                    error.root_cause()
                ),
                false => anyhow!("{error}"),
            };
        };
        let message = match status.code {
            401 => format!(
                "the API server at {} doesn't accept your credentials",
                self.server
            ),
            404 if !is_about_an_object(&status) => {
                let chart = match kind.kind.as_str() {
                    "GridCA" | "SiteInvite" | "SiteEnrollment" => "the chart gridtls-signer",
                    _ if kind.group == "cert-manager.io" => "cert-manager",
                    _ => "the chart gridtls",
                };
                format!(
                    "this cluster has no kind {}. Install {chart}, or choose another --context.",
                    kind.kind
                )
            }
            _ => status.message,
        };
        Refusal {
            code: status.code,
            message,
        }
        .into()
    }
}

/// The 404 for a kind that the API server doesn't have names no object.
fn is_about_an_object(status: &kube::core::Status) -> bool {
    status
        .details
        .as_ref()
        .is_some_and(|details| !details.name.is_empty())
}

fn refused_certificate(error: &std::io::Error) -> Option<pki::PeerError> {
    pki::tls::peer_error(error).or_else(|| refused_certificate(error.get_ref()?.downcast_ref()?))
}
