//! A cluster's etcd, and its backup.

use std::fs;
use std::process::Command;
use std::sync::Mutex;

use crate::process::{Process, Sandbox, Signal, free_port, output, signal};
use crate::{Result, lock, tools, until};

const DATA: &str = "etcd";
const BACKUP: &str = "etcd-backup";

pub struct Etcd {
    client_port: u16,
    peer_port: u16,
    process: Mutex<Option<Process>>,
}

impl Etcd {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let etcd = Self {
            client_port: free_port()?,
            peer_port: free_port()?,
            process: Mutex::default(),
        };
        etcd.spawn(sandbox)?;
        Ok(etcd)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.client_port)
    }

    pub fn pid(&self) -> Option<u32> {
        lock(&self.process).as_ref().map(Process::id)
    }

    /// Copies the data folder while etcd is stopped, which needs no `etcdctl`.
    pub fn back_up(&self, sandbox: &Sandbox) -> Result<()> {
        self.stop()?;
        output(
            Command::new("cp")
                .args(["-a", DATA, BACKUP])
                .current_dir(sandbox.folder()),
        )?;
        self.spawn(sandbox)
    }

    /// The revision goes back with the data, as after `etcdutl snapshot restore` without `--bump-revision`.
    pub fn restore(&self, sandbox: &Sandbox) -> Result<()> {
        self.stop()?;
        let data = sandbox.folder().join(DATA);
        fs::remove_dir_all(&data)?;
        fs::rename(sandbox.folder().join(BACKUP), data)?;
        self.spawn(sandbox)
    }

    fn spawn(&self, sandbox: &Sandbox) -> Result<()> {
        let client = self.url();
        let peer = format!("http://127.0.0.1:{}", self.peer_port);
        let flags = format!(
            "--data-dir={DATA} --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        let mut command = tools::command("etcd")?;
        command.args(flags.split_whitespace());
        *lock(&self.process) = Some(sandbox.spawn("etcd", &mut command)?);
        Ok(())
    }

    /// Lets it write out what it holds. It ends by its signal, which [`Process::stop`] would take for a failure.
    fn stop(&self) -> Result<()> {
        let Some(mut process) = lock(&self.process).take() else {
            return Ok(());
        };
        signal(process.id(), Signal::TERM)?;
        until("etcd has stopped", || Ok(!process.is_running()))
    }
}
