//! What wakes the controller.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use scaffold::{Context, Followed, Key, SiteWatch, Trusting, Watch, Watched};
use shared_api::Component;
use shared_api::grid::GridSite;
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::TelemetryTLS;

use crate::Flags;
use crate::consumers::Consumers;

pub struct Watches {
    pub site: SiteWatch,
    pub telemetry: Watched<TelemetryTLS>,
    pub ingress: Watched<IngressTLS>,
    pub peers: Option<Watched<GridSite>>,
    pub trusting: Trusting,
    pub secrets: Followed<Secret>,
    /// The bundles matter only to their consumers, so the two come together.
    pub rollouts: Option<(Consumers, Followed<ConfigMap>)>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, flags: &Flags) -> Self {
        let telemetry = Watched::new(ctx, Watch::of::<TelemetryTLS>(), trim, |old, new| {
            scaffold::concerns(Component::CertRotation, old, new)
        });
        let ingress = Watched::whole(ctx, Watch::of::<IngressTLS>());
        let peers = flags
            .peers
            .then(|| Watched::whole(ctx, Watch::cluster::<GridSite>()));
        let kinds = (telemetry.clone(), ingress.clone(), peers.clone());
        let on_roster = move || {
            kinds.0.wake_all();
            kinds.1.wake_all();
            kinds.2.iter().for_each(Watched::wake_all);
        };
        let (site, trusting, secrets, ..) = tokio::join!(
            SiteWatch::start(ctx, &flags.config, on_roster),
            Trusting::watch(ctx, telemetry.clone()),
            ctx.follow(Watch::of::<Secret>()),
            telemetry.cache.synced(),
            ingress.cache.synced(),
        );
        if let Some(peers) = &peers {
            peers.cache.synced().await;
        }

        let mut rollouts = None;
        if flags.rollouts {
            let network = site.network().and_then(|network| {
                Some((site.subject.clone(), network.status.clone()?.workloads?))
            });
            let objects = telemetry.cache.all().into_iter().filter_map(|object| {
                Some((
                    telemetry.queue.subject(&Key::of(&object.metadata)),
                    object.status.as_ref()?.workloads.clone()?,
                ))
            });
            rollouts = Some(tokio::join!(
                Consumers::watch(ctx, objects.chain(network)),
                ctx.follow(Watch::of::<ConfigMap>())
            ));
        }
        Self {
            site,
            telemetry,
            ingress,
            peers,
            trusting,
            secrets,
            rollouts,
        }
    }
}

/// Drops the bulk of what the others report.
fn trim(object: &mut TelemetryTLS) {
    let Some(status) = &mut object.status else {
        return;
    };
    scaffold::keep_own::<TelemetryTLS>(Component::CertRotation, &mut status.conditions);
    status.ca_rotation = None;
}
