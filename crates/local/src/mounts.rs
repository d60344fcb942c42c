//! Which mounts a file lies behind. The store enters them all, and the server decides who may.
//!
//! An id does not tell: a bind mount shows files under the ids that they have anyway.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use pacenfs_os::fs::Family;
use pacenfs_os::mounts::{self, Crossed, MountTable};
use pacenfs_store::{Error, FileId, Name, Result};

use super::abandoned::Topic;
use super::location::Location;
use super::node::Node;
use super::reached::Reached;
use super::store::LocalStore;
use super::tree::Tree;

#[doc(hidden)]
impl LocalStore {
    /// Where `id` is, if that is known without a search. This may block.
    pub fn known_location(&self, id: FileId) -> Option<Location> {
        let tree = self.tree();
        tree.trusted(id).or_else(|| Some(tree.locate(id).ok()??.0))?.location().ok()
    }

    /// Whether it is on a file system that has subvolumes.
    pub fn has_subvolumes(&self) -> bool {
        self.tree().root.volume.family == Family::Btrfs
    }

    /// True only if `id` was seen lately with no mount between it and the root.
    pub fn is_on_root_mount(&self, id: FileId) -> bool {
        let tree = self.tree();
        let own = tree.root.if_open(|root| root.node.mount.get().copied()).flatten();
        own.is_some() && tree.trusted(id).is_some_and(|node| node.mount.get().copied() == own)
    }

    pub async fn location(&self, id: FileId) -> Result<Location> {
        let locate =
            |node: Arc<Node>| self.read_off_thread(Topic::of(id), move |_| Ok(node.location()?));
        let location = locate(self.node(id).await?).await?;
        // That is the path of a file that the kernel has opened by its handle alone.
        if location.path != Path::new("/") || id == self.tree().root_id() {
            return Ok(location);
        }
        locate(Box::pin(self.search_for_name(id)).await?).await
    }

    /// The mounts on the way from the root to `id`.
    pub async fn mounts_above(&self, id: FileId) -> Result<Vec<Crossed>> {
        let own = self.mount_of(&self.node(self.tree().root_id()).await?).await?;
        for _ in 0..2 {
            let node = self.node(id).await?;
            let mount = self.mount_of(&node).await?;
            if mount == own || self.tree().is_on_bare_root(&node) {
                return Ok(Vec::new());
            }
            if let Some(way) = MountTable::current()?.between(own, mount) {
                return Ok(way);
            }
            // Its mount was detached, and another may show it by now.
            self.read_off_thread(Topic::of(id), move |tree| {
                Ok(tree.nodes.remove(id.into()).is_some())
            })
            .await?;
        }
        Err(Error::Stale)
    }

    /// A test that is false for a name in `dir` only if nothing is mounted on it.
    pub async fn may_be_covered(&self, dir: FileId) -> Result<impl Fn(&Name) -> bool> {
        let below = self.mount_of(&self.node(dir).await?).await?;
        let table = MountTable::current()?;
        Ok(move |name: &Name| table.may_cover(below, name.as_bytes()))
    }

    /// The mounts that stand on the entry `name` of `dir`, lowest first.
    pub async fn mounts_on(&self, dir: FileId, name: &Name) -> Result<Vec<Crossed>> {
        let dir = self.node(dir).await?;
        let (below, table) = (self.mount_of(&dir).await?, MountTable::current()?);
        if !table.may_cover(below, name.as_bytes()) {
            return Ok(Vec::new());
        }
        let name = name.clone();
        self.read_off_thread(Topic::of((dir.id, &name)), move |tree| {
            let entry = tree.opening(|| tree.modes.child(&dir.fd, name.as_bytes()))?;
            table.between(below, mounts::of(entry.on_same_volume())?).ok_or(Error::TryLater)
        })
        .await
    }

    /// Looks for a way to `id` that crosses fewer mounts, and says whether it took one. A file that
    /// was met through a bind mount may have its own place in the export too.
    pub async fn take_shorter_way(&self, id: FileId) -> Result<bool> {
        let node = self.node(id).await?;
        self.identify_off_thread(Topic::of(id), move |tree| {
            let until = tree.trust_from_now();
            let shorter = tree.shorter_way(&node)?;
            // Also without one, so that the next lookup of a hard link to it sets the way.
            tree.nodes.remove(node.key());
            Ok(shorter.map(|reached| tree.adopt(reached, until)).transpose()?.is_some())
        })
        .await
    }

    async fn mount_of(&self, node: &Arc<Node>) -> Result<u64> {
        if node.volume.is_local() || node.mount.get().is_some() {
            return Ok(node.mount()?);
        }
        let node = Arc::clone(node);
        Box::pin(self.read_off_thread(Topic::of(node.id), move |_| Ok(node.mount()?))).await
    }
}

impl Tree {
    fn shorter_way(&self, node: &Node) -> io::Result<Option<Reached>> {
        let root = self.open_root()?.node.location();
        let (Ok(root), Ok(met)) = (root, node.location()) else { return Ok(None) };
        // Paths change without notice, so the table is read afresh.
        let table = self.opening(MountTable::read)?;
        let ancestry: Vec<_> = table.ancestry(met.mount).collect();
        let Some((met_on, above)) = ancestry.split_first() else { return Ok(None) };
        for path in above.iter().rev().filter_map(|mount| mount.translate(&met.path, met_on)) {
            if let Ok(route) = path.strip_prefix(&root.path)
                && let Some(reached) = self.descend_to(route.as_os_str().as_bytes(), node.key())?
            {
                return Ok(Some(reached));
            }
        }
        Ok(None)
    }
}
