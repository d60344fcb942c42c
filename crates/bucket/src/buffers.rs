//! Written data that the index does not name yet. It decides what is uploaded when, and does no I/O.
//!
//! A chunk has at most two buffers: one that takes writes, and an older one that is being uploaded.
//! An upload that has ended is *staged* until a commit puts it in the index.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use pacenfs_store::{Attributes, ByteRange, Timestamp};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::chunk::{CHUNK_LEN, ChunkId, ObjectId};
use super::layout::Node;
use super::overlay::Overlay;
use super::spans::Spans;

/// Closes when its buffer's data is staged, or is no longer part of the file.
pub(super) type Receipt = watch::Receiver<()>;

/// Orders the buffers by when they were opened.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark(u64);

/// What an upload begins with.
pub(super) struct Taken {
    pub data: Spans<Bytes>,
    /// The chunk's earlier uploads.
    pub staged: Overlay,
    /// Whether a commit waits for it.
    pub is_wanted: bool,
}

/// A chunk's oldest staged uploads.
#[derive(Default)]
pub(super) struct Ready {
    pub count: usize,
    pub contents: Overlay,
    /// With those that were overwritten or cut off since.
    pub objects: Vec<ObjectId>,
}

struct Staged {
    mark: Mark,
    written: u64,
    object: Option<ObjectId>,
    contents: Overlay,
}

struct Buffer {
    mark: Mark,
    data: Spans<Bytes>,
    /// With what was overwritten or cut since.
    written: u64,
    room: Option<OwnedSemaphorePermit>,
    /// It waits for more, and is not yet due for upload.
    is_resting: bool,
    is_wanted: bool,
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
    /// Oldest first.
    staged: Vec<Staged>,
    leaving: Option<Buffer>,
    filling: Option<Buffer>,
}

impl Slot {
    /// The older first.
    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.leaving.iter().chain(&self.filling)
    }

    fn staged_through(&self, mark: Mark) -> Ready {
        let mut ready = Ready::default();
        for staged in self.staged.iter().take_while(|staged| staged.mark <= mark) {
            ready.count += 1;
            ready.contents = ready.contents.covered_with(staged.contents.clone());
            ready.objects.extend(staged.object);
        }
        ready
    }
}

/// A file that has buffers.
struct File {
    /// As clients see it.
    node: Node,
    /// With its staged uploads.
    buffers: u32,
    written: u64,
}

#[derive(Default)]
pub(super) struct Buffers {
    files: HashMap<u64, File>,
    slots: BTreeMap<ChunkId, Slot>,
    written: u64,
    /// Oldest first.
    resting: BTreeMap<Mark, ChunkId>,
    resting_room: usize,
    max_resting_room: usize,
    last_mark: Mark,
    to_upload: Vec<ChunkId>,
}

impl Buffers {
    /// Half of all `room` frees itself without a commit, so a write that needs no more always gets it.
    pub fn new(room: usize) -> Self {
        Self { max_resting_room: room / 2, ..Self::default() }
    }

    /// The chunks that each need a task to [`take`](Self::take) and [`stage`](Self::stage) them.
    pub fn uploads_to_start(&mut self) -> Vec<ChunkId> {
        std::mem::take(&mut self.to_upload)
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn files(&self) -> Vec<u64> {
        self.files.keys().copied().collect()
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

    pub fn read(&self, chunk: ChunkId, range: Range<u32>) -> Overlay {
        let Some(slot) = self.slots.get(&chunk) else { return Overlay::default() };
        let staged = slot.staged.iter().map(|staged| staged.contents.within(range.clone()));
        let buffered = slot.buffers().map(|buffer| buffer.data.within(range.clone()).into());
        staged.chain(buffered).fold(Overlay::default(), Overlay::covered_with)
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
        let (is_resting, is_full) = (buffer.is_resting, buffer.written >= CHUNK_LEN.into());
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

    /// Has an upload look at `chunk`, though nothing was written to it. A commit must follow.
    pub fn revisit(&mut self, node: Node, chunk: ChunkId) {
        self.open(node, chunk).1.is_wanted = true;
        self.hurry(chunk);
    }

    fn open(&mut self, node: Node, chunk: ChunkId) -> (&mut File, &mut Buffer) {
        let file = self.files.entry(chunk.inode);
        let file = file.or_insert_with(|| File { node: node.clone(), buffers: 0, written: 0 });
        file.node = node;
        let buffer = self.slots.entry(chunk).or_default().filling.get_or_insert_with(|| {
            file.buffers += 1;
            self.last_mark.0 += 1;
            self.resting.insert(self.last_mark, chunk);
            Buffer {
                mark: self.last_mark,
                data: Spans::default(),
                written: 0,
                room: None,
                is_resting: true,
                is_wanted: false,
                kept: CHUNK_LEN,
                done: watch::Sender::new(()),
            }
        });
        (file, buffer)
    }

    fn hurry(&mut self, chunk: ChunkId) {
        if let Some(Slot { leaving, filling: Some(buffer), .. }) = self.slots.get_mut(&chunk)
            && std::mem::take(&mut buffer.is_resting)
        {
            self.resting.remove(&buffer.mark);
            self.resting_room -= buffer.room();
            self.to_upload.extend(leaving.is_none().then_some(chunk));
        }
    }

    /// Makes all that `chunks` hold due for upload. `None` if they hold nothing.
    pub fn flush(&mut self, chunks: RangeInclusive<ChunkId>) -> Option<(Mark, Vec<Receipt>)> {
        self.slots.range(chunks.clone()).next()?;
        self.chunks_in(chunks.clone()).into_iter().for_each(|chunk| self.hurry(chunk));
        let mut receipts = Vec::new();
        for (_, slot) in self.slots.range_mut(chunks) {
            slot.filling.iter_mut().for_each(|buffer| buffer.is_wanted = true);
            receipts.extend(slot.buffers().map(|buffer| buffer.done.subscribe()));
        }
        Some((self.last_mark, receipts))
    }

    fn chunks_in(&self, chunks: RangeInclusive<ChunkId>) -> Vec<ChunkId> {
        self.slots.range(chunks).map(|(&chunk, _)| chunk).collect()
    }

    /// Begins an upload. `None` if the file is gone.
    pub fn take(&mut self, chunk: ChunkId) -> Option<Taken> {
        let slot = self.slots.get_mut(&chunk)?;
        let staged = slot.staged_through(self.last_mark).contents;
        let buffer = slot.leaving.insert(Buffer { kept: CHUNK_LEN, ..slot.filling.take()? });
        Some(Taken { data: buffer.data.clone(), staged, is_wanted: buffer.is_wanted })
    }

    /// Ends an upload. `None` if the file is gone.
    pub fn stage(
        &mut self,
        chunk: ChunkId,
        object: Option<ObjectId>,
        mut contents: Overlay,
    ) -> Option<()> {
        let slot = self.slots.get_mut(&chunk)?;
        let Buffer { mark, written, kept, .. } = slot.leaving.take()?;
        contents.cut(kept);
        slot.staged.push(Staged { mark, written, object, contents });
        self.to_upload.extend(slot.filling.as_ref().filter(|next| !next.is_resting).map(|_| chunk));
        Some(())
    }

    /// What a commit that began at `mark` covers. Later buffers could have holes before them.
    pub fn ready(&self, chunks: RangeInclusive<ChunkId>, mark: Mark) -> Vec<(ChunkId, Ready)> {
        let all = self.slots.range(chunks).map(|(&chunk, slot)| (chunk, slot.staged_through(mark)));
        all.filter(|(_, ready)| ready.count > 0).collect()
    }

    pub fn staged_objects(&self, inode: u64) -> Vec<ObjectId> {
        let slots = self.slots.range(ChunkId::covering(inode, ByteRange::ALL));
        slots.flat_map(|(_, slot)| &slot.staged).filter_map(|staged| staged.object).collect()
    }

    /// Forgets a chunk's oldest staged uploads, which the index names by now.
    pub fn finish(&mut self, chunk: ChunkId, count: usize) {
        let Some(slot) = self.slots.get_mut(&chunk) else { return };
        let written: u64 = slot.staged.drain(..count).map(|staged| staged.written).sum();
        if slot.staged.is_empty() && slot.buffers().next().is_none() {
            self.slots.remove(&chunk);
        }
        self.written -= written;
        let Some(file) = self.files.get_mut(&chunk.inode) else { return };
        file.written -= written;
        file.buffers -= count as u32;
        if file.buffers == 0 {
            self.files.remove(&chunk.inode);
        }
    }

    /// Takes a changed file's node, and drops what lies past its end. Returns the node to store.
    ///
    /// Its change time is a nanosecond early for each buffer that stays. So each commit moves the
    /// stored time, as the clients of read-only servers need, and the time seen here stands still.
    pub fn update(&mut self, mut node: Node, published: u32) -> Node {
        let (inode, size) = (node.inode(), node.attributes.size);
        let Some(file) = self.files.get_mut(&inode) else { return node };
        if size < std::mem::replace(&mut file.node, node.clone()).attributes.size {
            let past_the_end = ChunkId::holding(inode, size).0..=ChunkId { inode, index: u64::MAX };
            for (chunk, slot) in self.slots.range_mut(past_the_end) {
                slot.staged.iter_mut().for_each(|it| it.contents.cut(chunk.length_before(size)));
                for buffer in slot.leaving.iter_mut().chain(&mut slot.filling) {
                    buffer.kept = buffer.kept.min(chunk.length_before(size));
                    buffer.data.cut(chunk.length_before(size));
                }
            }
        }
        let staying = file.buffers - published;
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
            if let Some(buffer) = filling.filter(|buffer| buffer.is_resting) {
                self.resting.remove(&buffer.mark);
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
