//! The controllers meet only in Kubernetes objects, and the files of a crate use each other in one direction.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

mod modules;

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::process::Command;

use e2e::plugin::PLUGIN;
use e2e::process::output;
use e2e::release::{CONTROLLERS, INJECTOR, SHIM, SIGNER};
use e2e::{Object, Result, root};

use crate::modules::{Crate, Uses};

/// The workspace's crates that each library may depend on.
const LIBRARIES: [(&str, &[&str]); 9] = [
    ("operator", &["shared-api"]),
    ("pki", &[]),
    ("probe", &["pki"]),
    ("protocol", &["pki"]),
    ("shared-api", &[]),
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
    let packages = packages()?;
    let is_program = |name: &str| {
        CONTROLLERS.contains(&name) || [INJECTOR, SHIM, SIGNER, PLUGIN].contains(&name)
    };
    assert_eq!(
        packages.len(),
        9 + LIBRARIES.len(),
        "a crate is not listed here"
    );
    for package in &packages {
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

#[test]
fn no_files_of_a_crate_use_each_other_in_a_cycle() -> Result<()> {
    let mut cycles = Vec::new();
    for package in packages()? {
        let library = Path::new(package.text("/manifest_path")).with_file_name("src/lib.rs");
        let uses = Crate::read(&library)?.uses();
        let mut reported = BTreeSet::new();
        for cycle in uses.keys().filter_map(|file| shortest_cycle(&uses, file)) {
            if reported.insert(BTreeSet::from_iter(cycle.clone())) {
                cycles.push(describe(&uses, &cycle)?);
            }
        }
    }
    assert!(cycles.is_empty(), "cycles:\n\n{}", cycles.join("\n"));
    Ok(())
}

/// The crates of the workspace, other than those that only test it.
fn packages() -> Result<Vec<Object>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(root());
    let mut packages = Object(output(&mut cargo)?.parse()?).items("/packages");
    packages.retain(|it| !["e2e", "model"].contains(&it.text("/name")));
    Ok(packages)
}

/// The files on the shortest way from `start` back to it. Each uses the next, and the last uses `start`.
fn shortest_cycle<'a>(uses: &'a Uses, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut ways = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(way) = ways.pop_front() {
        for next in uses[*way.last()?].keys() {
            if next == start {
                return Some(way);
            }
            if seen.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}

/// One line for each step of a cycle.
fn describe(uses: &Uses, cycle: &[&Path]) -> Result<String> {
    let root = root().canonicalize()?;
    let mut lines = String::new();
    for (file, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        let item = &uses[*file][*next];
        let file = file.strip_prefix(&root).unwrap_or(file).display();
        let next = next.strip_prefix(&root).unwrap_or(next).display();
        lines += &format!("{file} uses {item} of {next}\n");
    }
    Ok(lines)
}
