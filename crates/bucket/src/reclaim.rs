//! Deletes the objects that no file needs.
//!
//! An object joins a queue in the very batch that stops naming it, and is deleted a whole round
//! after that batch is durable. So neither a successor nor a follower that keeps up can need it.
//! If a snapshot does, it is kept instead.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use pacenfs_store::Result;

use super::chunk::{ChunkId, Extents, ObjectId};
use super::layout::Key;
use super::volume::Volume;
use super::write::MAX_BATCH;

const SHORTEST_ROUND: Duration = Duration::from_secs(1);

impl Volume {
    /// What fails has been logged, and is tried again in the next round.
    pub(super) async fn reclaim_for_ever(self: Arc<Self>, round: Duration) {
        let mut has_swept = self.epoch == 1;
        loop {
            let _ = self.release_removed_files().await;
            let freed = self.freed_snapshots().await.unwrap_or_default();
            let durable = self.make_all_durable().await;
            tokio::time::sleep(round.max(SHORTEST_ROUND)).await;
            if let Ok(summary) = durable {
                for snapshot in freed {
                    let _ = self.release_snapshot(snapshot).await;
                }
                let _ = self.delete_garbage_before(summary.next_garbage).await;
                let _ = self.delete_unused_checkpoints().await;
            }
            // Not at once, so that the last uploads of a writer that was fenced have arrived.
            has_swept = has_swept || self.discard_orphans().await.is_ok();
        }
    }

    /// Nothing else touches a removed file's chunks, so they are read outside the turn.
    async fn release_removed_files(self: &Arc<Self>) -> Result<()> {
        let mut from = 0;
        loop {
            let keys = Key::Removed(from).through(Key::Removed(u64::MAX));
            let files = self.index.first::<()>(keys, MAX_BATCH).await?;
            let Some(&(last, ())) = files.last() else { return Ok(()) };
            for (inode, ()) in files {
                self.release(inode).await?;
            }
            from = last + 1;
        }
    }

    async fn release(self: &Arc<Self>, inode: u64) -> Result<()> {
        let (key, mut from) = (|index| Key::Chunk(ChunkId { inode, index }), 0);
        loop {
            let chunks =
                self.index.first::<Extents>(key(from).through(key(u64::MAX)), MAX_BATCH).await?;
            let mut change = self.begin().await?;
            for (index, old) in &chunks {
                change.replace_extents(ChunkId { inode, index: *index }, old, &Extents::default());
                from = index + 1;
            }
            if chunks.len() < MAX_BATCH {
                change.delete(Key::Removed(inode));
                return change.apply().await;
            }
            change.apply().await?;
        }
    }

    async fn delete_garbage_before(self: &Arc<Self>, end: u64) -> Result<()> {
        let mut from = 0;
        while from < end {
            let keys = Key::Garbage(from).through(Key::Garbage(end - 1));
            let garbage = self.index.first::<ObjectId>(keys, MAX_BATCH).await?;
            let Some(&(last, _)) = garbage.last() else { break };
            let objects = garbage.iter().map(|&(_, object)| object).collect();
            let mut change = self.keep_or_delete(objects, u64::MAX).await?;
            garbage.iter().for_each(|&(place, _)| change.delete(Key::Garbage(place)));
            change.apply().await?;
            from = last + 1;
        }
        Ok(())
    }

    /// Finds what earlier writers uploaded and never named. They are fenced, so they never will.
    /// This writer's own uploads may be unfinished, and a later one's are not in this index.
    async fn discard_orphans(self: &Arc<Self>) -> Result<()> {
        let mut pages = self.objects.list().chunks(MAX_BATCH).map(Result::<Vec<_>>::from_iter);
        while let Some(page) = pages.try_next().await? {
            let mut orphans = Vec::new();
            for object in page {
                if object.epoch < self.epoch
                    && !self.extents(object.chunk).await?.objects().contains_key(&object)
                    && self.index.get::<u64>(Key::Kept(object)).await?.is_none()
                {
                    orphans.push(object);
                }
            }
            let mut change = self.begin().await?;
            orphans.into_iter().for_each(|object| change.discard(object));
            change.apply().await?;
        }
        Ok(())
    }
}
