//! Puts written data in the index, where other servers see it, and makes it durable.
//!
//! All that one commit covers goes in one batch, so they see a file only as of some commit.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use pacenfs_store::{ByteRange, Error, FileId, Result};

use super::buffers::{Mark, Ready};
use super::change::Change;
use super::chunk::{ChunkId, Extents, Form};
use super::layout::{Key, Node};
use super::volume::Volume;

impl Volume {
    pub(super) async fn commit(self: &Arc<Self>, id: FileId, range: ByteRange) -> Result<()> {
        self.publish(ChunkId::covering(id.inode, range)).await?;
        // In turn: data may have left the buffers through a cut or removal that is still under way.
        let ledger = self.ledger.lock().await;
        let (exists, batch) = (self.attributes(id).await, ledger.needed_for(id.inode, range));
        drop(ledger);
        self.index.make_durable(batch).await?;
        exists.map(drop)
    }

    pub(super) async fn publish_everything(self: &Arc<Self>) -> Result<()> {
        let all = |inode| ChunkId::covering(inode, ByteRange::ALL);
        let files = self.edit_buffers(|buffers| {
            let files = buffers.files();
            files.iter().for_each(|&inode| drop(buffers.flush(all(inode))));
            files
        });
        for inode in files {
            self.publish(all(inode)).await?;
        }
        Ok(())
    }

    /// A failure only leaves the chunk to the file's next commit.
    pub(super) fn publish_soon(self: &Arc<Self>, chunk: ChunkId) {
        self.spawn(|volume| async move { volume.publish(chunk..=chunk).await.unwrap_or(()) });
    }

    /// Covers what has been written so far to `chunks`, which are of one file.
    pub(super) async fn publish(self: &Arc<Self>, chunks: RangeInclusive<ChunkId>) -> Result<()> {
        let Some((mark, receipts)) = self.edit_buffers(|buffers| buffers.flush(chunks.clone()))
        else {
            return Ok(());
        };
        for mut receipt in receipts {
            // Nothing is ever sent.
            let _ = receipt.changed().await;
        }
        self.attach(chunks, mark).await
    }

    async fn attach(self: &Arc<Self>, chunks: RangeInclusive<ChunkId>, mark: Mark) -> Result<()> {
        let mut change = self.begin().await?;
        let ready = self.buffers.lock().ready(chunks.clone(), mark);
        if ready.is_empty() {
            return Ok(());
        }
        let mut node = self.node_at(chunks.start().inode).await?.ok_or(Error::Io)?;
        for (chunk, ready) in ready {
            change.published.push((chunk, ready.count));
            self.attach_chunk(&mut change, &mut node, chunk, ready).await?;
        }
        change.put_node(node);
        change.apply().await
    }

    async fn attach_chunk(
        &self,
        change: &mut Change,
        node: &mut Node,
        chunk: ChunkId,
        Ready { contents, objects, .. }: Ready,
    ) -> Result<()> {
        if contents.end() > 0 {
            node.settled_size = node.settled_size.max(chunk.start() + u64::from(contents.end()));
        }
        let old = self.extents(chunk).await?;
        let mut new = old.clone();
        new.cover_with(contents.extents);
        if !contents.data.is_empty() {
            let object = self.new_object(chunk);
            let pieces = Vec::from_iter(contents.data.iter().map(|(_, bytes)| &bytes[..]));
            change.put(Key::Inline(object), &Bytes::from(pieces.concat()));
            new.cover_with(Extents::of(&contents.data, object, Form::Inline));
        }
        change.put_chunk(node, chunk, &old, &new);
        let needed = new.objects();
        for object in objects.into_iter().filter(|object| !needed.contains_key(object)) {
            change.discard(object);
        }
        Ok(())
    }
}
