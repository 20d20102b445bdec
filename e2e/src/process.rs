//! Processes and files that never outlive the program that made them.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, kill_process, prlimit};

use crate::{Context, Result, ensure};

/// Its standard input closes when we end, however we end. It then ends the group and deletes the folder.
const REAPER: &str =
    r#"read -r _; kill -KILL "-$1"; for _ in 1 2 3 4 5; do rm -rf "$2"; sleep 0.1; done"#;

/// A folder and a process group, which go when this is dropped, and after a panic, Ctrl-C or SIGKILL too.
pub struct Sandbox {
    folder: PathBuf,
    leader: Child,
    reaper: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("gridtls-")
            .tempdir()?
            .keep();
        let apart = |command: &mut Command| {
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
        };
        let leader = apart(&mut Command::new("cat"))?;
        let reaper = apart(
            Command::new("sh")
                .args(["-c", REAPER, "reaper", &leader.id().to_string()])
                .arg(&folder),
        )?;
        Ok(Self {
            folder,
            leader,
            reaper,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a file there.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Starts a program, which adds to `<log>.log`.
    pub fn spawn(&self, log: &str, command: &mut Command) -> Result<Process> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join(format!("{log}.log")))?;
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(self.leader.id().try_into()?);
        command
            .spawn()
            .map(Process)
            .with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    /// Each log, by name.
    pub fn logs(&self) -> Vec<(String, String)> {
        let read = |path: PathBuf| {
            Some((
                path.file_name()?.to_str()?.strip_suffix(".log")?.to_owned(),
                String::from_utf8_lossy(&fs::read(&path).ok()?).into_owned(),
            ))
        };
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| read(entry.path()))
            .collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes their standard input. There is nobody left to tell of an error.
        let _ = (self.reaper.wait(), self.leader.wait());
    }
}

/// Killed when it is dropped.
pub struct Process(Child);

impl Process {
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    /// Asks it to stop, and fails unless it does so cleanly.
    pub fn stop(mut self) -> Result<()> {
        signal(self.id(), Signal::TERM)?;
        let status = self.0.wait()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn signal(id: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(
        Pid::from_raw(id.try_into()?).context("no such process")?,
        signal,
    )?)
}

/// Sets `RLIMIT_DATA`.
pub fn cap_data(id: u32, bytes: u64) -> Result<()> {
    let pid = Pid::from_raw(id.try_into()?).context("no such process")?;
    let limit = Rlimit {
        current: Some(bytes),
        maximum: Some(bytes),
    };
    Ok(prlimit(Some(pid), Resource::Data, limit).map(drop)?)
}

/// One field of `/proc/<id>/status`, such as `VmRSS`, in MiB.
pub fn memory(id: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1))
        .context("no such field")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

/// Runs a program to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let ended = command
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let [out, error] =
        [ended.stdout, ended.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(ended.status.success(), "{command:?} failed: {out}{error}");
    Ok(out)
}

/// A port that this program hasn't given out before, from below the range that outgoing connections take theirs from.
pub fn free_port() -> Result<u16> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = (0..20_000).map(|_| {
        10_000 + (std::process::id() % 20 * 1000 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000
    });
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    candidates
        .filter_map(|port| port.try_into().ok())
        .find(is_free)
        .context("no port is free")
}
