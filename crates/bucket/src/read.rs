//! Reads file data: from the buffers where they have it, and otherwise through the cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pacenfs_store::{ByteRange, Error, FileId, FileKind, Result};

use super::chunk::{CHUNK_LEN, ChunkId, Extents, Form};
use super::layout::{Key, Node};
use super::overlay::Overlay;
use super::spans::Spans;
use super::tree::Tree;
use super::volume::Volume;

/// A bucket answers later than the disk that hints are sized for, so each is taken this many times.
const HINT_STRETCH: u64 = 5;

/// Where the bytes of part of a chunk were at one moment.
struct View {
    /// Cut to the file's size.
    range: Range<u32>,
    contents: Overlay,
}

impl Tree {
    pub(super) async fn read(&self, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let (chunk, start) = ChunkId::holding(id.inode, offset);
        let end = start + count.min(CHUNK_LEN);
        if end <= CHUNK_LEN {
            return self.read_chunk(id, chunk, start..end).await;
        }
        let next = ChunkId { index: chunk.index + 1, ..chunk };
        loop {
            let before = self.node(id).await?;
            let (first, rest) = tokio::try_join!(
                self.read_chunk(id, chunk, start..CHUNK_LEN),
                self.read_chunk(id, next, 0..end - CHUNK_LEN)
            )?;
            // A follower's halves must be of one commit.
            if self.index.is_writer() || self.node(id).await? == before {
                let is_whole = first.len() == (start..CHUNK_LEN).len();
                return Ok(if is_whole { [first, rest].concat().into() } else { first });
            }
        }
    }

    async fn read_chunk(&self, id: FileId, chunk: ChunkId, range: Range<u32>) -> Result<Bytes> {
        let mut tried = None;
        loop {
            let View { range, contents } = self.view(id, chunk, range.clone()).await?;
            if tried.replace(contents.extents.clone()).as_ref() == Some(&contents.extents) {
                return Err(Error::Io);
            }
            // Its object may have been replaced and deleted since the view.
            if let Ok(data) = self.fetch(contents).await {
                return Ok(data.flatten(range));
            }
        }
    }

    /// The bytes of `contents`, in their places.
    pub(super) async fn fetch(&self, contents: Overlay) -> Result<Spans<Bytes>> {
        let Overlay { extents, mut data } = contents;
        let mut in_objects = Extents::default();
        for (place, extent) in Vec::from_iter(extents.iter().map(|(place, &it)| (place, it))) {
            if extent.form != Form::Inline {
                in_objects.insert(place.start, extent);
                continue;
            }
            let whole = self.index.get::<Bytes>(Key::Inline(extent.object)).await?;
            let whole =
                whole.filter(|it| it.len() == extent.object_len as usize).ok_or(Error::Io)?;
            let start = extent.offset as usize;
            data.insert(place.start, whole.slice(start..start + place.len()));
        }
        data.cover_with(self.cache.read(&in_objects).await?);
        Ok(data)
    }

    /// Takes no turn. It looks at the buffers before the index, because data moves that way, and
    /// starts again if the file changed in the index meanwhile.
    async fn view(&self, id: FileId, chunk: ChunkId, range: Range<u32>) -> Result<View> {
        let stored_node = || self.index.get::<Node>(Key::Node(id.inode));
        let mut before = stored_node().await?;
        loop {
            let node =
                before.as_ref().filter(|node| node.attributes.id == id).ok_or(Error::Stale)?;
            if node.attributes.kind != FileKind::Regular {
                return Err(node.attributes.not_regular());
            }
            let (size, buffered) = {
                let buffers = self.buffers.lock();
                let file = buffers.attributes(id.inode).unwrap_or(node.attributes);
                (file.size, buffers.read(chunk, range.clone()))
            };
            let range = range.start..chunk.length_before(size).clamp(range.start, range.end);
            let contents = Overlay::from(self.extents(chunk).await?).covered_with(buffered);
            let contents = contents.within(range.clone());
            let after = stored_node().await?;
            if after == before {
                return Ok(View { range, contents });
            }
            before = after;
        }
    }

    async fn fetch_ahead(&self, inode: u64, range: ByteRange) -> Result<()> {
        let (first, last) = ChunkId::covering(inode, range).into_inner();
        for chunk in (first.index..=last.index).map(|index| ChunkId { inode, index }) {
            let wanted = chunk.length_before(range.start)..chunk.length_before(range.end);
            let extents = self.extents(chunk).await?.within(wanted);
            let extents = extents.iter().map(|(_, &extent)| extent);
            for extent in Vec::from_iter(extents.filter(|extent| extent.form != Form::Inline)) {
                self.cache.fetch_ahead(extent).await;
            }
        }
        Ok(())
    }
}

impl Volume {
    pub(super) fn read_ahead(self: &Arc<Self>, id: FileId, hinted: ByteRange) {
        let length = hinted.len().saturating_mul(HINT_STRETCH).min(self.cache.reach());
        let mut range = ByteRange::at(hinted.start, length);
        // Ending with a chunk, so that the next hint does not take a request for its remainder.
        if length > CHUNK_LEN.into() {
            range.end -= range.end % u64::from(CHUNK_LEN);
        }
        let Ok(turn) = Arc::clone(&self.hints).try_acquire_owned() else { return };
        self.spawn(|volume| async move {
            // The read itself will meet any error again.
            if let Ok(place) = volume.locate(id).await {
                let _ = place.tree.fetch_ahead(place.id.inode, range).await;
            }
            drop(turn);
        });
    }
}
