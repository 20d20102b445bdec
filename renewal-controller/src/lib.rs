//! Replaces the site's identity before it expires, and follows the CAs that the grid trusts.

mod act;
mod decide;
mod observe;
mod outcome;
mod watch;

use scaffold::{ConfigFlags, Context};

/// Runs for as long as this replica leads.
pub async fn run(ctx: Context, flags: ConfigFlags) -> anyhow::Result<()> {
    flags.warn_if_unconfined();
    act::run(&ctx, &flags, &watch::Watches::start(&ctx, &flags).await).await
}
