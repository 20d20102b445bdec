//! What `renew` and `rotate-ca` share: each sets an annotation, and follows what the controllers then do.

pub mod dry_run;

use std::io;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use shared_api::GoDuration;
use shared_api::telemetry::TelemetryTLS;

use crate::Outcome;
use crate::cluster::Cluster;
use crate::follow::Display;
use crate::object::{Name, Object};
use crate::output::{Format, Line, Tone};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Change nothing, and list what would restart and what can't be verified
    #[arg(long)]
    pub dry_run: bool,

    /// Stop watching after this long, such as 10m. The controllers go on
    #[arg(long)]
    pub timeout: Option<GoDuration>,
}

pub fn managed(object: &Object) -> Result<()> {
    ensure!(
        !object.is_unmanaged(),
        "{object} is Unmanaged, so no controller would act. Change its managementState."
    );
    Ok(())
}

/// The object with its spec, if it is a TelemetryTLS.
pub async fn telemetry(cluster: &Cluster, name: &Name) -> Result<Option<TelemetryTLS>> {
    match name.kind.kind.as_str() {
        "TelemetryTLS" => cluster.get(&name.kind, &name.name).await,
        _ => Ok(None),
    }
}

pub async fn ask(cluster: &Cluster, name: &Name, annotation: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {annotation: Timestamp::now()}}});
    cluster.patch(&name.kind, &name.name, patch).await
}

pub fn finish(
    mut display: Display,
    object: &Object,
    message: &str,
    format: Option<Format>,
) -> Result<Outcome> {
    display.say(&Line::new(Tone::Good, message))?;
    if let Some(format) = format {
        format.write(io::stdout(), &object.summary(Timestamp::now()))?;
    }
    Ok(Outcome::Fine)
}
