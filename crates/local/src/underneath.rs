//! The files that mounts cover, which Linux's server shows in place of a mount that it hides.
//!
//! No path leads to them from the root. They are reached from a copy of the root's mount that has
//! nothing mounted on it, under the same routes and ids as before they were covered.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_os::fs::Anchor;
use pacenfs_os::is_shortage;
use pacenfs_os::mounts::{self, MountTable};
use pacenfs_store::{Attributes, FileId, Name, Result};

use super::LocalStore;
use super::node::Node;
use super::query::describe;
use super::tree::{Reached, Tree};
use super::volume::Key;

/// The root once more, on the copy.
struct BareRoot {
    anchor: Anchor,
    mount: u64,
}

#[derive(Default)]
pub(super) struct Underneath {
    /// Set once some rule hides mounts.
    is_wanted: AtomicBool,
    /// Made when first needed. `None` if the server may not.
    root: OnceLock<Option<BareRoot>>,
}

/// What has a name that a mount stands on.
pub enum Covered {
    /// The file below the mount.
    Reached(Attributes),
    /// The server may not look below.
    OutOfReach {
        /// Whether a directory is there.
        is_dir: bool,
    },
}

#[doc(hidden)]
impl LocalStore {
    /// Makes covered files part of the store, if the server has the right.
    pub fn uncover(&self) {
        self.tree().underneath.is_wanted.store(true, Relaxed);
    }

    pub async fn covered(&self, dir: FileId, name: &Name) -> Result<Covered> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.identify_off_thread(move |tree| {
            let name = name.as_bytes();
            let Some(bare) = tree.bare_directory(&dir)? else {
                // Only a directory can be mounted on a directory.
                let is_dir = dir.anchor.status_of(name).ok().is_none_or(|top| top.is_dir());
                return Ok(Covered::OutOfReach { is_dir });
            };
            let reached = tree.enter(bare.as_dir(), name)?;
            let (node, status) = tree.adopt_entry(&dir, name, reached)?;
            Ok(Covered::Reached(describe(node.id, &status)))
        })
        .await
    }
}

impl Tree {
    /// Whether `node` was reached on the copy.
    pub(super) fn is_uncovered(&self, node: &Node) -> bool {
        let root = self.underneath.root.get().and_then(Option::as_ref);
        root.is_some_and(|root| node.mount().is_ok_and(|mount| mount == root.mount))
    }

    fn bare_root(&self) -> io::Result<Option<&BareRoot>> {
        let Underneath { is_wanted, root } = &self.underneath;
        if root.get().is_none()
            && is_wanted.load(Relaxed)
            && let Ok(location) = self.root.location()
            && MountTable::current()?.has_mounts_in(&location.path)
        {
            let made = match self.opening(|| mounts::bare_copy(&self.root.anchor)) {
                Ok(anchor) => {
                    Some(BareRoot { mount: mounts::of(anchor.on_same_volume())?, anchor })
                }
                Err(error) if is_shortage(&error) => return Err(error),
                Err(_) => None,
            };
            root.get_or_init(|| made);
        }
        Ok(root.get().and_then(Option::as_ref))
    }

    /// Opens `route` as if nothing were mounted.
    pub(super) fn descend_underneath(&self, route: &[u8]) -> io::Result<Option<Reached>> {
        self.bare_root()?.map_or(Ok(None), |root| self.descend_from(&root.anchor, route))
    }

    /// Opens the directory `above`, which holds `dir` at `route`, even if a mount covers that.
    pub(super) fn descend_above(
        &self,
        above: &[u8],
        (route, dir): (&[u8], Key),
    ) -> io::Result<Option<Reached>> {
        let is_covered = self.bare_root()?.is_some() && self.descend_to(route, dir)?.is_none();
        if is_covered { self.descend_underneath(above) } else { self.descend(above) }
    }

    /// `dir` once more, with nothing mounted on its entries.
    fn bare_directory(&self, dir: &Node) -> io::Result<Option<Reached>> {
        let indexed = self.index.route(dir.key()).map(|route| route.to_vec());
        for route in indexed.into_iter().chain(self.present_route(dir)) {
            if let Some(bare) = self.descend_underneath(&route)?.filter(|it| it.key() == dir.key())
            {
                return Ok(Some(bare));
            }
        }
        Ok(None)
    }
}
