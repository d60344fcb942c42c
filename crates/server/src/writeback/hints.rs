//! Tells a store what its streams will read next and what they have finished writing.

use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::core::streams::{Stream, Streams};
use crate::store::{ByteRange, FileId};

const SLOTS: usize = 256;

/// A fixed table of recent streams. To lose one costs only speed.
pub(super) struct StreamTable {
    slots: Box<[Mutex<Streams>]>,
    hasher: RandomState,
}

impl StreamTable {
    pub(super) fn new() -> Self {
        let slots = (0..SLOTS).map(|_| Mutex::default()).collect();
        Self { slots, hasher: RandomState::default() }
    }

    /// Notes a call, and gives to `hint` what `decide` makes of its stream, if anything.
    pub(super) fn observe(
        &self,
        id: FileId,
        call: ByteRange,
        decide: impl FnOnce(&mut Stream) -> Option<ByteRange>,
        hint: impl FnOnce(ByteRange),
    ) {
        let slot = &self.slots[self.hasher.hash_one(id) as usize % SLOTS];
        let Some(range) = decide(slot.lock().observe(id, call)) else { return };
        give(|| hint(range));
    }
}

/// A hint promises nothing, so if it panics, the call that led to it has not failed.
pub(super) fn give(hint: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(hint)));
}
