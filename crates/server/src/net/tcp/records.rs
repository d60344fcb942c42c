//! Cuts a byte stream into records (RFC 5531, section 11).
//!
//! Each record gets an allocation of its own size, so a queued call pins only what it is charged
//! for. Small ones are copied from a buffer that many were read into; large ones are read in place.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
use pacenfs_xdr::rpc::LAST_FRAGMENT;

use super::spare;

/// The largest WRITE, with room for the largest credentials.
const MAX_RECORD: usize = super::MAX_TRANSFER as usize + 4096;

/// A record of this size or more gets a spare buffer, which is hardly larger.
const FULL_RECORD: usize = super::MAX_TRANSFER as usize;

/// Lets a client send the largest record in fragments of 512 bytes.
const MAX_FRAGMENTS: usize = 4096;

/// Nothing shorter has an xid and a message type.
const MIN_RECORD: usize = 8;

/// From this size, the rest of a fragment is read in place.
const LARGE: usize = 32 << 10;

/// What a queued record takes besides its bytes.
const OVERHEAD: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadRecord {
    #[error("a record is longer than {MAX_RECORD} bytes")]
    TooLong,
    #[error("a record has more than {MAX_FRAGMENTS} fragments")]
    TooManyFragments,
    #[error("a record is not an RPC call")]
    NotACall,
}

#[derive(Default)]
pub(super) struct Records {
    mark: [u8; 4],
    mark_len: usize,
    /// The bytes of the current fragment that have not come yet.
    missing: usize,
    fragments: usize,
    partial: Vec<u8>,
    complete: VecDeque<Bytes>,
    complete_bytes: usize,
    after_large: bool,
}

impl Records {
    /// The memory that it holds.
    pub fn held(&self) -> usize {
        self.partial.capacity() + self.complete_bytes
    }

    pub fn is_mid_record(&self) -> bool {
        self.mark_len > 0 || self.fragments > 0
    }

    /// Whether the last record was large, so that the next is best not read into a shared buffer.
    pub fn is_after_large(&self) -> bool {
        self.after_large && !self.is_mid_record()
    }

    /// How many bytes of a fragment are still to come, if they are many and have room.
    pub fn large_rest(&self) -> Option<usize> {
        (self.missing >= 2 * LARGE && self.room_needed() == 0).then_some(self.missing)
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
        (self.mark_len, self.missing, self.fragments, self.partial) = Default::default();
    }

    /// The memory that [`Self::make_room`] would add.
    pub fn room_needed(&self) -> usize {
        let needed = self.partial.len() + self.missing;
        if needed <= self.partial.capacity() {
            return 0;
        }
        // Doubling keeps a record of many fragments from being copied once for each.
        let is_exact = self.is_last() && needed < FULL_RECORD;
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
        (self.missing >= LARGE).then(|| (&mut self.partial).limit(self.missing))
    }

    pub fn filled(&mut self, len: usize) -> Result<(), BadRecord> {
        self.missing -= len;
        if self.missing > 0 {
            return Ok(());
        }
        self.mark_len = 0;
        if !self.is_last() {
            return Ok(());
        }
        if self.partial.len() < MIN_RECORD {
            return Err(BadRecord::NotACall);
        }
        let record = match std::mem::take(&mut self.partial) {
            full if full.len() >= FULL_RECORD && full.capacity() == MAX_RECORD => spare::lend(full),
            record => Bytes::from(record.into_boxed_slice()),
        };
        self.fragments = 0;
        self.after_large = record.len() >= 4 * LARGE;
        self.complete_bytes += record.len() + OVERHEAD;
        self.complete.push_back(record);
        Ok(())
    }

    /// Takes the next bytes of the stream.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), BadRecord> {
        while !bytes.is_empty() {
            if self.mark_len < self.mark.len() {
                let (part, rest) = bytes.split_at(bytes.len().min(self.mark.len() - self.mark_len));
                self.mark[self.mark_len..][..part.len()].copy_from_slice(part);
                self.mark_len += part.len();
                bytes = rest;
                if self.mark_len < self.mark.len() {
                    break;
                }
                self.begin_fragment()?;
            }
            let (part, rest) = bytes.split_at(bytes.len().min(self.missing));
            self.partial.extend_from_slice(part);
            self.filled(part.len())?;
            bytes = rest;
        }
        Ok(())
    }

    fn begin_fragment(&mut self) -> Result<(), BadRecord> {
        self.missing = (u32::from_be_bytes(self.mark) & !LAST_FRAGMENT) as usize;
        self.fragments += 1;
        if self.partial.len() + self.missing > MAX_RECORD {
            return Err(BadRecord::TooLong);
        }
        if self.fragments > MAX_FRAGMENTS {
            return Err(BadRecord::TooManyFragments);
        }
        Ok(())
    }

    fn is_last(&self) -> bool {
        u32::from_be_bytes(self.mark) & LAST_FRAGMENT != 0
    }
}
