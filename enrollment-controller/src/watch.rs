//! What wakes the controller.

use k8s_openapi::api::core::v1::Secret;
use scaffold::{Cache, Context, Followed, SiteWatch, Watch};
use shared_api::grid::GridSite;

use crate::Flags;

pub struct Watches {
    pub site: SiteWatch,
    pub secrets: Followed<Secret>,
    pub grid_sites: Cache<GridSite>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, flags: &Flags) -> Self {
        let site = SiteWatch::start(ctx, &flags.config.name, || {}).await;
        let subject = site.subject.clone();
        // Only a deletion matters: it may be of the cluster's own.
        let grid_sites = ctx.cache(Watch::cluster::<GridSite>(), move |_, _, new| {
            new.is_none().then(|| subject.wake());
        });
        grid_sites.synced().await;
        Self {
            site,
            secrets: ctx
                .follow(Watch::of::<Secret>().in_namespace(ctx.namespace()))
                .await,
            grid_sites,
        }
    }
}
