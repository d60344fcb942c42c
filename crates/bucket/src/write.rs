//! Changes a file's data and attributes.

use std::sync::Arc;

use bytes::Bytes;
use pacenfs_store::{ByteRange, Caller, Error, FileId, FileKind, Result, SetAttributes};

use super::change::Change;
use super::chunk::{CHUNK_LEN, ChunkId, Extents};
use super::layout::{Key, Node, ROOT};
use super::volume::Volume;

/// What the smallest write takes of the buffers' room, for the records around its bytes.
const LEAST_ROOM: u32 = 4096;
/// The most keys that one batch walks through.
pub(super) const MAX_BATCH: usize = 1000;

pub(super) fn checked_size(size: Option<u64>) -> Result<u64> {
    size.filter(|&size| i64::try_from(size).is_ok()).ok_or(Error::TooLarge)
}

impl Volume {
    async fn regular_file(&self, id: FileId) -> Result<Node> {
        let node = self.node(id).await?;
        match node.attributes.kind {
            FileKind::Regular => Ok(node),
            _ => Err(node.attributes.not_regular()),
        }
    }

    /// Returns how many bytes there was room for, and fails if that is none.
    pub(super) async fn write(
        self: &Arc<Self>,
        caller: &Caller,
        id: FileId,
        offset: u64,
        pieces: &[Bytes],
    ) -> Result<usize> {
        self.require_writer()?;
        self.regular_file(id).await?;
        checked_size(offset.checked_add(pieces.iter().map(|piece| piece.len() as u64).sum()))?;
        let mut count = 0;
        for piece in pieces {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                let written = match self.write_some(caller, id, offset + count as u64, rest).await {
                    Err(Error::NoSpace) if count > 0 => return Ok(count),
                    outcome => outcome?,
                };
                (rest, count) = (&rest[written..], count + written);
            }
        }
        Ok(count)
    }

    async fn write_some(
        self: &Arc<Self>,
        caller: &Caller,
        id: FileId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<usize> {
        match self.buffer(caller, id, offset, bytes).await {
            // Buffered bytes count in full until their commit shows how many replace others.
            Err(Error::NoSpace) => {
                self.publish_everything().await?;
                self.buffer(caller, id, offset, bytes).await
            }
            outcome => outcome,
        }
    }

    /// Takes as much of `bytes` as lies in one chunk and within the size limit.
    async fn buffer(
        self: &Arc<Self>,
        caller: &Caller,
        id: FileId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<usize> {
        let place = ChunkId::holding(id.inode, offset);
        let length = bytes.len().min((CHUNK_LEN - place.1) as usize);
        let room = Arc::clone(&self.room).acquire_many_owned(LEAST_ROOM.max(length as u32));
        let room = room.await.map_err(|_| Error::TryLater)?;
        // A copy, since a slice would keep alive the whole of the buffer that the call came in.
        let mut data = Bytes::copy_from_slice(&bytes[..length]);

        let ledger = self.ledger.lock().await;
        let mut node = self.regular_file(id).await?;
        let count = self.free(&ledger.summary).min(length as u64);
        if count == 0 {
            return Err(Error::NoSpace);
        }
        data.truncate(count as usize);
        node.attributes.size = node.attributes.size.max(offset + count);
        node.attributes.mark_rewritten(caller);
        self.edit_buffers(|buffers| buffers.write(node, place, data, room));
        Ok(count as usize)
    }

    pub(super) async fn set_attributes(
        self: &Arc<Self>,
        caller: &Caller,
        id: FileId,
        new: &SetAttributes,
    ) -> Result<()> {
        // Or the stored file would grow over buffered data, and show zeros in its place.
        if let Some(size) = new.size
            && size > self.node(id).await?.settled_size
        {
            self.publish(ChunkId::covering(id.inode, ByteRange { start: 0, end: size })).await?;
        }
        loop {
            let mut change = self.begin().await?;
            let mut node = self.node(id).await?;
            let is_done = match new.size {
                None => true,
                Some(_) if node.attributes.kind != FileKind::Regular => {
                    return Err(node.attributes.not_regular());
                }
                size => self.resize(&mut change, &mut node, checked_size(size)?).await?,
            };
            node.attributes.change(caller, new);
            if id == ROOT {
                change.give_snapshots_to_owner_of(&node.attributes).await?;
            }
            change.put_node(node);
            if is_done {
                change.record(caller, None);
            }
            change.apply().await?;
            if is_done {
                return Ok(());
            }
        }
    }

    /// Returns whether the file has reached `size`. A large one is cut from its end, a batch at a time.
    async fn resize(&self, change: &mut Change, node: &mut Node, mut size: u64) -> Result<bool> {
        let (inode, mut is_done) = (node.inode(), true);
        if size < node.settled_size {
            let (first, last) =
                ChunkId::covering(inode, ByteRange { start: size, end: u64::MAX }).into_inner();
            let keys = Key::Chunk(first).through(Key::Chunk(last));
            let mut chunks = self.index.last::<Extents>(keys, MAX_BATCH + 1).await?;
            if chunks.len() > MAX_BATCH {
                chunks.pop();
                (size, is_done) =
                    (ChunkId { inode, index: chunks[MAX_BATCH - 1].0 }.start(), false);
            }
            for (index, old) in chunks {
                let chunk = ChunkId { inode, index };
                let new = old.within(0..chunk.length_before(size));
                change.put_chunk(node, chunk, &old, &new);
                change.wasteful = new.needs_rewriting().then_some(chunk);
            }
        }
        (node.attributes.size, node.settled_size) = (size, size);
        Ok(is_done)
    }
}
