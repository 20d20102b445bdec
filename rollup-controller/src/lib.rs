//! Turns every controller's conditions into one answer. It writes only status, and can read no Secret.

mod act;
mod decide;
mod hosted;
mod leases;
mod observe;
mod watch;

use scaffold::{Context, NoFlags};

/// Runs for as long as this replica leads.
pub async fn run(ctx: Context, _: NoFlags) -> anyhow::Result<()> {
    act::run(&ctx, &watch::Watches::start(&ctx).await).await
}
