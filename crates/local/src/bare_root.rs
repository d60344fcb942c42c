//! The export's root once more, on a copy of its mount that has nothing mounted on it.

use std::io;
use std::sync::OnceLock;

use pacenfs_os::fs::PathFd;
use pacenfs_os::is_shortage;
use pacenfs_os::mounts::{self, MountTable};

use super::node::Node;

#[derive(Default)]
pub(super) struct BareRoot {
    /// With its mount's id. Made when first needed, and `None` if the server may not.
    copy: OnceLock<Option<(PathFd, u64)>>,
}

impl BareRoot {
    /// Whether `node` was reached on the copy.
    pub(super) fn has_reached(&self, node: &Node) -> bool {
        let copy = self.copy.get().and_then(Option::as_ref);
        copy.is_some_and(|(_, copy)| node.mount().is_ok_and(|mount| mount == *copy))
    }

    pub(super) fn open(&self, root: &Node) -> io::Result<Option<PathFd>> {
        if self.copy.get().is_none()
            && let Ok(location) = root.location()
            && MountTable::current()?.has_mounts_in(&location.path)
        {
            let made = match mounts::bare_copy(&root.fd) {
                Ok(fd) => Some(mounts::of(fd.on_same_volume()).map(|mount| (fd, mount))?),
                Err(error) if is_shortage(&error) => return Err(error),
                Err(_) => None,
            };
            self.copy.get_or_init(|| made);
        }
        self.copy.get().and_then(Option::as_ref).map(|(fd, _)| fd.again()).transpose()
    }
}
