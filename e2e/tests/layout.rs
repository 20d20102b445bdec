//! The controllers meet only in Kubernetes objects.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::process::Command;

use e2e::process::output;
use e2e::release::{CONTROLLERS, SIGNER};
use e2e::{Object, Result, root};

#[test]
fn no_program_or_library_depends_on_a_program() -> Result<()> {
    let metadata = output(
        Command::new(env!("CARGO"))
            .args(["metadata", "--no-deps", "--format-version=1"])
            .current_dir(root()),
    )?;
    let packages = Object(metadata.parse()?).items("/packages");
    let is_program = |name: &str| CONTROLLERS.contains(&name) || name == SIGNER;
    assert_eq!(
        packages
            .iter()
            .filter(|package| is_program(package.text("/name")))
            .count(),
        6
    );
    for package in packages.iter().filter(|package| package["name"] != "e2e") {
        for dependency in package
            .items("/dependencies")
            .iter()
            .map(|dependency| dependency.text("/name"))
        {
            assert!(
                !is_program(dependency),
                "{} depends on {dependency}",
                package["name"]
            );
            assert!(
                package["name"] != "pki"
                    || !["kube", "k8s-openapi", "shared-api"].contains(&dependency)
            );
        }
    }
    Ok(())
}
