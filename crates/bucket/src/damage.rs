//! Says which file could not be read. No file records its names, so that takes a search.

use std::sync::Arc;

use pacenfs_store::{Cookie, FileId, Result};

use super::layout::{Key, Listed, ROOT, Record, SNAPSHOTS, in_snapshot};
use super::snapshots::FOLDER_NAME;
use super::tree::Tree;
use super::volume::Volume;
use super::write::MAX_BATCH;

/// Renames during the search could otherwise lead it in circles.
const MAX_DEPTH: usize = 4096;

impl Volume {
    /// One search runs at a time. Its result is kept, since clients try a read many times.
    pub(super) fn report_damage(self: &Arc<Self>, id: FileId, offset: u64) {
        let inode = id.inode;
        let Ok(turn) = Arc::clone(&self.reports).try_acquire_owned() else {
            return tracing::error!(inode, offset, "a file's data is damaged or missing");
        };
        self.spawn(|volume| async move {
            let mut last = volume.last_damaged.lock().await;
            if last.as_ref().is_none_or(|(known, _)| *known != inode) {
                *last = volume.full_path_of(id).await.ok().flatten().map(|path| (inode, path));
            }
            let file = last.as_ref().map_or(&b"?"[..], |(_, path)| path).escape_ascii();
            tracing::error!(%file, inode, offset, "a file's data is damaged or missing");
            drop(turn);
        });
    }

    pub(super) async fn full_path_of(&self, id: FileId) -> Result<Option<Vec<u8>>> {
        let place = self.locate(id).await?;
        let path = place.tree.path_of(place.id.inode).await?;
        if place.snapshot == 0 {
            return Ok(path);
        }
        let top = in_snapshot(place.snapshot, ROOT.inode);
        let top = self.find_name(top, (SNAPSHOTS.inode, SNAPSHOTS.inode)).await?;
        Ok(top
            .zip(path)
            .map(|((_, top), path)| [b"/", FOLDER_NAME, b"/", top.name.as_bytes(), &path].concat()))
    }
}

impl Tree {
    /// One of its paths from the top.
    pub(super) async fn path_of(&self, mut inode: u64) -> Result<Option<Vec<u8>>> {
        let (mut path, mut dirs) = (Vec::new(), (0, u64::MAX));
        for _ in 0..MAX_DEPTH {
            let Some((dir, listed)) = self.find_name(inode, dirs).await? else { break };
            path = [b"/", listed.name.as_bytes(), &path].concat();
            if dir == ROOT.inode {
                return Ok(Some(path));
            }
            let Some(node) = self.node_at(dir).await? else { break };
            (inode, dirs) = (dir, (node.parent, node.parent));
        }
        Ok(None)
    }

    async fn find_name(
        &self,
        inode: u64,
        (first, last): (u64, u64),
    ) -> Result<Option<(u64, Listed)>> {
        let mut keys =
            Key::Listed(first, Cookie::START).through(Key::Listed(last, Cookie(u64::MAX)));
        loop {
            let rows = self.index.next_rows(&mut keys, MAX_BATCH).await?;
            let mut names = rows
                .iter()
                .filter_map(|row| Key::first_number(&row.key).zip(Listed::decode(&row.value)));
            let found = names.find(|(_, listed)| listed.inode == inode);
            if found.is_some() || rows.is_empty() {
                return Ok(found);
            }
        }
    }
}
