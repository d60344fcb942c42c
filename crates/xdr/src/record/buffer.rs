//! A read buffer that yields whole records. Fragments are joined where they lie, so a record of
//! one fragment is not copied.

use std::ops::Range;

use super::decoder::{Decoder, Error, Limits};

/// The buffer starts small, for thousands of connections, and doubles while reads fill it.
const MIN_SPACE: usize = 4 << 10;
const AMPLE: usize = 256 << 10;

/// Read into [`space`](Self::space), report that to [`filled`](Self::filled), then call
/// [`next_record`](Self::next_record) until it has none. Used so, its size stays near `max_len`.
#[derive(Debug)]
pub struct Buffer {
    decoder: Decoder,
    bytes: Vec<u8>,
    /// Doubling stops here.
    ample: usize,
    /// The record so far, without its marks.
    record: Range<usize>,
    undecoded: Range<usize>,
}

impl Buffer {
    /// It allocates at the first read.
    pub fn new(limits: Limits) -> Self {
        let (decoder, ample) = (Decoder::new(limits), AMPLE.min(limits.max_len));
        Self { decoder, bytes: Vec::new(), ample, record: 0..0, undecoded: 0..0 }
    }

    /// Where to read to. It is never empty, and holds the rest of the current fragment.
    pub fn space(&mut self) -> &mut [u8] {
        let was_full = self.undecoded.end == self.bytes.len();
        self.record = self.shift(self.record.clone(), 0);
        self.undecoded = self.shift(self.undecoded.clone(), self.record.end);
        let doubled = if was_full { self.ample.min(2 * self.bytes.len()) } else { 0 };
        let needed = self.undecoded.end + self.decoder.missing().max(MIN_SPACE);
        self.bytes.resize(self.bytes.len().max(doubled).max(needed), 0);
        &mut self.bytes[self.undecoded.end..]
    }

    /// The first `len` bytes of [`space`](Self::space) have been read.
    pub fn filled(&mut self, len: usize) {
        self.undecoded.end += len;
    }

    /// The next whole record among the bytes read so far.
    pub fn next_record(&mut self) -> Result<Option<&[u8]>, Error> {
        loop {
            let mut input = &self.bytes[self.undecoded.clone()];
            let piece = self.decoder.decode(&mut input);
            self.undecoded.start = self.undecoded.end - input.len();
            let Some(piece) = piece? else { return Ok(None) };
            let data = self.undecoded.start - piece.data.len()..self.undecoded.start;
            let ends_record = piece.ends_record;
            if self.record.is_empty() {
                self.record = data;
            } else {
                self.record.end = self.shift(data, self.record.end).end;
            }
            if ends_record {
                return Ok(Some(&self.bytes[std::mem::take(&mut self.record)]));
            }
        }
    }

    /// Moves bytes towards the front, and returns where they now are.
    fn shift(&mut self, from: Range<usize>, to: usize) -> Range<usize> {
        if from.start != to {
            self.bytes.copy_within(from.clone(), to);
        }
        to..to + from.len()
    }
}
