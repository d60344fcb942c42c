//! A file is cut into chunks. Each has a list of extents, which say in which objects its bytes are.
//!
//! An object holds bytes of one chunk only, so that chunk's list alone tells whether it is needed.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use pacenfs_store::ByteRange;

use super::spans::{Span, Spans};

/// Part of the layout.
pub(super) const CHUNK_LEN: u32 = 8 << 20;
/// Each extent can cost a reader a request.
const MAX_EXTENTS: usize = 64;
/// Overwritten bytes that are never worth a rewrite.
const TOLERATED_WASTE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId {
    pub inode: u64,
    pub index: u64,
}

impl ChunkId {
    /// The chunk that holds a file's byte, and where in it that is.
    pub fn holding(inode: u64, offset: u64) -> (Self, u32) {
        let length = u64::from(CHUNK_LEN);
        (Self { inode, index: offset / length }, (offset % length) as u32)
    }

    pub fn covering(inode: u64, range: ByteRange) -> RangeInclusive<Self> {
        let last = range.end.saturating_sub(1).max(range.start);
        Self::holding(inode, range.start).0..=Self::holding(inode, last).0
    }

    pub fn start(self) -> u64 {
        self.index.saturating_mul(CHUNK_LEN.into())
    }

    /// How much of it lies before `offset`.
    pub fn length_before(self, offset: u64) -> u32 {
        offset.saturating_sub(self.start()).min(CHUNK_LEN.into()) as u32
    }
}

/// Never used twice, so an object never changes and a cache of it is never out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub chunk: ChunkId,
    /// Which of the bucket's writers made it.
    pub epoch: u32,
    pub serial: u64,
}

/// How an object holds its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As they are. Only layout 1 wrote these.
    Unchecked,
    /// In blocks with checksums.
    Checked,
    /// As a value of the index, which has checksums of its own.
    Inline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub object: ObjectId,
    pub form: Form,
    /// Without its checksums.
    pub object_len: u32,
    /// Where it starts in the object.
    pub offset: u32,
    pub len: u32,
}

impl Span for Extent {
    fn length(&self) -> u32 {
        self.len
    }

    fn part(&self, range: Range<u32>) -> Self {
        Self { offset: self.offset + range.start, len: range.end - range.start, ..*self }
    }
}

pub type Extents = Spans<Extent>;

impl Extents {
    /// Where `data` will be, once its spans are joined into `object`.
    pub fn of(data: &Spans<Bytes>, object: ObjectId, form: Form) -> Self {
        let (mut extents, mut offset, object_len) = (Self::default(), 0, data.bytes() as u32);
        for run in data.runs() {
            let len = run.end - run.start;
            extents.insert(run.start, Extent { object, form, object_len, offset, len });
            offset += len;
        }
        extents
    }

    /// Each with one of its extents.
    pub fn objects(&self) -> BTreeMap<ObjectId, Extent> {
        self.iter().map(|(_, extent)| (extent.object, *extent)).collect()
    }

    pub fn has_unchecked(&self) -> bool {
        self.iter().any(|(_, extent)| extent.form == Form::Unchecked)
    }

    /// Whether the chunk is in too many pieces, lacks checksums, or is mostly dead bytes.
    pub fn needs_rewriting(&self) -> bool {
        let stored: u64 = self.objects().values().map(|it| u64::from(it.object_len)).sum();
        self.iter().len() > MAX_EXTENTS
            || self.has_unchecked()
            || stored > 2 * self.bytes() + TOLERATED_WASTE
    }
}

/// Fills the holes of a chunk that is being rewritten, if they alone would soon call for it again.
pub(super) fn fill_if_riddled(data: &mut Spans<Bytes>) {
    let runs = data.runs();
    if runs.len() > MAX_EXTENTS / 2 {
        let hull = runs[0].start..data.end();
        data.insert(hull.start, data.flatten(hull));
    }
}
