//! From `main` to a running program: flags, the log, the client, probes and signals.

use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use clap::{Args, Command, FromArgMatches};
use tokio::runtime::{Builder, LocalOptions, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::logging::{self, LogFlags};
use crate::{Manager, Program, READ_TIMEOUT, http, with_small_pages};

/// For a binary with no flags of its own.
#[derive(Args, Clone, Debug)]
pub struct NoFlags {}

#[derive(Args, Debug)]
struct CommonFlags {
    /// The namespace of this install [default: the pod's, or the kubeconfig's]
    #[arg(long)]
    namespace: Option<String>,

    /// The namespaces to serve beside that one, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    watch_namespaces: Vec<String>,

    /// Where /healthz, /readyz and /metrics are served. `[::]` is every IPv4 and IPv6 address
    #[arg(long, default_value = "[::]:8080")]
    http_addr: SocketAddr,

    #[command(flatten)]
    log: LogFlags,
}

impl Program {
    /// Runs a controller, with all its I/O on one thread. `run` is called each time this replica gains the Lease. It
    /// is dropped, with its watches and metrics, when the replica loses it or is told to stop.
    pub fn run_controller<F: Args + Clone>(
        self,
        run: impl AsyncFn(Manager, F) -> anyhow::Result<()>,
    ) -> ExitCode {
        let (common, flags) = self.parse::<F>();
        // Unlike `build`, this links no scheduler for many threads, nor the libm that it needs.
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build_local(LocalOptions::default());
        let main = async {
            let manager = self.start(common).await?;
            // A standby is ready, or a rolling update would wait for ever.
            let on_contact = || manager.set_ready(Ok(()));
            manager
                .lead(on_contact, async |leader| run(leader, flags.clone()).await)
                .await
        };
        exit(runtime.map(|runtime| ManuallyDrop::new(runtime).block_on(main)))
    }

    /// Runs a program whose replicas all serve, on a thread for each core. It is unready until it
    /// calls [`Manager::set_ready`], and must return soon after [`Manager::stopping`].
    pub fn run_service<F: Args>(
        self,
        run: impl AsyncFnOnce(Manager, F) -> anyhow::Result<()>,
    ) -> ExitCode {
        let (common, flags) = self.parse();
        let main = async { run(self.start(common).await?, flags).await };
        exit(Runtime::new().map(|runtime| ManuallyDrop::new(runtime).block_on(main)))
    }

    fn parse<F: Args>(self) -> (CommonFlags, F) {
        let mut command = CommonFlags::augment_args(F::augment_args(Command::new(self.name)))
            .version(env!("CARGO_PKG_VERSION"))
            .about(self.about)
            .long_about(None)
            .args_override_self(true);
        let matches = command.get_matches_mut();
        let common = CommonFlags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let flags = F::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Err(error) = logging::init(&common.log, self.crates) {
            let kind = clap::error::ErrorKind::InvalidValue;
            command.error(kind, format!("RUST_LOG: {error}")).exit();
        }
        // A task that died alone would leave a process that looks healthy and no longer watches.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{panic}");
            std::process::exit(101);
        }));
        (common, flags)
    }

    async fn start(self, flags: CommonFlags) -> anyhow::Result<Manager> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // kube takes the process's default provider. An error means that it is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

        // After a mistake in KUBECONFIG, `infer` would go to the pod's own cluster.
        let mut config = match std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty()) {
            Some(_) => kube::Config::from_kubeconfig(&Default::default())
                .await
                .context("KUBECONFIG can't be used")?,
            None => kube::Config::infer()
                .await
                .context("no cluster to talk to: set KUBECONFIG, or run in a pod")?,
        };
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(READ_TIMEOUT);
        // A write that is sent again behind our back would skip the check that it follows.
        config.default_retry = false;
        if let Some(namespace) = flags.namespace {
            config.default_namespace = namespace;
        }
        let listener = http::listen(flags.http_addr)?;
        // No two running replicas share a host and a port, so one that restarts can take its own
        // Lease back at once.
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname")
            .unwrap_or_else(|_| fastrand::u64(..).to_string());
        let identity = format!("{}_{}", host.trim(), listener.local_addr()?);
        let client = with_small_pages(config.try_into()?);
        let manager = Manager::new(self, client, identity, flags.watch_namespaces);

        tokio::spawn(http::serve(manager.clone(), listener));
        let process = manager.process.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            process.stopping.send_replace(true);
        });
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(
            version,
            namespace = manager.namespace(),
            "{} started",
            self.name
        );
        Ok(manager)
    }
}

/// The runtime is never dropped, since that would wait for a name lookup that hangs.
fn exit(result: std::io::Result<anyhow::Result<()>>) -> ExitCode {
    match result.context("cannot start the runtime").flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
