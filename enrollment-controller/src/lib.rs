//! Gets a site its first identity.
//!
//! A site is often a cluster that nobody can reach, and an invite works once. So each reconcile takes one step, and starts
//! from what the pending Secret holds.

mod act;
mod caches;
mod controller;
mod decide;
mod declare;
mod flags;
mod inputs;
mod observe;
mod outcome;
mod pending;
mod placeholder;
mod snapshot;
mod targets;

use std::sync::Arc;

use operator::Manager;

pub use flags::Flags;

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, flags: Flags) -> anyhow::Result<()> {
    if let Some(warning) = flags.config.warning() {
        tracing::warn!("{warning}");
    }
    let caches = Arc::new(caches::Caches::start(manager, flags).await);
    tokio::join!(
        controller::run(caches.clone()),
        declare::controller::run(caches)
    );
    Ok(())
}
