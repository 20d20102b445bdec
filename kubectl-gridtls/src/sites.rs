//! `invite` and `sites`, on a hub.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use shared_api::ConditionType::{self, Ready, TrustCurrent};
use shared_api::hub::{self, GridCA, SiteEnrollment, SiteInvite, SiteInviteSpec, SiteState};
use shared_api::names::key;
use shared_api::{Condition, GoDuration, SecretData};

use crate::Outcome;
use crate::cluster::{self, Cluster, kind};
use crate::output::{self, Format, Table};

#[derive(clap::Args)]
pub struct InviteOptions {
    /// The site's name
    site: String,

    /// Let a site that has enrolled before enroll again, in place of its present identity
    #[arg(long)]
    replace: bool,

    /// How long the invite can be used
    #[arg(long, default_value = "24h")]
    lifetime: GoDuration,

    /// A name that the site's workload certificates may have. Can be repeated
    #[arg(long, value_name = "NAME")]
    allowed_name: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    namespace: String,
    name: String,
    state: SiteState,
    ready: bool,
    not_after: Timestamp,
    last_contact_at: Option<Timestamp>,
    /// The reason of `TrustCurrent`.
    trust: Option<String>,
    /// Until when a server that reads no CRL accepts a revoked certificate of it.
    accepted_until: Option<Timestamp>,
}

/// Fails if the namespace is known to have no signer.
pub async fn need_hub(cluster: &Cluster) -> Result<()> {
    match cluster
        .find::<GridCA>(&kind::<GridCA>(), hub::GRID_CA)
        .await
    {
        Ok(None) => bail!(
            "namespace {} has no hub. Give the signer's namespace with -n, or wait for a new signer to start.",
            cluster.namespace
        ),
        Err(error) if cluster::code(&error) != Some(403) => Err(error),
        _ => Ok(()),
    }
}

pub async fn invite(
    cluster: &Cluster,
    options: InviteOptions,
    format: Option<Format>,
) -> Result<Outcome> {
    need_hub(cluster).await?;
    let site = &options.site;
    let invites = kind::<SiteInvite>();
    let existing = cluster.find::<SiteInvite>(&invites, site).await?;
    if !options.replace {
        let record = cluster
            .find::<SiteEnrollment>(&kind::<SiteEnrollment>(), site)
            .await?;
        ensure!(
            record.is_none(),
            "site {site} has enrolled already. To let it enroll again, give --replace."
        );
    }
    let spec = SiteInviteSpec {
        lifetime: options.lifetime,
        replace: options.replace,
        allowed_names: options.allowed_name,
    };
    let ready =
        |invite: &SiteInvite| Condition::find(&invite.status.as_ref()?.conditions, Ready).cloned();
    match existing {
        // Someone may be carrying its join.yaml to the site.
        Some(existing) if ready(&existing).is_none_or(|it| !it.is_false()) => {
            let is_same = json!(existing.spec) == json!(spec);
            ensure!(
                is_same,
                "site {site} has an unused invite with other settings. Delete that SiteInvite first."
            );
        }
        existing => {
            if existing.is_some() {
                cluster.delete(&invites, site).await?;
            }
            cluster
                .create(&invites, &SiteInvite::new(site, spec))
                .await?;
        }
    }
    let invite = cluster
        .wait(&invites, site, |it: &SiteInvite| ready(it).is_some())
        .await?;
    let ready = ready(&invite).context("the signer has not answered. Check that it runs.")?;
    ensure!(
        ready.is_true(),
        "the invite can't be used: {}",
        ready.message
    );
    let status = invite.status.unwrap_or_default();
    let secret: Secret = cluster
        .get(&kind::<Secret>(), &hub::invite_secret_name(site))
        .await?;
    let is_its_token = status.token_sha256 == Some(pki::sha256_hex(secret.bytes(key::TOKEN)));
    ensure!(
        is_its_token,
        "Secret {} doesn't hold the invite's token. Delete the SiteInvite, and try again.",
        secret.name_any()
    );
    let join = str::from_utf8(secret.bytes(key::JOIN))?;
    match format {
        Some(format) => format.write(
            io::stdout(),
            &json!({"site": site, "expiresAt": status.expires_at, "joinYaml": join}),
        )?,
        None => io::stdout().write_all(join.as_bytes())?,
    }
    Ok(Outcome::Fine)
}

pub async fn list(cluster: &Cluster, format: Option<Format>) -> Result<Outcome> {
    let sites = cluster
        .list::<SiteEnrollment>(&kind::<SiteEnrollment>())
        .await?;
    if sites.is_empty() && !cluster.is_all_namespaces {
        need_hub(cluster).await?;
    }
    let rows: Vec<_> = sites.iter().map(row).collect();
    if let Some(format) = format {
        format.write(io::stdout(), &rows)?;
    } else if rows.is_empty() {
        output::note("No site has enrolled.");
    } else {
        let now = Timestamp::now();
        let mut table = Table::new(&[
            "NAMESPACE",
            "SITE",
            "STATE",
            "EXPIRES",
            "LAST CONTACT",
            "TRUST",
        ])?;
        for row in &rows {
            table.row(&[
                &row.namespace,
                &row.name,
                &row.state.to_string(),
                &output::relative(row.not_after, now),
                &row.last_contact_at
                    .map(|time| output::relative(time, now))
                    .unwrap_or_default(),
                row.trust.as_deref().unwrap_or_default(),
            ])?;
        }
        table.finish()?;
        for row in &rows {
            if let Some(end) = row.accepted_until {
                writeln!(
                    io::stdout(),
                    "{}",
                    output::Line::plain(acceptance(&row.name, end))
                )?;
            }
        }
    }
    Ok(Outcome::Fine)
}

/// A sentence on the servers that go on accepting a revoked site.
pub fn acceptance(site: &str, end: Timestamp) -> String {
    format!(
        "Servers that read no CRL, such as Go's, accept revoked certificates of site {site} until {end}."
    )
}

pub fn condition(site: &SiteEnrollment, type_: ConditionType) -> Option<&Condition> {
    Condition::find(&site.status.as_ref()?.conditions, type_)
}

pub fn row(site: &SiteEnrollment) -> Row {
    Row {
        namespace: site.namespace().unwrap_or_default(),
        name: site.name_any(),
        state: site.spec.state,
        ready: condition(site, Ready).is_some_and(Condition::is_true),
        not_after: site.spec.not_after,
        last_contact_at: site.spec.last_contact_at,
        trust: condition(site, TrustCurrent).map(|it| it.reason.to_string()),
        accepted_until: site.status.as_ref().and_then(|it| it.accepted_until),
    }
}
