//! Runs `kubectl gridtls`, through the real kubectl.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::api::Api;
use crate::tools::binary;
use crate::{Context, Object, Result, ensure};

pub const PLUGIN: &str = "kubectl-gridtls";

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// The command, with its arguments split at spaces.
pub fn command(api: &Api, arguments: &str) -> Result<Command> {
    command_in(&binary(PLUGIN)?.with_file_name(""), api, arguments)
}

/// The same, with the plugin that is in that folder.
pub fn command_in(folder: &Path, api: &Api, arguments: &str) -> Result<Command> {
    let mut command = api.command("kubectl")?;
    command.env("PATH", folder);
    command.arg("gridtls").args(arguments.split(' '));
    Ok(command)
}

pub fn run(api: &Api, arguments: &str) -> Result<Ran> {
    answering(api, arguments, "")
}

/// Runs it with that standard input.
pub fn answering(api: &Api, arguments: &str, input: &str) -> Result<Ran> {
    let mut command = command(api, arguments)?;
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn()?;
    // It may have ended without reading.
    let _ = child
        .stdin
        .take()
        .context("no input")?
        .write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    Ok(Ran {
        code: output.status.code().context("a signal ended it")?,
        out: String::from_utf8(output.stdout)?,
        err: String::from_utf8(output.stderr)?,
    })
}

impl Ran {
    /// Its output, if it ended with that code and printed each of the texts.
    pub fn prints(self, code: i32, texts: &[&str]) -> Result<String> {
        let has_all = texts.iter().all(|text| self.out.contains(text));
        ensure!(
            self.code == code && has_all,
            "expected {code} and {texts:?}, and got {}:\n{}{}",
            self.code,
            self.out,
            self.err
        );
        Ok(self.out)
    }

    pub fn json(self) -> Result<Object> {
        Ok(Object(self.prints(0, &[])?.parse()?))
    }

    /// Checks that it failed with one line, which has that text.
    pub fn fails(self, text: &str) -> Result<()> {
        let is_one_line = self.out.is_empty() && self.err.lines().count() == 1;
        ensure!(
            self.code == 2 && is_one_line && self.err.contains(text),
            "expected the error {text:?}: {self:?}"
        );
        Ok(())
    }
}
