//! Written data that the index does not name yet. It decides what is uploaded when, and does no I/O.
//!
//! A chunk has at most two buffers: one that takes writes, and an older one that is being uploaded.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use pacenfs_store::{Attributes, Timestamp};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::chunk::{CHUNK_LEN, ChunkId};
use super::layout::Node;
use super::spans::Spans;

/// Closes when its buffer's data is in the index, or is no longer part of the file.
pub(super) type Receipt = watch::Receiver<()>;

struct Buffer {
    data: Spans<Bytes>,
    /// With what was overwritten or cut since.
    written: u64,
    room: Option<OwnedSemaphorePermit>,
    /// Its place among the buffers that wait for more, until it is due for upload.
    resting: Option<u64>,
    /// How much of the chunk has stayed in the file since its upload began.
    kept: u32,
    done: watch::Sender<()>,
}

impl Buffer {
    fn room(&self) -> usize {
        self.room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }
}

#[derive(Default)]
struct Slot {
    leaving: Option<Buffer>,
    filling: Option<Buffer>,
}

impl Slot {
    /// The older first.
    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.leaving.iter().chain(&self.filling)
    }
}

/// A file that has buffers.
struct File {
    /// As clients see it.
    node: Node,
    buffers: u32,
    written: u64,
}

#[derive(Default)]
pub(super) struct Buffers {
    files: HashMap<u64, File>,
    slots: BTreeMap<ChunkId, Slot>,
    written: u64,
    /// Oldest first.
    resting: BTreeMap<u64, ChunkId>,
    resting_room: usize,
    max_resting_room: usize,
    last_place: u64,
    to_upload: Vec<ChunkId>,
}

impl Buffers {
    /// Half of all `room` frees itself without a commit, so a write that needs no more always gets it.
    pub fn new(room: usize) -> Self {
        Self { max_resting_room: room / 2, ..Self::default() }
    }

    /// The chunks that each need a task to [`take`](Self::take) and [`finish`](Self::finish) them.
    pub fn uploads_to_start(&mut self) -> Vec<ChunkId> {
        std::mem::take(&mut self.to_upload)
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn node(&self, inode: u64) -> Option<Node> {
        self.files.get(&inode).map(|file| file.node.clone())
    }

    /// Some programs take a file that uses no space for one large hole.
    pub fn attributes(&self, inode: u64) -> Option<Attributes> {
        let File { node: Node { attributes, .. }, written, .. } = self.files.get(&inode)?;
        let mut file = *attributes;
        file.used = attributes.size.min(attributes.used + written);
        Some(file)
    }

    pub fn read(&self, chunk: ChunkId, range: Range<u32>) -> Spans<Bytes> {
        let mut data = Spans::default();
        for buffer in self.slots.get(&chunk).into_iter().flat_map(Slot::buffers) {
            data.cover_with(buffer.data.within(range.clone()));
        }
        data
    }

    /// `node` is the file as it is after the write.
    pub fn write(
        &mut self,
        node: Node,
        (chunk, start): (ChunkId, u32),
        data: Bytes,
        room: OwnedSemaphorePermit,
    ) {
        let (length, new_room) = (data.len() as u64, room.num_permits());
        let (file, buffer) = self.open(node, chunk);
        file.written += length;
        buffer.written += length;
        buffer.data.insert(start, data);
        match &mut buffer.room {
            Some(held) => held.merge(room),
            none => *none = Some(room),
        }
        let (is_resting, is_full) = (buffer.resting.is_some(), buffer.written >= CHUNK_LEN.into());
        self.written += length;
        self.resting_room += if is_resting { new_room } else { 0 };
        if is_full {
            self.hurry(chunk);
        }
        while self.resting_room > self.max_resting_room
            && let Some((_, &oldest)) = self.resting.first_key_value()
        {
            self.hurry(oldest);
        }
    }

    /// Has an upload look at `chunk`, though nothing was written to it.
    pub fn revisit(&mut self, node: Node, chunk: ChunkId) {
        self.open(node, chunk);
        self.hurry(chunk);
    }

    fn open(&mut self, node: Node, chunk: ChunkId) -> (&mut File, &mut Buffer) {
        let file = self.files.entry(chunk.inode);
        let file = file.or_insert_with(|| File { node: node.clone(), buffers: 0, written: 0 });
        file.node = node;
        let buffer = self.slots.entry(chunk).or_default().filling.get_or_insert_with(|| {
            file.buffers += 1;
            self.last_place += 1;
            self.resting.insert(self.last_place, chunk);
            let (resting, done) = (Some(self.last_place), watch::Sender::new(()));
            Buffer {
                data: Spans::default(),
                written: 0,
                room: None,
                resting,
                kept: CHUNK_LEN,
                done,
            }
        });
        (file, buffer)
    }

    fn hurry(&mut self, chunk: ChunkId) {
        if let Some(Slot { leaving, filling: Some(buffer) }) = self.slots.get_mut(&chunk)
            && let Some(place) = buffer.resting.take()
        {
            self.resting.remove(&place);
            self.resting_room -= buffer.room();
            self.to_upload.extend(leaving.is_none().then_some(chunk));
        }
    }

    /// Makes all that `chunks` hold due for upload.
    pub fn flush(&mut self, chunks: RangeInclusive<ChunkId>) -> Vec<Receipt> {
        self.chunks_in(chunks.clone()).into_iter().for_each(|chunk| self.hurry(chunk));
        let buffers = self.slots.range(chunks).flat_map(|(_, slot)| slot.buffers());
        buffers.map(|buffer| buffer.done.subscribe()).collect()
    }

    fn chunks_in(&self, chunks: RangeInclusive<ChunkId>) -> Vec<ChunkId> {
        self.slots.range(chunks).map(|(&chunk, _)| chunk).collect()
    }

    /// Begins an upload. `None` if the file is gone.
    pub fn take(&mut self, chunk: ChunkId) -> Option<Spans<Bytes>> {
        let slot = self.slots.get_mut(&chunk)?;
        let buffer = slot.leaving.insert(Buffer { kept: CHUNK_LEN, ..slot.filling.take()? });
        Some(buffer.data.clone())
    }

    /// How much of a chunk that is being uploaded is still wanted. `None` if the file is gone.
    pub fn kept(&self, chunk: ChunkId) -> Option<u32> {
        Some(self.slots.get(&chunk)?.leaving.as_ref()?.kept)
    }

    /// Ends an upload, which the index names by now.
    pub fn finish(&mut self, chunk: ChunkId) {
        let Some(slot) = self.slots.get_mut(&chunk) else { return };
        let Some(buffer) = slot.leaving.take() else { return };
        match &slot.filling {
            Some(next) => self.to_upload.extend(next.resting.is_none().then_some(chunk)),
            None => drop(self.slots.remove(&chunk)),
        }
        self.written -= buffer.written;
        let Some(file) = self.files.get_mut(&chunk.inode) else { return };
        file.written -= buffer.written;
        file.buffers -= 1;
        if file.buffers == 0 {
            self.files.remove(&chunk.inode);
        }
    }

    /// Takes a changed file's node, and drops what lies past its end. Returns the node to store.
    ///
    /// Its change time is a nanosecond early for each buffer that stays. So each upload moves the
    /// stored time, as the clients of read-only servers need, and the time seen here stands still.
    pub fn update(&mut self, mut node: Node, ends_an_upload: bool) -> Node {
        let (inode, size) = (node.inode(), node.attributes.size);
        let Some(file) = self.files.get_mut(&inode) else { return node };
        if size < std::mem::replace(&mut file.node, node.clone()).attributes.size {
            let past_the_end = ChunkId::holding(inode, size).0..=ChunkId { inode, index: u64::MAX };
            for (chunk, slot) in self.slots.range_mut(past_the_end) {
                for buffer in slot.leaving.iter_mut().chain(&mut slot.filling) {
                    buffer.kept = buffer.kept.min(chunk.length_before(size));
                    buffer.data.cut(chunk.length_before(size));
                }
            }
        }
        let staying = file.buffers - u32::from(ends_an_upload);
        node.attributes.changed = earlier(node.attributes.changed, staying);
        node
    }

    pub fn forget(&mut self, inode: u64) {
        let Some(file) = self.files.remove(&inode) else { return };
        self.written -= file.written;
        for chunk in
            self.chunks_in(ChunkId { inode, index: 0 }..=ChunkId { inode, index: u64::MAX })
        {
            let filling = self.slots.remove(&chunk).and_then(|slot| slot.filling);
            if let Some(buffer @ Buffer { resting: Some(place), .. }) = &filling {
                self.resting.remove(place);
                self.resting_room -= buffer.room();
            }
        }
    }
}

fn earlier(time: Timestamp, nanoseconds: u32) -> Timestamp {
    match time.nanoseconds.checked_sub(nanoseconds) {
        Some(nanoseconds) => Timestamp { nanoseconds, ..time },
        None => Timestamp {
            seconds: time.seconds - 1,
            nanoseconds: time.nanoseconds + 1_000_000_000 - nanoseconds,
        },
    }
}
