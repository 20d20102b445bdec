//! The log, and its filter.

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{ParseError, Targets, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Args, Debug)]
pub(crate) struct LogFlags {
    /// The form of log lines
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,

    /// The least that is logged: error, warn, info or debug. Directives after it turn libraries on,
    /// as in `info,kube=debug,rustls=debug`
    #[arg(long, default_value = "info", value_parser = parse_level)]
    log_level: Targets,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Starts the log. A bare level in `--log-level` is for `own_crates` alone, and `RUST_LOG` adds to it.
pub(crate) fn init(flags: &LogFlags, own_crates: &[&str]) -> Result<(), ParseError> {
    let level = flags.log_level.default_level().unwrap_or(LevelFilter::INFO);
    let mut filter = Targets::new()
        .with_targets(own_crates.iter().map(|name| (*name, level)))
        .with_target("operator", level)
        .with_targets(flags.log_level.iter());
    if let Some(directives) = std::env::var("RUST_LOG").ok().filter(|it| !it.is_empty()) {
        let more: Targets = directives.parse()?;
        let default = more.default_level().unwrap_or(LevelFilter::OFF);
        filter = filter.with_targets(more).with_default(default);
    }
    // This span names the object in each line of a reconcile.
    if !filter.would_enable("kube_runtime::controller", &Level::INFO) {
        filter = filter.with_target("kube_runtime::controller", LevelFilter::INFO);
    }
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
    let registry = tracing_subscriber::registry().with(lines).with(filter);
    registry
        .with(filter_fn(|event| !may_quote_a_secret(event)))
        .init();
    Ok(())
}

/// `Targets` alone would take a misspelt level for the name of a crate.
fn parse_level(directives: &str) -> anyhow::Result<Targets> {
    for level in directives.split(',').filter(|it| !it.contains('=')) {
        level.parse::<LevelFilter>()?;
    }
    Ok(directives.parse()?)
}

/// kube logs the whole body of an answer that it can't parse.
fn may_quote_a_secret(event: &Metadata<'_>) -> bool {
    event.target() == "kube_client::client" && *event.level() == Level::WARN
}
