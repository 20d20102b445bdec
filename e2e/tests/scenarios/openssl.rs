//! `openssl`, which shares no code with us.

use std::process::Command;

use e2e::process::output;
use e2e::{Cluster, Object, Result};

/// Runs it in the cluster's folder.
pub fn run(cluster: &Cluster, arguments: &str) -> Result<String> {
    output(&mut command(cluster, arguments))
}

pub fn command(cluster: &Cluster, arguments: &str) -> Command {
    let mut command = Command::new("openssl");
    command
        .args(arguments.split_whitespace())
        .current_dir(cluster.sandbox.folder());
    command
}

/// Writes a Secret's keys there, as `<name>.crt`, `<name>.key` and `<name>.ca`.
pub fn save(cluster: &Cluster, name: &str, secret: &Object) -> Result<()> {
    for (key, suffix) in [("tls.crt", "crt"), ("tls.key", "key"), ("ca.crt", "ca")] {
        cluster
            .sandbox
            .write(&format!("{name}.{suffix}"), secret.data(key))?;
    }
    Ok(())
}
