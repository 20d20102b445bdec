//! What wakes the controller.

use scaffold::{Context, HostedClusters, Key, Queue, Watch, Watched};
use shared_api::Component;
use shared_api::grid::{GridNetwork, GridSite};
use shared_api::ingress::IngressTLS;
use shared_api::ownership::OwnedFields;
use shared_api::telemetry::TelemetryTLS;

use crate::hosted::HostedCluster;
use crate::leases::Leases;
use crate::observe::is_lost;

pub struct Watches {
    pub networks: Watched<GridNetwork>,
    pub sites: Watched<GridSite>,
    pub telemetry: Watched<TelemetryTLS>,
    pub ingress: Watched<IngressTLS>,
    pub hosted: HostedClusters<HostedCluster>,
    pub leases: Leases,
    /// Woken when the roster or a Lease changes, which may bear on every object.
    pub controllers: Queue,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context) -> Self {
        let networks = Watched::whole(ctx, Watch::cluster::<GridNetwork>());
        let counting = networks.clone();
        let count_peers = move |old: Option<&GridSite>, new: Option<&GridSite>| {
            if old.is_some_and(is_lost) != new.is_some_and(is_lost) {
                counting.wake_all();
            }
            true
        };
        let sites = Watched::new(ctx, Watch::cluster::<GridSite>(), |_| {}, count_peers);
        let telemetry = Watched::new(ctx, Watch::of::<TelemetryTLS>(), trim, |_, _| true);
        let ingress = Watched::whole(ctx, Watch::of::<IngressTLS>());

        let controllers = Queue::default();
        let everyone = controllers.subject(&Key::cluster("controllers"));
        everyone.wake();
        let leases = Leases::watch(ctx, everyone.clone());
        tokio::join!(
            networks.cache.synced(),
            sites.cache.synced(),
            telemetry.cache.synced(),
            ingress.cache.synced()
        );
        tokio::join!(ctx.watch_roster(move || everyone.wake()), leases.synced());
        let hosted = HostedClusters::new(&ingress, HostedCluster::read);
        Self {
            networks,
            sites,
            telemetry,
            ingress,
            hosted,
            leases,
            controllers,
        }
    }
}

/// Drops the bulk of what a summary doesn't depend on.
fn trim(object: &mut TelemetryTLS) {
    object.spec.certificates.clear();
    let Some(status) = &mut object.status else {
        return;
    };
    status
        .workloads
        .iter_mut()
        .for_each(|workloads| workloads.material.clear());
    status
        .ca_rotation
        .iter_mut()
        .for_each(|rotation| rotation.trusted_sha256.clear());
    // Only trouble is ever quoted.
    let own = OwnedFields::of(Component::Rollup, "TelemetryTLS");
    let unquoted = status
        .conditions
        .iter_mut()
        .filter(|it| it.is_true() && !own.has_condition(&it.type_));
    unquoted.for_each(|condition| condition.message.clear());
}
