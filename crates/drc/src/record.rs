//! A finished call's fingerprint and reply, under a version.
//!
//! Only a slot's owner writes its record. A reader never waits: a record that changes under it
//! has been evicted.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayVec;

use crate::memory::{AtomicU64, LINE_WORDS, fence};
use crate::stats::Ticket;
use crate::{Config, Fingerprint};

const WORD: usize = size_of::<u64>();
const MAX_WORDS: usize = Config::REPLY_LIMIT / WORD;

// A record's words. The head is the writer's ticket above the reply's 16-bit length.
const HEAD: usize = 0;
const CALL_LOW: usize = 1;
const CALL_HIGH: usize = 2;
const REPLY: usize = 3;

// Lengths that no reply has.
const WRITING: u16 = u16::MAX;
const TOO_LARGE: u16 = u16::MAX - 1;

/// A copy of a cached reply. It dereferences to the reply's bytes.
#[derive(Clone)]
pub struct Reply {
    words: [[u8; WORD]; MAX_WORDS],
    len: usize,
}

impl Deref for Reply {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.words.as_flattened()[..self.len]
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reply").field(&&**self).finish()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a>(pub(crate) &'a [AtomicU64]);

impl<'a> Record<'a> {
    /// The words in a record: whole cache lines, so that neighbours share none.
    pub(crate) fn width(max_reply: usize) -> usize {
        (REPLY + max_reply.div_ceil(WORD)).next_multiple_of(LINE_WORDS)
    }

    /// Records `call` as finished; `reply` is `None` if it does not fit.
    ///
    /// The version comes from `ticket`: counting up from the old one would wait for main memory.
    #[inline]
    pub(crate) fn write(self, ticket: Ticket, call: Fingerprint, reply: Option<&[u8]>) {
        self.0[HEAD].store(WRITING.into(), Relaxed);
        // A reader that sees any store below must also see that the head has changed.
        fence(Release);

        self.0[CALL_LOW].store(call.low, Relaxed);
        self.0[CALL_HIGH].store(call.high, Relaxed);
        let (whole, rest) = reply.unwrap_or_default().as_chunks::<WORD>();
        for (word, bytes) in self.0[REPLY..].iter().zip(whole) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        if !rest.is_empty() {
            let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            self.0[REPLY + whole.len()].store(last, Relaxed);
        }

        let len = reply.map_or(TOO_LARGE, |reply| reply.len() as u16);
        self.0[HEAD].store(ticket.0 << u16::BITS | u64::from(len), Release);
    }

    /// Copies the record to `copy`, and says whether that is whole and of `call`.
    #[inline(always)]
    pub(crate) fn read(self, call: Fingerprint, copy: &mut Snapshot) -> bool {
        let head = self.0[HEAD].load(Acquire);
        if head as u16 == WRITING
            || self.0[CALL_LOW].load(Relaxed) != call.low
            || self.0[CALL_HIGH].load(Relaxed) != call.high
        {
            return false;
        }
        copy.len = head as u16;
        let len = if copy.has_reply() { usize::from(copy.len) } else { 0 };
        let words = &self.0[REPLY..][..len.div_ceil(WORD).min(MAX_WORDS)];
        copy.words.clear();
        copy.words.extend(words.iter().map(|word| word.load(Relaxed)));
        fence(Acquire);
        self.0[HEAD].load(Relaxed) == head
    }
}

/// What was read of a record. Unlike a [`Reply`], it costs nothing until it is filled.
pub(crate) struct Snapshot {
    words: ArrayVec<u64, MAX_WORDS>,
    len: u16,
}

impl Snapshot {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { words: ArrayVec::new(), len: 0 }
    }

    #[inline]
    pub(crate) fn has_reply(&self) -> bool {
        self.len != TOO_LARGE
    }

    /// Not inlined, and by index: only so is the reply built where the caller wants it, and not
    /// moved there whole.
    #[inline(never)]
    pub(crate) fn reply(&self) -> Reply {
        let mut reply = Reply { words: [[0; WORD]; _], len: self.len.into() };
        for index in 0..self.words.len().min(MAX_WORDS) {
            reply.words[index] = self.words[index].to_le_bytes();
        }
        reply
    }
}
