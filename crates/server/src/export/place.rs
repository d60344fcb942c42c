//! Where on this machine an export's files are.

use std::path::PathBuf;

use pacenfs_local::LocalStore;
use pacenfs_os::mounts::{Crossed, MountTable};
use pacenfs_store::Store;

/// The directory of this machine that an export serves.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub dir: PathBuf,
    /// The mount whose top it is, which stays the same if a directory above is renamed.
    pub mount: Option<u64>,
    /// The embedder wraps no store, and has checked nesting itself.
    pub is_configured: bool,
}

impl Place {
    /// `configured` is what `Export::checked_directory` was given.
    pub fn of(store: &dyn Store, configured: Option<PathBuf>) -> Option<Self> {
        let is_configured = configured.is_some();
        let root = store
            .as_local()
            .and_then(|it| it.downcast_ref::<LocalStore>()?.known_location(store.root()));
        let is_listed = |mount, path| {
            MountTable::current().is_ok_and(|table| table.at(path).any(|it| it.id == mount))
        };
        let top = root.as_ref().filter(|it| it.is_mount_root || is_listed(it.mount, &*it.path));
        let mount = top.map(|root| root.mount);
        Some(Self { dir: configured.or(root.map(|root| root.path))?, mount, is_configured })
    }

    pub fn is_top_of(&self, mount: &Crossed) -> bool {
        self.mount == Some(mount.id) || self.dir == mount.point
    }
}
