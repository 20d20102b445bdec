//! The hub service that sites enroll and renew with.
//!
//! Every replica serves. All state is in Kubernetes objects, and a race is settled by the conditional write of a
//! site's record. Only the upkeep of the CA, the invites and status needs the Lease.

mod act;
mod admit;
mod authority;
mod flags;
mod invite;
mod record;
mod rotation;
mod routes;
mod server;
mod serving;
mod tokens;
mod watch;

use std::sync::Arc;

use scaffold::Context;

pub use flags::Flags;

/// Serves until the process is told to stop.
pub async fn run(ctx: Context, flags: Flags) -> anyhow::Result<()> {
    flags.check()?;
    let listener = Context::listen(flags.listen_addr)?;
    let hub = tokio::select! {
        hub = watch::Hub::start(&ctx, flags) => Arc::new(hub),
        () = ctx.stopping() => return Ok(()),
    };
    let lead = ctx.lead(async |term| act::keep(&term, &hub).await);
    tokio::select! {
        outcome = serving::keep(&hub) => outcome,
        outcome = async { tokio::try_join!(lead, server::serve(&hub, listener)) } => outcome.map(drop),
    }
}
