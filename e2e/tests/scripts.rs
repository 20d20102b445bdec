//! The scripts of CI and of a release stop, or skip, when they should.

use std::fs;
use std::io::Write;
use std::process::Command;

use e2e::process::output;
use e2e::{Context, Result, root};

const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// A folder with these files of the checkout.
fn copy_of(files: &[&str]) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    output(
        Command::new("cp")
            .arg("--parents")
            .args(files)
            .arg(folder.path())
            .current_dir(root()),
    )?;
    Ok(folder)
}

#[test]
fn a_release_stops_unless_every_version_is_the_tag() -> Result<()> {
    let charts = [
        "charts/gridtls/Chart.yaml",
        "charts/gridtls-signer/Chart.yaml",
    ];
    let folder = copy_of(&[".ci/check-version", "Cargo.toml", charts[0], charts[1]])?;
    let check = |tag: &str| output(Command::new(folder.path().join(".ci/check-version")).arg(tag));
    check(TAG)?;
    assert!(
        check("v99.0.0").is_err_and(|error| error.to_string().contains("Cargo.toml has version"))
    );
    assert!(check(&format!("{TAG}+1")).is_err());
    for chart in charts {
        let path = folder.path().join(chart);
        let text = fs::read_to_string(&path)?;
        for field in ["version", "appVersion"] {
            fs::write(
                &path,
                text.replace(&format!("\n{field}: "), &format!("\n{field}: 9")),
            )?;
            assert!(
                check(TAG).is_err_and(|error| error
                    .to_string()
                    .contains(&format!("{chart} has {field}")))
            );
        }
        fs::write(&path, text)?;
    }
    Ok(())
}

#[test]
fn ci_skips_the_pods_without_cgroup_v1_and_says_so() -> Result<()> {
    // In a mount namespace of its own, where an empty folder hides the machine's cgroups.
    let without_cgroups = |script: &str| {
        let script = format!("mount -t tmpfs tmpfs /sys/fs/cgroup && {script}");
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "sh", "-c", &script])
            .current_dir(root());
        output(command.env_remove("GRIDTLS_PODS_KUBECONFIG"))
    };
    if without_cgroups("true").is_err() {
        return Ok(writeln!(
            std::io::stderr(),
            "SKIPPED the test of skipping the pods: it needs mount namespaces"
        )?);
    }
    let ci = fs::read_to_string(root().join(".ci/run"))?;
    let mode = ci
        .split("${GRIDTLS_PODS:-")
        .nth(1)
        .and_then(|rest| rest.split('}').next())
        .context("no default")?;
    let said = without_cgroups(&format!("GRIDTLS_PODS={mode} e2e/pods/run.sh 2>&1"))?;
    assert!(
        said.contains("SKIPPED the real-pods tests: they need cgroup v1"),
        "{said}"
    );
    assert!(without_cgroups("GRIDTLS_PODS=required e2e/pods/run.sh").is_err());
    Ok(())
}

#[test]
fn a_checkout_without_the_released_commit_is_told_what_to_run() -> Result<()> {
    let folder = copy_of(&["e2e/released.sh"])?;
    let outcome =
        output(Command::new(folder.path().join("e2e/released.sh")).env_remove("CARGO_TARGET_DIR"));
    assert!(outcome.is_err_and(|error| error.to_string().contains("git fetch --unshallow")));
    Ok(())
}

#[test]
fn the_krew_manifest_has_each_archive_with_its_checksum() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let archive = folder.path().join("kubectl-gridtls-linux-arm64.tar.gz");
    fs::write(&archive, "archive")?;
    let mut script = Command::new(root().join(".ci/krew-manifest"));
    let yaml = output(
        script
            .args(["https://example.com/gridtls", TAG])
            .arg(archive),
    )?;
    let manifest: e2e::Value = serde_saphyr::from_str(&yaml)?;
    let platform = e2e::json!([{
        "selector": {"matchLabels": {"os": "linux", "arch": "arm64"}},
        "uri": format!("https://example.com/gridtls/releases/download/{TAG}/kubectl-gridtls-linux-arm64.tar.gz"),
        "sha256": pki::sha256_hex("archive"),
        "bin": "kubectl-gridtls",
    }]);
    assert_eq!(manifest.pointer("/spec/platforms"), Some(&platform));
    Ok(())
}
