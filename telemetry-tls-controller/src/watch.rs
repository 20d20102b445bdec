//! What wakes the controller.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use scaffold::{Context, Followed, Key, Queue, Subject, Trusting, Watch, Watched, lock};
use shared_api::Component;
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::{CaStage, TelemetryTLS};

use crate::Flags;
use crate::cert_manager::Certificate;
use crate::write::{Kind, Readers};

pub struct Watches {
    pub telemetry: Watched<TelemetryTLS>,
    pub ingress: Option<Watched<IngressTLS>>,
    pub trusting: Trusting,
    secrets: Followed<Secret>,
    config_maps: Followed<ConfigMap>,
    certificates: Followed<Certificate>,
    has_cert_manager: Arc<AtomicBool>,
    owned: Arc<Owned>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, flags: &Flags) -> Self {
        let telemetry = Watched::new(ctx, Watch::of::<TelemetryTLS>(), trim, matters);
        let ingress = flags
            .ingress
            .then(|| Watched::whole(ctx, Watch::of::<IngressTLS>()));
        let kinds = (telemetry.clone(), ingress.clone());
        let roster = ctx.watch_roster(move || {
            kinds.0.wake_all();
            kinds.1.iter().for_each(Watched::wake_all);
        });

        let has_cert_manager = Arc::new(AtomicBool::new(false));
        let installed = has_cert_manager.clone();
        let certificates =
            Watch::of::<Certificate>().optional(move |now| installed.store(now, Ordering::Relaxed));
        let queues = ingress
            .iter()
            .map(|ingress| ("IngressTLS", ingress.queue.clone()));
        let queues = queues
            .chain([("TelemetryTLS", telemetry.queue.clone())])
            .collect();
        let owned = Arc::new(Owned {
            things: Mutex::default(),
            queues,
        });
        let (trusting, secrets, config_maps, certificates, ..) = tokio::join!(
            Trusting::watch(ctx, telemetry.clone()),
            owned.follow(ctx, Kind::Secret, Watch::of::<Secret>()),
            owned.follow(ctx, Kind::ConfigMap, Watch::of::<ConfigMap>()),
            owned.follow(ctx, Kind::Certificate, certificates),
            telemetry.cache.synced(),
            roster,
        );
        if let Some(ingress) = &ingress {
            ingress.cache.synced().await;
        }
        Self {
            telemetry,
            ingress,
            trusting,
            secrets,
            config_maps,
            certificates,
            has_cert_manager,
            owned,
        }
    }

    /// Begins a pass over one object.
    pub fn readers(&self, subject: &Subject) -> Readers<'_> {
        Readers {
            secrets: self.secrets.reader(subject),
            config_maps: self.config_maps.reader(subject),
            certificates: self.certificates.reader(subject),
        }
    }

    pub fn has_cert_manager(&self) -> bool {
        self.has_cert_manager.load(Ordering::Relaxed)
    }

    /// What is marked as that owner's. Certificates come first, so that no Secret is deleted and then issued again.
    pub fn owned(&self, owner: &str) -> Vec<(Kind, Key)> {
        let things = lock(&self.owned.things);
        let from = things.range((owner.into(), Kind::Certificate, Key::default())..);
        from.take_while(|(mark, ..)| **mark == *owner)
            .map(|(_, kind, key)| (*kind, key.clone()))
            .collect()
    }
}

/// What carries each owner's annotation, so that what it no longer asks for can be found.
struct Owned {
    things: Mutex<BTreeSet<(Box<str>, Kind, Key)>>,
    /// By the kind of owner.
    queues: Vec<(&'static str, Queue)>,
}

impl Owned {
    async fn follow<K: Send + Sync + 'static>(
        self: &Arc<Self>,
        ctx: &Context,
        kind: Kind,
        watch: Watch,
    ) -> Followed<K> {
        let owned = self.clone();
        let on_change = move |key: &Key, old: Option<&String>, new: Option<&String>| {
            if old == new {
                return;
            }
            old.map(|old| lock(&owned.things).remove(&(old.as_str().into(), kind, key.clone())));
            let Some(new) = new else { return };
            lock(&owned.things).insert((new.as_str().into(), kind, key.clone()));
            if let [owner_kind, namespace, name] = new.split('/').collect::<Vec<_>>().as_slice() {
                let queues = owned.queues.iter().filter(|(kind, _)| kind == owner_kind);
                queues.for_each(|(_, queue)| queue.wake(Key::new(namespace, name)));
            }
        };
        ctx.follow_own(watch, on_change).await
    }
}

/// Drops the bulk of what the others report.
fn trim(object: &mut TelemetryTLS) {
    let Some(status) = &mut object.status else {
        return;
    };
    scaffold::keep_own::<TelemetryTLS>(Component::TelemetryTls, &mut status.conditions);
    status
        .workloads
        .iter_mut()
        .for_each(|workloads| workloads.material.clear());
}

/// Only a stage of a CA rotation waits on what another controller reports.
fn matters(old: Option<&TelemetryTLS>, new: Option<&TelemetryTLS>) -> bool {
    let stage = new.and_then(|object| Some(object.status.as_ref()?.ca_rotation.as_ref()?.stage));
    stage != Some(CaStage::Stable) || scaffold::concerns(Component::TelemetryTls, old, new)
}
