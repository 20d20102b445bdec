//! `bundle`: the CAs that a client outside the cluster is to trust, as PEM.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use pki::Bundle;
use shared_api::SecretData;
use shared_api::grid::GridNetwork;
use shared_api::hub::{CA_IN_USE_SECRET, CA_SECRET, GRID_CA, PARENTS_KEY, WORKLOADS_CA_SECRET};
use shared_api::telemetry::bundle_name;
use tls_secrets::{TlsSecret, cas_in};

use crate::Outcome;
use crate::cluster::{self, Cluster};
use crate::object::Name;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Options {
    /// A TelemetryTLS, or gridnetwork/NAME or gridca/NAME
    name: Name,
}

pub async fn run(
    cluster: &Cluster,
    Options { name }: Options,
    format: Option<Format>,
) -> Result<Outcome> {
    ensure!(
        format.is_none(),
        "this command prints only PEM. Leave out -o."
    );
    let object = name.get(cluster).await?;
    let listed = object
        .status
        .ca_rotation
        .iter()
        .flat_map(|it| &it.trusted_sha256);
    let listed = Vec::from_iter(listed.map(String::as_str));
    let has_all = |cas: &Bundle| {
        listed
            .iter()
            .all(|it| cas.iter().any(|ca| ca.fingerprint() == *it))
    };
    let cas = match name.kind.kind.as_str() {
        "TelemetryTLS" => {
            let published = cluster
                .find(&cluster::kind::<ConfigMap>(), &bundle_name(&name.name))
                .await?;
            // The rest are its additionalCAs, or were put there by someone else.
            let published = published.as_ref().map(cas_in).unwrap_or_default();
            published
                .iter()
                .filter(|ca| listed.contains(&ca.fingerprint()))
                .cloned()
                .collect()
        }
        "GridCA" => of_hub(cluster, &name.name).await?,
        "GridNetwork" => of_site(cluster, &name).await?,
        _ => bail!("{object} has no bundle. Its issuer has the CA."),
    };
    ensure!(
        !cas.is_empty() && has_all(&cas),
        "the CAs of {object} are not published. `kubectl gridtls status` says why."
    );
    io::stdout().write_all(cas.to_pem().as_bytes())?;
    Ok(Outcome::Fine)
}

async fn of_hub(cluster: &Cluster, grid_ca: &str) -> Result<Bundle> {
    let names: &[_] = match grid_ca {
        GRID_CA => &[CA_IN_USE_SECRET, CA_SECRET],
        _ => &[WORKLOADS_CA_SECRET],
    };
    for name in names {
        if let Some(secret) = cluster
            .find::<Secret>(&cluster::kind::<Secret>(), name)
            .await?
        {
            let parents = Bundle::from_pem(secret.bytes(PARENTS_KEY)).unwrap_or_default();
            let ca_set = secret
                .authorities()
                .with_context(|| format!("Secret {name} can't be read"))?;
            return Ok(ca_set.bundle().union(&parents));
        }
    }
    Ok(Bundle::default())
}

async fn of_site(cluster: &Cluster, name: &Name) -> Result<Bundle> {
    let network: GridNetwork = cluster.get(&name.kind, &name.name).await?;
    let mut release = cluster.clone();
    release.namespace = network
        .release_namespace()
        .unwrap_or(&cluster.namespace)
        .into();
    let secret: Secret = release
        .get(
            &cluster::kind::<Secret>(),
            &network.spec.tls.ca_secret_ref.name,
        )
        .await?;
    Ok(secret.bundle())
}
