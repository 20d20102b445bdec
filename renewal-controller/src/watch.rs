//! What wakes the controller.

use k8s_openapi::api::core::v1::Secret;
use scaffold::{ConfigFlags, Context, Followed, SiteWatch, Watch};

pub struct Watches {
    pub site: SiteWatch,
    pub secrets: Followed<Secret>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(ctx: &Context, flags: &ConfigFlags) -> Self {
        let site = SiteWatch::start(ctx, &flags.name, || {}).await;
        Self {
            site,
            secrets: ctx
                .follow(Watch::of::<Secret>().in_namespace(ctx.namespace()))
                .await,
        }
    }
}
