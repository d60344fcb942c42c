//! Takes a buffer to the bucket. The index names the object only when the file is committed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_store::Result;

use super::buffers::Taken;
use super::chunk::{ChunkId, Extents, Form, ObjectId, fill_if_riddled};
use super::overlay::Overlay;
use super::volume::Volume;

impl Volume {
    pub(super) fn new_object(&self, chunk: ChunkId) -> ObjectId {
        ObjectId { chunk, epoch: self.epoch, serial: self.last_serial.fetch_add(1, Relaxed) }
    }

    pub(super) async fn upload(self: Arc<Self>, chunk: ChunkId) {
        // Outages are waited out. After any other failure, those who wait must never be told "done".
        if self.try_upload(chunk).await.is_err() {
            self.fail().await;
        }
    }

    async fn try_upload(self: &Arc<Self>, chunk: ChunkId) -> Result<()> {
        let _turn = self.uploads.acquire().await;
        let taken = {
            // Not in the midst of a cut, or the extents read next could bring back what it drops.
            let _ledger = self.ledger.lock().await;
            self.buffers.lock().take(chunk)
        };
        let Some(Taken { mut data, staged, is_wanted }) = taken else { return Ok(()) };
        let object = self.new_object(chunk);

        let before = Overlay::from(self.extents(chunk).await?).covered_with(staged);
        let mut after = before.extents.clone();
        after.cover_with(Extents::of(&data, object, Form::Checked));
        let mut rewriting = None;
        if after.needs_rewriting() {
            rewriting = self.rewrites.acquire().await.ok();
            // If an old object cannot be read, the chunk stays in pieces, and the new data is safe.
            if let Ok(whole) = self.fetch(before.covered_with(data.clone().into())).await {
                data = whole;
                fill_if_riddled(&mut data);
            }
        }
        // Without a commit that is about to take it, it would stay in memory.
        let is_small = is_wanted && chunk.index == 0 && data.end() <= self.small_file_len;
        let (object, contents) = if is_small || data.is_empty() {
            (None, data.into())
        } else {
            self.objects.put(object, data.iter().map(|(_, bytes)| bytes.clone())).await;
            let extents = Extents::of(&data, object, Form::Checked);
            drop(data);
            (Some(object), extents.into())
        };
        drop(rewriting);

        let mut change = self.begin().await?;
        if self.edit_buffers(|buffers| buffers.stage(chunk, object, contents)).is_none() {
            object.into_iter().for_each(|object| change.discard(object));
        }
        change.apply().await
    }
}
