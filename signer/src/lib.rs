//! The hub service that sites enroll and renew with.
//!
//! Every replica serves. All state is in Kubernetes objects, and a race is settled by the conditional write of a
//! site's record. Only the upkeep of the CA, the invites and status needs the Lease.

mod active_ca;
pub mod admit;
pub mod authority;
mod controller;
mod flags;
mod hub;
mod identity_ca;
mod invite;
mod metrics;
mod record;
pub mod revocation;
pub mod rotation;
mod routes;
pub mod serials;
mod server;
mod serving;
mod tokens;
pub mod workloads;

use std::sync::Arc;

use operator::Manager;

pub use flags::Flags;

/// Serves until the process is told to stop.
pub async fn run(manager: Manager, flags: Flags) -> anyhow::Result<()> {
    flags.check()?;
    let listener = operator::listen(flags.listen_addr)?;
    let hub = tokio::select! {
        hub = hub::Hub::start(&manager, flags) => Arc::new(hub),
        () = manager.stopping() => return Ok(()),
    };
    // Readiness is the serving certificate's to set.
    let lead = manager.lead(
        || {},
        async |leader| {
            tokio::join!(
                controller::grid_ca::run(&leader, hub.clone()),
                controller::invites::run(&leader, hub.clone()),
                controller::records::run(&leader, hub.clone())
            );
            Ok(())
        },
    );
    tokio::select! {
        () = serving::run(hub.clone()) => Ok(()),
        result = async { tokio::try_join!(lead, server::serve(&hub, listener)) } => result.map(drop),
    }
}
