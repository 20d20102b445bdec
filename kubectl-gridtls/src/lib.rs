//! `kubectl gridtls`. It reads and annotates the same objects as `kubectl`, with the rights of whoever runs it.

mod adopt;
mod backup;
mod bundle;
mod cluster;
mod connection;
mod follow;
mod inspect;
mod install;
mod object;
mod orphans;
mod outcome;
mod output;
mod referrers;
mod renew;
mod request;
mod revoke;
mod rotate_ca;
mod scan;
mod sites;
mod status;
mod users;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use cluster::Cluster;
use outcome::Outcome;
use output::Format;

/// Shows and renews the certificates that gridtls keeps, rotates its CAs, and runs a hub.
///
/// It exits with 1 if something needs a person, and with 2 if the command itself failed.
#[derive(Parser)]
#[command(name = "kubectl-gridtls", bin_name = "kubectl gridtls", version)]
struct Options {
    #[command(flatten)]
    cluster: cluster::Options,

    /// Print JSON or YAML in place of text
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each object's CA, certificates and consumers. With -A, show one row for each object
    Status(status::Options),
    /// List every Secret with a certificate: its expiry, issuer, names and users. This needs no gridtls in the cluster
    Scan,
    /// Show the certificates in a Secret, and check that its key, chain and CA agree
    Inspect(inspect::Options),
    /// Print the CAs that a client outside the cluster is to trust, as PEM
    Bundle(bundle::Options),
    /// Renew an object's certificates now, and follow the rollout
    Renew(renew::Options),
    /// Replace an object's CA, and follow the stages
    RotateCa(rotate_ca::Options),
    /// Move Certificates from cert-manager, keeping their CAs. It prints the plan, and with --apply carries it out
    Adopt(adopt::Options),
    /// On a hub: invite a site, and print its join.yaml
    Invite(sites::InviteOptions),
    /// On a hub: list the sites
    Sites,
    /// On a hub: revoke a site's certificates
    Revoke(revoke::Options),
    /// On a hub: save the CAs, with their private keys, and the sites' records
    Backup(backup::Options),
    /// On a hub: bring back what `backup` saved
    Restore(backup::RestoreOptions),
    /// Print the plugin's version, and the image of each controller
    Version(install::VersionOptions),
    /// Print the script that completes `kubectl-gridtls` in a shell
    Completion { shell: clap_complete::Shell },
}

/// Runs the command line.
pub async fn main() -> ExitCode {
    let error = match run(Options::parse()).await {
        Ok(Outcome::Fine) => return ExitCode::SUCCESS,
        Ok(Outcome::NeedsAttention) => return ExitCode::from(1),
        Err(error) => error,
    };
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if kind != Some(ErrorKind::BrokenPipe) {
        output::note(&format!("error: {error:#}"));
    }
    ExitCode::from(2)
}

async fn run(options: Options) -> Result<Outcome> {
    let format = options.output;
    let cluster = Cluster::connect(options.cluster);
    match options.command {
        Command::Status(options) => status::run(&cluster.await?, options, format).await,
        Command::Scan => scan::run(&cluster.await?, format).await,
        Command::Inspect(options) => inspect::run(&cluster.await?, options, format).await,
        Command::Bundle(options) => bundle::run(&cluster.await?, options, format).await,
        Command::Renew(options) => renew::run(&cluster.await?, options, format).await,
        Command::RotateCa(options) => rotate_ca::run(&cluster.await?, options, format).await,
        Command::Adopt(options) => adopt::run(&cluster.await?, options, format).await,
        Command::Invite(options) => sites::invite(&cluster.await?, options, format).await,
        Command::Sites => sites::list(&cluster.await?, format).await,
        Command::Revoke(options) => revoke::run(&cluster.await?, options, format).await,
        Command::Backup(options) => backup::save(&cluster.await?, options, format).await,
        Command::Restore(options) => backup::restore(&cluster.await?, options).await,
        Command::Version(options) => install::version(cluster, options, format).await,
        Command::Completion { shell } => {
            // `generate` panics if it can't write.
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut Options::command(),
                "kubectl-gridtls",
                &mut script,
            );
            io::stdout().write_all(&script)?;
            Ok(Outcome::Fine)
        }
    }
}
