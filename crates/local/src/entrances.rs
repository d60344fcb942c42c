//! The mounts inside the export, as the mount table lists them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use pacenfs_os::mounts::{self, MountTable};

use super::location::path_of;
use super::reached::{Reached, leads_nowhere};
use super::tree::Tree;
use super::volume::Key;

/// A mount inside the export.
pub(super) struct Entrance {
    pub route: Vec<u8>,
    pub file_system: u64,
    /// Whether the route passes through another file system that may hang.
    pub is_remote: bool,
    /// Whether that is so, or the mount itself may hang.
    pub may_hang: bool,
}

impl Entrance {
    /// The last name of its mount point.
    pub(super) fn name(&self) -> &[u8] {
        self.route.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }
}

impl Tree {
    /// The directory that holds `entrance`, and what is mounted, unless the route leads elsewhere by
    /// now. It is not indexed: a bind mount would take the place of the directory that it shows.
    pub(super) fn open_entrance(&self, entrance: &Entrance) -> io::Result<Option<(Key, Reached)>> {
        let (Entrance { route, file_system, .. }, name) = (entrance, entrance.name());
        let above = self.descend_toward(&route[..route.len() - name.len()], *file_system)?;
        let Some(above) = above else { return Ok(None) };
        match self.enter(above.as_dir(), name) {
            Err(error) if leads_nowhere(&error) => Ok(None),
            top => {
                Ok(Some((above.key(), top?)).filter(|it| it.1.volume.file_system == *file_system))
            }
        }
    }

    /// The mounts that paths from the root lead to.
    pub(super) fn entrances(&self) -> io::Result<Vec<Entrance>> {
        let top = Arc::clone(&self.open_root()?.node);
        let own = top.mount()?;
        if !self.opening(MountTable::current)?.has_mounts_on(own) {
            return Ok(Vec::new());
        }
        // Paths change without notice, so the table is read afresh.
        let (root, table) = (path_of(&top.fd)?, self.opening(MountTable::read)?);
        if root != path_of(&top.fd)? {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let inner = table.inside(own, &root).into_iter();
        let entrances = inner.map(|mounts::Inner { mount, route, is_remote }| Entrance {
            route: route.as_os_str().as_bytes().into(),
            file_system: mount.device,
            is_remote,
            may_hang: is_remote || mount.may_hang(),
        });
        Ok(entrances.collect())
    }
}
