//! Records on their way into a TCP stream: many to a syscall, with no copy of their payloads.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use pacenfs_xdr::padding;
use pacenfs_xdr::rpc::LAST_FRAGMENT;

const SLICES_PER_WRITE: usize = 128;

#[derive(Default)]
pub(super) struct Outbox {
    /// Everything unsent but the payloads.
    heads: Vec<u8>,
    /// Each payload, with the number of bytes of `heads` between it and the payload before.
    payloads: VecDeque<(usize, &'static [u8])>,
    /// The bytes of `heads` after the last payload.
    tail: usize,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.heads.is_empty() && self.payloads.is_empty()
    }

    /// Adds a record: what `encode` appends, and then the payload that it returns.
    pub(super) fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> &'static [u8]) {
        let start = self.heads.len();
        self.heads.extend_from_slice(&[0; 4]);
        let payload = encode(&mut self.heads);
        let (head, padding) = (self.heads.len() - start, padding(payload.len()));
        let length = (head - 4 + payload.len() + padding.len()) as u32;
        self.heads[start..start + 4].copy_from_slice(&(length | LAST_FRAGMENT).to_be_bytes());
        self.tail += head;
        if !payload.is_empty() {
            self.payloads.push_back((self.tail, payload));
            self.heads.extend_from_slice(padding);
            self.tail = padding.len();
        }
    }

    /// Writes until nothing is left or `sink` would block.
    pub(super) fn flush(&mut self, mut sink: impl Write) -> io::Result<()> {
        while !self.is_empty() {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let used = slices.iter_mut().zip(self.pieces()).map(|(slot, piece)| *slot = piece);
            let used = used.count();
            match sink.write_vectored(&slices[..used]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => self.advance(count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn pieces(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let (mut heads, tail) = self.heads.split_at(self.heads.len() - self.tail);
        let pairs = self.payloads.iter().flat_map(move |&(before, payload)| {
            [heads.split_off(..before).unwrap_or_default(), payload]
        });
        pairs.chain([tail]).map(IoSlice::new)
    }

    fn advance(&mut self, mut count: usize) {
        let mut from_heads = 0;
        while let Some((before, payload)) = self.payloads.front_mut() {
            let of_head = count.min(*before);
            let of_payload = (count - of_head).min(payload.len());
            (*before, *payload) = (*before - of_head, &payload[of_payload..]);
            from_heads += of_head;
            count -= of_head + of_payload;
            if !payload.is_empty() {
                break;
            }
            self.payloads.pop_front();
        }
        self.tail -= count;
        self.heads.drain(..from_heads + count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes `room` bytes, and then would block.
    struct Narrow<'a> {
        taken: &'a mut Vec<u8>,
        room: usize,
    }

    impl Write for Narrow<'_> {
        fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
            let before = self.taken.len();
            self.taken.extend(slices.iter().flat_map(|slice| slice.iter()).take(self.room));
            let count = self.taken.len() - before;
            self.room -= count;
            if count == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(count) }
        }

        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.write_vectored(&[IoSlice::new(bytes)])
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn short_writes_lose_and_repeat_nothing() {
        let expected =
            b"\x80\0\0\x0cheadhello\0\0\0\x80\0\0\x04head\x80\0\0\x08headfour".repeat(70);
        for room in [0, 1, 3, 7, 13, 50] {
            let (mut outbox, mut taken) = (Outbox::default(), Vec::new());
            for payload in [&b"hello"[..], b"", b"four"].repeat(70) {
                outbox.push(|out| {
                    out.extend(b"head");
                    payload
                });
                outbox.flush(Narrow { taken: &mut taken, room }).unwrap();
            }
            outbox.flush(&mut taken).unwrap();
            assert!(taken == expected && outbox.is_empty(), "room {room}");
        }
    }
}
