//! What wakes the controller.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use scaffold::{Cache, Context, Followed, Key, Queue, SiteWatch, Trusting, Watch};
use shared_api::Component;
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::TelemetryTLS;

use crate::Flags;
use crate::consumers::Consumers;

pub struct Watches {
    pub site: SiteWatch,
    pub telemetry: Cache<TelemetryTLS>,
    pub telemetry_queue: Queue,
    pub ingress: Cache<IngressTLS>,
    pub ingress_queue: Queue,
    pub trusting: Trusting,
    pub secrets: Followed<Secret>,
    /// The bundles matter only to their consumers, so the two come together.
    pub rollouts: Option<(Consumers, Followed<ConfigMap>)>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, flags: &Flags) -> Self {
        let (telemetry_queue, ingress_queue) = (Queue::default(), Queue::default());
        let queue = telemetry_queue.clone();
        let telemetry: Cache<TelemetryTLS> = ctx.cache(Watch::of::<TelemetryTLS>(), move |key, old, new| {
            if scaffold::concerns(Component::CertRotation, old, new) {
                queue.wake(key.clone());
            }
        });
        let ingress: Cache<IngressTLS> = ctx.cache(Watch::of::<IngressTLS>(), ingress_queue.waker());
        let (objects, queue) = (telemetry.clone(), telemetry_queue.clone());
        let trusting = Trusting::watch(ctx, move |source| {
            objects.in_namespace(source).iter().for_each(|object| queue.wake(Key::of(&object.metadata)));
        });
        let (site, trusting, secrets, ..) = tokio::join!(
            SiteWatch::start(ctx, &flags.operator_config),
            trusting,
            ctx.follow(Watch::of::<Secret>()),
            telemetry.synced(),
            ingress.synced(),
        );

        let mut rollouts = None;
        if flags.rollouts {
            let network =
                site.network().and_then(|network| Some((site.subject.clone(), network.status.clone()?.workloads?)));
            let objects = telemetry.all().into_iter().filter_map(|object| {
                Some((telemetry_queue.subject(&Key::of(&object.metadata)), object.status.as_ref()?.workloads.clone()?))
            });
            rollouts =
                Some(tokio::join!(Consumers::watch(ctx, objects.chain(network)), ctx.follow(Watch::of::<ConfigMap>())));
        }
        Self { site, telemetry, telemetry_queue, ingress, ingress_queue, trusting, secrets, rollouts }
    }
}
