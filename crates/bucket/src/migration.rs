//! Rewrites the data of layout 1, which has no checksums, while the files are being served.
//!
//! Each chunk moves in one batch, like any other rewrite, so a writer may die at any step.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_store::{Error, Result};

use super::chunk::{ChunkId, Extents};
use super::layout::Key;
use super::volume::Volume;
use super::write::MAX_BATCH;

/// As the value of [`Key::Migrated`].
pub(super) const ALL_FILES: u64 = u64::MAX;
const FIRST_PAUSE: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

impl Volume {
    pub(super) async fn migrate(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        while self.try_migrate().await.is_err() {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn try_migrate(self: &Arc<Self>) -> Result<()> {
        let mut done = self.index.get(Key::Migrated).await?.unwrap_or(0);
        if done == ALL_FILES {
            return Ok(());
        }
        tracing::info!("rewriting the bucket's older data with checksums");
        let mut from = ChunkId { inode: done, index: 0 };
        let mut first_failed = None;
        while done != ALL_FILES {
            let last = ChunkId { inode: u64::MAX, index: u64::MAX };
            let keys = Key::Chunk(from).through(Key::Chunk(last));
            let page = self.index.first::<Extents>(keys, MAX_BATCH).await?;
            for (_, extents) in &page {
                let Some((_, first)) = extents.iter().next().map(|(at, it)| (at, *it)) else {
                    continue;
                };
                let chunk = first.object.chunk;
                if extents.has_unchecked() && !self.rewrite(chunk).await? {
                    first_failed.get_or_insert(chunk.inode);
                }
                from = ChunkId { index: chunk.index + 1, ..chunk };
            }
            done = if page.len() < MAX_BATCH { ALL_FILES } else { from.inode };
            let mut change = self.begin().await?;
            change.put(Key::Migrated, &first_failed.unwrap_or(done));
            change.apply().await?;
        }
        if let Some(inode) = first_failed {
            tracing::warn!(inode, "some older data cannot be read, and still has no checksums");
            return Err(Error::Io);
        }
        tracing::info!("the bucket's older data has been rewritten");
        Ok(())
    }

    /// Returns whether it is done, which it is not if an old object could not be read.
    async fn rewrite(self: &Arc<Self>, chunk: ChunkId) -> Result<bool> {
        let ledger = self.ledger.lock().await;
        let Some(node) = self.node_at(chunk.inode).await? else { return Ok(true) };
        self.edit_buffers(|buffers| buffers.revisit(node, chunk));
        drop(ledger);
        self.publish(chunk..=chunk).await?;
        Ok(!self.extents(chunk).await?.has_unchecked())
    }
}
