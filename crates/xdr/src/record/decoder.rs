//! Tells a stream's marks from its data. It keeps none of the data, and never allocates.

use crate::rpc::LAST_FRAGMENT;

/// What a record may take. One that exceeds a limit is refused at its mark, before its data comes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes, without the marks.
    pub max_len: usize,
    /// Fragments. Empty ones add no bytes, so only this bounds them.
    pub max_fragments: usize,
}

/// A record exceeds the [`Limits`]. The rest of the stream cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It exceeds this `max_len`.
    #[error("a record is longer than {0} bytes")]
    TooLong(usize),
    /// It exceeds this `max_fragments`.
    #[error("a record has more than {0} fragments")]
    TooManyFragments(usize),
}

/// The next bytes of a record.
#[derive(Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    /// It may be empty.
    pub data: &'a [u8],
    /// Whether the record is now whole.
    pub ends_record: bool,
}

/// A position in a stream of records.
#[derive(Clone, Debug)]
pub struct Decoder {
    limits: Limits,
    mark: [u8; 4],
    /// How much of `mark` has come.
    mark_len: usize,
    missing: usize,
    /// The fragments of this record so far, and the bytes that their marks announce.
    fragments: usize,
    announced: usize,
}

impl Decoder {
    /// At the start of a stream.
    pub fn new(limits: Limits) -> Self {
        Self { limits, mark: [0; 4], mark_len: 0, missing: 0, fragments: 0, announced: 0 }
    }

    /// Takes the next piece off the front of `input`. `None` means that `input` is used up.
    #[inline]
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Piece<'a>>, Error> {
        let was_in_fragment = self.mark_len == self.mark.len();
        while let Some(byte) = self.mark.get_mut(self.mark_len) {
            let Some(next) = input.split_off_first() else { return Ok(None) };
            *byte = *next;
            self.mark_len += 1;
        }
        if !was_in_fragment {
            self.missing = (u32::from_be_bytes(self.mark) & !LAST_FRAGMENT) as usize;
            self.fragments += 1;
            self.announced = self.announced.saturating_add(self.missing);
        }
        // Checked each time, so that a refusal lasts.
        if self.announced > self.limits.max_len {
            self.missing = 0;
            return Err(Error::TooLong(self.limits.max_len));
        }
        if self.fragments > self.limits.max_fragments {
            return Err(Error::TooManyFragments(self.limits.max_fragments));
        }
        if was_in_fragment && input.is_empty() {
            return Ok(None);
        }
        let (data, rest) = input.split_at(input.len().min(self.missing));
        *input = rest;
        Ok(Some(Piece { data, ends_record: self.skip(data.len()) }))
    }

    /// Passes over data that the caller has read straight into its own memory. Returns whether the
    /// record is now whole.
    ///
    /// # Panics
    ///
    /// If `len` is more than is [`missing`](Self::missing).
    #[inline]
    pub fn skip(&mut self, len: usize) -> bool {
        self.missing = self.missing.checked_sub(len).expect("it is within the fragment");
        if self.missing > 0 || self.mark_len < self.mark.len() {
            return false;
        }
        self.mark_len = 0;
        if self.is_last_fragment() {
            (self.fragments, self.announced) = (0, 0);
        }
        self.is_last_fragment()
    }

    /// The bytes of the current fragment that have not come yet.
    #[inline]
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// Whether the record ends with the [`missing`](Self::missing) bytes.
    #[inline]
    pub fn is_last_fragment(&self) -> bool {
        u32::from_be_bytes(self.mark) & LAST_FRAGMENT != 0
    }

    /// Whether a record has begun and not ended.
    #[inline]
    pub fn is_mid_record(&self) -> bool {
        self.mark_len > 0 || self.fragments > 0
    }
}
