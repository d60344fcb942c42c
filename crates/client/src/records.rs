//! Cuts a TCP stream into records (RFC 5531, section 11).

use std::io::{self, Read};

use pacenfs_xdr::rpc::LAST_FRAGMENT;

use super::Error;

const MARK_LEN: usize = 4;
/// Twice the largest transfer that this client asks for.
const MAX_RECORD: usize = 2 << 20;
/// The buffer starts small, for thousands of connections, and doubles while reads fill it.
const FIRST_BUFFER: usize = 4 << 10;
const AMPLE_BUFFER: usize = 256 << 10;

pub(super) struct Records {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The earlier fragments of a record. One of a single fragment is never copied here.
    joined: Vec<u8>,
    is_joined_whole: bool,
}

impl Records {
    pub(super) fn new() -> Self {
        let buffer = vec![0; FIRST_BUFFER];
        Self { buffer, start: 0, end: 0, joined: Vec::new(), is_joined_whole: false }
    }

    /// Reads once. [`next`](Self::next) must have returned `None` since the last time.
    pub(super) fn fill(&mut self, mut source: impl Read) -> io::Result<usize> {
        let was_full = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let doubled = if was_full { (2 * self.buffer.len()).min(AMPLE_BUFFER) } else { 0 };
        let fragment = self.mark().map_or(0, |(length, _)| MARK_LEN + length.min(MAX_RECORD));
        self.buffer.resize(self.buffer.len().max(doubled).max(fragment), 0);
        let count = source.read(&mut self.buffer[self.end..])?;
        self.end += count;
        Ok(count)
    }

    /// The next whole record among the bytes read so far.
    pub(super) fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        if std::mem::take(&mut self.is_joined_whole) {
            self.joined.clear();
        }
        while let Some((length, is_last)) = self.mark() {
            if self.joined.len() + length > MAX_RECORD {
                return Err(Error::Oversized);
            }
            let fragment = self.start + MARK_LEN..self.start + MARK_LEN + length;
            if fragment.end > self.end {
                break;
            }
            self.start = fragment.end;
            if is_last && self.joined.is_empty() {
                return Ok(Some(&self.buffer[fragment]));
            }
            self.joined.extend_from_slice(&self.buffer[fragment]);
            if is_last {
                self.is_joined_whole = true;
                return Ok(Some(&self.joined));
            }
        }
        Ok(None)
    }

    /// The next fragment's length, and whether it ends its record.
    fn mark(&self) -> Option<(usize, bool)> {
        let mark = u32::from_be_bytes(*self.buffer[self.start..self.end].first_chunk()?);
        Some(((mark & !LAST_FRAGMENT) as usize, mark & LAST_FRAGMENT != 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fragment(bytes: &[u8], flag: u32) -> Vec<u8> {
        [&(bytes.len() as u32 | flag).to_be_bytes(), bytes].concat()
    }

    fn cut(mut stream: &[u8], step: u64) -> Result<Vec<Vec<u8>>, Error> {
        let (mut records, mut found) = (Records::new(), Vec::new());
        while records.fill((&mut stream).take(step))? > 0 {
            while let Some(record) = records.next()? {
                found.push(record.to_vec());
            }
        }
        Ok(found)
    }

    #[test]
    fn records_come_whole_however_the_stream_is_cut() {
        let large = vec![7; 300_000];
        let pieces: [(&[u8], _); 5] = [
            (b"one", LAST_FRAGMENT),
            (b"t", 0),
            (b"", 0),
            (b"wo", LAST_FRAGMENT),
            (&large, LAST_FRAGMENT),
        ];
        let stream = pieces.map(|(bytes, flag)| fragment(bytes, flag)).concat();
        for step in [3, 5, 4096, u64::MAX] {
            assert!(cut(&stream, step).unwrap() == [&b"one"[..], b"two", &large], "step {step}");
        }
    }

    #[test]
    fn an_endless_record_is_refused() {
        assert!(matches!(cut(&[0xff; 8], 8), Err(Error::Oversized)));
        let endless = fragment(&[0; 1 << 16], 0).repeat(40);
        assert!(matches!(cut(&endless, u64::MAX), Err(Error::Oversized)));
    }
}
