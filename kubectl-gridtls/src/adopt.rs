//! `adopt`: moves Certificates and Bundles from cert-manager and trust-manager, and keeps their CAs.
//!
//! `inventory` reads the cluster, `selection` says which Certificates move, and `plan` makes the objects and the steps.
//! The last step for each Secret deletes its Certificate. So a run that was stopped is finished by planning again.

mod apply;
mod bundles;
mod cas;
mod certificate;
mod change;
mod checks;
mod entry;
mod inventory;
mod new_cas;
mod objects;
mod plan;
mod print;
mod progress;
mod record;
mod selection;
#[cfg(test)]
mod tests;
mod undo;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use shared_api::{GoDuration, names};

use self::inventory::Inventory;
use self::progress::Progress;
use crate::Outcome;
use crate::cluster::Cluster;
use crate::output::Format;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").args(["apply", "undo"]))]
pub struct Options {
    /// The Certificates. The default is all of the namespace, or with -A of the cluster
    #[arg(value_name = "CERTIFICATE")]
    certificates: Vec<String>,

    /// The name of the TelemetryTLS for a namespace's Certificates. The default is the first Certificate's
    #[arg(long)]
    name: Option<String>,

    /// Carry the plan out. It checks and asks first. If it is stopped, run it again
    #[arg(long)]
    apply: bool,

    /// Where --apply records the way back
    #[arg(
        long,
        value_name = "FILE",
        default_value = "gridtls-undo.json",
        requires = "apply"
    )]
    undo_file: PathBuf,

    /// Go back to cert-manager, by the file that --apply wrote
    #[arg(long, value_name = "FILE", conflicts_with_all = ["certificates", "name"])]
    undo: Option<PathBuf>,

    /// Don't ask
    #[arg(short, long, requires = "change")]
    yes: bool,

    /// Stop after waiting this long for one object, such as 10m
    #[arg(long, requires = "change")]
    timeout: Option<GoDuration>,

    /// Go on although Argo CD, Flux or Helm has applied what is changed, since you have seen to that
    #[arg(long)]
    ignore_gitops: bool,

    /// Where cert-manager keeps the Secrets of ClusterIssuers
    #[arg(long, value_name = "NAMESPACE", default_value = "cert-manager", value_parser = namespace)]
    cluster_resource_namespace: String,

    /// Where trust-manager reads the sources of Bundles
    #[arg(long, value_name = "NAMESPACE", default_value = "cert-manager", value_parser = namespace)]
    trust_namespace: String,
}

fn namespace(text: &str) -> Result<String> {
    ensure!(
        names::is_dns_label(text),
        "it is not the name of a namespace"
    );
    Ok(text.into())
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let progress = Progress::new(cluster, options.timeout, format);
    if let Some(file) = &options.undo {
        return undo::run(progress, file, options.yes, options.ignore_gitops).await;
    }
    if let Some(name) = &options.name {
        ensure!(
            names::is_object_name(name),
            "{name:?} is not the name of a TelemetryTLS"
        );
    }
    if !options.certificates.is_empty() {
        cluster.need_one_namespace()?;
    }
    let inventory = Inventory::read(
        cluster,
        &options.cluster_resource_namespace,
        &options.trust_namespace,
    )
    .await?;
    let now = Timestamp::now();
    let selection = selection::select(&inventory, &options.certificates, now)?;
    let plan = plan::make(&inventory, selection, options.name.as_deref(), now)?;
    let obstacles = checks::obstacles(cluster, &inventory, &plan, options.ignore_gitops).await?;
    if !options.apply {
        print::plan(&plan, &obstacles, format)?;
        return Ok(Outcome::Fine);
    }
    apply::run(progress, &plan, obstacles, &options.undo_file, options.yes).await
}
