//! A file that has just been opened by name, before it is cached.

use std::io;
use std::sync::Arc;

use pacenfs_os::fs::{PathFd, Status};
use pacenfs_store::FileId;

use super::index::Worth;
use super::modes::Modes;
use super::node::Node;
use super::volume::{Key, Volume};

/// A file that a name or path has led to.
pub(super) struct Reached {
    pub fd: PathFd,
    pub status: Status,
    pub volume: Volume,
    /// Its id, where its own numbers do not tell.
    pub known_id: Option<FileId>,
}

/// A directory whose entries are to be opened.
#[derive(Clone, Copy)]
pub(super) struct Dir<'a> {
    pub fd: &'a PathFd,
    pub volume: Volume,
    pub key: Key,
}

impl Node {
    pub(super) fn as_dir(&self) -> Dir<'_> {
        Dir { fd: &self.fd, volume: self.volume, key: self.key() }
    }
}

impl Reached {
    pub(super) fn new(fd: PathFd, status: Status, volume: Volume) -> Self {
        Self { fd, status, volume, known_id: None }
    }

    pub(super) fn as_dir(&self) -> Dir<'_> {
        Dir { fd: &self.fd, volume: self.volume, key: self.key() }
    }

    /// Reads its status again if that may lag behind another name's, and says whether so.
    pub(super) fn refresh(&mut self, modes: &Modes) -> io::Result<bool> {
        let may_lag = self.volume.caches_by_name(&self.status);
        if may_lag {
            self.status = modes.fresh_status(&self.fd)?;
        }
        Ok(may_lag)
    }

    pub(super) fn key(&self) -> Key {
        self.known_id.map_or(self.volume.key(self.status.inode), Key::from)
    }

    pub(super) fn id(&self) -> io::Result<FileId> {
        self.known_id.map_or_else(|| self.volume.identify(&self.fd, &self.status), Ok)
    }
}

/// A node, and its status at the moment when it was found.
pub(super) type Found = (Arc<Node>, Status);

pub(super) fn worth(file: &Status) -> Worth {
    match file.links {
        _ if file.is_dir() => Worth::Directory,
        0 | 1 => Worth::File,
        _ => Worth::LinkedFile,
    }
}

/// Whether the error says that a path is not there, and not that it could not be tried.
pub(super) fn leads_nowhere(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::ESTALE))
}
