//! Observes what the hub offers an object with `issuer.grid`, and works out its names and its CRLs.

use std::sync::{Arc, Mutex};

use issuer::grid::{Backoff, Client, Grid};
use k8s_openapi::api::core::v1::Secret;
use operator::{ApiError, lock};
use pki::{Authorities, Bundle, Crls, Site};
use shared_api::hub_offer::HubOffer;
use shared_api::names::{annotation, key};
use shared_api::telemetry::{IssuerChoice, Leaf, TelemetryTLS};
use shared_api::{MetadataExt, SecretData};
use tls_secrets::TlsSecret;
use tls_secrets::grants::Workload;

use super::observe::Snapshot;
use crate::caches::Readers;

/// What renewal-controller has stored of the hub.
pub struct Hub {
    pub offer: HubOffer,
    pub ca_set: Authorities,
    pub crls: Crls,
    crl_pem: String,
    site: Site,
    /// Absent while the site has no identity.
    client: Option<Arc<Client>>,
    /// Of the Secrets that it was read from.
    versions: [Option<String>; 3],
}

/// Every object has the same hub, so its Secrets are parsed once for each change.
#[derive(Default)]
pub struct HubCache {
    last: Mutex<Option<Arc<Hub>>>,
    backoff: Arc<Backoff>,
}

impl HubCache {
    /// `namespace` is the install's own. `None` if the hub has never made an offer.
    pub async fn read(
        &self,
        readers: &Readers<'_>,
        namespace: &str,
    ) -> Result<Option<Arc<Hub>>, ApiError> {
        let secret = readers.secrets.get(namespace, HubOffer::SECRET).await?;
        let Some((secret, offer)) = secret
            .as_deref()
            .and_then(|it| Some((it, HubOffer::read(it)?)))
        else {
            return Ok(None);
        };
        let identity = readers
            .secrets
            .get(namespace, &offer.identity_secret)
            .await?;
        let grid_ca = readers.secrets.get(namespace, &offer.ca_secret).await?;
        let versions = [Some(secret), identity.as_deref(), grid_ca.as_deref()]
            .map(|it| it?.metadata.resource_version.clone());
        let mut last = lock(&self.last);
        if last.as_ref().is_some_and(|hub| hub.versions == versions) {
            return Ok(last.clone());
        }
        let Ok(ca_set) = secret.authorities() else {
            return Ok(None);
        };
        let client =
            identity
                .and_then(|it| it.pair().ok())
                .zip(grid_ca)
                .map(|(identity, grid_ca)| Client {
                    url: offer.url.clone(),
                    grid_cas: grid_ca.bundle(),
                    identity,
                    backoff: self.backoff.clone(),
                });
        let crls = Crls::newest(&ca_set.bundle(), &[secret.bytes(key::CA_CRL)]);
        *last = Some(Arc::new(Hub {
            site: Site::new(&offer.site, &offer.trust_domain),
            client: client.map(Arc::new),
            crl_pem: crls.to_pem(),
            offer,
            ca_set,
            crls,
            versions,
        }));
        Ok(last.clone())
    }
}

impl Hub {
    /// Why it issues nothing now, as a sentence.
    pub fn refusal(&self) -> Option<&str> {
        let no_identity = self
            .client
            .is_none()
            .then_some("This site has no identity to ask the hub with. Describe its GridNetwork.");
        self.offer.refusal.as_deref().or(no_identity)
    }

    /// An entry, as the hub names it.
    pub fn workload<'a>(&'a self, object: &'a TelemetryTLS, leaf: &'a Leaf) -> Workload<'a> {
        Workload {
            site: &self.site,
            namespace: object.namespace_name(),
            entry: &leaf.name,
            service: leaf.service.as_ref().map(|it| it.name.as_str()),
        }
    }

    /// The issuer of an entry's leaf.
    pub fn issuer(&self, object: &TelemetryTLS, leaf: &Leaf) -> Option<Grid> {
        let accepted = std::iter::once(&self.ca_set.signing).chain(&self.ca_set.next);
        Some(Grid {
            client: self.client.clone()?,
            namespace: object.namespace_name().into(),
            entry: leaf.name.clone(),
            service: leaf.service.as_ref().map(|it| it.name.clone()),
            accepted: accepted
                .flat_map(|it| it.certificates.iter().cloned())
                .collect(),
        })
    }
}

/// What becomes of the `ca.crl` beside a `ca.crt`.
#[derive(Clone, Copy)]
pub enum Crl<'a> {
    /// Some CA has none, and OpenSSL would then refuse its leaves.
    Absent,
    Unchanged,
    Is(&'a str),
}

impl<'a> Crl<'a> {
    /// For a `ca.crt` with these CAs.
    pub fn of(snapshot: &'a Snapshot, cas: &Bundle) -> Self {
        match &snapshot.sharing.hub {
            Some(hub) if !cas.is_empty() && hub.crls.cover(cas) && hub.ca_set.bundle() == *cas => {
                Self::Is(&hub.crl_pem)
            }
            _ if snapshot.object.issuer() == IssuerChoice::Grid
                && snapshot.sharing.offer.is_none() =>
            {
                Self::Unchanged
            }
            _ => Self::Absent,
        }
    }

    /// A `ca.crl` that someone else put in the Secret is never removed.
    pub fn put_in(self, secret: &mut Secret) {
        match self {
            Self::Is(pem) => {
                secret.put(key::CA_CRL, pem);
                secret.set_annotation(annotation::CRL, Some("true"));
            }
            Self::Absent if secret.annotation(annotation::CRL).is_some() => {
                secret.remove(key::CA_CRL);
                secret.set_annotation(annotation::CRL, None);
            }
            Self::Absent | Self::Unchanged => {}
        }
    }
}
