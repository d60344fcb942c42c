//! Where one file system ends and another begins.
//!
//! A mount may hang, and then so does any look at its mount point. So all of this comes from the
//! mount table, and nothing here asks anything of what is mounted.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use pacenfs_os::fs::{IoMode, PathFd};
use pacenfs_os::mounts::{self, Mount, MountTable};

use super::location::path_of;

/// The type of the file system that stands where something is mounted on demand.
pub(super) const AUTOMOUNTER: &str = "autofs";

/// The type of the file system that `file` is on, as in the mount table.
pub(super) fn kind_of(file: &PathFd) -> io::Result<Option<String>> {
    let mount = mounts::of(file.on_same_volume())?;
    Ok(MountTable::current()?.get(mount).map(|mount| mount.kind.clone()))
}

/// The mount points on one mount.
pub(super) struct Borders {
    table: Arc<MountTable>,
    mount: u64,
}

impl Borders {
    /// Those on the mount that `dir` was opened on.
    pub(super) fn around(dir: &PathFd) -> io::Result<Self> {
        Ok(Self { table: MountTable::current()?, mount: mounts::of(dir.on_same_volume())? })
    }

    /// Whether something is mounted on the entry `name` of `dir`.
    pub(super) fn has_mount_on(&self, dir: &PathFd, name: &[u8]) -> bool {
        !self.mounts_on(dir, name).is_empty()
    }

    /// Whether that is so, and `file_system` shows neither there nor further down, nor may be
    /// mounted there on demand.
    pub(super) fn bars(&self, dir: &PathFd, name: &[u8], file_system: u64) -> bool {
        let mounts = self.mounts_on(dir, name);
        let is_vacant = |mount: &Mount| {
            mount.kind == AUTOMOUNTER
                && !self.table.at(&mount.point).any(|it| it.parent == mount.id)
        };
        !mounts.is_empty()
            && !mounts.iter().any(|it| self.table.leads_to(it, file_system) || is_vacant(it))
    }

    /// The mount on an entry, or all of that name if its path is too long to tell them apart.
    fn mounts_on(&self, dir: &PathFd, name: &[u8]) -> Vec<&Mount> {
        let mut named: Vec<_> = self.table.named(self.mount, name).collect();
        if named.is_empty() {
            return named;
        }
        let is_certain = match dir.child_on_mount(name, IoMode::Wait) {
            Ok(_) => return Vec::new(),
            Err(error) => error.kind() == io::ErrorKind::CrossesDevices,
        };
        if is_certain && named.len() == 1 {
            return named;
        }
        let Ok(path) = path_of(dir) else { return if is_certain { named } else { Vec::new() } };
        let point = path.join(OsStr::from_bytes(name));
        if let Some(mount) = named.iter().find(|mount| mount.point == point) {
            return vec![mount];
        }
        // The kept table does not learn that a directory above a mount point has moved.
        let fresh = MountTable::read().unwrap_or_default();
        let is_there = |mount: &&Mount| fresh.get(mount.id).is_some_and(|it| it.point == point);
        if named.iter().any(is_there) || !is_certain {
            named.retain(is_there);
        }
        named
    }
}
