//! What every gridtls binary needs, so that a controller holds nothing but its own rules.
//!
//! ```ignore
//! fn main() -> ExitCode {
//!     scaffold::controller(Component::Renewal, "Replaces the identity before it expires", run)
//! }
//!
//! async fn run(ctx: Context, flags: Flags) -> anyhow::Result<()> {
//!     let queue = Queue::default();
//!     let networks: Cache<GridNetwork> = ctx.cache(Watch::of::<GridNetwork>(), queue.waker());
//!     networks.synced().await;
//!     queue.run(&ctx, "GridNetwork", 1, async |key| {
//!         let Some(network) = networks.get(&key) else { return Ok(Next::Rest) };
//!         let plan = decide(&observe(&ctx, &network).await?, Timestamp::now());
//!         ctx.report(&networks, &network, Report::new(plan.verdicts)).await?;
//!         Ok(plan.next)
//!     })
//!     .await
//! }
//! ```

mod backoff;
mod cache;
mod context;
mod event;
mod flags;
mod http;
mod lease;
mod metrics;
mod process;
mod queue;
mod status;
mod store;
mod watch;

pub use backoff::{Backoff, sleep_until};
pub use cache::{Cache, Named};
pub use context::Context;
pub use event::Event;
pub use flags::{ConfigFlags, NoFlags};
pub use process::{controller, service};
pub use queue::{Key, Next, Queue};
pub use status::Report;
pub use store::{Objects, Store, StoreError};
pub use watch::{Change, Watch};

/// Locks a mutex. A panic ends the process, so none is ever left poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
