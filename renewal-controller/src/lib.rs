//! Replaces the site's identity before it expires, and follows the CAs that the grid trusts.

mod act;
mod decide;
mod observe;
mod outcome;

use scaffold::{ConfigFlags, Context};

/// Runs for as long as this replica leads.
pub async fn run(ctx: Context, flags: ConfigFlags) -> anyhow::Result<()> {
    flags.warn_if_unconfined();
    let controller = act::Controller::start(&ctx, &flags).await;
    controller.site.queue.run(&ctx, "GridNetwork", 1, async |_| controller.reconcile().await).await
}
