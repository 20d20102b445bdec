//! What every gridtls binary needs, so that a controller holds nothing but its own rules.

mod backoff;
mod cache;
mod context;
mod event;
mod flags;
mod followed;
mod glimpsed;
mod hosted;
mod http;
mod index;
mod key;
mod lease;
pub mod material;
mod metrics;
mod namespaces;
mod process;
mod queue;
mod site;
pub mod stages;
mod status;
mod store;
mod unread;
mod watch;
mod watched;

pub use backoff::{Backoff, Pace, sleep_until};
pub use cache::{Cache, Named};
pub use context::Context;
pub use event::Event;
pub use flags::{ConfigFlags, ConfigName, NoFlags};
pub use followed::{Followed, Reader};
pub use glimpsed::Glimpsed;
pub use hosted::HostedClusters;
pub use index::Index;
pub use key::Key;
pub use metrics::{Gauges, Labels};
pub use namespaces::Trusting;
pub use process::{controller, service};
pub use queue::{Next, Queue, Subject};
pub use site::SiteWatch;
pub use status::{Report, concerns, keep_own};
pub use store::{Objects, Store, StoreError};
pub use unread::Unread;
pub use watch::{Change, SILENCE_LIMIT, Watch};
pub use watched::Watched;

/// Locks a mutex. A panic ends the process, so none is ever left poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
