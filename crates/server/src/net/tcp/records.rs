//! The memory of the records that a connection receives.
//!
//! Each record gets an allocation of its own size, so a queued call pins only what it is charged
//! for. Small ones are copied from a buffer that many were read into; large ones are read in place.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
use pacenfs_xdr::record::{self, Decoder, Limits};

use super::spare;

/// The largest READ or WRITE.
pub(super) const MAX_TRANSFER: u32 = 1 << 20;

/// The largest WRITE, with room for the largest credentials.
const MAX_RECORD: usize = MAX_TRANSFER as usize + 4096;

/// A record of this size or more gets a spare buffer, which is hardly larger.
const FULL_RECORD: usize = MAX_TRANSFER as usize;

/// Lets a client send the largest record in fragments of 512 bytes.
const LIMITS: Limits = Limits { max_len: MAX_RECORD, max_fragments: 4096 };

/// Nothing shorter has an xid and a message type.
const MIN_RECORD: usize = 8;

/// From this size, the rest of a fragment is read in place.
const LARGE: usize = 32 << 10;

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
}

impl Default for Records {
    fn default() -> Self {
        let (partial, complete) = Default::default();
        let decoder = Decoder::new(LIMITS);
        Self { decoder, partial, complete, complete_bytes: 0, after_large: false }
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

    /// Whether the last record was large, so that the next is best not read into a shared buffer.
    pub fn is_after_large(&self) -> bool {
        self.after_large && !self.is_mid_record()
    }

    /// How many bytes of a fragment are still to come, if they are many and have room.
    pub fn large_rest(&self) -> Option<usize> {
        Some(self.decoder.missing()).filter(|&rest| rest >= 2 * LARGE && self.room_needed() == 0)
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

    /// Forgets a record that will never be completed.
    pub fn abandon_partial(&mut self) {
        (self.decoder, self.partial) = (Decoder::new(LIMITS), Vec::new());
    }

    /// The memory that [`Self::make_room`] would add.
    pub fn room_needed(&self) -> usize {
        let needed = self.partial.len() + self.decoder.missing();
        if needed <= self.partial.capacity() {
            return 0;
        }
        // Doubling keeps a record of many fragments from being copied once for each.
        let is_exact = self.decoder.is_last_fragment() && needed < FULL_RECORD;
        let ample = if is_exact { needed } else { (2 * needed).min(MAX_RECORD) };
        ample - self.partial.capacity()
    }

    pub fn make_room(&mut self) {
        let capacity = self.partial.capacity() + self.room_needed();
        if capacity == MAX_RECORD && self.partial.capacity() < capacity {
            let begun = std::mem::replace(&mut self.partial, spare::take(capacity));
            self.partial.extend_from_slice(&begun);
        }
        self.partial.reserve_exact(capacity - self.partial.len());
    }

    /// Where to read the rest of a large fragment. Report what was read to [`Self::filled`].
    pub fn in_place(&mut self) -> Option<impl BufMut> {
        let missing = self.decoder.missing();
        (missing >= LARGE).then(|| (&mut self.partial).limit(missing))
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
        let record = match std::mem::take(&mut self.partial) {
            full if full.len() >= FULL_RECORD && full.capacity() == MAX_RECORD => spare::lend(full),
            record => Bytes::from(record.into_boxed_slice()),
        };
        self.after_large = record.len() >= 4 * LARGE;
        self.complete_bytes += record.len() + OVERHEAD;
        self.complete.push_back(record);
        Ok(())
    }
}
