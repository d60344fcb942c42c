//! Records on a stream socket.

use std::io::{self, IoSlice, Write};

use pacenfs_xdr::record::{Encoder, Limits};

/// Twice the largest transfer that this client asks for, in fragments of any size.
pub(super) const LIMITS: Limits = Limits { max_len: 2 << 20, max_fragments: usize::MAX };

const SLICES_PER_WRITE: usize = 128;

pub(super) type Outbox = Encoder<&'static [u8]>;

/// Writes until nothing is left or `sink` would block.
pub(super) fn flush(outbox: &mut Outbox, mut sink: impl Write) -> io::Result<()> {
    while !outbox.is_empty() {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let used = slices.iter_mut().zip(outbox.slices()).map(|(slot, next)| *slot = next).count();
        match sink.write_vectored(&slices[..used]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => outbox.advance(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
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
                flush(&mut outbox, Narrow { taken: &mut taken, room }).unwrap();
            }
            flush(&mut outbox, &mut taken).unwrap();
            assert!(taken == expected && outbox.is_empty(), "room {room}");
        }
    }
}
