//! Finds the site that a token is for, without letting bad tokens load the API server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use scaffold::{Context, Index, Key, StoreError, lock};
use shared_api::hub::{SiteEnrollment, SiteInvite};
use tokio::time::Instant;

/// Lists of the invites are this far apart, and ten times as far as the last one took.
const LIST_PAUSE: Duration = Duration::from_millis(200);

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Tokens(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Token digests, by site and by whether an invite has them. The record has one after its invite is deleted.
    watched: Mutex<Index<(String, bool), String>>,
    listed: tokio::sync::Mutex<Option<Listed>>,
}

struct Listed {
    began: Instant,
    next: Instant,
    /// None if the list failed.
    sites: Option<HashMap<String, String>>,
}

impl Tokens {
    pub fn invite_changed(&self, key: &Key, _: Option<&SiteInvite>, invite: Option<&SiteInvite>) {
        self.set((key.name().into(), true), invite.and_then(digest));
    }

    pub fn record_changed(
        &self,
        key: &Key,
        _: Option<&SiteEnrollment>,
        record: Option<&SiteEnrollment>,
    ) {
        self.set(
            (key.name().into(), false),
            record.map(|record| &record.spec.token_sha256),
        );
    }

    /// The site whose invite or record has that token.
    ///
    /// A site never sends a refused token again, so a watch that lags must not be the cause of a refusal. An unknown
    /// token therefore waits for a fresh list, which all that wait share.
    pub async fn site(
        &self,
        ctx: &Context,
        token_sha256: &String,
    ) -> anyhow::Result<Option<String>> {
        if let Some((site, _)) = lock(&self.0.watched).holders(token_sha256).next() {
            return Ok(Some(site.clone()));
        }
        let arrived = Instant::now();
        let mut listed = self.0.listed.lock().await;
        if listed.as_ref().is_none_or(|listed| listed.began < arrived) {
            tokio::time::sleep_until(listed.as_ref().map_or(arrived, |listed| listed.next)).await;
            let began = Instant::now();
            let sites = list(ctx)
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

    fn set(&self, holder: (String, bool), digest: Option<&String>) {
        let mut watched = lock(&self.0.watched);
        watched.retain(&holder, |held| Some(held) == digest);
        digest.map(|digest| watched.add(&holder, digest.clone()));
    }
}

/// The SHA-256 of an invite's token, once it has one.
pub fn digest(invite: &SiteInvite) -> Option<&String> {
    invite.status.as_ref()?.token_sha256.as_ref()
}

async fn list(ctx: &Context) -> Result<HashMap<String, String>, StoreError> {
    let mut sites = HashMap::new();
    let invites = ctx.store().namespaced::<SiteInvite>(ctx.namespace());
    invites
        .list(|invite| sites.extend(digest(&invite).cloned().zip(invite.metadata.name)))
        .await?;
    Ok(sites)
}
