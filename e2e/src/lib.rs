//! A real control plane, the real charts and the real binaries, for the scenarios, the demo and the benchmarks.
//!
//! Everything here blocks, so that a scenario reads from top to bottom. An object is named as `Kind namespace/name`.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

pub mod api;
pub mod cert_manager;
mod check;
mod clients;
pub mod cluster;
mod etcd;
pub mod etcd_pods;
pub mod fleet;
pub mod grid;
pub mod https;
pub mod java;
pub mod kubelet;
pub mod many_namespaces;
pub mod object;
pub mod plugin;
pub mod process;
pub mod proxy;
pub mod release;
pub mod released;
pub mod server;
pub mod tools;
pub mod traffic;

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, bail, ensure};
pub use cluster::Cluster;
pub use object::Object;
pub use release::Release;
pub use serde_json::{Value, json};

/// Generous, because many control planes share the machine. Nothing that works waits this long.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = std::env::var("GRIDTLS_PATIENCE_SECONDS")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(seconds.unwrap_or(240))
});

/// The top of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Tries until `attempt` succeeds. If it never does, its last error says what was missing.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < *PATIENCE => {
                std::thread::sleep((started.elapsed() / 10).clamp(ms(20), ms(200)))
            }
            outcome => return outcome.context("it never came to pass"),
        }
    }
}

/// Waits until `holds`.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    eventually(|| {
        holds()?
            .then_some(())
            .with_context(|| format!("waiting until {what}"))
    })
}

/// Fails as soon as `check` does, within that time.
pub fn throughout(seconds: u64, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    while started.elapsed().as_secs() < seconds {
        check()?;
        std::thread::sleep(ms(100));
    }
    check()
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a future on the runtime that the API client and the proxies share.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Runtime>> = LazyLock::new(|| {
        // An error only means that it is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        tokio::runtime::Runtime::new()
    });
    RUNTIME
        .as_ref()
        .map_err(|error| anyhow::anyhow!("no runtime: {error}"))?
        .block_on(future)
}
