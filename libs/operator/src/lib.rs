//! What a program needs around `kube::runtime::Controller`. It watches no gridtls kind by itself.
//!
//! - [`Manager`] is the process, or one period of its leadership: client, namespaces, metrics.
//! - [`Watch`] is kube's `watcher`, once for each watched namespace.
//! - [`Reflector`] fills kube's `Store` from a watch, and from our own writes.
//! - [`ObjectCache`] reads Secrets and the like by name, so that other people's cost no memory.
//! - [`WorkQueue`] has namespaces take turns, and gives an `error_policy` a backoff that knows the deadline.

mod api;
mod ca_metrics;
mod cache;
mod client;
mod event;
mod guard;
mod http;
mod kind;
mod large_reads;
mod leader;
mod lock;
mod logging;
mod manager;
mod metrics;
mod pages;
mod process;
mod program;
mod queue;
mod rate_limit;
mod reflector;
mod renew_deadline;
mod retry;
mod service;
mod singleton;
mod slots;
mod triggers;
mod watch;

pub use api::{ApiError, ApiExt};
pub use ca_metrics::CaMetrics;
pub use cache::{Cached, ObjectCache, Reader};
pub use client::client_over;
pub use event::Recorder;
pub use guard::Guard;
pub use http::listen;
pub use kind::Kind;
pub use lock::lock;
pub use manager::Manager;
pub use metrics::{Gauges, Labels, object_labels};
pub use pages::with_small_pages;
pub use process::NoFlags;
pub use program::Program;
pub use queue::{ControllerExt, WorkQueue};
pub use rate_limit::{Bucket, RateLimit};
pub use reflector::{Change, Reflector};
pub use retry::{Backoff, CallBackoff, Error, requeue_at};
pub use service::Service;
pub use singleton::{Singleton, Singletons};
pub use slots::{Slot, Slots};
pub use triggers::{AnyRef, Triggers, any_ref, changes_of, clock_jumps, throttled};
pub use watch::{DynamicWatch, READ_TIMEOUT, Watch, namespaces as watched_namespaces};
