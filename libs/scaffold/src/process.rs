//! From `main` to a running program: flags, logs, the client, probes and signals.

use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use clap::{Args, Command, FromArgMatches};
use shared_api::Component;
use tokio::runtime::{Builder, LocalOptions, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Context;
use crate::flags::{CommonFlags, LogFormat};

/// Runs a controller on one thread. `run` is called each time this replica gains the Lease, and is dropped, with
/// its watches and metrics, when it loses it or the process is told to stop.
pub fn controller<F: Args + Clone>(
    component: Component,
    about: &'static str,
    run: impl AsyncFn(Context, F) -> anyhow::Result<()>,
) -> ExitCode {
    let (common, flags) = parse::<F>(component, about);
    // Unlike `build`, this links no scheduler for many threads, nor the libm that only it needs.
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default());
    let lead = async {
        start(component, common)
            .await?
            .lead(async |term| run(term, flags.clone()).await)
            .await
    };
    exit(runtime.map(|runtime| ManuallyDrop::new(runtime).block_on(lead)))
}

/// Runs a program whose replicas all serve, on a thread for each core. It is unready until it calls
/// [`Context::set_ready`], and must return soon after [`Context::stopping`].
pub fn service<F: Args>(
    component: Component,
    about: &'static str,
    run: impl AsyncFnOnce(Context, F) -> anyhow::Result<()>,
) -> ExitCode {
    let (common, flags) = parse(component, about);
    let serve = async { run(start(component, common).await?, flags).await };
    exit(Runtime::new().map(|runtime| ManuallyDrop::new(runtime).block_on(serve)))
}

/// Reads the flags, and starts the log that they ask for.
fn parse<F: Args>(component: Component, about: &'static str) -> (CommonFlags, F) {
    let command = CommonFlags::augment_args(F::augment_args(Command::new(component.binary())));
    let matches = command
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .long_about(None)
        .args_override_self(true)
        .get_matches();
    let common = CommonFlags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let flags = F::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_logging(&common);
    (common, flags)
}

/// The runtime is never dropped, since that would wait for a name lookup that hangs.
fn exit(ended: std::io::Result<anyhow::Result<()>>) -> ExitCode {
    match ended.context("cannot start the runtime").flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging(flags: &CommonFlags) {
    // Our dependencies stay silent: kube logs the bodies that it can't read, which may be Secrets.
    let ours = [
        "scaffold",
        "protocol",
        "signer",
        "enrollment",
        "renewal",
        "telemetry_tls",
        "cert_rotation",
        "rollup",
    ];
    let filter = Targets::new()
        .with_default(LevelFilter::OFF)
        .with_targets(ours.map(|name| (name, flags.log_level)));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr);
    let lines = match flags.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();

    // A task that died alone would leave a process that looks healthy and no longer watches.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(101);
    }));
}

async fn start(component: Component, flags: CommonFlags) -> anyhow::Result<Context> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // kube takes the process's default provider. An error only means that it is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let mut config = kube::Config::infer()
        .await
        .context("no cluster to talk to: set KUBECONFIG, or run in a pod")?;
    config.connect_timeout = Some(Duration::from_secs(10));
    config.read_timeout = Some(crate::watch::SILENCE_LIMIT);
    // A write that is sent again behind our back would skip the check that it follows.
    config.default_retry = false;
    let namespace = flags
        .namespace
        .unwrap_or_else(|| config.default_namespace.clone());
    let listener = Context::listen(flags.http_addr)?;
    // No two running replicas share a host and a port, so one that restarts can take its own Lease back at once.
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname")
        .unwrap_or_else(|_| fastrand::u64(..).to_string());
    let replica = format!("{}_{}", host.trim(), listener.local_addr()?);
    let ctx = Context::new(
        component,
        config.try_into()?,
        namespace,
        replica,
        flags.watch_namespaces,
    );

    crate::http::serve(&ctx, listener);
    let stopper = ctx.clone();
    ctx.spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        stopper.stop();
    });
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace = ctx.namespace(),
        "{} started",
        component.binary()
    );
    Ok(ctx)
}
