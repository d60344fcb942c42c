//! Keeps new mounts out of a directory that has been replaced since it was opened.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

/// The path that an export was configured with, and the directory that it led to.
#[derive(Clone, Debug)]
pub struct Origin {
    path: PathBuf,
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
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
        Self { path: path.into(), device, inode, born: None }
    }

    /// Tells the directory from a later one with its inode number, which it keeps only while open.
    #[doc(hidden)]
    pub fn born(self, born: Option<SystemTime>) -> Self {
        Self { born, ..self }
    }

    /// Whether the path no longer leads to that directory. It may wait for the disk.
    pub fn is_displaced(&self) -> bool {
        self.leads() != Leads::Here
    }

    pub(super) fn leads(&self) -> Leads {
        let is_it = |found: &Metadata| {
            (found.dev(), found.ino()) == (self.device, self.inode)
                && self.born.zip(found.created().ok()).is_none_or(|(then, now)| then == now)
        };
        match self.path.metadata() {
            Ok(found) if is_it(&found) => Leads::Here,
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
