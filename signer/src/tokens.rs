//! Finds the site that a token is for, without letting bad tokens load the API server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use operator::{Guard, Kind, Manager, Reflector, lock};
use shared_api::hub::{SiteEnrollment, SiteInvite};
use tokio::time::Instant;

/// Lists of the invites are this far apart, and ten times as far as the last one took.
const LIST_PAUSE: Duration = Duration::from_millis(200);

/// Sites, by the digests of their tokens.
type Sites = Arc<Mutex<HashMap<String, String>>>;

pub struct Tokens {
    invited: Sites,
    /// A record still has the digest after its invite is deleted.
    enrolled: Sites,
    listed: tokio::sync::Mutex<Option<Listed>>,
}

struct Listed {
    began: Instant,
    next: Instant,
    /// None if the list failed.
    sites: Option<HashMap<String, String>>,
}

impl Tokens {
    pub fn index(invites: &Reflector<SiteInvite>, records: &Reflector<SiteEnrollment>) -> Self {
        Self {
            invited: index(invites, digest),
            enrolled: index(records, |record| Some(&record.spec.token_sha256)),
            listed: Default::default(),
        }
    }

    /// The site whose invite or record has that token.
    ///
    /// A site never sends a refused token again, so a watch that lags must not be the cause of a refusal. An unknown
    /// token therefore waits for a fresh list, which all that wait share.
    pub async fn site(
        &self,
        manager: &Manager,
        token_sha256: &String,
    ) -> anyhow::Result<Option<String>> {
        let watched = |sites: &Sites| lock(sites).get(token_sha256).cloned();
        if let Some(site) = watched(&self.invited).or_else(|| watched(&self.enrolled)) {
            return Ok(Some(site));
        }
        let arrived = Instant::now();
        let mut listed = self.listed.lock().await;
        if listed.as_ref().is_none_or(|listed| listed.began < arrived) {
            tokio::time::sleep_until(listed.as_ref().map_or(arrived, |listed| listed.next)).await;
            let began = Instant::now();
            let sites = list(manager)
                .await
                .inspect_err(|error| tracing::warn!("{error}"))
                .ok();
            let pause = (began.elapsed() * 10).clamp(LIST_PAUSE, LIST_PAUSE * 25);
            *listed = Some(Listed {
                began,
                next: began + pause,
                sites,
            });
        }
        let sites = listed.as_ref().and_then(|listed| listed.sites.as_ref());
        Ok(sites
            .ok_or_else(|| anyhow::anyhow!("the invites can't be listed"))?
            .get(token_sha256)
            .cloned())
    }
}

fn index<K: Kind>(objects: &Reflector<K>, digest: fn(&K) -> Option<&String>) -> Sites {
    let index = Sites::default();
    let shared = index.clone();
    objects.on_change(move |change| {
        let mut sites = lock(&shared);
        if let Some(old) = &change.old
            && let Some(digest) = digest(old)
            && sites.get(digest) == Some(&old.name_any())
        {
            sites.remove(digest);
        }
        if let Some(new) = &change.new
            && let Some(digest) = digest(new)
        {
            sites.insert(digest.clone(), new.name_any());
        }
        true
    });
    index
}

/// The SHA-256 of an invite's token, once it has one.
pub fn digest(invite: &SiteInvite) -> Option<&String> {
    invite.status.as_ref()?.token_sha256.as_ref()
}

async fn list(manager: &Manager) -> kube::Result<HashMap<String, String>> {
    let api = Api::<Guard<SiteInvite>>::default_namespaced(manager.client());
    let mut params = ListParams::default().limit(100);
    let mut sites = HashMap::new();
    loop {
        let page = api.list(&params).await?;
        for invite in page.items.into_iter().filter_map(|it| it.0.ok()) {
            sites.extend(digest(&invite).cloned().zip(invite.metadata.name));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(sites);
        }
    }
}
