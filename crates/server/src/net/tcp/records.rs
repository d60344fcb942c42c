//! The memory of the records that a connection receives.
//!
//! Each record gets an allocation of its own size, so a queued call pins only what it is charged
//! for. Small ones are copied from a buffer that many were read into; large ones are read in place.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
use pacenfs_xdr::record::{self, Decoder, Limits};

use crate::store::spare;

/// The largest READ or WRITE.
pub(super) const MAX_TRANSFER: u32 = 1 << 20;

/// The largest WRITE, with room for the largest credentials.
const MAX_RECORD: usize = MAX_TRANSFER as usize + 4096;

/// Lets a client send the largest record in fragments of 512 bytes.
const LIMITS: Limits = Limits { max_len: MAX_RECORD, max_fragments: 4096 };

/// Nothing shorter has an xid and a message type.
const MIN_RECORD: usize = 8;

/// From this size, the rest of a fragment is read in place.
const LARGE: usize = 32 << 10;

/// So much of a call names its export, whatever its credentials.
const HEAD: usize = 1 << 10;

/// While memory is scarce, so much must come before the rest gets any. A client that trickles is
/// known by then. With one more short read, it fits in a connection's allowance.
const LONG_HEAD: usize = 12 << 10;
const HEAD_ROOM: usize = LONG_HEAD + SHORT_READ;

/// The most that one read takes while memory is scarce or a large record is likely.
pub(super) const SHORT_READ: usize = 2 << 10;

/// What a queued record takes besides its bytes.
const OVERHEAD: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadRecord {
    #[error(transparent)]
    PastLimit(#[from] record::Error),
    #[error("a record is not an RPC call")]
    NotACall,
}

pub(super) struct Records {
    decoder: Decoder,
    partial: Vec<u8>,
    complete: VecDeque<Bytes>,
    complete_bytes: usize,
    after_large: bool,
    pub is_memory_scarce: bool,
}

impl Default for Records {
    fn default() -> Self {
        let (partial, complete) = Default::default();
        let decoder = Decoder::new(LIMITS);
        let (complete_bytes, after_large, is_memory_scarce) = Default::default();
        Self { decoder, partial, complete, complete_bytes, after_large, is_memory_scarce }
    }
}

impl Records {
    /// The memory that it holds.
    pub fn held(&self) -> usize {
        self.partial.capacity() + self.complete_bytes
    }

    pub fn is_mid_record(&self) -> bool {
        self.decoder.is_mid_record()
    }

    /// Whether to take little into a shared buffer: it would be held unasked, or be copied for
    /// nothing if the next record is as large as the last.
    pub fn wants_short_read(&self) -> bool {
        self.is_memory_scarce || self.after_large && !self.is_mid_record()
    }

    /// How many bytes of a fragment are still to come, if they are many and have room.
    pub fn large_rest(&self) -> Option<usize> {
        Some(self.decoder.missing()).filter(|&rest| rest >= 2 * LARGE && self.has_room())
    }

    /// The start of the record that is arriving, once that has come.
    pub fn head(&self) -> Option<&[u8]> {
        self.partial.get(..HEAD)
    }

    pub fn front(&self) -> Option<&Bytes> {
        self.complete.front()
    }

    pub fn pop(&mut self) {
        self.complete_bytes -= self.complete.pop_front().map_or(0, |gone| gone.len() + OVERHEAD);
        if self.complete.is_empty() {
            self.complete.shrink_to(128);
        }
    }

    /// Makes a record that was popped the next.
    pub fn put_back(&mut self, record: Bytes) {
        self.complete_bytes += record.len() + OVERHEAD;
        self.complete.push_front(record);
    }

    /// Forgets a record that will never be completed.
    pub fn abandon_partial(&mut self) {
        (self.decoder, self.partial) = (Decoder::new(LIMITS), Vec::new());
    }

    fn has_room(&self) -> bool {
        self.partial.len() + self.decoder.missing() <= self.partial.capacity()
    }

    /// The memory that [`Self::make_room`] would add.
    pub fn room_needed(&self) -> usize {
        if self.has_room() {
            return 0;
        }
        let needed = self.partial.len() + self.decoder.missing();
        let head = if self.is_memory_scarce { LONG_HEAD } else { HEAD };
        let ample = if self.partial.len() < head {
            needed.min(HEAD_ROOM)
        } else if self.decoder.is_last_fragment() {
            spare::capacity_for(needed)
        } else if self.is_memory_scarce {
            // Records that each held a part and waited for more could wait for each other.
            MAX_RECORD
        } else {
            // Doubling keeps a record of many fragments from being copied once for each.
            spare::capacity_for((2 * needed).min(MAX_RECORD))
        };
        ample.saturating_sub(self.partial.capacity())
    }

    pub fn make_room(&mut self) {
        if let more @ 1.. = self.room_needed() {
            let larger = spare::take(self.partial.capacity() + more);
            let begun = std::mem::replace(&mut self.partial, larger);
            self.partial.extend_from_slice(&begun);
        }
    }

    /// Where to read the rest of a large fragment. Report what was read to [`Self::filled`].
    pub fn in_place(&mut self) -> Option<impl BufMut> {
        let missing = self.decoder.missing();
        let least = if self.is_memory_scarce { SHORT_READ } else { LARGE };
        (missing >= least && self.has_room()).then(|| (&mut self.partial).limit(missing))
    }

    pub fn filled(&mut self, len: usize) -> Result<(), BadRecord> {
        if self.decoder.skip(len) { self.end_record() } else { Ok(()) }
    }

    /// Takes the next bytes of the stream.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), BadRecord> {
        while let Some(piece) = self.decoder.decode(&mut bytes)? {
            self.partial.extend_from_slice(piece.data);
            if piece.ends_record {
                self.end_record()?;
            }
        }
        Ok(())
    }

    fn end_record(&mut self) -> Result<(), BadRecord> {
        if self.partial.len() < MIN_RECORD {
            return Err(BadRecord::NotACall);
        }
        let record = spare::lend(std::mem::take(&mut self.partial));
        self.after_large = record.len() >= 4 * LARGE;
        self.complete_bytes += record.len() + OVERHEAD;
        self.complete.push_back(record);
        Ok(())
    }
}
