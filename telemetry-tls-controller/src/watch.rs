//! What wakes the controller.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::DynamicObject;
use scaffold::{Cache, Context, Followed, Index, Key, Named, Queue, Subject, Trusting, Watch, lock};
use shared_api::names::{annotation, label};
use shared_api::telemetry::{CaStage, TelemetryTLS};
use shared_api::{Component, Marks};

use crate::cert_manager::Certificate;
use crate::write::{Kind, Readers};

pub struct Watches {
    pub telemetry: Cache<TelemetryTLS>,
    pub telemetry_queue: Queue,
    pub ingress_queue: Queue,
    pub roster: Named<ConfigMap>,
    pub trusting: Trusting,
    secrets: Followed<Secret>,
    config_maps: Followed<ConfigMap>,
    certificates: Followed<Certificate>,
    has_cert_manager: Arc<AtomicBool>,
    /// What carries each owner's annotation, so that what it no longer asks for can be found.
    owned: Arc<Mutex<Index<String, (Kind, Key)>>>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context) -> Self {
        let (telemetry_queue, ingress_queue) = (Queue::default(), Queue::default());
        let queue = telemetry_queue.clone();
        let telemetry = ctx.cache(Watch::of::<TelemetryTLS>(), move |key, old, new: Option<&TelemetryTLS>| {
            // Only a stage of a CA rotation waits on what another controller reports.
            let stage = new.and_then(|object| Some(object.status.as_ref()?.ca_rotation.as_ref()?.stage));
            if stage != Some(CaStage::Stable) || scaffold::concerns(Component::TelemetryTls, old, new) {
                queue.wake(key.clone());
            }
        });
        let (objects, queue) = (telemetry.clone(), telemetry_queue.clone());
        let roster = ctx.roster(move || objects.keys().into_iter().for_each(|key| queue.wake(key)));
        let (objects, queue) = (telemetry.clone(), telemetry_queue.clone());
        let trusting = Trusting::watch(ctx, move |source| {
            objects.in_namespace(source).iter().for_each(|object| queue.wake(Key::of(&object.metadata)));
        });

        let has_cert_manager = Arc::new(AtomicBool::new(false));
        let installed = has_cert_manager.clone();
        let certificates = Watch::of::<Certificate>().optional(move |now| installed.store(now, Ordering::Relaxed));
        let owned = Arc::new(Mutex::new(Index::default()));
        let kinds = [
            (Kind::Secret, Watch::of::<Secret>()),
            (Kind::ConfigMap, Watch::of::<ConfigMap>()),
            (Kind::Certificate, Watch::of::<Certificate>().optional(|_| {})),
        ];
        let marked = kinds.map(|(kind, watch)| {
            let (owned, queues) =
                (owned.clone(), [("TelemetryTLS", telemetry_queue.clone()), ("IngressTLS", ingress_queue.clone())]);
            let owner = |object: DynamicObject| object.annotation(annotation::OWNER).map(String::from);
            ctx.cache_with(watch.labels(label::OURS).metadata_only(), owner, move |key, old: Option<&String>, new| {
                if old == new {
                    return;
                }
                let thing = (kind, key.clone());
                old.map(|old| lock(&owned).retain(old, |held| *held != thing));
                let Some(new) = new else { return };
                lock(&owned).add(new, thing);
                if let [owner_kind, namespace, name] = new.split('/').collect::<Vec<_>>().as_slice() {
                    queues
                        .iter()
                        .filter(|(kind, _)| kind == owner_kind)
                        .for_each(|(_, queue)| queue.wake(Key::new(*namespace, *name)));
                }
            })
        });

        let (trusting, secrets, config_maps, certificates, ..) = tokio::join!(
            trusting,
            ctx.follow(Watch::of::<Secret>()),
            ctx.follow(Watch::of::<ConfigMap>()),
            ctx.follow(certificates),
            telemetry.synced(),
            roster.synced(),
        );
        for cache in marked {
            cache.synced().await;
        }
        Self {
            telemetry,
            telemetry_queue,
            ingress_queue,
            roster,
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
    pub fn owned(&self, owner: &String) -> Vec<(Kind, Key)> {
        let mut owned: Vec<_> = lock(&self.owned).things(owner).cloned().collect();
        owned.sort();
        owned
    }
}
