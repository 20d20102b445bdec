//! `renew`: asks for new certificates, and follows their rollout.

use anyhow::{Context, Result, bail, ensure};
use shared_api::names::annotation;
use shared_api::telemetry::{Leaf, TelemetryTLS};
use shared_api::workloads::CertificateStatus;

use crate::Outcome;
use crate::cluster::Cluster;
use crate::follow::{Display, STOPPING};
use crate::object::Object;
use crate::output::{self, Format, Line, Tone};
use crate::request::dry_run::{self, Change};
use crate::request::{self, ask, finish, managed, telemetry};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: request::Options,

    /// Renew only this entry of a TelemetryTLS's spec.certificates
    #[arg(long)]
    entry: Option<String>,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let Options {
        common: options,
        entry,
    } = options;
    let name = &options.name;
    let before = managed(cluster, name).await?;
    ensure!(
        before.kind != "GridCA",
        "{before} has no certificate to renew. Use rotate-ca."
    );
    let object = telemetry(cluster, name).await?;
    if let Some(object) = &object {
        ensure!(
            issuer::of(object).writes_secrets(),
            "the Secrets of {before} are provided, so gridtls can't renew them. Write new ones."
        );
    }
    ensure!(
        !before.certificates().is_empty(),
        "the status of {before} lists no certificate. `kubectl gridtls status` says more."
    );
    let only = entry
        .map(|it| leaf_of(&before, object.as_ref(), &it))
        .transpose()?;
    if options.dry_run {
        if let Some(leaf) = &only {
            output::note(&format!(
                "Of these, only the users of Secret {} are affected.",
                leaf.secret_name
            ));
        }
        return dry_run::run(cluster, &before, Change::Certificates, format).await;
    }
    let request = match &only {
        Some(leaf) => format!("{}{}", annotation::RENEW_ENTRY_PREFIX, leaf.name),
        None => annotation::CERT_ROTATION_REQUIRED_AT.into(),
    };
    ask(cluster, name, &request).await?;
    let mut display = Display::new(format);
    display.say(&Line::new(
        Tone::Heading,
        format!("Renewing the certificates of {before}. {STOPPING}"),
    ))?;
    let asked_for = |object: &Object| {
        let is_asked_for = |it: &&CertificateStatus| {
            let namespace = it.namespace.as_ref().or(object.metadata.namespace.as_ref());
            only.iter().all(|leaf| {
                leaf.secret_name == it.secret_name && Some(&leaf.namespace) == namespace
            })
        };
        let certificates = object.certificates().iter().filter(is_asked_for);
        Vec::from_iter(certificates.map(|it| it.sha256.clone()))
    };
    let old = asked_for(&before);
    let total = old.len().max(1);
    let step = |object: &Object| {
        let present = asked_for(object);
        let renewed = present.iter().filter(|it| !old.contains(it)).count();
        let is_issued = renewed > 0 && renewed == present.len();
        let tone = if is_issued { Tone::Good } else { Tone::Waiting };
        (
            vec![Line::new(tone, format!("Renewed: {renewed} of {total}"))],
            is_issued && object.is_rolled_out(),
        )
    };
    let after = display.follow(cluster, name, options.timeout, step).await?;
    finish(
        display,
        &after,
        "The certificates are renewed, and the rollout is done.",
        format,
    )
}

/// The entry that `--entry` names.
fn leaf_of(shown: &Object, object: Option<&TelemetryTLS>, entry: &str) -> Result<Leaf> {
    let Some(object) = object else {
        bail!("{shown} has no entries. Leave out --entry.");
    };
    // The cluster's domain changes only the leaf's names.
    let leaves = issuer::leaves(object, "");
    let names = Vec::from_iter(leaves.iter().map(|it| it.name.as_str())).join(", ");
    let leaf = leaves.iter().find(|it| it.name == entry).cloned();
    leaf.with_context(|| format!("{shown} has no entry {entry:?}. It has: {names}"))
}
