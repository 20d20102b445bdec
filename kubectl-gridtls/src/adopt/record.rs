//! The file that `--apply` writes before its first change, and that `--undo` reads. It holds no key.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use shared_api::Name;

use super::change::Change;
use super::objects::Role;
use super::plan::Plan;
use crate::output::Format;

const KIND: &str = "gridtls.dev/undo/v1";

#[derive(Serialize, Deserialize)]
pub struct Record {
    kind: String,
    /// The API server's URL.
    server: String,
    pub objects: Vec<Recorded>,
}

/// One TelemetryTLS, and the changes that take its steps back.
#[derive(Serialize, Deserialize)]
pub struct Recorded {
    pub name: Name,
    pub role: Role,
    pub back: Vec<Change>,
}

impl Record {
    pub fn new(server: &str) -> Self {
        Self {
            kind: KIND.into(),
            server: server.into(),
            objects: Vec::new(),
        }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path, server: &str) -> Result<Option<Self>> {
        let shown = path.display();
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("can't read {shown}"))?,
        };
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let record: Self = serde_json::from_slice(json).map_err(|error| {
            anyhow!(
                "{shown} is not what adopt --apply wrote, as JSON in UTF-8: see its line {}",
                error.line()
            )
        })?;
        ensure!(
            record.kind == KIND,
            "{shown} is not what this version of adopt --apply writes"
        );
        ensure!(
            record.server == server,
            "{shown} is for the cluster at {}, and this one is at {server}. Choose another file or context. If the cluster has moved, edit the file's server.",
            record.server
        );
        Ok(Some(record))
    }

    /// Keeps what an earlier run recorded, since the cluster no longer shows what that changed.
    pub fn add(&mut self, plan: &Plan) {
        for planned in &plan.objects {
            let place = self.objects.iter().position(|it| it.name == planned.name);
            let mut back = place
                .map(|it| self.objects.remove(it).back)
                .unwrap_or_default();
            for new in planned.steps().filter_map(|it| it.back.as_ref()) {
                back.retain(|old| !new.replaces(old));
                back.push(new.clone());
            }
            self.objects.push(Recorded {
                name: planned.name.clone(),
                role: planned.role.clone(),
                back,
            });
        }
    }

    /// The file is replaced whole, or not at all.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || {
            let folder = path.parent().filter(|it| *it != Path::new(""));
            let mut file = tempfile::NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))?;
            Format::Json.write(&mut file, self)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(path)?)
        };
        write()
            .map(drop)
            .with_context(|| format!("can't write {}", path.display()))
    }
}
