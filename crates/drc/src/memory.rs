//! The atomic words that the table is made of, which loom replaces with its own.

#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicU64, fence};
use prefetch_index::prefetch_index;

/// The words in a cache line.
pub(crate) const LINE_WORDS: usize = if cfg!(loom) { 1 } else { 8 };
/// Rows start on a pair of cache lines, which processors fetch together.
const ALIGN_WORDS: usize = if cfg!(loom) { 1 } else { 16 };

/// Equally long rows of zeroed words. Pages that are never written take no memory.
pub(crate) struct Rows {
    words: Box<[AtomicU64]>,
    start: usize,
    width: usize,
}

impl Rows {
    pub(crate) fn new(rows: usize, width: usize) -> Self {
        let len = rows.checked_mul(width).and_then(|len| len.checked_add(ALIGN_WORDS - 1));
        // Aligned by hand: asked for more than its usual alignment, the allocator writes the zeros
        // itself, and so touches every page.
        let words = zeroed(len.expect("the cache is larger than the address space"));
        let start = (words.as_ptr().addr() / size_of::<u64>()).wrapping_neg() & (ALIGN_WORDS - 1);
        Self { words, start, width }
    }

    pub(crate) fn addresses(&self) -> std::ops::Range<usize> {
        let words = self.words.as_ptr_range();
        words.start.addr()..words.end.addr()
    }

    #[inline]
    pub(crate) fn row(&self, index: usize) -> &[AtomicU64] {
        &self.words[self.start + index * self.width..][..self.width]
    }

    /// [`Self::row`], where the width is a constant.
    #[inline]
    pub(crate) fn array<const WIDTH: usize>(&self, index: usize) -> &[AtomicU64; WIDTH] {
        &self.words[self.start..].as_chunks().0[index]
    }

    /// Starts fetching a row's first cache lines. Going past its end is harmless.
    #[inline]
    pub(crate) fn prefetch(&self, index: usize, lines: usize) {
        for line in 0..lines {
            prefetch_index(&self.words[..], self.start + index * self.width + line * LINE_WORDS);
        }
    }
}

#[cfg(not(loom))]
fn zeroed(len: usize) -> Box<[AtomicU64]> {
    bytemuck::try_zeroed_slice_box(len).expect("the cache is larger than the memory available")
}

#[cfg(loom)]
fn zeroed(len: usize) -> Box<[AtomicU64]> {
    (0..len).map(|_| AtomicU64::new(0)).collect()
}
