//! What every gridtls binary needs, so that a controller holds nothing but its own rules.

mod backoff;
mod cache;
mod context;
mod event;
mod flags;
mod followed;
mod http;
mod index;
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
mod watch;

pub use backoff::{Backoff, Pace, sleep_until};
pub use cache::{Cache, Named};
pub use context::Context;
pub use event::Event;
pub use flags::{ConfigFlags, NoFlags};
pub use followed::{Followed, Reader};
pub use index::Index;
pub use metrics::{Gauges, Labels};
pub use namespaces::Trusting;
pub use process::{controller, service};
pub use queue::{Key, Next, Queue, Subject};
pub use site::SiteWatch;
pub use status::{Report, concerns};
pub use store::{Objects, Store, StoreError};
pub use watch::{Change, SILENCE_LIMIT, Watch};

/// Locks a mutex. A panic ends the process, so none is ever left poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
