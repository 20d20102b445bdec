//! With the charts' arguments, and with none, the programs answer on every address family that their pod has.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::io::Write;
use std::process::Command;

use e2e::cluster::{kubeconfig, test_ca};
use e2e::process::{Sandbox, output};
use e2e::release::{ROLLUP, SIGNER};
use e2e::tools::{binary, tool};
use e2e::{Context, Object, Result, root};

/// Sets up a network, starts the program in it, and prints each address and port that takes a connection.
const SCRIPT: &str = r#"
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up && eval "$SETUP" || exit
"$@" &
answers() { (: </dev/tcp/"$1"/"$2") 2>/dev/null; }
for port in $PORTS; do
  for _ in {1..300}; do answers 127.0.0.1 "$port" || answers ::1 "$port" && break; sleep 0.1; done
  for host in 127.0.0.1 ::1; do if answers "$host" "$port"; then echo "$host $port"; fi; done
done
"#;

/// Each set-up, with the addresses that must answer.
const NETWORKS: [(&str, &[&str]); 4] = [
    ("true", &["127.0.0.1", "::1"]),
    (
        "echo 1 >/proc/sys/net/ipv6/bindv6only",
        &["127.0.0.1", "::1"],
    ),
    ("ip address del 127.0.0.1/8 dev lo", &["::1"]),
    (
        "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6",
        &["127.0.0.1"],
    ),
];

/// Runs bash in a network of its own. Whatever it starts ends with it.
fn isolated(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "--pid",
        "--kill-child",
        "bash",
        "-c",
        script,
        "bash",
    ]);
    command
}

fn chart_arguments(chart: &str, values: &str, program: &str) -> Result<Vec<String>> {
    let chart = root().join("charts").join(chart);
    let yaml = output(
        Command::new(tool("helm")?)
            .args(["template", "--set", values])
            .arg(chart),
    )?;
    let is_wanted =
        |document: &&str| document.contains("kind: Deployment\n") && document.contains(program);
    let deployment = Object(serde_saphyr::from_str(
        yaml.split("\n---\n")
            .find(is_wanted)
            .context("no Deployment")?,
    )?);
    Ok(deployment
        .items("/spec/template/spec/containers/0/args")
        .iter()
        .map(|it| it.text("").into())
        .collect())
}

#[test]
fn every_address_family_is_served() -> Result<()> {
    let probe = "PATH=$PATH:/usr/sbin:/sbin ip -V && echo 0 >/proc/sys/net/ipv6/bindv6only";
    if output(&mut isolated(probe)).is_err() {
        let needs = "it needs ip, IPv6 and network namespaces";
        return Ok(writeln!(
            std::io::stderr(),
            "SKIPPED listening on IPv4 and IPv6: {needs}"
        )?);
    }
    let sandbox = Sandbox::new()?;
    let config = sandbox.write(
        "kubeconfig",
        kubeconfig("https://127.0.0.1:1", &test_ca()?, "none"),
    )?;
    let check = |program: &str, arguments: &[String], setup: &str, hosts: &[&str]| {
        let ports: &[&str] = if program == SIGNER {
            &["8080", "8443"]
        } else {
            &["8080"]
        };
        let mut command = isolated(SCRIPT);
        command.arg(binary(program)?).args(arguments);
        command
            .env("KUBECONFIG", &config)
            .env("SETUP", setup)
            .env("PORTS", ports.join(" "));
        let expected: Vec<_> = ports
            .iter()
            .flat_map(|port| hosts.iter().map(move |host| format!("{host} {port}")))
            .collect();
        assert_eq!(
            Vec::from_iter(output(&mut command)?.lines()),
            expected,
            "{program} {arguments:?} after {setup}"
        );
        anyhow::Ok(())
    };

    let starts = [
        (ROLLUP, chart_arguments("gridtls", "logLevel=info", ROLLUP)?),
        (
            SIGNER,
            chart_arguments("gridtls-signer", "url=https://hub", SIGNER)?,
        ),
        (SIGNER, vec!["--url=https://hub".into()]),
    ];
    for (program, arguments) in &starts {
        for (setup, hosts) in NETWORKS {
            check(program, arguments, setup, hosts)?;
        }
    }
    check(
        ROLLUP,
        &["--http-addr=0.0.0.0:8080".into()],
        "true",
        &["127.0.0.1"],
    )
}
