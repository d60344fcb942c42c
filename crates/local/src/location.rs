//! A file's path and mount, as the kernel tells them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use pacenfs_os::fs::{PathFd, Status};
use pacenfs_os::mounts;

use super::node::Node;

/// Where a file is on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub path: PathBuf,
    pub mount: u64,
    pub inode: u64,
    /// Never set before Linux 5.8, or on other systems.
    pub is_mount_root: bool,
}

impl Node {
    pub(super) fn mount(&self) -> io::Result<u64> {
        match self.mount.get() {
            Some(mount) => Ok(*mount),
            None => mounts::of(self.fd.on_same_volume()).map(|it| *self.mount.get_or_init(|| it)),
        }
    }

    pub(super) fn location(&self) -> io::Result<Location> {
        let Status { inode, is_mount_root, .. } = self.fd.status()?;
        Ok(Location { path: path_of(&self.fd)?, mount: self.mount()?, inode, is_mount_root })
    }
}

/// Where the kernel last saw `file`.
pub(super) fn path_of(file: &PathFd) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(file.last_path()?).into())
}
