//! `renew`: asks for new certificates, and follows their rollout.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ListParams, PartialObjectMeta};
use shared_api::names::annotation;
use shared_api::telemetry::{Leaf, TelemetryTLS};
use shared_api::workloads::CertificateStatus;

use crate::Outcome;
use crate::cluster::{self, Cluster};
use crate::follow::{Display, STOPPING};
use crate::object::{Name, Object};
use crate::output::{self, Format, Line, Tone};
use crate::request::dry_run::{self, Change};
use crate::request::{self, ask, finish, managed, telemetry};

const DONE: &str = "The certificates are renewed, and the rollout is done.";

#[derive(clap::Args)]
pub struct Options {
    /// A TelemetryTLS, or KIND/NAME
    #[arg(required_unless_present_any = ["all", "selector"], conflicts_with_all = ["all", "selector"])]
    name: Option<Name>,

    #[command(flatten)]
    common: request::Options,

    /// Renew only this entry of a TelemetryTLS's spec.certificates
    #[arg(long, conflicts_with_all = ["all", "selector"])]
    entry: Option<String>,

    /// Renew every TelemetryTLS of the namespace, or with -A of the cluster
    #[arg(long)]
    all: bool,

    /// Renew those of them that have these labels, such as team=shop
    #[arg(short = 'l', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
}

/// The renewal of one object.
struct Renewal {
    /// In the object's namespace.
    cluster: Cluster,
    name: Name,
    before: Object,
    /// The entry that `--entry` names.
    only: Option<Leaf>,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let Some(name) = options.name else {
        return run_selected(cluster, options, format).await;
    };
    let renewal = Renewal::new(cluster.clone(), name, options.entry.as_deref()).await?;
    let before = &renewal.before;
    if options.common.dry_run {
        if let Some(leaf) = &renewal.only {
            output::note(&format!(
                "Of these, only the users of Secret {} are affected.",
                leaf.secret_name
            ));
        }
        return dry_run::run(cluster, &[before], Change::Certificates, format).await;
    }
    renewal.ask().await?;
    let mut display = Display::new(format);
    display.say(&Line::new(
        Tone::Heading,
        format!("Renewing the certificates of {before}. {STOPPING}"),
    ))?;
    let after = renewal.follow(&mut display, options.common.timeout).await?;
    finish(display, &after, DONE, format)
}

/// Under `--all` or `-l`. All are asked for first, so stopping the watching leaves none out.
async fn run_selected(
    cluster: &Cluster,
    options: Options,
    format: Option<Format>,
) -> Result<Outcome> {
    let kind = cluster::kind::<TelemetryTLS>();
    let selected = ListParams {
        label_selector: options.selector,
        ..ListParams::default()
    };
    let mut renewals = Vec::new();
    for object in cluster.select::<PartialObjectMeta>(&kind, selected).await? {
        let name = Name {
            kind: kind.clone(),
            name: object.name_any(),
        };
        match Renewal::new(
            cluster.within(&object.namespace().unwrap_or_default()),
            name,
            None,
        )
        .await
        {
            Ok(renewal) => renewals.push(renewal),
            Err(error) if error.is::<NothingToRenew>() => {
                output::note(&format!("Skipped: {error}"))
            }
            Err(error) => return Err(error),
        }
    }
    ensure!(
        !renewals.is_empty(),
        "no TelemetryTLS with a certificate to renew is selected."
    );
    if options.common.dry_run {
        let objects = Vec::from_iter(renewals.iter().map(|it| &it.before));
        return dry_run::run(cluster, &objects, Change::Certificates, format).await;
    }
    for renewal in &renewals {
        renewal.ask().await?;
    }
    let mut display = Display::new(format);
    display.say(&Line::new(
        Tone::Heading,
        format!(
            "Renewing the certificates of {} object(s). {STOPPING}",
            renewals.len()
        ),
    ))?;
    let mut objects = Vec::new();
    for renewal in &renewals {
        display.say(&Line::plain(renewal.before.to_string()))?;
        objects.push(renewal.follow(&mut display, options.common.timeout).await?);
    }
    display.say(&Line::new(Tone::Good, DONE))?;
    if let Some(format) = format {
        let now = Timestamp::now();
        format.write(
            io::stdout(),
            &Vec::from_iter(objects.iter().map(|it| it.summary(now))),
        )?;
    }
    Ok(Outcome::Fine)
}

impl Renewal {
    async fn new(cluster: Cluster, name: Name, entry: Option<&str>) -> Result<Self> {
        let before = name.get(&cluster).await?;
        let object = telemetry(&cluster, &name).await?;
        if let Some(refusal) = refusal(&before, object.as_ref()) {
            return Err(NothingToRenew(refusal).into());
        }
        let only = entry
            .map(|it| leaf_of(&before, object.as_ref(), it))
            .transpose()?;
        Ok(Self {
            cluster,
            name,
            before,
            only,
        })
    }

    async fn ask(&self) -> Result<()> {
        let request = match &self.only {
            Some(leaf) => format!("{}{}", annotation::RENEW_ENTRY_PREFIX, leaf.name),
            None => annotation::CERT_ROTATION_REQUIRED_AT.into(),
        };
        ask(&self.cluster, &self.name, &request).await
    }

    /// The digests of the certificates that are asked for.
    fn digests<'a>(&self, object: &'a Object) -> Vec<&'a str> {
        let is_asked_for = |it: &&CertificateStatus| {
            let namespace = it.namespace.as_ref().or(object.metadata.namespace.as_ref());
            self.only.iter().all(|leaf| {
                leaf.secret_name == it.secret_name && Some(&leaf.namespace) == namespace
            })
        };
        let certificates = object.certificates().iter().filter(is_asked_for);
        certificates.map(|it| it.sha256.as_str()).collect()
    }

    async fn follow(
        &self,
        display: &mut Display,
        timeout: Option<shared_api::GoDuration>,
    ) -> Result<Object> {
        let old = self.digests(&self.before);
        let total = old.len().max(1);
        let step = |object: &Object| {
            let present = self.digests(object);
            let renewed = present.iter().filter(|it| !old.contains(it)).count();
            let is_issued = renewed > 0 && renewed == present.len();
            let tone = if is_issued { Tone::Good } else { Tone::Waiting };
            (
                vec![Line::new(tone, format!("Renewed: {renewed} of {total}"))],
                is_issued && object.is_rolled_out(),
            )
        };
        display
            .follow(&self.cluster, &self.name, timeout, step)
            .await
    }
}

/// Why an object can't be renewed. Under `--all` it is skipped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NothingToRenew(String);

fn refusal(shown: &Object, object: Option<&TelemetryTLS>) -> Option<String> {
    if let Err(error) = managed(shown) {
        Some(error.to_string())
    } else if shown.kind == "GridCA" {
        Some(format!(
            "{shown} has no certificate to renew. Use rotate-ca."
        ))
    } else if object.is_some_and(|it| !issuer::of(it).writes_secrets()) {
        Some(format!(
            "the Secrets of {shown} are provided, so gridtls can't renew them. Write new ones."
        ))
    } else if shown.certificates().is_empty() {
        Some(format!(
            "the status of {shown} lists no certificate. `kubectl gridtls status` says more."
        ))
    } else {
        None
    }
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
