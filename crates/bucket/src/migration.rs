//! Rewrites the data of layout 1, which has no checksums, while the files are being served.
//!
//! Each chunk moves in one batch, like any other rewrite, so a writer may die at any step.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_store::Result;

use super::chunk::{ChunkId, Extents};
use super::layout::Key;
use super::volume::Volume;
use super::write::MAX_BATCH;

/// As the value of [`Key::Migrated`].
pub(super) const ALL_FILES: u64 = u64::MAX;
const RETRY_PAUSE: Duration = Duration::from_secs(600);

impl Volume {
    pub(super) async fn migrate(self: Arc<Self>) {
        while self.try_migrate().await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_migrate(self: &Arc<Self>) -> Result<()> {
        let mut done = self.index.get(Key::Migrated).await?.unwrap_or(0);
        if done == ALL_FILES {
            return Ok(());
        }
        tracing::info!("rewriting the bucket's older data with checksums");
        let mut from = ChunkId { inode: done, index: 0 };
        while done != ALL_FILES {
            let last = ChunkId { inode: u64::MAX, index: u64::MAX };
            let keys = Key::Chunk(from).through(Key::Chunk(last));
            let page = self.index.first::<Extents>(keys, MAX_BATCH).await?;
            for (_, extents) in &page {
                let Some((_, first)) = extents.iter().next().map(|(at, it)| (at, *it)) else {
                    continue;
                };
                let chunk = first.object.chunk;
                if extents.has_unchecked() {
                    self.rewrite(chunk).await?;
                }
                from = ChunkId { index: chunk.index + 1, ..chunk };
            }
            done = if page.len() < MAX_BATCH { ALL_FILES } else { from.inode };
            let mut change = self.begin().await?;
            change.put(Key::Migrated, &done);
            change.apply().await?;
        }
        tracing::info!("the bucket's older data has been rewritten");
        Ok(())
    }

    async fn rewrite(self: &Arc<Self>, chunk: ChunkId) -> Result<()> {
        let ledger = self.ledger.lock().await;
        let Some(node) = self.node_at(chunk.inode).await? else { return Ok(()) };
        self.edit_buffers(|buffers| buffers.revisit(node, chunk));
        drop(ledger);
        self.publish(chunk..=chunk).await
    }
}
