//! From the id that a client has to a file of the live tree or of a snapshot, and back.

use std::sync::Arc;

use bytes::Bytes;
use pacenfs_store::{Attributes, DirPage, Error, FileId, Listing, Name, Result};

use super::layout::{Key, Node, ROOT, SNAPSHOTS, Snapshot, in_snapshot, split_inode};
use super::snapshots::names_snapshots;
use super::tree::Tree;
use super::volume::Volume;

pub(super) fn is_in_snapshot(id: FileId) -> bool {
    id.inode > SNAPSHOTS.inode
}

/// For every change but the making and freeing of a snapshot.
pub(super) fn require_live(id: FileId) -> Result<()> {
    match id {
        _ if is_in_snapshot(id) => Err(Error::ReadOnly),
        SNAPSHOTS => Err(Error::NotPermitted),
        _ => Ok(()),
    }
}

pub(super) struct Place {
    pub tree: Arc<Tree>,
    /// 0 for the live tree.
    pub snapshot: u64,
    /// As `tree` knows it.
    pub id: FileId,
}

impl Volume {
    pub(super) async fn locate(&self, id: FileId) -> Result<Place> {
        let (snapshot, inode) = split_inode(id.inode);
        let tree = if snapshot == 0 {
            Arc::clone(&self.tree)
        } else {
            let record = self.index.get::<Snapshot>(Key::Snapshot(snapshot)).await?;
            let record = record.filter(|record| !record.is_freed).ok_or(Error::Stale)?;
            Box::pin(self.open_snapshot(&record)).await?
        };
        Ok(Place { tree, snapshot, id: FileId { inode, ..id } })
    }
}

impl Place {
    fn shown(&self, id: FileId) -> FileId {
        FileId { inode: in_snapshot(self.snapshot, id.inode), ..id }
    }

    fn show(&self, mut file: Attributes) -> Attributes {
        file.id = self.shown(file.id);
        file
    }

    /// With the ids of its own tree.
    pub async fn node(&self) -> Result<Node> {
        self.tree.node(self.id).await
    }

    pub async fn attributes(&self) -> Result<Attributes> {
        Ok(self.show(self.tree.attributes(self.id).await?))
    }

    /// A file that had the name `.snapshots` before there were snapshots keeps it.
    pub async fn lookup(&self, name: &Name) -> Result<Attributes> {
        match self.tree.lookup(self.id, name).await {
            Err(Error::NotFound) if names_snapshots(self.shown(self.id), name) => {
                self.tree.attributes_at(SNAPSHOTS.inode).await?.ok_or(Error::NotFound)
            }
            found => Ok(self.show(found?)),
        }
    }

    pub async fn parent(&self) -> Result<FileId> {
        if self.snapshot > 0 && self.id == ROOT {
            return Ok(SNAPSHOTS);
        }
        Ok(self.shown(self.tree.parent(self.id).await?))
    }

    pub async fn read_dir(&self, listing: Listing) -> Result<DirPage> {
        let mut page = self.tree.read_dir(self.id, listing).await?;
        for entry in &mut page.entries {
            entry.inode = in_snapshot(self.snapshot, entry.inode);
            entry.attributes = entry.attributes.map(|file| self.show(file));
        }
        Ok(page)
    }

    pub async fn read(&self, offset: u64, count: u32) -> Result<Bytes> {
        self.tree.read(self.id, offset, count).await
    }
}
