//! Takes a buffer to the bucket: first the object, then the batch that names it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use pacenfs_store::{Error, Result};

use super::chunk::{ChunkId, Extents, ObjectId, fill_if_riddled};
use super::spans::Spans;
use super::volume::Volume;

impl Volume {
    pub(super) async fn upload(self: Arc<Self>, chunk: ChunkId) {
        // Outages are waited out. After any other failure, those who wait must never be told "done".
        if self.try_upload(chunk).await.is_err() {
            self.fail().await;
        }
    }

    async fn try_upload(self: &Arc<Self>, chunk: ChunkId) -> Result<()> {
        let _turn = self.uploads.acquire().await;
        let data = {
            // Not in the midst of a cut, or the extents read next could bring back what it drops.
            let _ledger = self.ledger.lock().await;
            self.buffers.lock().take(chunk)
        };
        let Some(mut data) = data else { return Ok(()) };
        let object =
            ObjectId { chunk, epoch: self.epoch, serial: self.last_serial.fetch_add(1, Relaxed) };

        let mut after = self.extents(chunk).await?;
        after.cover_with(Extents::of(&data, object));
        let mut rewriting = None;
        if after.needs_rewriting() {
            rewriting = self.rewrites.acquire().await.ok();
            data.iter().for_each(|(newer, _)| after.remove(newer));
            self.add_stored(&mut data, &after).await;
        }
        let new = Extents::of(&data, object);
        if !new.is_empty() {
            let payload = data.iter().map(|(_, bytes)| bytes.clone()).collect();
            self.objects.put(object, payload).await;
        }
        drop((data, rewriting));
        self.attach(object, new).await
    }

    /// If an old object cannot be read, the chunk stays in pieces, and the new data is still safe.
    async fn add_stored(&self, data: &mut Spans<Bytes>, stored: &Extents) {
        if let Ok(older) = self.cache.read(stored).await {
            data.cover_with(older);
            fill_if_riddled(data);
        }
    }

    async fn attach(self: &Arc<Self>, object: ObjectId, mut extents: Extents) -> Result<()> {
        let (chunk, is_uploaded) = (object.chunk, !extents.is_empty());
        let mut change = self.begin().await?;
        let kept = self.buffers.lock().kept(chunk);
        extents.cut(kept.unwrap_or(0));
        if is_uploaded && extents.is_empty() {
            change.discard(object);
        }
        if kept.is_some() {
            let mut node = self.node_at(chunk.inode).await?.ok_or(Error::Io)?;
            if !extents.is_empty() {
                node.settled_size = node.settled_size.max(chunk.start() + u64::from(extents.end()));
                let old = self.extents(chunk).await?;
                let mut new = old.clone();
                new.cover_with(extents);
                change.put_chunk(&mut node, chunk, &old, &new);
            }
            change.put_node(node);
            change.uploaded = Some(chunk);
        }
        change.apply().await
    }
}
