//! Keeps the objects that snapshots need, and no others.
//!
//! An object that the live files have dropped is kept for the newest snapshot that names it. When
//! that is freed, it passes to an older one, or is deleted.

use std::sync::Arc;

use pacenfs_store::{Error, Result};

use super::change::Change;
use super::chunk::{ChunkId, ObjectId};
use super::layout::{Key, Record, Snapshot};
use super::tree::Tree;
use super::volume::Volume;
use super::write::MAX_BATCH;

impl Tree {
    /// A removed file's chunks stay in the index for a while.
    async fn needs(&self, object: ObjectId) -> Result<bool> {
        Ok(self.extents(object.chunk).await?.objects().contains_key(&object)
            && self.node_at(object.chunk.inode).await?.is_some())
    }
}

impl Volume {
    /// Deletes those of `objects` that no snapshot numbered below `end` needs. The change that it
    /// returns records the others.
    pub(super) async fn keep_or_delete(
        self: &Arc<Self>,
        mut objects: Vec<ObjectId>,
        end: u64,
    ) -> Result<Change> {
        let (snapshots, _) = self.settled_snapshots().await?;
        let mut kept = Vec::new();
        for (number, snapshot) in snapshots.iter().rev().filter(|(number, _)| *number < end) {
            let mut is_damaged = false;
            for object in std::mem::take(&mut objects) {
                let mut is_needed = (object.epoch, object.serial) < snapshot.next_object;
                if is_needed && !is_damaged {
                    match self.snapshot_needs(snapshot, object).await {
                        // Giving up would stop all deletion for as long as the snapshot exists.
                        Err(Error::Io) => {
                            tracing::error!(
                                snapshot = *number,
                                "a snapshot is damaged, so older objects stay until it is freed"
                            );
                            is_damaged = true;
                        }
                        answer => is_needed = answer?,
                    }
                }
                if is_needed {
                    kept.push((object, number));
                } else {
                    objects.push(object);
                }
            }
        }
        self.objects.delete(objects.clone()).await?;
        let mut change = self.begin().await?;
        // With an end, they come from a snapshot, which had kept them.
        if end < u64::MAX {
            objects.into_iter().for_each(|object| change.delete(Key::Kept(object)));
        }
        kept.into_iter().for_each(|(object, number)| change.put(Key::Kept(object), number));
        Ok(change)
    }

    async fn snapshot_needs(&self, snapshot: &Snapshot, object: ObjectId) -> Result<bool> {
        self.open_snapshot(snapshot).await?.needs(object).await
    }

    /// The oldest first, so that none passes objects to another of them.
    pub(super) async fn freed_snapshots(&self) -> Result<Vec<u64>> {
        let all = self.settled_snapshots().await?.0.into_iter();
        Ok(all.filter(|(_, snapshot)| snapshot.is_freed).map(|(number, _)| number).collect())
    }

    /// For a snapshot whose freeing has been durable for a round.
    pub(super) async fn release_snapshot(self: &Arc<Self>, number: u64) -> Result<()> {
        let key = |inode, index, epoch, serial| {
            Key::Kept(ObjectId { chunk: ChunkId { inode, index }, epoch, serial })
        };
        let mut keys = key(0, 0, 0, 0).through(key(u64::MAX, u64::MAX, u32::MAX, u64::MAX));
        loop {
            let rows = self.index.next_rows(&mut keys, MAX_BATCH).await?;
            if rows.is_empty() {
                break;
            }
            let own = rows.iter().filter(|row| u64::decode(&row.value) == Some(number));
            let own = Option::<Vec<_>>::from_iter(own.map(|row| ObjectId::decode(&row.key[1..])));
            let own = own.ok_or(Error::Io)?;
            if !own.is_empty() {
                self.keep_or_delete(own, number).await?.apply().await?;
            }
        }
        let mut change = self.begin().await?;
        change.delete(Key::Snapshot(number));
        change.apply().await
    }

    /// Those of snapshots that are released, or whose making was cut short.
    pub(super) async fn delete_unused_checkpoints(&self) -> Result<()> {
        let (snapshots, last) = self.settled_snapshots().await?;
        let mut unused = self.index.checkpoints();
        // A higher number may be a successor's, and so may `last` unless it is durable.
        unused.retain(|(number, _)| *number <= last && snapshots.iter().all(|it| it.0 != *number));
        for (_, checkpoint) in unused {
            self.make_all_durable().await?;
            self.index.delete_checkpoint(&checkpoint).await?;
        }
        Ok(())
    }
}
