//! The commit that was last released, from git history.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use crate::process::output;
use crate::{Context, Result, root};

/// The image tag that stands for the released binaries.
pub const TAG: &str = "released";

/// The source and the binaries of one version of gridtls.
#[derive(Clone)]
pub struct Version {
    pub source: PathBuf,
    pub binaries: PathBuf,
}

/// The released version. It is built first, unless `make released` has done that.
pub fn version() -> Result<Version> {
    static BUILT: OnceLock<Result<Version, String>> = OnceLock::new();
    BUILT
        .get_or_init(|| build().map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(anyhow::Error::msg)
}

fn build() -> Result<Version> {
    let printed = output(&mut Command::new(root().join("e2e/released.sh")))?;
    let (source, binaries) = printed
        .trim_end()
        .split_once('\n')
        .context("released.sh named no folders")?;
    Ok(Version {
        source: source.into(),
        binaries: binaries.into(),
    })
}
