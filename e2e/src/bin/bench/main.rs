//! `make bench`: ours, cert-manager and the API server's floor, each on a fresh control plane.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

mod footprint;
mod inputs;
mod issuing;
mod load;
mod namespaces;
mod page;
mod prunes;
mod referrers;
mod restarts;
mod revoking;
mod signer;
mod tenants;
mod verifying;

use std::path::PathBuf;

use clap::Parser;
use e2e::Result;

#[derive(Parser)]
struct Options {
    /// Cargo's target folder, with `release`, `images` and `unpacked` in it
    target: PathBuf,

    /// Run only these, and print their rows without writing the page: grid, idle, injector, inputs, issuing,
    /// namespaces, prunes, referrers, restarts, revoking, secrets, shim, signer, stalled, tenants, verifying
    parts: Vec<String>,
}

fn main() -> Result<()> {
    let Options { target, parts } = Options::parse();
    let target = target.canonicalize()?;
    let runs = |part: &str| {
        (parts.is_empty() || parts.iter().any(|chosen| chosen == part))
            .then(|| eprintln!("==> {part}"))
            .is_some()
    };
    let mut page = page::Page::default();
    e2e::tools::use_binaries(target.join("unpacked"));
    if runs("idle") {
        footprint::idle(&mut page, &target)?;
    }
    if runs("issuing") {
        issuing::beside_cert_manager(&mut page)?;
    }
    if runs("tenants") {
        tenants::beside_a_webhook_that_hangs(&mut page)?;
        tenants::beside_the_worst(&mut page)?;
    }
    if runs("inputs") {
        inputs::large_bundles(&mut page)?;
        inputs::additional_cas(&mut page)?;
        footprint::scan_large_secrets(&mut page, &target)?;
    }
    if runs("restarts") {
        restarts::among_many(&mut page)?;
    }
    if runs("injector") {
        footprint::injector_among_crds(&mut page)?;
    }
    if runs("shim") {
        footprint::shim_among_services(&mut page)?;
    }
    if runs("referrers") {
        referrers::among_others(&mut page)?;
    }
    if runs("namespaces") {
        namespaces::healing(&mut page)?;
    }
    if runs("prunes") {
        prunes::among_pods(&mut page)?;
    }
    if runs("secrets") {
        footprint::among_secrets(&mut page, &target)?;
    }
    if runs("signer") {
        signer::five_thousand_sites(&mut page)?;
    }
    if runs("stalled") {
        signer::stalled_requests(&mut page)?;
    }
    if runs("grid") {
        issuing::from_the_hub(&mut page)?;
    }
    if runs("revoking") {
        revoking::beside_a_large_site(&mut page)?;
    }
    if runs("verifying") {
        verifying::thousand_pods(&mut page)?;
    }
    if parts.is_empty() {
        page.write()
    } else {
        Ok(())
    }
}
