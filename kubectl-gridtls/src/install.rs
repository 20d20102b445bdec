//! The programs of gridtls that are installed in the cluster, and the `version` command.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Serialize;
use serde_json::json;
use shared_api::{Component, MetadataExt};

use crate::Outcome;
use crate::cluster::{self, Cluster, if_possible};
use crate::output::{self, Format, Line};

/// A Lease is renewed every few seconds. The rest allows for this machine's clock.
const LEASE_LAPSE: SignedDuration = SignedDuration::from_mins(5);

/// One Deployment of a chart.
#[derive(Serialize)]
pub struct Program {
    pub namespace: String,
    pub name: String,
    image: String,
    #[serde(skip)]
    arguments: Vec<String>,
}

pub async fn list(cluster: &Cluster) -> Result<Vec<Program>> {
    let ours = ListParams::default().labels("app.kubernetes.io/name=gridtls");
    let deployments: Vec<Deployment> = cluster
        .in_all_namespaces()
        .select(&cluster::kind::<Deployment>(), ours)
        .await?;
    Ok(deployments.into_iter().filter_map(Program::of).collect())
}

impl Program {
    fn of(deployment: Deployment) -> Option<Self> {
        let namespace = deployment.namespace()?;
        let name = deployment.label("app.kubernetes.io/component")?.into();
        let container = deployment
            .spec?
            .template
            .spec?
            .containers
            .into_iter()
            .next()?;
        Some(Self {
            namespace,
            name,
            image: container.image?,
            arguments: container.args.unwrap_or_default(),
        })
    }

    /// The value of a flag such as `--cluster-domain`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.arguments
            .iter()
            .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it is that controller, and serves that namespace.
    pub fn serves(&self, component: Component, namespace: &str) -> bool {
        let is_watched =
            |list: &str| namespace == self.namespace || list.split(',').any(|it| it == namespace);
        self.name == component.binary() && self.flag("--watch-namespaces").is_none_or(is_watched)
    }

    /// Whether its Lease shows that it doesn't run. That is false if the user may not read Leases.
    pub async fn is_down(&self, cluster: &Cluster, component: Component) -> Result<bool> {
        let cluster = cluster.within(&self.namespace);
        let lease = cluster
            .find::<Lease>(&cluster::kind::<Lease>(), component.manager())
            .await;
        let is_held = |lease: Lease| {
            let spec = lease.spec.unwrap_or_default();
            spec.holder_identity.is_some_and(|it| !it.is_empty())
                && spec
                    .renew_time
                    .is_some_and(|it| Timestamp::now().duration_since(it.0) < LEASE_LAPSE)
        };
        Ok(if_possible(lease)?.is_some_and(|lease| !lease.is_some_and(is_held)))
    }
}

#[derive(clap::Args)]
pub struct VersionOptions {
    /// Give only the plugin's, and ask no cluster
    #[arg(long)]
    client: bool,
}

/// The plugin's version is printed also where there is no cluster.
pub async fn version(
    cluster: impl Future<Output = Result<Cluster>>,
    options: VersionOptions,
    format: Option<Format>,
) -> Result<Outcome> {
    let version = env!("CARGO_PKG_VERSION");
    let programs = match options.client {
        true => Ok(Vec::new()),
        false => async { list(&cluster.await?).await }.await,
    };
    let found = programs.as_deref().unwrap_or_default();
    let mut lines = vec![Line::plain(format!("kubectl-gridtls {version}"))];
    lines.extend(
        found
            .iter()
            .map(|it| Line::plain(format!("{}/{} {}", it.namespace, it.name, it.image))),
    );
    output::print(
        format,
        &json!({"plugin": version, "programs": found}),
        &lines,
    )?;
    match programs {
        Err(error) => output::note(&format!("The cluster's versions are not known: {error:#}")),
        Ok(all) if all.is_empty() && !options.client => {
            output::note("gridtls is not installed in this cluster.")
        }
        Ok(_) => {}
    }
    Ok(Outcome::Fine)
}
