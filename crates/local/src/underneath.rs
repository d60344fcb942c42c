//! The files that mounts cover, which Linux's server shows in place of a mount that it hides.
//!
//! No path leads to them from the root. They are reached from a copy of the root's mount that has
//! nothing mounted on it, under the same routes and ids as before they were covered.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_store::{Attributes, FileId, Name, Result};

use super::abandoned::Topic;
use super::node::Node;
use super::query::describe;
use super::reached::Reached;
use super::store::LocalStore;
use super::tree::Tree;
use super::volume::Key;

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
        self.tree().is_uncovered.store(true, Relaxed);
    }

    pub async fn covered(&self, dir: FileId, name: &Name) -> Result<Covered> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.identify_off_thread(Topic::of((dir.id, &name)), move |tree| {
            let name = name.as_bytes();
            let Some(bare) = tree.bare_directory(&dir)? else {
                // Only a directory can be mounted on a directory.
                let is_dir = dir.fd.cached_status_of(name).ok().is_none_or(|top| top.is_dir());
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
    /// Opens the directory `above`, which holds `dir` at `route`, even if a mount covers that.
    pub(super) fn descend_above(
        &self,
        above: &[u8],
        (route, dir): (&[u8], Key),
    ) -> io::Result<Option<Reached>> {
        let is_covered = self.open_bare_root()?.is_some() && self.descend_to(route, dir)?.is_none();
        if is_covered { self.descend_underneath(above) } else { self.descend(above) }
    }

    /// `dir` once more, with nothing mounted on its entries.
    fn bare_directory(&self, dir: &Node) -> io::Result<Option<Reached>> {
        let indexed = self.index.route(dir.key()).map(|route| route.to_vec());
        for route in indexed.into_iter().chain(self.present_route(&dir.fd)) {
            if let Some(bare) = self.descend_underneath(&route)?.filter(|it| it.key() == dir.key())
            {
                return Ok(Some(bare));
            }
        }
        Ok(None)
    }
}
