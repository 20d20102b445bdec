//! What a program needs around `kube::runtime::Controller`. It knows no gridtls kind.
//!
//! - [`Manager`] is the process, or one period of its leadership: client, namespaces, metrics.
//! - [`Watch`] is kube's `watcher`, once for each watched namespace.
//! - [`Reflector`] fills kube's `Store` from a watch, and from our own writes.
//! - [`ObjectCache`] reads Secrets and the like by name, so that other people's cost no memory.
//! - [`Retries`] is what an `error_policy` needs: a backoff that knows the deadline.

mod api;
mod cache;
mod event;
mod guard;
mod http;
mod leader;
mod logging;
mod manager;
mod metrics;
mod process;
mod reflector;
mod retry;
mod triggers;
mod watch;

pub use api::{ApiError, ApiExt};
pub use cache::{Cached, ObjectCache, Reader};
pub use event::Recorder;
pub use guard::Guard;
pub use http::listen;
pub use leader::FORBIDDEN_ANNOTATION;
pub use manager::Manager;
pub use metrics::{Gauges, Labels, object_labels};
pub use process::{NoFlags, Program};
pub use reflector::{Change, Reflector};
pub use retry::{Backoff, CallBackoff, Error, Retries, requeue_at};
pub use triggers::{AnyRef, Singleton, Triggers, any_ref, changes_of, clock_jumps};
pub use watch::{READ_TIMEOUT, Watch};

/// Locks a mutex. A panic ends the process, so none is ever left poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A resourceVersion as a number, which it is on any API server backed by etcd. Elsewhere this is
/// 0, and only watches fill the caches.
fn version(meta: &kube::api::ObjectMeta) -> u64 {
    let version = meta.resource_version.as_deref().unwrap_or_default();
    version.parse().unwrap_or(0)
}

/// A kind with a Rust type that can be watched.
pub trait Kind:
    kube::Resource<DynamicType = (), Scope: watch::Scope>
    + serde::de::DeserializeOwned
    + Clone
    + std::fmt::Debug
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: kube::Resource<DynamicType = (), Scope: watch::Scope>
        + serde::de::DeserializeOwned
        + Clone
        + std::fmt::Debug
        + Send
        + Sync
        + 'static
{
}
