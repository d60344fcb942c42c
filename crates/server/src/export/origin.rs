//! Keeps new mounts out of a directory that has been replaced since it was opened.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Client, Exports, MountPath, Table};

/// Well over the time that the command takes to notice a new directory.
const SWAP_TIMEOUT: Duration = Duration::from_secs(3);

/// The path that an export was configured with, and the directory that it led to.
#[derive(Clone, Debug)]
pub struct Origin {
    path: PathBuf,
    device: u64,
    inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leads {
    Here,
    Elsewhere,
    Nowhere,
}

impl Origin {
    /// `device` and `inode` are those of the directory that was opened at `path`.
    pub fn new(path: impl Into<PathBuf>, device: u64, inode: u64) -> Self {
        Self { path: path.into(), device, inode }
    }

    /// Whether the path no longer leads to that directory. It may wait for the disk.
    pub fn is_displaced(&self) -> bool {
        self.leads() != Leads::Here
    }

    pub(super) fn leads(&self) -> Leads {
        match self.path.metadata() {
            Ok(found) if (found.dev(), found.ino()) == (self.device, self.inode) => Leads::Here,
            Ok(found) if found.is_dir() => Leads::Elsewhere,
            Ok(_) => Leads::Nowhere,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Leads::Nowhere
            }
            // A failing disk or a closed folder says nothing of what is there.
            Err(_) => Leads::Here,
        }
    }
}

impl Exports {
    /// The table in which `path` names a directory that is in its place, if there soon is one.
    pub(crate) async fn table_to_mount(
        &self,
        path: &MountPath,
        client: &Client,
    ) -> Option<Arc<Table>> {
        let (mut changes, deadline) = (self.changes(), Instant::now() + SWAP_TIMEOUT);
        loop {
            let table = Arc::clone(&self.table());
            let export = table.nearest(path, client).ok().flatten().map(|(export, _)| export);
            let Some(origin) = export.and_then(|export| export.origin.clone()) else {
                return Some(table);
            };
            match tokio::task::spawn_blocking(move || origin.leads()).await.ok()? {
                Leads::Here => return Some(table),
                Leads::Elsewhere => timeout_at(deadline, changes.changed()).await.ok()?.ok()?,
                Leads::Nowhere => return None,
            }
        }
    }
}
