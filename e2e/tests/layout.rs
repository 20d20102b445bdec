//! The controllers meet only in Kubernetes objects.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::process::Command;

use e2e::plugin::PLUGIN;
use e2e::process::output;
use e2e::release::{CONTROLLERS, INJECTOR, SIGNER};
use e2e::{Object, Result, root};

/// The workspace's crates that each library may depend on.
const LIBRARIES: [(&str, &[&str]); 9] = [
    ("operator", &[]),
    ("pki", &[]),
    ("probe", &["pki"]),
    ("protocol", &["pki"]),
    ("shared-api", &["pki"]),
    ("rollout", &["pki", "shared-api"]),
    ("tls-secrets", &["pki", "shared-api"]),
    ("trust", &["pki", "shared-api"]),
    (
        "issuer",
        &["pki", "protocol", "shared-api", "tls-secrets", "trust"],
    ),
];
const WITHOUT_KUBERNETES: [&str; 3] = ["pki", "probe", "protocol"];
const WITHOUT_IO: [&str; 5] = ["pki", "rollout", "shared-api", "tls-secrets", "trust"];

#[test]
fn each_crate_depends_only_on_what_it_may() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(root());
    let packages = Object(output(&mut cargo)?.parse()?).items("/packages");
    let is_program =
        |name: &str| CONTROLLERS.contains(&name) || [INJECTOR, SIGNER, PLUGIN].contains(&name);
    assert_eq!(
        packages.len(),
        8 + LIBRARIES.len() + 1,
        "a crate is not listed here"
    );
    for package in packages.iter().filter(|package| package["name"] != "e2e") {
        let name = package.text("/name");
        let library = LIBRARIES.iter().find(|(library, _)| *library == name);
        assert!(
            library.is_some() != is_program(name),
            "{name} is not listed here"
        );
        for dependency in package
            .items("/dependencies")
            .iter()
            .filter(|it| it["kind"].is_null())
        {
            let other = dependency.text("/name");
            let is_refused = is_program(other)
                || library.is_some_and(|(_, allowed)| {
                    dependency["path"].is_string() && !allowed.contains(&other)
                })
                || (WITHOUT_KUBERNETES.contains(&name) && ["kube", "k8s-openapi"].contains(&other))
                || (WITHOUT_IO.contains(&name) && other == "tokio");
            assert!(!is_refused, "{name} depends on {other}");
        }
    }
    Ok(())
}
