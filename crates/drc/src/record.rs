//! A finished call's fingerprint and reply, under a version.
//!
//! Only a slot's owner writes its record. A reader never waits: a record that changes under it
//! has been evicted.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use prefetch_index::prefetch_index;

use crate::memory::{AtomicU64, fence};
use crate::stats::Ticket;
use crate::{Config, Fingerprint};

const WORD: usize = size_of::<u64>();
const LINE_WORDS: usize = if cfg!(loom) { 1 } else { 8 };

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
    words: [[u8; WORD]; Config::REPLY_LIMIT / WORD],
    len: usize,
}

impl Reply {
    pub(crate) const EMPTY: Self = Self { words: [[0; WORD]; _], len: 0 };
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

    /// Starts fetching the lines that most replies fill. In a large table they are in no cache.
    /// Going past a short record's end is harmless.
    #[inline]
    pub(crate) fn prefetch(self) {
        for line in 0..3 {
            prefetch_index(self.0, line * LINE_WORDS);
        }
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

    /// Starts to read the record, if it seems to be of `call`.
    #[inline]
    pub(crate) fn open(self, call: Fingerprint) -> Option<Reading<'a>> {
        self.prefetch();
        let head = self.0[HEAD].load(Acquire);
        let matches = head as u16 != WRITING
            && self.0[CALL_LOW].load(Relaxed) == call.low
            && self.0[CALL_HIGH].load(Relaxed) == call.high;
        matches.then_some(Reading { words: self.0, head })
    }
}

/// A read in progress. Nothing that it yields may be trusted until [`Reading::is_intact`] says so.
pub(crate) struct Reading<'a> {
    words: &'a [AtomicU64],
    head: u64,
}

impl Reading<'_> {
    #[inline]
    pub(crate) fn has_reply(&self) -> bool {
        self.head as u16 != TOO_LARGE
    }

    #[inline]
    pub(crate) fn copy_to(&self, reply: &mut Reply) {
        reply.len = usize::from(self.head as u16);
        let words = &self.words[REPLY..][..reply.len.div_ceil(WORD)];
        for (bytes, word) in reply.words.iter_mut().zip(words) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
    }

    /// Whether the record is unchanged since it was opened.
    #[inline]
    pub(crate) fn is_intact(&self) -> bool {
        fence(Acquire);
        self.words[HEAD].load(Relaxed) == self.head
    }
}
