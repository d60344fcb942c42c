//! Part of a chunk, of which some bytes are in objects and some in memory.

use std::ops::Range;

use bytes::Bytes;

use super::chunk::Extents;
use super::spans::Spans;

/// No byte is in both.
#[derive(Clone, Default)]
pub(super) struct Overlay {
    pub extents: Extents,
    pub data: Spans<Bytes>,
}

impl From<Extents> for Overlay {
    fn from(extents: Extents) -> Self {
        Self { extents, ..Self::default() }
    }
}

impl From<Spans<Bytes>> for Overlay {
    fn from(data: Spans<Bytes>) -> Self {
        Self { data, ..Self::default() }
    }
}

impl Overlay {
    pub fn covered_with(mut self, newer: Self) -> Self {
        newer.extents.iter().for_each(|(place, _)| self.data.remove(place));
        newer.data.iter().for_each(|(place, _)| self.extents.remove(place));
        self.extents.cover_with(newer.extents);
        self.data.cover_with(newer.data);
        self
    }

    pub fn within(&self, range: Range<u32>) -> Self {
        Self { extents: self.extents.within(range.clone()), data: self.data.within(range) }
    }

    pub fn cut(&mut self, end: u32) {
        self.extents.cut(end);
        self.data.cut(end);
    }

    pub fn end(&self) -> u32 {
        self.extents.end().max(self.data.end())
    }
}
