//! Parses what renewal-controller has stored of the hub.

use std::sync::{Arc, Mutex};

use issuer::grid::{Backoff, Client};
use issuer::{Hub, HubSigner};
use k8s_openapi::api::core::v1::Secret;
use operator::{ApiError, Reader, lock};
use shared_api::SecretData;
use shared_api::hub_offer::HubOffer;
use shared_api::names::key;
use tls_secrets::TlsSecret;

/// The resource versions of the offer, the site's identity and the grid's CA.
type Versions = [Option<String>; 3];

/// Every object has the same hub, so its Secrets are parsed once for each change.
#[derive(Default)]
pub struct HubCache {
    last: Mutex<Option<(Versions, Arc<Hub>)>>,
    backoff: Arc<Backoff>,
}

impl HubCache {
    /// `namespace` is the install's own. `None` if the hub has never made an offer.
    pub async fn read(
        &self,
        secrets: &Reader<'_, Secret>,
        namespace: &str,
    ) -> Result<Option<Arc<Hub>>, ApiError> {
        let Some(secret) = secrets.get(namespace, HubOffer::SECRET).await? else {
            return Ok(None);
        };
        let Some(offer) = HubOffer::read(&secret) else {
            return Ok(None);
        };
        let identity = secrets.get(namespace, &offer.identity_secret).await?;
        let grid_ca = secrets.get(namespace, &offer.ca_secret).await?;
        let versions = [Some(&secret), identity.as_ref(), grid_ca.as_ref()]
            .map(|it| it?.metadata.resource_version.clone());
        let mut last = lock(&self.last);
        if let Some((_, hub)) = last.as_ref().filter(|(known, _)| *known == versions) {
            return Ok(Some(hub.clone()));
        }
        let Ok(ca_set) = secret.authorities() else {
            return Ok(None);
        };
        let mut signer: Option<Arc<dyn HubSigner>> = None;
        if let (Some(Ok(identity)), Some(grid_ca)) = (identity.map(|it| it.pair()), grid_ca) {
            signer = Some(Arc::new(Client {
                url: offer.url.clone(),
                grid_cas: grid_ca.bundle(),
                identity,
                backoff: self.backoff.clone(),
            }));
        }
        let hub = Arc::new(Hub::new(offer, ca_set, secret.bytes(key::CA_CRL), signer));
        *last = Some((versions, hub.clone()));
        Ok(Some(hub))
    }
}
