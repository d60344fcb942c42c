//! The reading side of a connection: from a stream to whole records.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use tokio::io::AsyncReadExt;

use super::records::{Records, SHORT_READ};
use super::stream::Stream;
use crate::rpc::Peer;

/// The most that one read takes.
const LONG_READ: usize = 128 << 10;

thread_local! {
    /// One for all connections of a thread, so that an idle one holds no read buffer.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(LONG_READ));
}

pub(super) struct Reader {
    pub records: Records,
    /// Who sent the records.
    pub peer: Peer,
    is_open: bool,
    /// How many bytes the stream must have to count as readable.
    low_watermark: usize,
}

impl Reader {
    pub fn new(peer: Peer) -> Self {
        Self { records: Records::default(), peer, is_open: true, low_watermark: 1 }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Reads no more. The records that are whole stay.
    pub fn close(&mut self) {
        self.is_open = false;
        self.records.abandon_partial();
    }

    /// Reads once: the rest of a large fragment, or whatever has come. No whole record may be
    /// waiting, and the caller has found the memory for [`Records::room_needed`].
    pub fn poll_read(
        &mut self,
        stream: &mut impl Stream,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let records = &mut self.records;
        records.make_room();
        let max = if records.wants_short_read() { SHORT_READ } else { LONG_READ };
        let in_place = records.in_place().map(|mut rest| pin!(stream.read_buf(&mut rest)).poll(cx));
        let len = ready!(match in_place {
            Some(read) => read.map_ok(|len| records.filled(len).map(|()| len)),
            None => SCRATCH.with_borrow_mut(|scratch| {
                scratch.clear();
                let read = pin!(stream.read_buf(&mut (&mut *scratch).limit(max))).poll(cx);
                read.map_ok(|len| records.feed(scratch).map(|()| len))
            }),
        })?;
        Poll::Ready(len.map_err(io::Error::other))
    }

    /// Being woken for each segment of a large record costs more than copying it. The bytes of a
    /// slow client are still taken as they come, or the stall timer would not see them.
    pub fn wake_for_whole_fragment(&mut self, stream: &impl Stream, is_slow: bool) {
        let bytes = self.records.large_rest().filter(|_| !is_slow).unwrap_or(1);
        if std::mem::replace(&mut self.low_watermark, bytes) != bytes {
            stream.set_low_watermark(bytes);
        }
    }
}
