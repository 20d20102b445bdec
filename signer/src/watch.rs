//! What every replica watches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Secret;
use scaffold::{Cache, Context, Key, Named, Queue, Watch};
use shared_api::hub::{GRID_CA, GridCA, SiteEnrollment, SiteInvite};

use crate::authority::Snapshot;
use crate::flags::{Flags, OWN_CA};
use crate::routes::Requests;
use crate::serving::Serving;
use crate::tokens::Tokens;

/// The hub's objects, as one replica sees them.
pub struct Hub {
    pub ctx: Context,
    pub flags: Flags,
    pub invites: Cache<SiteInvite>,
    pub records: Cache<SiteEnrollment>,
    pub grid_ca: Cache<GridCA>,
    pub ca_secret: Named<Secret>,
    /// With `--existing-ca-secret`: that Secret, and the signer's own from before.
    existing: Option<(Named<Secret>, Named<Secret>)>,
    pub queues: Queues,
    pub tokens: Tokens,
    pub serving: Mutex<Serving>,
    pub requests: Requests,
}

#[derive(Clone, Default)]
pub struct Queues {
    pub serving: Queue,
    pub rotation: Queue,
    pub invites: Queue,
    pub records: Queue,
    /// True while no stage waits for anyone, so that a grid that enrolls in bulk doesn't wake `rotation` each time.
    pub is_stable: Arc<AtomicBool>,
}

impl Hub {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, flags: Flags) -> Self {
        let (queues, tokens, here) = (Queues::default(), Tokens::default(), ctx.namespace());
        let key = Key::new(here, GRID_CA);
        let (serving, rotation) = (queues.serving.subject(&key), queues.rotation.subject(&key));

        let (all, known, stage) = (queues.clone(), tokens.clone(), rotation.clone());
        let invites = ctx.cache(
            Watch::of::<SiteInvite>().in_namespace(here),
            move |key, old, new| {
                known.invite_changed(key, old, new);
                all.invites.wake(key.clone());
                if !all.is_stable.load(Ordering::Relaxed) {
                    stage.wake();
                }
            },
        );
        let (all, known, stage, guard) = (
            queues.clone(),
            tokens.clone(),
            rotation.clone(),
            serving.clone(),
        );
        let records = ctx.cache(
            Watch::of::<SiteEnrollment>().in_namespace(here),
            move |key, old, new| {
                known.record_changed(key, old, new);
                let issuer = |record: Option<&SiteEnrollment>| {
                    record.map(|record| record.spec.issuer_sha256.clone())
                };
                if issuer(old) != issuer(new) {
                    guard.wake();
                    stage.wake();
                }
                all.records.wake(key.clone());
                all.invites.wake(key.clone());
                if !all.is_stable.load(Ordering::Relaxed) {
                    stage.wake();
                }
            },
        );
        let stage = rotation.clone();
        let grid_ca = ctx.cache(
            Watch::of::<GridCA>().in_namespace(here).named(GRID_CA),
            move |_, _, _| stage.wake(),
        );
        let secret = |name: &str| {
            let (serving, rotation) = (serving.clone(), rotation.clone());
            ctx.named::<Secret>(name, move || {
                [&serving, &rotation]
                    .into_iter()
                    .for_each(|subject| subject.wake())
            })
        };
        let ca_secret = secret(flags.ca_secret());
        let existing = flags
            .existing_ca_secret
            .as_deref()
            .map(|name| (secret(name), secret(OWN_CA)));

        tokio::join!(
            invites.synced(),
            records.synced(),
            grid_ca.synced(),
            ca_secret.synced()
        );
        if let Some((existing, own)) = &existing {
            tokio::join!(existing.synced(), own.synced());
        }
        serving.wake();
        let (requests, serving) = (Requests::register(ctx), Mutex::default());
        Self {
            ctx: ctx.clone(),
            flags,
            invites,
            records,
            grid_ca,
            ca_secret,
            existing,
            queues,
            tokens,
            serving,
            requests,
        }
    }

    /// What the CA is judged from.
    pub fn authority(&self) -> Snapshot {
        Snapshot {
            kept: self.ca_secret.get(),
            existing: self
                .existing
                .as_ref()
                .and_then(|(existing, _)| existing.get()),
            earlier: self.existing.as_ref().and_then(|(_, own)| own.get()),
            records: self.records.all(),
        }
    }
}
