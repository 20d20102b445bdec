//! `backup` and `restore`: a hub's CAs and its sites' records, as one Kubernetes List.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use shared_api::ConditionType::Ready;
use shared_api::hub::{self, GridCA, SiteEnrollment};
use shared_api::names::{annotation, key};
use shared_api::{Condition, MetadataExt, SecretData};

use crate::cluster::{Cluster, kind};
use crate::output::{self, Format};
use crate::{Outcome, sites};

const SECRETS: [&str; 3] = [
    hub::CA_SECRET,
    hub::CA_IN_USE_SECRET,
    hub::WORKLOADS_CA_SECRET,
];

#[derive(clap::Args)]
pub struct Options {
    /// A file that doesn't exist yet, or - for standard output
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// What `backup` wrote, or - for standard input
    file: PathBuf,

    /// Replace a CA even though the hub has sites, which may be using it
    #[arg(long)]
    force: bool,
}

#[derive(Default)]
struct Backup {
    secrets: Vec<Secret>,
    sites: Vec<SiteEnrollment>,
}

pub async fn save(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    sites::need_hub(cluster).await?;
    // The records are read first, so that the CA of each is among those that are read after them.
    let mut sites = cluster
        .list::<SiteEnrollment>(&kind::<SiteEnrollment>())
        .await?;
    let mut items = Vec::new();
    for name in SECRETS {
        if let Some(mut secret) = cluster.find::<Secret>(&kind::<Secret>(), name).await? {
            strip(&mut secret);
            items.push(json!(secret));
            if name == hub::CA_IN_USE_SECRET {
                output::note(
                    "The Secret that existingCaSecret names is yours, and is not in the backup.",
                );
            }
        }
    }
    let cas = items.len();
    ensure!(
        cas > 0,
        "namespace {} has no CA to back up",
        cluster.namespace
    );
    for site in &mut sites {
        strip(site);
        site.status = None;
        items.push(json!(site));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let format = format.unwrap_or(Format::Json);
    if options.file.as_os_str() == "-" {
        format.write(io::stdout(), &list)?;
    } else {
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&options.file);
        let file = file.with_context(|| {
            let path = options.file.display();
            format!("{path} can't be created, and must be a new file")
        })?;
        format.write(&file, &list)?;
        file.sync_all()?;
    }
    output::note(&format!(
        "Saved CAs: {cas}. Sites: {}. The backup holds private keys.",
        sites.len()
    ));
    Ok(Outcome::Fine)
}

/// Drops what belongs to this cluster's copy of the object.
fn strip(object: &mut impl Resource) {
    let ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        ..
    } = std::mem::take(object.meta_mut());
    *object.meta_mut() = ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        ..ObjectMeta::default()
    };
}

/// The CAs go first: a signer that finds records of a CA that it doesn't have stops signing.
pub async fn restore(cluster: &Cluster, options: RestoreOptions) -> Result<Outcome> {
    let text = match options.file.as_os_str() == "-" {
        true => io::read_to_string(io::stdin()),
        false => fs::read_to_string(&options.file),
    };
    let backup = text
        .map_err(Into::into)
        .and_then(|text| parse(&text, &cluster.namespace));
    let backup = backup.with_context(|| format!("{} can't be restored", options.file.display()))?;
    sites::need_hub(cluster).await?;
    let (secrets, records) = (kind::<Secret>(), kind::<SiteEnrollment>());
    let present = cluster.list::<SiteEnrollment>(&records).await?;
    let present: std::collections::BTreeSet<_> =
        present.iter().map(ResourceExt::name_any).collect();

    let mut writes = Vec::new();
    for secret in backup.secrets {
        let name = secret.name_any();
        let existing = cluster.find::<Secret>(&secrets, &name).await?;
        let ca = existing
            .as_ref()
            .map_or(&[][..], |it| it.bytes(key::TLS_CRT));
        // A new hub with the same existingCaSecret has that CA too, and lacks its CRL.
        if ca == secret.bytes(key::TLS_CRT) && !present.is_empty() && !options.force {
            output::note(&format!(
                "Secret {name} has that CA already, and is left as it is."
            ));
            continue;
        }
        ensure!(
            ca.is_empty() || present.is_empty() || options.force,
            "this hub has sites, and Secret {name} holds another CA than the backup. Nothing was changed. To replace it, give --force."
        );
        writes.push((name, secret, existing));
    }
    let cas = writes.len();
    for (name, mut secret, existing) in writes {
        // The hub's CRLs may list more than the backup's. The signer keeps the entries of all.
        if let Some(crl) = existing
            .as_ref()
            .map(|it| it.bytes(key::CA_CRL))
            .filter(|it| !it.is_empty())
        {
            secret.put(key::CA_CRL, [secret.bytes(key::CA_CRL), crl].concat());
        }
        match existing {
            Some(existing) if existing.type_ == secret.type_ => {
                secret.metadata.resource_version = existing.metadata.resource_version;
                cluster.replace(&secrets, &name, &secret).await?;
            }
            Some(_) => {
                cluster.delete(&secrets, &name).await?;
                cluster.create(&secrets, &secret).await?;
            }
            None => cluster.create(&secrets, &secret).await?,
        }
    }
    // A record that the hub still has is newer than the backup's.
    let missing: Vec<_> = backup
        .sites
        .iter()
        .filter(|it| !present.contains(&it.name_any()))
        .collect();
    for site in &missing {
        cluster.create(&records, site).await?;
    }
    output::note(&format!(
        "Restored CAs: {cas}. Sites: {}. At their next trust check the sites show the hub what it had revoked after the backup, and it revokes those sites again. Check that with `kubectl gridtls sites`. If GridCA grid was rotated after the backup, no site can reach this hub: restore a newer backup, or revoke those sites yourself before you invite the others.",
        missing.len()
    ));
    check_signer(cluster).await
}

async fn check_signer(cluster: &Cluster) -> Result<Outcome> {
    let ready = |ca: &GridCA| Condition::find(&ca.status.as_ref()?.conditions, Ready).cloned();
    let is_ready = |ca: &GridCA| ready(ca).is_some_and(|it| it.is_true());
    let ca = cluster
        .wait(&kind::<GridCA>(), hub::GRID_CA, is_ready)
        .await?;
    if !is_ready(&ca) {
        output::note(&format!(
            "The signer is not ready. {}",
            ready(&ca).map(|it| it.message).unwrap_or_default()
        ));
    }
    Ok(Outcome::fine_if(is_ready(&ca)))
}

/// Checks the whole file before anything is written. No error quotes it, since it holds keys.
fn parse(text: &str, namespace: &str) -> Result<Backup> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Value>,
    }
    let options = serde_saphyr::options! { budget: None };
    let list: List = serde_saphyr::from_str_with_options(text, options)
        .map_err(|_| anyhow!("it is not what `backup` writes, or is cut short"))?;
    let mut backup = Backup::default();
    for (number, item) in (1..).zip(list.items) {
        let damaged = |_| anyhow!("item {number} is damaged");
        let meta = ObjectMeta::deserialize(item.get("metadata").unwrap_or(&Value::Null))
            .map_err(damaged)?;
        let (name, from) = (
            meta.name.unwrap_or_default(),
            meta.namespace.unwrap_or_default(),
        );
        ensure!(
            from == namespace,
            "it is of the hub in namespace {from}. Install the signer there, and give that with -n."
        );
        match item.get("kind").and_then(Value::as_str) {
            Some("Secret") if SECRETS.contains(&name.as_str()) => {
                let mut secret = Secret::deserialize(item).map_err(damaged)?;
                pki::Ca::from_pem(secret.bytes(key::TLS_CRT), secret.bytes(key::TLS_KEY))
                    .with_context(|| format!("Secret {name} is damaged"))?;
                strip(&mut secret);
                backup.secrets.push(secret);
            }
            Some("SiteEnrollment") => {
                let mut site = SiteEnrollment::deserialize(item).map_err(damaged)?;
                strip(&mut site);
                // The signer then knows the record for a copy, even if it had yet to note its UID.
                site.set_annotation(annotation::RECORD_UID, Some("backup"));
                backup.sites.push(site);
            }
            _ => bail!("item {number} is neither a CA of the hub nor a SiteEnrollment"),
        }
    }
    ensure!(!backup.secrets.is_empty(), "it has no CA");
    Ok(backup)
}
