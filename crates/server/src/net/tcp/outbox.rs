//! The writing side of a connection: the replies that it has yet to send.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use pacenfs_xdr::record::{self, Encoder};
use smallvec::SmallVec;

use super::stream::Stream;
use super::timers::StallTimer;
use crate::rpc::Reply;

/// Shorter parts cost less to copy than to give an entry of their own in a `writev`.
const COPY_BELOW: usize = 1024;

/// The most entries in one `writev`.
const MAX_SLICES: usize = 64;

/// An empty outbox keeps no larger a buffer.
const IDLE_CAPACITY: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    encoder: Encoder<Bytes>,
    replies: VecDeque<Queued>,
    held: usize,
    /// The stream has taken every reply, but still buffers some of them.
    is_flushing: bool,
}

/// A reply in the encoder.
struct Queued {
    unsent: usize,
    /// The memory that it holds until its last byte is sent.
    held: usize,
}

impl Outbox {
    pub fn replies(&self) -> usize {
        self.replies.len()
    }

    pub fn is_empty(&self) -> bool {
        self.replies.is_empty() && !self.is_flushing
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// `estimate` is what the call could have returned. A payload may be a slice of a buffer of
    /// that size, so it is charged until the reply is sent.
    pub fn push(&mut self, reply: Reply, estimate: usize) {
        let Reply { head, payload } = reply;
        let padding = pacenfs_xdr::padding(payload.len());
        let len = head.len() + payload.len() + padding.len();
        let mark = record::mark(len);
        let mut held = mark.len() + len;
        self.encoder.copy(&mark);
        if head.len() < COPY_BELOW {
            self.encoder.copy(&head);
        } else {
            held += head.capacity() - head.len();
            self.encoder.attach(head.into());
        }
        if payload.len() < COPY_BELOW {
            self.encoder.copy(&payload);
        } else {
            held = held.max(estimate);
            self.encoder.attach(payload);
        }
        self.encoder.copy(padding);
        self.replies.push_back(Queued { unsent: mark.len() + len, held });
        self.held += held;
    }

    /// Writes until nothing is left or the stream is full.
    pub fn flush(
        &mut self,
        stream: &mut impl Stream,
        stall: &mut StallTimer,
        cx: &mut Context<'_>,
    ) -> io::Result<()> {
        while let unsent @ 1.. = self.replies() {
            let written = Pin::new(&mut *stream).poll_write_vectored(cx, &self.slices())?;
            let Poll::Ready(len) = written else { return Ok(()) };
            if len == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.advance(len);
            stall.note_bytes(len);
            if self.replies() < unsent {
                stall.note_progress();
            }
        }
        self.is_flushing = Pin::new(stream).poll_flush(cx)?.is_pending();
        Ok(())
    }

    /// The first of the unsent bytes.
    pub fn slices(&self) -> SmallVec<[IoSlice<'_>; MAX_SLICES]> {
        let mut slices = SmallVec::new();
        slices.extend(self.encoder.slices().take(MAX_SLICES));
        slices
    }

    /// Forgets `len` bytes that were sent.
    pub fn advance(&mut self, mut len: usize) {
        self.encoder.advance(len);
        while let Some(sent) = self.replies.pop_front_if(|reply| reply.unsent <= len) {
            len -= sent.unsent;
            self.held -= sent.held;
        }
        if let Some(begun) = self.replies.front_mut() {
            begun.unsent -= len;
        } else if self.encoder.capacity() > IDLE_CAPACITY {
            *self = Self::default();
        }
    }
}
